"""Where a data set's rows are kept, found without loading an example."""

import os
import sys
from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset

from gradgap._datasets.rows import Columns, Indices, Rows
from gradgap._trees import ARRAYS, is_column, leaves

_TEXT = (str, os.PathLike)
_MOST_COLUMNS = 64

# Fewer single numbers per row may be only a label, a weight and a row number.
_FEWEST_NUMBERS = 5


@dataclass(frozen=True, eq=False)
class Origin:
    """Some rows of a data set, which are rows of one dataset that wraps no other."""

    source: Any
    rows: Indices
    """Their numbers in the data set."""
    indices: Indices
    """Their numbers in ``source``."""

    @property
    def columns(self) -> list[Any] | None:
        """The arrays that reading a row only indexes, if that is all it does."""
        if isinstance(self.source, Columns):
            return [leaf for leaf in leaves(self.source.tree) if is_column(leaf)]
        return list(self.source.tensors) if type(self.source) is TensorDataset else None


def origins(data: Rows, *, through_wrappers: bool = False) -> Iterator[Origin]:
    """``through_wrappers`` also looks inside a user's dataset that transforms another's rows."""
    start = 0
    for part in data.parts:
        own = np.arange(len(part))
        if isinstance(part, Columns):
            yield Origin(part, start + own, own)
        else:
            yield from _innermost(Origin(part.dataset, start + own, part.indices), through_wrappers)
        start += len(part)


def _innermost(outer: Origin, through_wrappers: bool) -> Iterator[Origin]:
    dataset, rows, indices = outer.source, outer.rows, outer.indices
    if type(dataset) is ConcatDataset:
        start = 0
        for member, stop in zip(dataset.datasets, dataset.cumulative_sizes, strict=True):
            own = (indices >= start) & (indices < stop)
            yield from _innermost(Origin(member, rows[own], indices[own] - start), through_wrappers)
            start = stop
        return
    inner: Any = None
    chosen: Any = None
    if type(dataset) is Subset:
        inner, chosen = dataset.dataset, dataset.indices
    elif through_wrappers:
        inner, chosen = _wrapped(dataset)
    if inner is None:
        yield outer
        return
    if chosen is not None:
        listed = chosen.tolist() if isinstance(chosen, ARRAYS) else chosen
        indices = np.array([int(index) for index in listed], dtype=np.intp)[indices]
    yield from _innermost(Origin(inner, rows, indices % max(len(inner), 1)), through_wrappers)


def _wrapped(dataset: Any) -> tuple[Any, Any]:
    """The one dataset inside this one, and which of its rows it takes, if not all."""
    attributes = getattr(dataset, "__dict__", {})
    inner: list[Any] = list(filter(_is_dataset, attributes.values()))
    if len(inner) != 1 or inner[0] is dataset:
        return None, None
    chosen = attributes.get("indices")
    if isinstance(chosen, (list, range, *ARRAYS)) and np.shape(chosen) == (len(dataset),):
        return inner[0], chosen
    return (inner[0], None) if len(inner[0]) == len(dataset) else (None, None)


def _is_dataset(value: Any) -> bool:
    return isinstance(value, Dataset) and isinstance(value, Sized)


def stored_columns(dataset: Any) -> tuple[list[Any], list[str]] | None:
    """The inputs that a user's dataset makes its rows from: arrays, texts or names of files.

    With them come the texts that say where such files are. ``None`` if it keeps only labels or
    row numbers, which say nothing about which rows these are.
    """
    attributes = list(getattr(dataset, "__dict__", {}).values())
    columns = [column for value in attributes for column in _columns_in(value, len(dataset))]
    values = [value for column in columns for value in _first_row(column)]
    folders = []
    if not any(map(is_column, values)):
        if not any(isinstance(value, _TEXT) for value in values) and len(values) < _FEWEST_NUMBERS:
            return None
        folders = [str(value) for value in attributes if isinstance(value, _TEXT)]
    return [_hashed(column) if _is_table(column) else column for column in columns], folders


def _columns_in(value: Any, length: int) -> list[Any]:
    """The value if it has an entry per row, or else those that it holds."""
    if _has_entries(value, length):
        return [value]
    if type(value) in (list, tuple, dict) and len(value) <= _MOST_COLUMNS:
        held = value.values() if isinstance(value, Mapping) else value
        return [column for column in held if _has_entries(column, length)]
    return []


def _has_entries(value: Any, length: int) -> bool:
    if isinstance(value, torch.Tensor) and value.layout != torch.strided:
        return False
    return (is_column(value) or _is_table(value)) and len(value) == length > 0


def _first_row(column: Any) -> list[Any]:
    if _is_table(column):
        return list(column.iloc[:1].to_numpy().ravel())
    return list(column[0]) if type(column[0]) in (list, tuple) else leaves(column[0])


def _is_table(value: Any) -> bool:
    """A pandas table or column. Whoever has one has imported the package."""
    return isinstance(value, getattr(sys.modules.get("pandas.core.generic"), "NDFrame", ()))


def _hashed(table: Any) -> Any:
    hash_rows = sys.modules["pandas"].util.hash_pandas_object
    try:
        return hash_rows(table, index=False).to_numpy()
    except TypeError:  # a cell holds a list
        return hash_rows(table.astype(str), index=False).to_numpy()
