"""A probe's running sums: whole for a small model, and sketched for a large one."""

from collections.abc import Iterable, Sequence

import torch

from gradgap._devices import HOST, is_out_of_memory
from gradgap._distributed.ranks import Ranks
from gradgap._errors import GradgapError
from gradgap._evidence import BLOCKS, Floats
from gradgap._session.sums import tables
from gradgap._session.sums.blocks import Block, Layout, sent_to_host
from gradgap._session.sums.sketches import Sketches, sketch_length
from gradgap._session.sums.totals import Totals
from gradgap._session.sums.vectors import Vectors

MOST_WHOLE_BYTES = 2**27
"""Chunk gradients that would take more than this are sketched."""


def is_large(layout: Layout, count: int = 0) -> bool:
    return max(count, 3 * BLOCKS) * layout.bytes > MOST_WHOLE_BYTES


class ChunkSums:
    """Numbered sums of gradients. They lie on the parameters' devices, if those have room.

    ``on_host`` keeps them off the devices, at the price of sending every batch's gradient.
    In a team, ``owners`` gives each sum's rank, which alone adds to it.
    ``totals`` gives each sum's data set, if its whole gradient is wanted as well, or else ``None``.
    All ranks must pass the same ``seed``, from which a sketch's map is drawn.
    ``layers`` numbers each parameter's layer from 0.
    """

    def __init__(
        self,
        layout: Layout,
        devices: Iterable[torch.device],
        owners: Sequence[int],
        *,
        seed: int,
        ranks: Ranks | None = None,
        totals: Sequence[int | None] = (),
        layers: Sequence[int] = (),
        on_host: bool = False,
    ) -> None:
        self._layers = layers or [0] * len(layout.sizes)
        self.spans = tables.spans(self._layers, layout.sizes)
        """The layers' places in a whole gradient."""
        self._layout, self._owners, self._ranks = layout, owners, ranks or Ranks()
        owned = [index for index, owner in enumerate(owners) if owner == self._ranks.index]
        self._rows = {index: row for row, index in enumerate(owned)}
        self._reached: list[set[int]] = [set() for _ in owners]
        self._total_of = {index: total for index, total in enumerate(totals) if total is not None}
        devices = list(dict.fromkeys(devices))
        self.sketch: int | None = None
        """The sketches' length."""
        if is_large(layout, len(owners)):
            self.sketch = sketch_length(layout, len(owners), devices, layers)
        if on_host:
            devices = [HOST]
        self._on_host = on_host or (len(devices) > 1 and not self.sketch)
        try:
            self._sums = self._empty([HOST] if self._on_host else devices, seed)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            self._sums, self._on_host = self._empty([HOST], seed), True
        count = max(self._total_of.values(), default=-1) + 1
        self.totals = Totals(layout, count, self._ranks, devices)

    def add(self, index: int, blocks: Sequence[Block], weight: float) -> None:
        self._reached[index].update(block.place for block in blocks)
        blocks = [block for block in blocks if block.values.numel()]
        if not self._on_host:
            self._add(index, blocks, weight)
            return
        for block in sent_to_host(blocks):
            self._add(index, [block], weight)

    def reached(self, indices: Iterable[int]) -> set[int]:
        """The places of the parameters that gave a gradient to any of these sums."""
        return {place for index in indices for place in self._reached[index]}

    def gram(self, *, precise: bool) -> Floats:
        """All inner products, in float64. In a team, all ranks call this together, and once."""
        total: Floats = self.grams(precise=precise).sum(axis=0)
        return total

    def grams(self, *, precise: bool) -> Floats:
        """In place of ``gram``: a matrix per layer."""
        ranks, sums = self._ranks, self._sums
        self.totals.finish()
        if ranks.size > 1:
            self._pool()
        table, spans = sums.table(), sums.spans if isinstance(sums, Sketches) else self.spans
        first = tables.share(table.shape[1], ranks)[ranks.index]
        columns = tables.traded(table, self._owners, ranks)
        grams = tables.grams(columns, first, spans, precise=precise)
        ranks.all_reduce(grams)
        return grams.numpy()

    def _empty(self, devices: Sequence[torch.device], seed: int) -> Sketches | Vectors:
        if self.sketch:
            return Sketches(self._layout, len(self._rows), self.sketch, devices, seed, self._layers)
        return Vectors(self._layout, len(self._rows), devices[0])

    def _add(self, index: int, blocks: Sequence[Block], weight: float) -> None:
        for block in blocks:
            self._sums.add(self._rows[index], block, weight)
        if index in self._total_of:
            self.totals.add(self._total_of[index], blocks, weight)

    def _pool(self) -> None:
        ranks, layout = self._ranks, self._layout
        mark = hash((*layout.starts, *self._layers, layout.bytes, self.sketch or 0))
        if len(set(ranks.all_gather(mark))) > 1:
            raise GradgapError(
                "The ranks train different parameters. Freeze and unfreeze alike on all of them."
            )
        reached = ranks.all_gather([sorted(places) for places in self._reached])
        self._reached = [set(reached[owner][i]) for i, owner in enumerate(self._owners)]
        self.totals.pool()
