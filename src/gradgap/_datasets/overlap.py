"""Finds rows that are in two data sets, which make those look more alike than they are."""

import math
import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils.rnn import PackedSequence

from gradgap._datasets.origins import Origin, origins, stored_columns
from gradgap._datasets.rows import NUMERIC_KINDS, Indices, Rows, reading
from gradgap._evidence import CONTROL, TRAIN
from gradgap._trees import SCALARS, leaves

# The contents of a larger column are not compared, and a longer data set is left out.
_MOST_BYTES = 2**30
MOST_ROWS = 1_000_000

# A quick key reads this many of a row's entries in each column, and mixes them with an odd number.
_QUICK_ENTRIES = 16
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

_MISLED = "the cosines and the verdict"

Keys = NDArray[np.int64]
"""A number per row. Equal keys stand for equal rows."""


@dataclass(frozen=True)
class Overlap:
    """How many rows of one data set are also in another."""

    rows: int
    shared: int
    is_beyond_chance: bool

    @classmethod
    def of(cls, keys: Keys, others: Keys) -> "Overlap":
        shared = int(np.isin(keys, others).sum())
        # Discrete data repeats rows by chance, between data sets as often as within one.
        repeated_share = float(_is_repeated(others).mean())
        by_chance = 3 + (2 * repeated_share + 0.01) * len(keys)
        return cls(len(keys), shared, shared > by_chance)


def data_notes(data: Mapping[str, Rows], misled: str = _MISLED) -> list[str]:
    """Return each data set's own notes, and the ``overlap_notes``."""
    own_notes = [note for rows in data.values() for note in rows.notes]
    return own_notes + overlap_notes(data, misled)


def overlap_notes(
    data: Mapping[str, Rows], misled: str = _MISLED, *, control_judged: bool = False
) -> list[str]:
    """Return a note for each pair of data sets that have rows in common.

    Args:
        misled: the results that shared rows make misleading, as a phrase for the note.
        control_judged: skip the pair of train and control, since ``control_fault`` checks it.
    """
    keys = row_keys({name: rows for name, rows in data.items() if len(rows) <= MOST_ROWS})
    notes = []
    for first, second in combinations(keys, 2):
        if control_judged and {first, second} == {TRAIN, CONTROL}:
            continue
        smaller, larger = sorted([keys[first], keys[second]], key=len)
        overlap = Overlap.of(smaller, larger)
        if overlap.is_beyond_chance:
            notes.append(
                f"{first} and {second} have {overlap.shared:,} rows in common, so "
                f"{misled} can mislead. Put each row in one data set only."
            )
    return notes


def row_keys(data: Mapping[str, Rows], *, stored: bool = False) -> dict[str, Keys]:
    """Return keys for the rows of each data set. Only keys from one call can be compared.

    A row is known by its contents if those lie in memory as columns, and else by where it comes
    from. No example is loaded, since that may be slow or random. With ``stored``, a row of a user's
    dataset is known by the values that the dataset stores for it, before any transform.

    Most rows differ from all others in a few of their entries, so those are hashed first. Only the
    rows that this leaves with equal keys are then hashed in full.
    """
    found: list[tuple[str, _RowIdentities, Keys]] = []
    for name, rows in data.items():
        with reading(name):
            for origin in origins(rows, through_wrappers=stored):
                identities = _identify(origin, stored)
                found.append((name, identities, identities.quick_keys()))
    if not found:
        return {}

    is_repeated = _is_repeated(np.concatenate([keys for _, _, keys in found]))
    by_name: dict[str, list[Keys]] = {name: [] for name in data}
    start = 0
    for name, identities, keys in found:
        doubtful = np.flatnonzero(is_repeated[start : start + len(keys)])
        with reading(name):
            keys[doubtful] = identities.full_keys(doubtful)
        by_name[name].append(keys)
        start += len(keys)
    return {name: np.concatenate(keys) for name, keys in by_name.items()}


def _is_repeated(keys: Keys) -> NDArray[np.bool_]:
    """Return for each key whether it occurs more than once."""
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[inverse] > 1


