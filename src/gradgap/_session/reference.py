"""The reference batches: training rows that give BatchNorm its statistics for a measured batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradgap._datasets import Indices, Part, Rows, join_batches
from gradgap._errors import CannotJoin
from gradgap._evidence import Floats
from gradgap._session.selection import Readable

_USUAL_ROWS = 64
_MOST_ROWS = 128

# The statistics of fewer rows are too noisy for rows that had no part in them.
_FEWEST_ROWS = 32
_LOW_NOISE_ROWS = 192
_MOST_LOW_NOISE_PASSES = 4


@dataclass(frozen=True, eq=False)
class Reference:
    """How reference batches are drawn from the training data."""

    train: Rows
    row_limit: int | None = None
    """The most rows in one forward pass, if the user or the device's memory has set a limit."""
    source_shares: Floats | None = None
    """Each source's share of training's draws, if the data does not tell."""
    low_noise: bool = False
    """Whether to take the statistics of more rows, for a sample with little error of its own."""

    @property
    def rows(self) -> int:
        """The rows in one pass: as many as in a training batch, where that is known."""
        usual = min(self.train.batch_size or _USUAL_ROWS, _MOST_ROWS)
        return max(min(usual, self.row_limit or usual), 2)

    @property
    def passes(self) -> int:
        """The passes per measured batch. Only the first has a graph; the others cut the noise."""
        passes = math.ceil(_FEWEST_ROWS / self.rows)
        if self.low_noise:
            wanted = math.ceil(_LOW_NOISE_ROWS / self.rows)
            passes = max(passes, min(wanted, _MOST_LOW_NOISE_PASSES))
        return passes

    def draw(self, generator: np.random.Generator) -> tuple[Readable, Indices]:
        """Draw the rows of one pass, from all sources together."""
        part, rows = self.train.training_batch(self.rows, generator)
        sources = list(self.train.members.values())
        if len(sources) < 2:
            return part, rows
        counts = generator.multinomial(self.rows, self._shares(sources)).tolist()
        batches = [
            source.training_batch(count, generator)
            for source, count in zip(sources, counts, strict=True)
            if count
        ]
        return _JoinedSources(batches, fallback=part), rows

    def _shares(self, sources: list[Rows]) -> Floats:
        if self.source_shares is not None:
            return self.source_shares
        sizes = np.array([len(source) for source in sources], dtype=float)
        if self.train.weights is not None:
            by_source = np.split(self.train.weights, np.cumsum(sizes[:-1]).astype(int))
            sizes = np.array([weights.sum() for weights in by_source])
        shares: Floats = sizes / sizes.sum()
        return shares


@dataclass(frozen=True, eq=False)
class _JoinedSources:
    """One batch of rows from several sources, as training on all of them together has."""

    batches: Sequence[tuple[Part, Indices]]
    fallback: Part
    """The one source that is read if the sources' batches cannot be concatenated."""

    def batch(self, fallback_rows: Indices) -> Any:
        try:
            return join_batches(self.batches)
        except CannotJoin:
            return self.fallback.batch(fallback_rows)
