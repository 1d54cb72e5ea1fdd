"""A data set as the probe sees it: numbered rows, any of which can be made into a batch."""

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
from gradgap._probe.trees import map_leaves, private_copy

Indices = NDArray[np.intp]
_Member = TypeVar("_Member", bound=Sized)


@dataclass(frozen=True, eq=False)
class Examples:
    """Some rows of a map-style dataset or a list."""

    dataset: Any
    indices: Indices
    collate: Callable[[list[Any]], Any] = default_collate

    def __len__(self) -> int:
        return len(self.indices)

    def fixed(self, rows: Indices) -> "Examples":
        """These rows, read once, so that a random transform gives the same ones each time.

        A ``__getitems__`` may give a whole batch, which cannot be cut up. Those rows stay unread.
        """
        examples = self._read(rows)
        if isinstance(examples, list) and len(examples) == len(rows):
            return Examples(examples, np.arange(len(rows)), self.collate)
        return Examples(self.dataset, self.indices[rows], self.collate)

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

    def __len__(self) -> int:
        return self.length

    def batch(self, rows: Indices) -> Any:
        return map_leaves(lambda column: _take(column, rows), self.tree)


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
    notes: tuple[str, ...] = ()
    members: dict[str, "Rows"] = field(default_factory=dict)
    """If it was given as a dict: the named data sets that it is made of, in order."""

    def __len__(self) -> int:
        return sum(len(part) for part in self.parts)

    def batches(self, rows: Indices, batch_size: int) -> Iterator[tuple[Part, Indices]]:
        """Cut ``rows`` into the fewest batches, of even size."""
        for part, own in by_member(self.parts, rows):
            if len(own):
                yield from ((part, cut) for cut in np.array_split(own, -(-len(own) // batch_size)))

    def training_batch(self, size: int, generator: np.random.Generator) -> tuple[Part, Indices]:
        """One batch of up to ``size`` rows, drawn as training would draw it.

        Its part is chosen by that part's share of the draws. Rows with weights may repeat.
        """
        first = self._draw(0, len(self), 1, generator)[0]
        number = int(np.searchsorted(self._starts, first, side="right")) - 1
        start, stop = self._starts[number : number + 2].tolist()
        return self.parts[number], self._draw(start, stop, size, generator) - start

    def _draw(self, start: int, stop: int, size: int, generator: np.random.Generator) -> Indices:
        if self.weights is None:
            size = min(size, stop - start)
            return start + generator.choice(stop - start, size, replace=False)
        points = generator.uniform(self._mass_before[start], self._mass_before[stop], size)
        return start + np.searchsorted(self._mass_before[start + 1 : stop], points, side="right")

    @cached_property
    def _starts(self) -> Indices:
        """The first row of each part, and then the number of rows."""
        return np.cumsum([0, *map(len, self.parts)])

    @cached_property
    def _mass_before(self) -> Floats:
        """Per row, the sum of the weights before it, and then the sum of all."""
        assert self.weights is not None
        return np.concatenate([[0.0], np.cumsum(self.weights)])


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
