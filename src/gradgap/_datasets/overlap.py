"""Finds rows that are in two data sets. They make both look more alike than they are."""

import os
from collections import Counter
from collections.abc import Hashable, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence

from gradgap._datasets.origins import Origin, origins, stored_columns
from gradgap._datasets.rows import Indices, Rows, reading
from gradgap._evidence import CONTROL, TRAIN
from gradgap._trees import SCALARS, leaves

# Past these, the search would be felt: contents go uncompared, and then all rows do.
_MOST_BYTES = 2**30
MOST_ROWS = 1_000_000

MISLED = "the cosines and the verdict"

Keys = Counter[Hashable]
"""How many rows have each key. Equal keys stand for equal rows."""


def overlap_notes(
    data: Mapping[str, Rows], misled: str = MISLED, *, control_judged: bool = False
) -> list[str]:
    """``control_judged`` leaves the control's training rows for ``control_fault`` to name."""
    counts = {name: row_keys(rows, name) for name, rows in data.items() if len(rows) <= MOST_ROWS}
    notes = []
    for pair in combinations(counts, 2):
        if control_judged and set(pair) == {TRAIN, CONTROL}:
            continue
        small, large = sorted((counts[name] for name in pair), key=Counter.total)
        if beyond_chance(small, large):
            notes.append(
                f"{pair[0]} and {pair[1]} have {shared(small, large):,} rows in common, so "
                f"{misled} can mislead. Put each row in one data set only."
            )
    return notes


def shared(keys: Keys, others: Keys) -> int:
    """How many of these rows are among the others."""
    return sum(count for key, count in keys.items() if key in others)


def beyond_chance(keys: Keys, others: Keys) -> bool:
    """Discrete data repeats rows by chance, between data sets as often as within one."""
    repeated = sum(count for count in others.values() if count > 1) / others.total()
    return shared(keys, others) > 3 + (2 * repeated + 0.01) * keys.total()


def row_keys(rows: Rows, name: str, *, stored: bool = False) -> Keys:
    """Per row, its contents if those lie in memory as columns, else where it comes from.

    No example is loaded, since that may be slow or random. With ``stored``, a row of a user's
    dataset is taken to be what that keeps for it, whatever transform it then applies.
    """
    with reading(name):
        found = origins(rows, through_wrappers=stored)
        return Counter(key for origin in found for key in _keys(origin, stored))


def _keys(origin: Origin, stored: bool) -> list[Hashable]:
    source, indices = origin.source, origin.indices
    if origin.columns is not None:
        return _column_keys(origin.columns, indices)
    if type(source) is list:
        return [id(source[index]) for index in indices.tolist()]
    if stored and (kept := stored_columns(source)):
        columns, folders = kept
        keys = _column_keys(columns, indices)
        return [(key, *folders) for key in keys] if folders else keys
    return [(id(source), index) for index in indices.tolist()]


def _column_keys(columns: list[Any], indices: Indices) -> list[Hashable]:
    if not all(map(_readable, columns)):
        origin = tuple(map(id, columns))
        return [(origin, index) for index in indices.tolist()]
    return list(zip(*(_hashes(column, indices) for column in columns), strict=True))


def _readable(column: Any) -> bool:
    if isinstance(column, torch.Tensor):
        return column.layout == torch.strided and column.is_cpu and column.nbytes <= _MOST_BYTES
    if isinstance(column, np.ndarray) or not column:
        return getattr(column, "nbytes", 0) <= _MOST_BYTES
    return len(column) * sum(map(len, contents(column[0]))) <= _MOST_BYTES


def _hashes(column: Any, indices: Indices) -> list[int]:
    column = _numpy(column)
    if isinstance(column, np.ndarray) and column.dtype.kind in "biufc":
        return [hash(column[index].tobytes()) for index in indices.tolist()]
    return [hash(contents(column[index])) for index in indices.tolist()]


def contents(tree: Any) -> tuple[bytes, ...]:
    """The values in an example or a batch. An object that is no value counts by its class."""
    found = []
    for leaf in map(_numpy, leaves(tree)):
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc":
            found.append(leaf.tobytes())
        elif isinstance(leaf, PackedSequence):
            found += contents(leaf.data)
        elif isinstance(leaf, (*SCALARS, np.ndarray, list, tuple, os.PathLike)):
            found.append(repr(leaf).encode())
        else:
            found.append(repr(type(leaf)).encode())
    return tuple(found)


def _numpy(value: Any) -> Any:
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided or value.is_nested:
        return value
    # NumPy has no bfloat16.
    same_bits = value.view(torch.int16) if value.dtype == torch.bfloat16 else value
    return same_bits.numpy(force=True)
