"""The inner products of all selections' gradients."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from gradgap._datasets import Indices
from gradgap._devices import HOST, is_out_of_memory
from gradgap._errors import GradgapError
from gradgap._evidence import BLOCKS, Floats
from gradgap._session.consumers import tables
from gradgap._session.consumers.layout import (
    Layout,
    ParameterGradient,
    add_gradient,
    as_matrices,
    sent_to_host,
)
from gradgap._session.consumers.sketches import Sketches, sketch_length
from gradgap._session.consumers.stream import Gradients, GradientStream
from gradgap._session.consumers.totals import Totals

MOST_WHOLE_BYTES = 2**27
"""Gradients that would take more memory than this together are sketched."""


def is_large(layout: Layout, count: int = 0) -> bool:
    """Return whether ``count`` gradients take so much memory that they must be sketched.

    It counts at least the chunks of three data sets, which is what a probe with a control has.
    """
    return max(count, 3 * BLOCKS) * layout.bytes > MOST_WHOLE_BYTES


class GramMatrix:
    """A consumer that sums each selection's gradient, and gives the inner products of the sums.

    The sums are whole vectors for a small model, and sketches for a large one. They lie on the
    parameters' devices, if those have room.

    Args:
        layers: each parameter's layer, numbered from 0. By default the model is one layer.
        totals: for each selection, the index of the total that it is also added to, or ``None``.
            A total is the sum of several selections' gradients, and is never sketched.
        precise: multiply in float64 throughout.
    """

    def __init__(
        self,
        stream: GradientStream,
        *,
        layers: Sequence[int] = (),
        totals: Sequence[int | None] = (),
        precise: bool = False,
    ) -> None:
        layout = stream.layout
        count = len(stream.owners)
        self.by_layer: Floats = np.empty((0, count, count))
        """After ``finish``: a Gram matrix for each layer, in float64."""
        self.sketch_length: int | None = None
        if is_large(layout, count):
            self.sketch_length = sketch_length(layout, count, stream.devices, layers)

        self._stream = stream
        self._precise = precise
        self._layers = layers or [0] * len(layout.sizes)
        self._spans = tables.spans(self._layers, layout.sizes)
        owned = [index for index, owner in enumerate(stream.owners) if owner == stream.ranks.index]
        self._table_rows = {index: row for row, index in enumerate(owned)}
        self._reached: list[set[int]] = [set() for _ in range(count)]
        self._total_of = {index: total for index, total in enumerate(totals) if total is not None}

        devices = [HOST] if stream.sums_on_host else stream.devices
        self._on_host = stream.sums_on_host or (len(devices) > 1 and not self.sketch_length)
        try:
            self._sums = self._empty_sums([HOST] if self._on_host else devices)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            self._sums = self._empty_sums([HOST])
            self._on_host = True
        total_count = max(self._total_of.values(), default=-1) + 1
        self.totals = Totals(layout, total_count, stream.ranks, devices)

    @property
    def matrix(self) -> Floats:
        """After ``finish``: the Gram matrix over all parameters."""
        matrix: Floats = self.by_layer.sum(axis=0)
        return matrix

    def add(self, index: int, rows: Indices, gradients: Gradients, weight: float) -> None:
        self._reached[index].update(gradients)
        if self._on_host:
            for gradient in sent_to_host(list(as_matrices(gradients))):
                self._sums.add(self._table_rows[index], gradient, weight)
                self._add_to_total(index, [gradient], weight)
        else:
            self._sums.add_all(self._table_rows[index], gradients, weight)
            self._add_to_total(index, as_matrices(gradients), weight)

    def finish(self) -> None:
        ranks = self._stream.ranks
        self.totals.finish()
        if ranks.size > 1:
            self._combine_ranks()
        spans = self._sums.spans if isinstance(self._sums, Sketches) else self._spans
        table = self._sums.table()
        first_column = tables.column_shares(table.shape[1], ranks)[ranks.index]
        columns = tables.rows_to_columns(table, self._stream.owners, ranks)
        grams = tables.grams(columns, first_column, spans, precise=self._precise)
        ranks.all_reduce(grams)
        self.by_layer = grams.numpy()

    def of_totals(self) -> Floats:
        """Return the totals' exact Gram matrix for each layer. All ranks call this together."""
        return self.totals.grams(self._spans)

    def reached(self, indices: Iterable[int]) -> set[int]:
        """Return the positions of the parameters that got a gradient in any of these selections."""
        return {position for index in indices for position in self._reached[index]}

    def _empty_sums(self, devices: Sequence[torch.device]) -> "Sketches | _WholeSums":
        layout = self._stream.layout
        count = len(self._table_rows)
        if self.sketch_length is None:
            return _WholeSums(layout, count, devices[0])
        return Sketches(layout, count, self.sketch_length, devices, self._stream.seed, self._layers)

    def _add_to_total(
        self, index: int, gradients: Iterable[ParameterGradient], weight: float
    ) -> None:
        if index in self._total_of:
            self.totals.add(self._total_of[index], list(gradients), weight)

    def _combine_ranks(self) -> None:
        ranks = self._stream.ranks
        layout = self._stream.layout
        checksum = hash((*layout.starts, *self._layers, layout.bytes, self.sketch_length or 0))
        if len(set(ranks.all_gather(checksum))) > 1:
            raise GradgapError(
                "The ranks train different parameters. Freeze and unfreeze alike on all of them."
            )
        by_rank = ranks.all_gather([sorted(positions) for positions in self._reached])
        owners = self._stream.owners
        self._reached = [set(by_rank[owner][index]) for index, owner in enumerate(owners)]
        self.totals.add_up_ranks()


class _WholeSums:
    """``count`` running sums, each as long as the trainable parameters."""

    def __init__(self, layout: Layout, count: int, device: torch.device) -> None:
        self._layout = layout
        self._table = tables.zeros(count, layout.length, layout.dtype, device)
        self._views: dict[int, tuple[Tensor, ...]] = {}
        """By a parameter's position: its part of each sum, in its own shape."""

    def add_all(self, index: int, gradients: Gradients, weight: float) -> None:
        """Add a batch's gradients in one fused call. A call per parameter slows a small model."""
        targets = []
        values = []
        others = {}
        for position, gradient in gradients.items():
            if gradient.layout == torch.strided and gradient.dtype == self._layout.dtype:
                if position not in self._views:
                    self._views[position] = self._layout.in_shape(self._table, position).unbind()
                targets.append(self._views[position][index])
                values.append(gradient)
            else:
                others[position] = gradient
        if targets:
            torch._foreach_add_(targets, values, alpha=weight)
        for other in as_matrices(others):
            self.add(index, other, weight)

    def add(self, index: int, gradient: ParameterGradient, weight: float) -> None:
        add_gradient(self._table[index, self._layout.entries(gradient.position)], gradient, weight)

    def table(self) -> Tensor:
        return self._table
