"""The rows that a session is asked to run, the batches that they make, and who runs them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gradgap._datasets import Indices, Rows, first_row


class Readable(Protocol):
    """A part of a data set, from which batches can be read."""

    def batch(self, rows: Indices, /) -> Any: ...


@dataclass(frozen=True, eq=False)
class Batch:
    """The rows of one forward pass, before they are read."""

    name: str
    """What errors call the data set."""
    part: Readable
    rows: Indices
    """The rows to read, in the part's own numbering."""
    seed: int
    """Seeds dropout and transforms, so that they depend on no other batch and on no rank."""
    weight: float = 1.0
    """What the batch's summed loss is multiplied by."""


@dataclass(frozen=True, eq=False)
class Selection:
    """Some rows of one data set, whose losses or gradients are added up."""

    name: str
    """What errors call the data set."""
    data: Rows
    """The data set. If it has weights, each row counts by its weight."""
    rows: Indices
    key: int = 0
    """Selections of the same rows with different keys get different random numbers."""
    weight: float = 1.0
    """What the rows' losses are multiplied by."""

    def batches(self, batch_size: int, seed: int) -> Iterator[tuple[Batch, Indices]]:
        """Yield each batch, with the numbers that its rows have in the data set."""
        for row_weight, alike in self._by_weight():
            for part, own in self.data.batches(alike, batch_size):
                rows = own
                if len(own) == 1 and batch_size > 1:
                    # BatchNorm refuses a lone row, and squeeze() misreads it.
                    rows = own.repeat(2)
                weight = self.weight * row_weight * len(own) / len(rows)
                batch = Batch(self.name, part, rows, batch_seed(seed, self.key, rows), weight)
                yield batch, first_row(self.data, part) + own

    def _by_weight(self) -> Iterator[tuple[float, Indices]]:
        """Group the rows by weight, since a batch may have only one loss for all of its rows."""
        if self.data.weights is None:
            yield 1.0, self.rows
            return
        weights = self.data.weights[self.rows]
        for weight in np.unique(weights).tolist():
            yield weight, self.rows[weights == weight]


def batch_seed(seed: int, key: int, rows: Indices) -> int:
    """Return the seed of the batch that starts with these rows."""
    return hash((seed, key, int(rows[0]))) % 2**62


def assign_ranks(selections: Sequence[Selection], rank_count: int) -> list[int]:
    """Return the rank that runs each selection, such that all ranks get about as many rows."""
    owners = [0] * len(selections)
    loads = [0] * rank_count
    largest_first = sorted(range(len(selections)), key=lambda index: -len(selections[index].rows))
    for index in largest_first:
        owner = loads.index(min(loads))
        owners[index] = owner
        loads[owner] += len(selections[index].rows)
    return owners
