"""One forward and one backward pass over several chunks of one size."""

import math
from collections.abc import Container, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.autograd.graph import GradientEdge

from gradgap._probe import graphs
from gradgap._probe.gradients import Passes, Tally
from gradgap._probe.onepass.batches import has_rows, joined
from gradgap._probe.onepass.replay import Tape
from gradgap._probe.onepass.rules import Split, Unfit
from gradgap._probe.onepass.sites import find_sites
from gradgap._probe.sums.blocks import Sums
from gradgap._probe.trees import leaves

# How far the chunks' losses may be from the batch's, in units of the loss's rounding error.
_ROUNDINGS = 100


class Joint:
    """Making one runs the forward pass. Raises ``Unfit``, or whatever the user's code raises.

    ``batches`` has one of ``rows`` rows for each chunk. ``modules`` may be replayed.
    """

    def __init__(
        self,
        passes: Passes,
        batches: Sequence[Any],
        rows: int,
        name: str,
        modules: Iterable[nn.Module],
    ) -> None:
        self._passes, self._chunks, self._rows = passes, len(batches), rows
        self.tape = Tape(modules, len(batches) * rows)
        columns = [has_rows(leaf, rows) for leaf in leaves(batches[0])]
        with passes.without_autocast():
            batch = joined(batches, rows)
        with self.tape.recording():
            self._loss = passes.loss(batch, len(batches) * rows, name)
        self._mean = self._loss.mean()
        self.sites, of_rows = find_sites(self._mean, passes.places)
        self.outline = (
            columns,
            [id(module) for module in self.tape.replayed],
            [(site.node.name(), site.places) for site in self.sites],
            list(passes.places),
        )
        """Equal for two batches that the model takes in the same way."""
        self.tallies = [self._replay(*chunk, name, of_rows) for chunk in enumerate(batches)]
        self.tape.close()
        self._require_adding_up()

    def add(self, sums: Sequence[Sums], index: int, time_first: Container[int]) -> None:
        """Run the backward pass. ``sums`` has one per site. ``time_first`` holds site numbers."""
        weight, hooks = self._loss.count, []
        for number, (site, own) in enumerate(zip(self.sites, sums, strict=True)):
            split = Split(self._chunks, self._rows, number in time_first)
            hooks.append(site.node.register_prehook(partial(site.add, own, index, split, weight)))
        try:
            # Only what these nodes need is computed, which leaves out the weights' gradients.
            ends = [GradientEdge(site.node, 0) for site in self.sites]
            with self._passes.without_autocast():
                torch.autograd.backward(self._mean, inputs=ends)
        finally:
            for hook in hooks:  # each holds its own node, which would never be freed
                hook.remove()

    def _replay(self, chunk: int, batch: Any, name: str, of_rows: set[Any]) -> Tally:
        with self.tape.playing(slice(chunk * self._rows, (chunk + 1) * self._rows)):
            loss = self._passes.loss(batch, self._rows, name)
        graph = set(graphs.nodes(loss.value.grad_fn))
        used = (self._passes.places.get(id(graphs.leaf_of(node))) for node in graph)
        run_again = sum(self._passes.layout.sizes[place] for place in used if place is not None)
        # A term that the model has kept from the whole batch is not this chunk's. And if most of
        # the model runs twice, nothing is gained.
        if not graph.isdisjoint(of_rows) or 2 * run_again > self._passes.layout.length:
            raise Unfit
        return Tally.of(loss)

    def _require_adding_up(self) -> None:
        """Else the rows' losses are not their own."""
        found, whole = sum(self.tallies, Tally()), Tally.of(self._loss)
        tolerance = _ROUNDINGS * torch.finfo(self._loss.value.dtype).eps
        slack = tolerance * sum(abs(tally.loss) for tally in self.tallies)
        if not (
            abs(found.loss - whole.loss) <= slack < math.inf
            and math.isclose(found.count, whole.count, rel_tol=tolerance)
            and all(tally.count for tally in self.tallies)
        ):
            raise Unfit
