"""The training rows that ride along with a measured batch, to give BatchNorm its statistics."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from gradgap._datasets.rows import Indices, Part, Rows
from gradgap._evidence import Floats
from gradgap._trees import is_flat_list, leaves, map_leaves

_USUAL_ROWS, _MOST_ROWS = 64, 128

# The statistics of fewer rows are too noisy for rows that had no part in them.
_FEWEST_ROWS = 32
_STEADY_ROWS, _MOST_STEADYING_PASSES = 192, 4

_Batch = tuple[Part, Indices]


@dataclass(frozen=True, eq=False)
class Joined:
    """One batch of rows from several sources, as training on all of them together has."""

    batches: Sequence[_Batch]
    instead: _Batch
    """A batch from one source, for sources whose batches do not fit together."""

    def batch(self, _: Indices) -> Any:
        trees = [part.batch(rows) for part, rows in self.batches]
        flat = [leaves(tree) for tree in trees]
        shapes = [
            [_row_shape(leaf, len(rows)) for leaf in own]
            for own, (_, rows) in zip(flat, self.batches, strict=True)
        ]
        if None in shapes[0] or any(own != shapes[0] for own in shapes):
            return self.instead[0].batch(self.instead[1])
        joined = map(_concatenated, zip(*flat, strict=True))
        return map_leaves(lambda _: next(joined), trees[0])


@dataclass(frozen=True, eq=False)
class Riders:
    train: Rows
    most_rows: int | None = None
    """The most in one forward pass, if the user or the device's memory has set a limit."""
    shares: Floats | None = None
    """Each source's share of training's draws, if the data does not tell."""
    steady: bool = False
    """Whether to cut their noise further, for a sample that has little error of its own."""

    @property
    def rows(self) -> int:
        """In one pass: as many as in a training batch, where that is known."""
        usual = min(self.train.batch_size or _USUAL_ROWS, _MOST_ROWS)
        return max(min(usual, self.most_rows or usual), 2)

    @property
    def passes(self) -> int:
        """Only the first has a graph. The others make small batches' statistics steadier."""
        steady = min(math.ceil(_STEADY_ROWS / self.rows), _MOST_STEADYING_PASSES)
        return max(math.ceil(_FEWEST_ROWS / self.rows), steady if self.steady else 1)

    def draw(self, generator: np.random.Generator) -> tuple[Part | Joined, Indices]:
        single = self.train.training_batch(self.rows, generator)
        sources = list(self.train.members.values())
        if len(sources) < 2:
            return single
        counts = generator.multinomial(self.rows, self._shares(sources))
        drawn = zip(sources, counts.tolist(), strict=True)
        batches = [source.training_batch(count, generator) for source, count in drawn if count]
        return Joined(batches, single), single[1]

    def _shares(self, sources: list[Rows]) -> Floats:
        if self.shares is not None:
            return self.shares
        sizes = np.array([len(source) for source in sources], dtype=float)
        if self.train.weights is not None:
            parts = np.split(self.train.weights, np.cumsum(sizes[:-1]).astype(int))
            sizes = np.array([part.sum() for part in parts])
        shares: Floats = sizes / sizes.sum()
        return shares


def _row_shape(leaf: Any, rows: int) -> object:
    """What another batch's leaf must match. ``None`` if it has no entry per row."""
    if torch.is_tensor(leaf) and leaf.layout == torch.strided and leaf.shape[:1] == (rows,):
        return leaf.shape[1:], leaf.dtype, leaf.device
    return type(leaf) if is_flat_list(leaf) and len(leaf) == rows else None


def _concatenated(columns: Sequence[Any]) -> Any:
    if torch.is_tensor(columns[0]):
        return torch.cat(list(columns))
    return type(columns[0])(value for column in columns for value in column)
