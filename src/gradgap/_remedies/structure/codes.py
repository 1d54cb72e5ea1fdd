"""One input of a module, of any shape and size, as short vectors that keep its distances."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array

from gradgap._remedies.structure.inputs import Array

WIDTH = 256
"""Inputs of up to this many values are kept as they are. Wider ones are projected onto as many."""

ABSENT = np.iinfo(np.int64).min
"""The id at a position that a shorter sequence lacks. A number there is zero."""

_COPIES = 4
"""The columns that a projected value goes to. With one, one-hot levels would often collide."""

_MOST_CACHED = 2**15
"""Values, over all the shapes whose plans are kept."""


@dataclass(frozen=True)
class _Plan:
    """Where the values of one shape go."""

    keys: Array
    """A hash of each value's coordinates, so that sequences of any length line up."""
    columns: Array
    """The column that is the value's own, or −1 if it is projected."""
    matrix: csc_array


class Coder:
    """A count sketch, in which the first ``WIDTH`` coordinates to appear do not collide.

    Its squared distances are unbiased, with a relative error of at most √(2/WIDTH).
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._own: dict[int, int] = {}
        self._closed = False
        self._plans: dict[tuple[int, ...], _Plan] = {}

    def numbers(self, values: Array) -> Array:
        """Points × any shape → points × columns, in new memory."""
        code: Array = self._plan(values.shape[1:]).matrix @ values.reshape(len(values), -1).T
        return code.T

    def ids(self, values: Array) -> tuple[Array, Array]:
        """The ids that are kept, and a sketch of the others. Each that differs adds 1 to d²."""
        plan, flat = self._plan(values.shape[1:]), values.reshape(len(values), -1)
        own = plan.columns >= 0
        kept = np.full((len(flat), plan.columns.max() + 1), ABSENT)
        kept[:, plan.columns[own]] = flat[:, own]
        sketch = np.zeros((len(flat), 0 if own.all() else WIDTH), dtype=np.float32)
        if not own.all():
            for row, rest in zip(sketch, flat[:, ~own], strict=True):
                columns, signs = _scattered(_mixed(plan.keys[~own] + rest.astype(np.uint64)))
                row[:] = np.bincount(columns, signs, WIDTH) / math.sqrt(2)
        return kept, sketch

    def _plan(self, shape: tuple[int, ...]) -> _Plan:
        if shape in self._plans:
            return self._plans[shape]
        keys = np.array([self._seed], dtype=np.uint64)
        for size in shape:
            keys = _mixed(_mixed(keys)[:, None] + np.arange(size, dtype=np.uint64)).ravel()
        own = self._columns(keys)
        columns, entries = _spread_out(keys)
        columns[own >= 0] = own[own >= 0, None]
        entries[own >= 0] = 1 / _COPIES
        size = WIDTH if (own < 0).any() else own.max() + 1
        starts = np.arange(len(keys) + 1) * _COPIES
        matrix = csc_array((entries.ravel(), columns.ravel(), starts), shape=(size, len(keys)))
        if (own >= 0).any():
            matrix.sum_duplicates()  # to exactly 1, so that a value that is kept is not rounded
        plan = _Plan(keys, own, matrix)
        if len(keys) + sum(map(math.prod, self._plans)) <= _MOST_CACHED:
            self._plans[shape] = plan
        return plan

    def _columns(self, keys: Array) -> Array:
        # Once a coordinate has been projected, it must always be.
        self._closed |= len(keys) > WIDTH or len(self._own.keys() | keys.tolist()) > WIDTH
        if not self._closed:
            return np.array([self._own.setdefault(key, len(self._own)) for key in keys.tolist()])
        columns = np.full(len(keys), -1)
        known = np.isin(keys, np.array(list(self._own), dtype=np.uint64))
        columns[known] = [self._own[key] for key in keys[known].tolist()]
        return columns


def _spread_out(keys: Array) -> tuple[Array, Array]:
    """For each key, a column in each of ``_COPIES`` equal parts, and what it adds there."""
    part = WIDTH // _COPIES
    bits = keys.view(np.uint16).reshape(len(keys), 4)[:, :_COPIES]
    columns = bits % part + np.arange(0, WIDTH, part, dtype=np.int32)
    signs = 1 - 2 * (bits >> 15).astype(np.float32)
    return columns, signs / math.sqrt(_COPIES)


def _scattered(keys: Array) -> tuple[Array, Array]:
    return (keys % WIDTH).astype(np.intp), 1 - 2 * (keys >> 63).astype(np.float32)


def _mixed(keys: Array) -> Array:
    """SplitMix64's hash."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ keys >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> 27) * np.uint64(0x94D049BB133111EB)
    mixed: Array = keys ^ keys >> 31
    return mixed
