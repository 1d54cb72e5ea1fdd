"""Finds where a data set's rows are kept, without loading an example."""

import os
import sys
from collections.abc import Iterator, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset

from gradgap._datasets.rows import Columns, Indices, Rows
from gradgap._trees import ARRAYS, is_column, leaves

_TEXT = (str, os.PathLike)
_MOST_COLUMNS = 64

# A row is identified by its stored scalars only if it has this many. Fewer may be just a label, a
# weight and a row number.
_FEWEST_NUMBERS = 5


@dataclass(frozen=True, eq=False)
class Origin:
    """Some rows of a data set, traced to one dataset that wraps no other."""

    dataset: Any
    rows: Indices
    """Their numbers in the data set."""
    indices: Indices
    """Their indices in ``dataset``."""

    @property
    def columns(self) -> list[Any] | None:
        """The arrays that hold the rows, if reading a row does nothing but index them."""
        if isinstance(self.dataset, Columns):
            return [leaf for leaf in leaves(self.dataset.tree) if is_column(leaf)]
        if type(self.dataset) is TensorDataset:
            return list(self.dataset.tensors)
        return None


def origins(data: Rows, *, through_wrappers: bool = False) -> Iterator[Origin]:
    """Trace all rows through ``Subset`` and ``ConcatDataset``.

    ``through_wrappers`` also looks inside a user's dataset that transforms another's rows.
    """
    start = 0
    for part in data.parts:
        own = np.arange(len(part))
        if isinstance(part, Columns):
            yield Origin(part, start + own, own)
        else:
            yield from _trace(Origin(part.dataset, start + own, part.indices), through_wrappers)
        start += len(part)


def _trace(outer: Origin, through_wrappers: bool) -> Iterator[Origin]:
    dataset = outer.dataset
    indices = outer.indices
    if type(dataset) is ConcatDataset:
        start = 0
        for child, stop in zip(dataset.datasets, dataset.cumulative_sizes, strict=True):
            is_own = (indices >= start) & (indices < stop)
            own = Origin(child, outer.rows[is_own], indices[is_own] - start)
            yield from _trace(own, through_wrappers)
            start = stop
        return
    inner: Any = None
    chosen: Any = None
    if type(dataset) is Subset:
        inner, chosen = dataset.dataset, dataset.indices
    elif through_wrappers:
        inner, chosen = _wrapped_dataset(dataset)
    if inner is None:
        yield outer
        return
    if chosen is not None:
        listed = chosen.tolist() if isinstance(chosen, ARRAYS) else chosen
        indices = np.array([int(index) for index in listed], dtype=np.intp)[indices]
    indices = indices % max(len(inner), 1)  # a negative index counts from the end
    yield from _trace(Origin(inner, outer.rows, indices), through_wrappers)


def _wrapped_dataset(dataset: Any) -> tuple[Any, Any]:
    """Return the one dataset inside this one, and which of its rows it takes, if not all.

    Both are ``None`` if it does not look like a wrapper.
    """
    attributes = getattr(dataset, "__dict__", {})
    held = [v for v in attributes.values() if isinstance(v, Dataset) and isinstance(v, Sized)]
    if len(held) != 1 or held[0] is dataset:
        return None, None
    (inner,) = held
    chosen = attributes.get("indices")
    if isinstance(chosen, (list, range, *ARRAYS)) and np.shape(chosen) == (len(dataset),):
        return inner, chosen
    if len(inner) == len(dataset):
        return inner, None
    return None, None


def stored_columns(dataset: Any) -> tuple[list[Any], list[str]] | None:
    """Return the columns that a user's dataset makes its rows from: arrays, texts or file names.

    With them come its texts that may say in which folder such files are. Returns ``None`` if it
    keeps only labels or row numbers, which say nothing about which rows these are.
    """
    attributes = list(getattr(dataset, "__dict__", {}).values())
    columns = [column for value in attributes for column in _columns_in(value, len(dataset))]
    first_row = [value for column in columns for value in _first_entries(column)]
    folders = []
    if not any(map(is_column, first_row)):
        has_text = any(isinstance(value, _TEXT) for value in first_row)
        if not has_text and len(first_row) < _FEWEST_NUMBERS:
            return None
        folders = [str(value) for value in attributes if isinstance(value, _TEXT)]
    return [_hash_table(column) if _is_table(column) else column for column in columns], folders


def _columns_in(value: Any, length: int) -> list[Any]:
    """Return the value if it has an entry per row, or else those of its items that have."""
    if _has_entry_per_row(value, length):
        return [value]
    if type(value) in (list, tuple, dict) and len(value) <= _MOST_COLUMNS:
        items = value.values() if isinstance(value, dict) else value
        return [item for item in items if _has_entry_per_row(item, length)]
    return []


def _has_entry_per_row(value: Any, length: int) -> bool:
    if length == 0 or (isinstance(value, torch.Tensor) and value.layout != torch.strided):
        return False
    return (is_column(value) or _is_table(value)) and len(value) == length


def _first_entries(column: Any) -> list[Any]:
    """Return the values in a column's first row."""
    if _is_table(column):
        return list(column.iloc[:1].to_numpy().ravel())
    if type(column[0]) in (list, tuple):
        return list(column[0])
    return leaves(column[0])


def _is_table(value: Any) -> bool:
    """Return whether this is a pandas DataFrame or Series. Whoever has one has imported pandas."""
    return isinstance(value, getattr(sys.modules.get("pandas.core.generic"), "NDFrame", ()))


def _hash_table(table: Any) -> Any:
    """Return a hash of each row of a DataFrame or Series."""
    hash_rows = sys.modules["pandas"].util.hash_pandas_object
    try:
        return hash_rows(table, index=False).to_numpy()
    except TypeError:  # a cell holds a list
        return hash_rows(table.astype(str), index=False).to_numpy()