@dataclass(frozen=True, eq=False)
class _RowIdentities:
    """What identifies some rows: a label that they share, and their entries in some columns."""

    label: Hashable
    columns: list[Any]
    indices: Indices

    def quick_keys(self) -> Keys:
        """Return a hash of a few entries of each row. Rows that differ may get the same one."""
        keys = np.full(len(self.indices), hash(self.label), np.int64).view(np.uint64)
        for column in filter(_is_numeric_array, self.columns):
            array = np.asarray(column)[..., None]  # so that even a single number has an index
            row_shape = array.shape[1:]
            size = math.prod(row_shape)
            # Spread at random, since even steps could all fall on the blank edge of an image.
            chosen = np.random.default_rng(0).choice(size, min(size, _QUICK_ENTRIES), replace=False)
            for flat_index in chosen:
                entries = array[self.indices, *np.unravel_index(flat_index, row_shape)]
                keys = (keys ^ _as_unsigned(entries)) * _MULTIPLIER
                keys ^= keys >> np.uint64(32)
        return keys.view(np.int64)

    def full_keys(self, positions: Indices) -> list[int]:
        """Return a hash of all the entries of the rows at these positions."""
        indices = self.indices[positions].tolist()
        hashes = [[hash(self.label)] * len(indices)]
        for column in self.columns:
            if _is_numeric_array(column):
                hashes.append([hash(column[index].tobytes()) for index in indices])
            else:
                hashes.append([hash(contents(column[index])) for index in indices])
        return [hash(row) for row in zip(*hashes, strict=True)]


def _identify(origin: Origin, stored: bool) -> _RowIdentities:
    dataset = origin.dataset
    indices = origin.indices
    if origin.columns is not None:
        return _by_contents((), origin.columns, indices)
    if type(dataset) is list:  # the same example may be in several lists
        return _by_number("object", [id(dataset[index]) for index in indices.tolist()])
    kept = stored_columns(dataset) if stored else None
    if kept is None:
        return _by_number(id(dataset), indices)
    columns, folders = kept
    return _by_contents(tuple(folders), columns, indices)


def _by_contents(label: Hashable, columns: list[Any], indices: Indices) -> _RowIdentities:
    if all(map(_is_cheap_to_read, columns)):
        return _RowIdentities(label, [_as_numpy(column) for column in columns], indices)
    return _by_number((label, *map(id, columns)), indices)


def _by_number(label: Hashable, numbers: Indices | list[int]) -> _RowIdentities:
    return _RowIdentities(label, [np.array(numbers, np.uint64)], np.arange(len(numbers)))


def _is_cheap_to_read(column: Any) -> bool:
    if isinstance(column, torch.Tensor):
        return column.layout == torch.strided and column.is_cpu and column.nbytes <= _MOST_BYTES
    if isinstance(column, np.ndarray):
        return column.nbytes <= _MOST_BYTES
    if not column:
        return True
    row_bytes = sum(map(len, contents(column[0])))
    return len(column) * row_bytes <= _MOST_BYTES


def contents(tree: Any) -> tuple[bytes, ...]:
    """Return the values in an example or a batch as bytes. Any other object gives its class."""
    found = []
    for leaf in map(_as_numpy, leaves(tree)):
        if _is_numeric_array(leaf):
            found.append(leaf.tobytes())
        elif isinstance(leaf, PackedSequence):
            found += contents(leaf.data)
        elif isinstance(leaf, (*SCALARS, np.ndarray, list, tuple, os.PathLike)):
            found.append(repr(leaf).encode())
        else:
            found.append(repr(type(leaf)).encode())
    return tuple(found)


def _as_numpy(value: Any) -> Any:
    """Return a dense tensor as an array with the same bytes, and anything else as it is."""
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided or value.is_nested:
        return value
    if value.dtype == torch.bfloat16:  # which NumPy lacks
        value = value.view(torch.int16)
    return value.numpy(force=True)


def _is_numeric_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in NUMERIC_KINDS


def _as_unsigned(numbers: NDArray[Any]) -> NDArray[Any]:
    """Return the bytes of each number as an unsigned integer. Of a wider one, the first eight."""
    if numbers.itemsize <= 8:
        return numbers.view(f"u{numbers.itemsize}")
    return numbers.view(np.uint64)[:: numbers.itemsize // 8]
