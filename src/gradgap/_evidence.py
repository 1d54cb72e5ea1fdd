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

    @property
    def share(self) -> float:
        """The share of the data set that was drawn."""
        return float(self.drawn.sum()) / self.rows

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

    def between(self, first: str, second: str) -> Floats:
        """The part of the Gram matrix that pairs one data set's chunks with another's."""
        i, j = (BLOCKS * list(self.samples).index(name) for name in (first, second))
        return self.gram[i : i + BLOCKS, j : j + BLOCKS]
