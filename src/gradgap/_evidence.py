"""What a probe hands to the statistics: inner products of chunk gradients, and never a tensor."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

BLOCKS = 8
"""Each data set is split once into this many blocks. A probe draws one chunk from each."""

TRAIN, HELD_OUT, CONTROL = "train", "held_out", "control"


@dataclass(frozen=True, eq=False)
class Sample:
    """One data set's chunks in one probe. Each array has an entry per chunk."""

    rows: int
    """The rows of the whole data set."""
    drawn: Floats
    """The rows in each chunk."""
    counts: Floats
    """What the loss averages over in each chunk: examples, tokens or class weights."""
    loss_sums: Floats
    complete: bool = True
    """False if the data set is the start of a stream, so that its real size is unknown."""
    random: bool = False
    """True if the same rows can give another gradient, so that drawing all of them is not exact.

    That is so with a random loss or transform, BatchNorm's statistics, and rows drawn by weight.
    """
    reliable: bool = True
    """False if the chunks cannot show the gradient's error, so that no estimate is resolved.

    That is so if rare rows that dominate it were not all found, or if it is rounding error.
    """

    @property
    def share(self) -> float:
        """The share of the data set that is known exactly, since it was drawn."""
        return 0.0 if self.random else float(self.drawn.sum()) / self.rows

    @property
    def loss(self) -> float:
        return float(self.loss_sums.sum() / self.counts.sum())


@dataclass(frozen=True, eq=False)
class Contrast:
    """The test's input: the held-out chunks and then the control's, all of equally many rows."""

    gram: Floats
    """Inner products of the chunks' gradients."""
    losses: Floats
    """Each chunk's mean loss."""
    rows: int
    """The rows on each side."""
    layers: dict[str, Floats] = field(default_factory=dict)
    """``gram`` over each layer's parameters alone."""


@dataclass(frozen=True, eq=False)
class Scores:
    """A data set's metric or loss, with an entry per independent unit of rows.

    For a metric, a unit is a row or a cluster. For a loss, it is the rows from one block.
    The mean is ``totals.sum() / counts.sum()``.
    """

    totals: Floats
    counts: Floats
    """What the mean is over: rows, tokens or weights. It can be 0."""
    rows: Floats
    rate: bool = False
    """Whether every row's value was 0 or 1."""


class Slopes(NamedTuple):
    """The sample means g and h, times the optimizer's updates: u given g, and v given h."""

    gu: float
    hu: float
    gv: float
    hv: float


@dataclass(frozen=True, eq=False)
class Member:
    """A held-out group or a training source."""

    rows: int
    evidence: "Evidence | None" = None
    """As if it were all of its side, and with no control but in the test. ``None`` if it failed."""
    too_small: bool = False


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that one probe learned from the model."""

    samples: dict[str, Sample]
    gram: Floats
    """Inner products of the chunks' summed gradients, in the order of ``samples``."""
    contrast: Contrast | None
    """``None`` without a control."""
    slopes: Slopes | None = None
    """``None`` without an optimizer. Pooling does not use them, so a run does not store them."""
    sketch: float | None = None
    """The length of the sketches that the inner products are of. ``None`` for whole gradients."""
    layers: dict[str, Floats] = field(default_factory=dict)
    """``gram`` over each layer's parameters alone."""
    groups: dict[str, Member] = field(default_factory=dict)
    sources: dict[str, Member] = field(default_factory=dict)
    scores: dict[str, Scores] = field(default_factory=dict)
    """Of the held-out data and the control, for the drop. A run stores only the drop itself."""
    metric: str | None = None
    """The name of the metric that ``scores`` are in. ``None`` if they are losses."""
    control_fault: str | None = None
    """Why a test against the control would mislead, with the fix."""

    def between(self, first: str, second: str) -> Floats:
        """The part of the Gram matrix that pairs one data set's chunks with another's."""
        i, j = (BLOCKS * list(self.samples).index(name) for name in (first, second))
        return self.gram[i : i + BLOCKS, j : j + BLOCKS]
