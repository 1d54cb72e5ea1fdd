"""Shortens an argument of any shape and size to a vector, and keeps its distances."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array

from gradgap._remedies.structure.arguments import Array

WIDTH = 256
"""Up to this many values are kept as they are. More are projected onto this many columns."""

NO_ID = np.iinfo(np.int64).min
"""The id at a position that a shorter sequence lacks. A number there is zero."""

_COLUMNS_PER_VALUE = 4
"""How many columns a projected value is added to. With one, one-hot levels would often collide."""

_MOST_CACHED_VALUES = 2**15


@dataclass(frozen=True)
class _ColumnMap:
    """Says to which columns the values of an argument of one shape go."""

    hashes: Array
    """A hash of each value's coordinates, so that sequences of any length line up."""
    own_columns: Array
    """The column that each value has to itself, or −1 if the value is projected."""
    matrix: csc_array
    """The whole map for numbers, as columns × values."""


class ArgumentSketch:
    """A count sketch of one argument, which keeps the first ``WIDTH`` coordinates exactly.

    Its squared distances are unbiased, with a relative error of at most √(2/WIDTH).
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._column_of_hash: dict[int, int] = {}
        self._is_full = False
        self._maps: dict[tuple[int, ...], _ColumnMap] = {}

    def of_numbers(self, values: Array) -> Array:
        """Turn points × any shape into points × columns. The result shares no memory with them."""
        matrix = self._map_for(values.shape[1:]).matrix
        sketch = matrix @ values.reshape(len(values), -1).T
        return np.ascontiguousarray(sketch.T)

    def of_ids(self, values: Array) -> tuple[Array, Array]:
        """Return the ids that are kept as they are, and a sketch of the others.

        In the sketch, each id that differs adds about 1 to the squared distance.
        """
        column_map = self._map_for(values.shape[1:])
        ids = values.reshape(len(values), -1)
        is_kept = column_map.own_columns >= 0
        kept = np.full((len(ids), column_map.own_columns.max() + 1), NO_ID)
        kept[:, column_map.own_columns[is_kept]] = ids[:, is_kept]
        if is_kept.all():
            return kept, np.zeros((len(ids), 0), dtype=np.float32)

        sketch = np.zeros((len(ids), WIDTH), dtype=np.float32)
        for point, others in enumerate(ids[:, ~is_kept]):
            hashes = _hash(column_map.hashes[~is_kept] + others.astype(np.uint64))
            columns = (hashes % WIDTH).astype(np.intp)
            signs = 1 - 2 * (hashes >> 63).astype(np.float32)
            sketch[point] = np.bincount(columns, signs, WIDTH) / math.sqrt(2)
        return kept, sketch

    def _map_for(self, shape: tuple[int, ...]) -> _ColumnMap:
        if shape in self._maps:
            return self._maps[shape]
        hashes = np.array([self._seed], dtype=np.uint64)
        for size in shape:
            hashes = _hash(_hash(hashes)[:, None] + np.arange(size, dtype=np.uint64)).ravel()
        own_columns = self._assign_columns(hashes)
        column_map = _ColumnMap(hashes, own_columns, _sketch_matrix(hashes, own_columns))
        cached_values = sum(map(math.prod, self._maps))
        if cached_values + len(hashes) <= _MOST_CACHED_VALUES:
            self._maps[shape] = column_map
        return column_map

    def _assign_columns(self, hashes: Array) -> Array:
        """Return each coordinate's own column, or −1. New ones get a column if all of them fit."""
        assigned = self._column_of_hash
        if len(hashes) > WIDTH or len(assigned.keys() | hashes.tolist()) > WIDTH:
            self._is_full = True  # for good, since what has once been projected must always be
        if not self._is_full:
            return np.array([assigned.setdefault(key, len(assigned)) for key in hashes.tolist()])
        columns = np.full(len(hashes), -1)
        has_column = np.isin(hashes, np.array(list(assigned), dtype=np.uint64))
        columns[has_column] = [assigned[key] for key in hashes[has_column].tolist()]
        return columns


def _sketch_matrix(hashes: Array, own_columns: Array) -> csc_array:
    """Return the matrix that copies some values to their own columns, and projects the others."""
    # Each quarter of a hash picks a sign, and a column in one quarter of the sketch.
    quarter = WIDTH // _COLUMNS_PER_VALUE
    bits = hashes.view(np.uint16).reshape(len(hashes), _COLUMNS_PER_VALUE)
    columns = bits % quarter + np.arange(0, WIDTH, quarter, dtype=np.int32)
    signs = 1 - 2 * (bits >> 15).astype(np.float32)
    entries = signs / math.sqrt(_COLUMNS_PER_VALUE)

    is_kept = own_columns >= 0
    columns[is_kept] = own_columns[is_kept, None]
    entries[is_kept] = 1 / _COLUMNS_PER_VALUE
    width = own_columns.max() + 1 if is_kept.all() else WIDTH
    starts = np.arange(len(hashes) + 1) * _COLUMNS_PER_VALUE
    matrix = csc_array((entries.ravel(), columns.ravel(), starts), shape=(width, len(hashes)))
    if is_kept.any():
        matrix.sum_duplicates()  # to exactly 1, so that a value that is kept is not rounded
    return matrix


def _hash(values: Array) -> Array:
    """Return the SplitMix64 hash of each 64-bit integer."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    hashes: Array = values ^ (values >> 31)
    return hashes
