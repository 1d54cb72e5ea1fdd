"""A data set as the probe sees it: numbered rows, any of which can be made into a batch."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import default_collate

from gradgap._errors import GradgapError, describe
from gradgap._evidence import Floats
from gradgap._trees import map_leaves, private_copy

Indices = NDArray[np.intp]
_Member = TypeVar("_Member", bound=Sized)


@dataclass(frozen=True, eq=False)
class Examples:
    """Some rows of a map-style dataset or a list."""

    dataset: Any
    indices: Indices
    collate: Callable[[list[Any]], Any] = default_collate
    buckets: Indices | None = None
    """Per row, a number, if a batch sampler keeps rows with different numbers apart."""

    def __len__(self) -> int:
        return len(self.indices)

    def fixed(self, rows: Indices) -> "Examples":
        """These rows, read once, so that a random transform gives the same ones each time.

        A ``__getitems__`` may give a whole batch, which cannot be cut up. Those rows stay unread.
        """
        examples = self._read(rows)
        buckets = None if self.buckets is None else self.buckets[rows]
        if isinstance(examples, list) and len(examples) == len(rows):
            return Examples(examples, np.arange(len(rows)), self.collate, buckets)
        return Examples(self.dataset, self.indices[rows], self.collate, buckets)

    def _read(self, rows: Indices) -> Any:
        indices = self.indices[rows].tolist()
        if fetch_many := getattr(self.dataset, "__getitems__", None):
            return fetch_many(indices)
        return [self.dataset[index] for index in indices]

    def batch(self, rows: Indices) -> Any:
        examples = self._read(rows)
        # The user's collate function may write into its examples, or hand them on as they are.
        return self.collate(examples if self.collate is default_collate else private_copy(examples))


@dataclass(frozen=True, eq=False)
class Columns:
    """A tree whose tensors, arrays and lists all hold one entry per row."""

    tree: Any
    length: int
    streamed: bool = False
    """Whether they were read off a stream, whose random transforms have been applied once."""
    totals: dict[int, Any] = field(default_factory=dict)
    """The leaves that a batch holds only the sum of, by place. Each has a sum as an example."""

    def __len__(self) -> int:
        return self.length

    def batch(self, rows: Indices) -> Any:
        places = itertools.count()

        def taken(column: Any) -> Any:
            example = self.totals.get(next(places))
            if example is None:
                return _take(column, rows)
            return _like(example, int(column[rows].sum()))

        return map_leaves(taken, self.tree)


Part = Examples | Columns


@dataclass(frozen=True, eq=False)
class Rows:
    """A data set. Its parts are numbered end to end, and no batch mixes two of them."""

    parts: tuple[Part, ...]
    batch_size: int | None = None
    """The size of the user's own batches, where that is known."""
    clusters: list[Any] | None = None
    """An id per row. Rows with the same id are related."""
    order: Indices | None = None
    """Per row, its place in the data as the user passed it, if that differs."""
    weights: Floats | None = None
    """Per row, how often a sampler draws it, if not all alike. Above 0, with a mean of 1."""
    complete: bool = True
    """False for the start of a stream."""
    loaded_from: Examples | None = None
    """For batches that were read off a DataLoader: its dataset, if that is map-style."""
    notes: tuple[str, ...] = ()
    members: dict[str, "Rows"] = field(default_factory=dict)
    """If it was given as a dict: the named data sets that it is made of, in order."""

    def __len__(self) -> int:
        return sum(len(part) for part in self.parts)

    def batches(self, rows: Indices, batch_size: int) -> Iterator[tuple[Part, Indices]]:
        """Cut ``rows`` into the fewest batches, of even size, that mix no parts or buckets."""
        for part, own in by_member(self.parts, rows):
            for alike in _by_bucket(part, own):
                count = -(-len(alike) // batch_size)
                yield from ((part, cut) for cut in np.array_split(alike, count))

    def training_batch(self, size: int, generator: np.random.Generator) -> tuple[Part, Indices]:
        """One batch of up to ``size`` rows, drawn as training would draw it.

        Its part and bucket are chosen by their share of the draws. Rows with weights may repeat.
        """
        pools, mass = self._pools
        pool = pools[_by_mass(mass, 1, generator)[0]]
        if pool.mass is None:
            return pool.part, generator.choice(pool.rows, min(size, len(pool.rows)), replace=False)
        return pool.part, pool.rows[_by_mass(pool.mass, size, generator)]

    @cached_property
    def _pools(self) -> tuple[list["_Pool"], Floats]:
        """Each set of rows that may share a batch, and the running sum of their weights."""
        pools, start = [], 0
        for part in self.parts:
            for rows in _by_bucket(part, np.arange(len(part))):
                mass = None if self.weights is None else np.cumsum(self.weights[start + rows])
                pools.append(_Pool(part, rows, mass))
            start += len(part)
        totals = [len(pool.rows) if pool.mass is None else pool.mass[-1] for pool in pools]
        return pools, np.cumsum(totals, dtype=float)


@dataclass(frozen=True, eq=False)
class _Pool:
    """Rows that may share a batch."""

    part: Part
    rows: Indices
    mass: Floats | None
    """The running sum of their weights."""


def _by_mass(mass: Floats, size: int, generator: np.random.Generator) -> Indices:
    """Places drawn with replacement, given the running sum of their weights."""
    return np.searchsorted(mass[:-1], generator.uniform(0, mass[-1], size), side="right")


def _by_bucket(part: Part, rows: Indices) -> list[Indices]:
    """These rows of a part, in groups that may share a batch. None is empty."""
    if not len(rows):
        return []
    if not isinstance(part, Examples) or part.buckets is None:
        return [rows]
    rows = rows[np.argsort(part.buckets[rows], kind="stable")]
    return np.split(rows, 1 + np.flatnonzero(np.diff(part.buckets[rows])))


def by_member(members: Iterable[_Member], rows: Indices) -> Iterator[tuple[_Member, Indices]]:
    """For data sets numbered end to end: each with its share of ``rows``, in its own numbering."""
    start = 0
    for member in members:
        stop = start + len(member)
        yield member, rows[(rows >= start) & (rows < stop)] - start
        start = stop


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Name the data set in any error that the user's dataset or collate function raises."""
    try:
        yield
    except GradgapError:
        raise
    except Exception as error:
        raise GradgapError(
            f"Reading {name} raised {describe(error)}. Check that a plain loop can read all of "
            "it. If its examples need padding, pass a DataLoader that has your collate_fn."
        ) from error


def _like(example: Any, number: int) -> Any:
    if isinstance(example, torch.Tensor):
        return example.new_tensor(number)
    if isinstance(example, np.ndarray):
        return np.array(number, example.dtype)
    return type(example)(number)


def _take(column: Any, rows: Indices) -> Any:
    if isinstance(column, torch.Tensor) and column.ndim:
        taken = column.detach().index_select(0, torch.from_numpy(rows).to(column.device))
        return taken.requires_grad_(column.requires_grad)
    if isinstance(column, np.ndarray) and column.ndim:
        if column.dtype.kind not in "biufc":
            return private_copy(column[rows].tolist())
        return torch.from_numpy(np.asarray(column[rows], dtype=column.dtype.newbyteorder("=")))
    if isinstance(column, list | tuple):
        return type(column)(column[row] for row in rows)
    return private_copy(column)
