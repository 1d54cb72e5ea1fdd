"""One forward and one backward pass over several chunks of one size."""

import math
from collections.abc import Container, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.autograd.graph import GradientEdge

from gradgap._probe.gradients import Passes, Tally
from gradgap._probe.loss import Loss
from gradgap._probe.onepass.replay import Tape, has_rows, rows_of
from gradgap._probe.onepass.rules import Split, Unfit
from gradgap._probe.onepass.sites import find_sites
from gradgap._probe.sums.blocks import Sums
from gradgap._probe.trees import leaves, private_copy

# How far the chunks' losses may be from the batch's, in units of the loss's rounding error.
_ROUNDINGS = 100


class Joint:
    """Making one runs the forward pass. Raises ``Unfit``, or whatever the user's code raises.

    ``modules`` are those whose outputs may be replayed.
    """

    def __init__(
        self,
        passes: Passes,
        batch: Any,
        name: str,
        *,
        chunks: int,
        rows: int,
        modules: Iterable[nn.Module],
    ) -> None:
        self._passes, self._chunks, self._rows, length = passes, chunks, rows, chunks * rows
        spare, tape = private_copy(batch), Tape(modules, length)  # loss_fn may write to its batch
        with tape.recording():
            self._loss = passes.loss(batch, length, name)
        self._mean = self._loss.mean()
        self.sites = find_sites(self._mean, passes.places)
        self.replayed = tape.replayed
        self.outline = (
            [has_rows(leaf, length) for leaf in leaves(spare)],
            [id(module) for module in self.replayed],
            [(site.node.name(), site.places) for site in self.sites],
            list(passes.places),
        )
        """Equal for two batches that the model takes in the same way."""
        self.tallies = []
        for start in range(0, length, rows):
            own = slice(start, start + rows)
            with tape.playing(own):
                self.tallies.append(Tally.of(passes.loss(rows_of(spare, own, length), rows, name)))
        tape.check()
        _require_adding_up(self.tallies, self._loss)

    def add(self, sums: Sums, index: int, time_first: Container[int]) -> None:
        """Run the backward pass. ``time_first`` are the numbers of the sites where it is so."""
        weight = self._loss.count
        hooks = []
        for number, site in enumerate(self.sites):
            split = Split(self._chunks, self._rows, number in time_first)
            hooks.append(site.node.register_prehook(partial(site.add, sums, index, split, weight)))
        try:
            # Only what these nodes need is computed, which leaves out the weights' gradients.
            ends = [GradientEdge(site.node, 0) for site in self.sites]
            with self._passes.backward_pass():
                torch.autograd.backward(self._mean, inputs=ends)
        finally:
            for hook in hooks:  # each holds its own node, which would never be freed
                hook.remove()


def _require_adding_up(tallies: Sequence[Tally], whole: Loss) -> None:
    """In every pass. Else the rows' losses are not their own."""
    found, tolerance = sum(tallies, Tally()), _ROUNDINGS * torch.finfo(whole.value.dtype).eps
    slack = tolerance * sum(abs(tally.loss) for tally in tallies)
    if not (
        abs(found.loss - Tally.of(whole).loss) <= slack < math.inf
        and math.isclose(found.count, whole.count, rel_tol=tolerance)
        and all(tally.count for tally in tallies)
    ):
        raise Unfit
