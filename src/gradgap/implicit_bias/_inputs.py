"""Users' arrays and numbers, checked."""

import math
import numbers
from typing import Any

import numpy as np
from scipy import sparse

from gradgap._errors import GradgapError, describe
from gradgap._evidence import Floats

_NOISE = {"float32": 2.0**-20, "float16": 2.0**-10, "bfloat16": 2.0**-7}


def features(given: Any, name: str = "X") -> tuple[Floats, float]:
    """Rows × features in float64, and the relative error that its values may have come with.

    The array may be the user's: never write to it.
    """
    array = _array(given, name)
    if array.ndim != 2:
        raise GradgapError(
            f"{name} has shape {array.shape}. Pass a row per example and a column per feature; "
            f"for a single feature, {name}[:, None]."
        )
    return _finite(array, name), noise(getattr(given, "dtype", array.dtype))


def noise(dtype: Any) -> float:
    """The relative error of a value in this type of NumPy's or torch's, if it is not float64's.

    A float32 value may have been through a few operations. Those on 16 bits are done in 32.
    """
    return _NOISE.get(str(dtype).removeprefix("torch."), 0.0)


def targets(given: Any, rows: int) -> Floats:
    array = _array(given, "y")
    if array.ndim not in (1, 2) or len(array) != rows:
        raise GradgapError(
            f"y has shape {array.shape}, but X has {rows:,} rows. Pass a value for each of them, "
            "or a row of values for several targets."
        )
    return _finite(array, "y")


def weights(given: Any, name: str, shape: tuple[int, ...]) -> Floats:
    array = _array(given, name)
    if array.shape != shape:
        raise GradgapError(
            f"{name} has shape {array.shape}. Pass {shape}: a weight per feature and target."
        )
    return _finite(array, name)


def signs(given: Any, rows: int) -> Floats:
    """+1 for the later of two labels in sorted order, and −1 for the other."""
    array = _array(given, "y")
    if array.shape not in ((rows,), (rows, 1)):
        raise GradgapError(
            f"y has shape {array.shape}, but X has {rows:,} rows. Pass a label each."
        )
    if array.dtype.kind not in "OSU":
        _finite(array, "y")
    try:
        labels, places = np.unique(array.ravel(), return_inverse=True)
        missing = any(label is None or label != label for label in labels)
    except TypeError:
        missing = True
    if missing:
        raise GradgapError("y has missing labels, or mixes kinds. Pass two numbers or two names.")
    if len(labels) != 2:
        raise GradgapError(
            f"y has {len(labels):,} different label{'s' * (len(labels) > 1)}, and a margin lies "
            "between two. Pass rows of two classes, or one class against the rest: y == label."
        )
    return np.where(places == 1, 1.0, -1.0)


def number(name: str, value: Any, *, zero: bool = False, below: float = math.inf) -> float:
    """A finite number above 0 or, with ``zero``, from 0 on."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if real and (value >= 0 if zero else value > 0) and value < below:
        return float(value)
    wanted = "a finite number, 0 or more" if zero else "a finite number above 0"
    upper = f", and under {below:g}" if below < math.inf else ""
    raise GradgapError(f"{name} is {value!r}. Pass {wanted}{upper}.")


def _array(given: Any, name: str) -> np.ndarray[Any, Any]:
    if sparse.issparse(given):
        raise GradgapError(f"{name} is sparse. Pass {name}.toarray().")
    try:
        if hasattr(given, "detach"):  # a tensor, perhaps in a format that NumPy lacks
            given = given.detach().cpu()
            given = given.float() if given.is_floating_point() and given.itemsize < 4 else given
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


def _finite(array: np.ndarray[Any, Any], name: str) -> Floats:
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
