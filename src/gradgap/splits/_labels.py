"""One value per row, from whatever holds it, as integer codes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gradgap._errors import GradgapError, describe

Integers = NDArray[np.integer[Any]]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


def column(values: Any, what: str) -> Any:
    """A one-dimensional array of NumPy or pandas. The index of a Series plays no part."""
    if isinstance(values, pd.Series | pd.Index) and not isinstance(values, pd.MultiIndex):
        return array(values, what) if isinstance(values.dtype, np.dtype) else values.array
    if isinstance(values, pd.api.extensions.ExtensionArray):
        return values
    if isinstance(values, Sequence) and not isinstance(values, str | bytes):
        if any(hasattr(kind, "detach") for kind in set(map(type, values))):
            # Equal tensors hash differently, so each would be a level of its own.
            values = [value.tolist() if hasattr(value, "detach") else value for value in values]
        return np.fromiter(values, object, len(values))
    if isinstance(values, Mapping) or not hasattr(values, "__array__"):
        raise GradgapError(
            f"{what} must be a list or an array with one value per row, "
            f"not of type {type(values).__name__}."
        )
    values = array(values, what)
    if values.ndim != 1:
        raise GradgapError(f"{what} must have one value per row, but has the shape {values.shape}.")
    return values


def array(values: Any, what: str) -> NDArray[Any]:
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data.astype(object))
    try:
        result = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise GradgapError(
            f"{what} cannot be read as an array ({describe(error)}). Convert it to one first."
        ) from error
    return result.astype(result.dtype.newbyteorder("="), copy=False)


def encode(values: Any, what: str) -> tuple[Integers, Any]:
    """A code per row, which is −1 for a missing value, and the distinct values."""
    values = column(values, what)
    if isinstance(values, pd.Categorical):
        codes, used = pd.factorize(values, sort=True)
        return codes, used
    try:
        return pd.factorize(values)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise GradgapError(
            f"{what} must hold one plain value per row, such as a number or a text "
            f"({describe(error)})."
        ) from error


def in_order(codes: Integers, distinct: Any) -> tuple[Integers, list[Any]]:
    """Renumber by sorted level, and make the levels Python values. Categories keep their order."""
    if distinct.dtype.kind in "mM":
        distinct = pd.Index(distinct)  # NumPy would turn nanoseconds into integers
    levels = [v.item() if isinstance(v, np.generic) else v for v in distinct.tolist()]
    if isinstance(distinct, pd.Categorical):
        return codes, levels
    try:
        order = sorted(range(len(levels)), key=levels.__getitem__)
    except TypeError:
        order = sorted(range(len(levels)), key=lambda i: (type(levels[i]).__name__, str(levels[i])))
    rank = np.append(np.argsort(order), -1)
    return rank[codes], [levels[i] for i in order]


def compact(keys: Integers, size: int) -> tuple[Integers, Integers]:
    """Number the keys that occur, all below size, in rising order. Also return those keys."""
    if size > 4 * len(keys) + 1024:
        used, codes = np.unique(keys, return_inverse=True)
        return codes, used
    occurs = np.zeros(size, bool)
    occurs[keys] = True
    return (np.cumsum(occurs) - 1)[keys], np.flatnonzero(occurs)
