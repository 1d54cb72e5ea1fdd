"""The interface between ``Session.gradients`` and a consumer of gradients.

A *selection* is a set of rows whose gradients are added up. A *consumer* receives each batch's
gradient and keeps only what it needs, so that the session need not hold a gradient per selection.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch

from gradgap._datasets import Indices
from gradgap._distributed import Ranks
from gradgap._session.consumers.layout import Layout

Gradients = Mapping[int, torch.Tensor]
"""Gradients by their parameter's position among the trainable ones. Never write to them."""


@dataclass(frozen=True, eq=False)
class GradientStream:
    """What a consumer is told before the first gradient."""

    layout: Layout
    devices: Sequence[torch.device]
    """The devices that the gradients lie on."""
    owners: Sequence[int]
    """For each selection, the rank that runs it. No other rank gets its gradients."""
    seed: int
    """The same on all ranks, for a consumer that draws a random map."""
    ranks: Ranks = field(default_factory=Ranks)
    sums_on_host: bool = False
    """Whether to keep sums off the devices, at the price of sending every batch's gradient."""


class Consumer(Protocol):
    """Receives gradients as they are made. It is built from a ``GradientStream``."""

    def add(self, index: int, rows: Indices, gradients: Gradients, weight: float) -> None:
        """Add ``weight`` × ``gradients`` to the gradient of the selection with this index.

        They come from one batch, with these ``rows`` of the data set, and may be for only some of
        the parameters. A selection's batches follow each other.
        """

    def finish(self) -> None:
        """Work out the result. All ranks call this together, after their last ``add``."""
