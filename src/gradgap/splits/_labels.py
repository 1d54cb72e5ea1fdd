"""Reads a column of labels from a list, an array, a Series or a tensor, and numbers its values.

Wherever a function takes ``what``, that is how its error messages refer to the column.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gradgap._errors import GradgapError, describe

Integers = NDArray[np.integer[Any]]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

MISSING = -1
"""The code that pandas gives to a missing value."""


def is_tensor(value: object) -> bool:
    """Recognise a tensor, or a tensor's class, without importing torch."""
    return hasattr(value, "detach")


def as_python(value: Any) -> Any:
    """Convert a tensor or a NumPy scalar to a Python value, and return anything else as it is.

    Equal tensors hash differently, so they cannot serve as labels.
    """
    if is_tensor(value):
        return value.tolist()
    if isinstance(value, np.generic):
        return value.item()
    return value


def object_array(values: Sequence[Any]) -> NDArray[Any]:
    """Put values into a 1-d array. ``np.array`` would treat nested lists as another axis."""
    return np.fromiter(values, object, len(values))


def as_column(values: Any, what: str) -> Any:
    """Return the values as a 1-d array of NumPy or pandas. The index of a Series is ignored."""
    if isinstance(values, pd.Series | pd.Index) and not isinstance(values, pd.MultiIndex):
        if isinstance(values.dtype, np.dtype):
            return as_array(values, what)
        return values.array
    if isinstance(values, pd.api.extensions.ExtensionArray):
        return values
    if isinstance(values, Sequence) and not isinstance(values, str | bytes):
        types = set(map(type, values))
        if any(map(is_tensor, types)):
            values = [as_python(value) for value in values]
        return object_array(values)
    if isinstance(values, Mapping) or not hasattr(values, "__array__"):
        raise GradgapError(
            f"{what} must be a list or an array with one value per row, "
            f"not of type {type(values).__name__}."
        )
    values = as_array(values, what)
    if values.ndim != 1:
        raise GradgapError(f"{what} must have one value per row, but has the shape {values.shape}.")
    return values


def as_array(values: Any, what: str) -> NDArray[Any]:
    """Return the values as a NumPy array that pandas accepts. Masked values become ``None``."""
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data.astype(object))
    try:
        if is_tensor(values):
            values = values.detach().cpu()
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise GradgapError(
            f"{what} cannot be read as an array ({describe(error)}). Convert it to one first."
        ) from error
    native_byte_order = array.dtype.newbyteorder("=")
    return array.astype(native_byte_order, copy=False)


def factorize(values: Any, what: str) -> tuple[Integers, Any]:
    """Number a column's distinct values. Returns each row's code, and the value of each code."""
    column = as_column(values, what)
    try:
        # Sorting a Categorical puts its values in the order of its categories.
        return pd.factorize(column, sort=isinstance(column, pd.Categorical))
    except (TypeError, ValueError, NotImplementedError) as error:
        raise GradgapError(
            f"{what} must hold one plain value per row, such as a number or a text "
            f"({describe(error)})."
        ) from error


def sort_levels(codes: Integers, distinct: Any) -> tuple[Integers, list[Any]]:
    """Renumber the result of ``factorize`` in sorted order, with the levels as Python values.

    A Categorical keeps the order of its categories.
    """
    if distinct.dtype.kind in "mM":
        distinct = pd.Index(distinct)  # NumPy would turn times in nanoseconds into integers
    levels = [as_python(level) for level in distinct.tolist()]
    if isinstance(distinct, pd.Categorical):
        return codes, levels
    order = _sorted_order(levels)
    # The extra last entry is the one that a code of MISSING looks up.
    new_code = np.append(np.argsort(order), MISSING)
    return new_code[codes], [levels[index] for index in order]


def _sorted_order(levels: list[Any]) -> list[int]:
    indices = range(len(levels))
    try:
        return sorted(indices, key=levels.__getitem__)
    except TypeError:  # levels of mixed types
        keys = [(type(level).__name__, str(level)) for level in levels]
        return sorted(indices, key=keys.__getitem__)


def renumber(keys: Integers, limit: int) -> tuple[Integers, Integers]:
    """Number the keys that occur from 0 without gaps. All keys are below ``limit``.

    Returns each key's new number, and the distinct keys in rising order. That is what
    ``np.unique`` gives, but a lookup table is faster than its sort when ``limit`` is small.
    """
    if limit > 4 * len(keys) + 1024:
        distinct, codes = np.unique(keys, return_inverse=True)
        return codes, distinct
    occurs = np.zeros(limit, bool)
    occurs[keys] = True
    new_number = np.cumsum(occurs) - 1
    return new_number[keys], np.flatnonzero(occurs)
