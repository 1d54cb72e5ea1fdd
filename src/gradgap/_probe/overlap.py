"""Finds rows that are in two data sets. They make both look more alike than they are."""

from collections import Counter
from collections.abc import Hashable, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from gradgap._probe.rows import Columns, Indices, Part, Rows, by_member, reading
from gradgap._probe.trees import ARRAYS, is_column, leaves

# Past these, the search would be felt: contents go uncompared, and then all rows do.
_MOST_BYTES = 2**30
_MOST_ROWS = 1_000_000

MISLED = "the cosines and the verdict"


def overlap_notes(data: Mapping[str, Rows], misled: str = MISLED) -> list[str]:
    counts = {name: _counted(rows, name) for name, rows in data.items() if len(rows) <= _MOST_ROWS}
    notes = []
    for pair in combinations(counts, 2):
        small, large = sorted((counts[name] for name in pair), key=Counter.total)
        shared = sum(count for key, count in small.items() if key in large)
        # Discrete data repeats rows by chance, between data sets as often as within one.
        repeated = sum(count for count in large.values() if count > 1) / large.total()
        if shared > 3 + (2 * repeated + 0.01) * small.total():
            notes.append(
                f"{pair[0]} and {pair[1]} have {shared:,} rows in common, so {misled} can mislead. "
                "Put each row in one data set only."
            )
    return notes


def _counted(rows: Rows, name: str) -> Counter[Hashable]:
    with reading(name):
        return Counter(key for part in rows.parts for key in _keys(part))


def _keys(part: Part) -> list[Hashable]:
    """Per row, its contents if those lie in memory as columns, else where it comes from.

    No example is loaded, since that may be slow or random.
    """
    if isinstance(part, Columns):
        return _column_keys(leaves(part.tree), np.arange(len(part)))
    return _example_keys(part.dataset, part.indices)


def _example_keys(dataset: Any, indices: Indices) -> list[Hashable]:
    if type(dataset) is Subset:
        chosen = np.array([int(index) for index in dataset.indices], dtype=np.intp)
        return _example_keys(dataset.dataset, chosen[indices])
    if type(dataset) is ConcatDataset:
        members: list[Any] = dataset.datasets
        return [key for share in by_member(members, indices) for key in _example_keys(*share)]
    if type(dataset) is TensorDataset:
        return _column_keys(list(dataset.tensors), indices)
    if type(dataset) is list:
        return [id(dataset[index]) for index in indices.tolist()]
    return [(id(dataset), index) for index in indices.tolist()]


def _column_keys(found: list[Any], indices: Indices) -> list[Hashable]:
    columns = [leaf for leaf in found if is_column(leaf)]
    if not all(map(_readable, columns)):
        origin = tuple(map(id, columns))
        return [(origin, index) for index in indices.tolist()]
    return list(zip(*(_hashes(column, indices) for column in columns), strict=True))


def _readable(column: Any) -> bool:
    if isinstance(column, torch.Tensor):
        return column.layout == torch.strided and column.is_cpu and column.nbytes <= _MOST_BYTES
    return not isinstance(column, ARRAYS) or column.nbytes <= _MOST_BYTES


def _hashes(column: Any, indices: Indices) -> list[int]:
    if isinstance(column, torch.Tensor):
        # NumPy has no bfloat16.
        same_bits = column.view(torch.int16) if column.dtype == torch.bfloat16 else column
        column = same_bits.numpy(force=True)
    if isinstance(column, np.ndarray) and column.dtype.kind in "biufc":
        return [hash(column[index].tobytes()) for index in indices.tolist()]
    return [hash(repr(column[index])) for index in indices.tolist()]
