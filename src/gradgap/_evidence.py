"""What a probe hands to the statistics: inner products of chunk gradients, and never a tensor."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

BLOCKS = 8
"""Each data set is split once into this many blocks. A probe draws one chunk of rows from each."""

TRAIN = "train"
HELD_OUT = "held_out"
CONTROL = "control"


@dataclass(frozen=True, eq=False)
class Sample:
    """The chunks that one probe drew from one data set. Each array has an entry per chunk."""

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
        """The share of the data set whose gradient is known exactly, since it was drawn."""
        return 0.0 if self.random else float(self.drawn.sum()) / self.rows

    @property
    def loss(self) -> float:
        """The mean loss of all chunks."""
        return float(self.loss_sums.sum() / self.counts.sum())


@dataclass(frozen=True, eq=False)
class Contrast:
    """The input of the permutation test: the held-out chunks, then the control's, of one size."""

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
    """Inner products of the mean gradients with the updates that the optimizer would make.

    g and h are the training and the held-out gradient. u is the update given g, and v given h.
    """

    gu: float
    hu: float
    gv: float
    hv: float


@dataclass(frozen=True, eq=False)
class Member:
    """One named data set in a dict of them: a held-out group or a training source."""

    rows: int
    evidence: "Evidence | None" = None
    """Computed as if the member were the whole held-out or training data. ``None`` if that failed.

    The control has no sample in it, and appears only in a group's test.
    """
    too_small: bool = False
    """Whether it has fewer rows or clusters than there are blocks, and so was not measured."""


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
    """The held-out data's and the control's, for the drop. A run stores only the drop itself."""
    metric: str | None = None
    """The name of the metric that ``scores`` are in. ``None`` if they are losses."""
    control_fault: str | None = None
    """Why a test against the control would mislead, with the fix."""

    def between(self, first: str, second: str) -> Floats:
        """Return the part of the Gram matrix that pairs one data set's chunks with another's."""
        names = list(self.samples)
        top = BLOCKS * names.index(first)
        left = BLOCKS * names.index(second)
        return self.gram[top : top + BLOCKS, left : left + BLOCKS]
