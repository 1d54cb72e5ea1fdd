"""Reads and checks the arrays and numbers that users pass."""

import math
import numbers
from typing import Any

import numpy as np
from scipy import sparse

from gradgap._errors import GradgapError, describe
from gradgap._evidence import Floats

# A float32 value may have been through a few operations. Those on 16 bits are done in 32.
_ROUNDING_ERRORS = {"float32": 2.0**-20, "float16": 2.0**-10, "bfloat16": 2.0**-7}


def rounding_error(dtype: Any) -> float:
    """Return the relative error of values of a NumPy or torch type. float64 counts as exact."""
    return _ROUNDING_ERRORS.get(str(dtype).removeprefix("torch."), 0.0)


def read_matrix(given: Any, name: str = "X") -> tuple[Floats, float]:
    """Return rows × features in float64, and the rounding error of the type that they came in.

    The array may be the user's own, so never write to it.
    """
    array = _as_array(given, name)
    if array.ndim != 2:
        raise GradgapError(
            f"{name} has shape {array.shape}. Pass a row per example and a column per feature; "
            f"for a single feature, {name}[:, None]."
        )
    dtype = getattr(given, "dtype", array.dtype)
    return _finite_floats(array, name), rounding_error(dtype)


def read_targets(given: Any, rows: int) -> Floats:
    """Return a value per row, or rows × targets."""
    array = _as_array(given, "y")
    if array.ndim not in (1, 2) or len(array) != rows:
        raise GradgapError(
            f"y has shape {array.shape}, but X has {rows:,} rows. Pass a value for each of them, "
            "or a row of values for several targets."
        )
    return _finite_floats(array, "y")


def read_weights(given: Any, name: str, shape: tuple[int, ...]) -> Floats:
    """Return a linear model's weights, which must have this shape."""
    array = _as_array(given, name)
    if array.shape != shape:
        raise GradgapError(
            f"{name} has shape {array.shape}. Pass {shape}: a weight per feature and target."
        )
    return _finite_floats(array, name)


def read_signs(given: Any, rows: int) -> Floats:
    """Return +1 for the later of two labels in sorted order, and −1 for the other."""
    array = _as_array(given, "y")
    if array.shape not in ((rows,), (rows, 1)):
        raise GradgapError(
            f"y has shape {array.shape}, but X has {rows:,} rows. Pass a label each."
        )
    if array.dtype.kind not in "OSU":
        _finite_floats(array, "y")
    try:
        labels, label_of_row = np.unique(array.ravel(), return_inverse=True)
        missing = any(label is None or label != label for label in labels)
    except TypeError:
        missing = True
    if missing:
        raise GradgapError("y has missing labels, or mixes kinds. Pass two numbers or two names.")
    if len(labels) != 2:
        noun = "label" if len(labels) == 1 else "labels"
        raise GradgapError(
            f"y has {len(labels):,} different {noun}, and a margin lies "
            "between two. Pass rows of two classes, or one class against the rest: y == label."
        )
    return np.where(label_of_row == 1, 1.0, -1.0)


def read_number(
    name: str, value: Any, *, allow_zero: bool = False, below: float = math.inf
) -> float:
    """Return a finite, positive number. It may be given as an array or tensor of no dimensions."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        if 0 < number < below or (allow_zero and number == 0):
            return number
    wanted = "a finite number, 0 or more" if allow_zero else "a finite number above 0"
    upper = f", and under {below:g}" if below < math.inf else ""
    raise GradgapError(f"{name} is {value!r}. Pass {wanted}{upper}.")


def _as_array(given: Any, name: str) -> np.ndarray[Any, Any]:
    if sparse.issparse(given):
        raise GradgapError(f"{name} is sparse. Pass {name}.toarray().")
    try:
        if hasattr(given, "detach"):  # a tensor, perhaps in a format that NumPy lacks
            given = given.detach().cpu()
            if given.is_floating_point() and given.itemsize < 4:
                given = given.float()
            given = given.numpy()
        if np.ma.is_masked(given):
            raise GradgapError(f"{name} has masked values. Drop those rows, or fill them in.")
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise GradgapError(
            f"{name} is not an array ({describe(error)}). Pass rows of equal length."
        ) from error
    if not array.size:
        raise GradgapError(f"{name} is empty: its shape is {array.shape}. Pass some data.")
    return array


def _finite_floats(array: np.ndarray[Any, Any], name: str) -> Floats:
    try:
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its type is {array.dtype}")
        real: Floats = array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise GradgapError(
            f"{name} does not hold real numbers alone ({error}). Encode text as numbers, and drop "
            "or fill in what is missing."
        ) from None
    # The extremes show a NaN or an infinity without a second array of this size.
    if not (np.isfinite(real.min()) and np.isfinite(real.max())):
        place = np.unravel_index(np.argmin(np.isfinite(real)), real.shape)
        raise GradgapError(
            f"{name}[{', '.join(map(str, place))}] is {real[place]}. Drop the rows with NaN or "
            "infinite values, or fill those in."
        )
    return real
