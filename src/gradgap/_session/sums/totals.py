"""Whole data sets' gradients, for what a sketch or a Gram matrix of chunks cannot give."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from gradgap._devices import is_out_of_memory, spare_bytes
from gradgap._distributed.ranks import Ranks
from gradgap._evidence import Floats
from gradgap._session.memory_limit import require_room
from gradgap._session.sums import tables
from gradgap._session.sums.blocks import Block, Layout, add_block, sent_to_host

# Entries sent to the other ranks at a time.
_SENT = 2**24


class Totals:
    """A sum per data set. Each rank adds its chunks, and ``pool`` leaves it with some columns.

    The sums lie on the host. But the one that is being added to grows on the parameters' own
    ``devices``, as far as those have room, and is sent once: so add to one sum after the other.
    """

    def __init__(
        self, layout: Layout, count: int, ranks: Ranks, devices: Collection[torch.device] = ()
    ) -> None:
        require_room(
            count * layout.bytes,
            f"{count} whole gradients of {layout.length:,} trainable parameters",
            "leave optimizer out and draw fewer samples than the training data has rows",
        )
        self._layout, self._ranks = layout, ranks
        self._table = tables.zeros(count, layout.length, layout.dtype)
        self._first, self._stop = tables.share(layout.length, ranks)[ranks.index : ranks.index + 2]
        self._room = {d: spare_bytes(d) for d in devices if count and d.type != "cpu"}
        self._growing = 0
        self._unsent: dict[int, Tensor] = {}
        """By the parameter's place: the part of the growing sum that is still on a device."""

    def add(self, total: int, blocks: Sequence[Block], weight: float) -> None:
        if total != self._growing:
            self._send()
            self._growing = total
        others = []
        for block in blocks:
            if (unsent := self._on_device(block)) is None:
                others.append(block)
            else:
                add_block(unsent, block, weight)
        for block in sent_to_host(others):
            add_block(self._entries(block.place), block, weight)

    def finish(self) -> None:
        """Call this after the last ``add``."""
        self._send()
        self._unsent.clear()

    def pool(self) -> None:
        for start in range(0, self._table.numel(), _SENT):
            self._ranks.all_reduce(self._table.view(-1)[start : start + _SENT])

    def of_parameter(self, place: int) -> tuple[int, Tensor]:
        """This rank's share of one parameter's entries: where it begins, and a row per total."""
        start, stop = self._layout.starts[place : place + 2]
        first = max(start, self._first)
        return first - start, self._table[:, first : min(stop, self._stop)]

    def grams(self, layers: Sequence[tables.Span]) -> Floats:
        share = self._table[:, self._first : self._stop]
        grams = tables.grams(share, self._first, layers, precise=True)
        self._ranks.all_reduce(grams)
        return grams.numpy()

    def _entries(self, place: int) -> Tensor:
        start, stop = self._layout.starts[place : place + 2]
        return self._table[self._growing, start:stop]

    def _on_device(self, block: Block) -> Tensor | None:
        """Where this block can be added without a copy. A sparse one is little to send."""
        device, size = block.values.device, self._layout.sizes[block.place]
        needed = size * self._layout.dtype.itemsize
        fits = block.rows is None and needed <= self._room.get(device, 0)
        if fits and block.place not in self._unsent:
            try:
                self._unsent[block.place] = block.values.new_zeros(size, dtype=self._layout.dtype)
                self._room[device] -= needed
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                self._room[device] = 0
        return self._unsent.get(block.place)

    def _send(self) -> None:
        for place, unsent in self._unsent.items():
            self._entries(place).add_(unsent.cpu())
            unsent.zero_()


def made_exact(gram: Floats, counts: dict[int, Floats], exact: Floats) -> Floats:
    """Move a sketched Gram matrix so that whole data sets have their ``exact`` inner products.

    ``counts`` gives, for each total that is known, its chunks' counts; they follow each other in
    ``gram``. Each data set's sketches are scaled to the right length, which keeps every square
    positive. What is then left between two data sets is spread over their pairs of chunks.
    """
    gram = gram.copy()
    parts = {a: slice(a * len(count), (a + 1) * len(count)) for a, count in counts.items()}
    for a, part in parts.items():
        sketched = gram[part, part].sum()
        if sketched > 0 and exact[a, a] > 0:
            scale = np.sqrt(exact[a, a] / sketched)
            gram[part] *= scale
            gram[:, part] *= scale
    for a, first in parts.items():
        for b, second in parts.items():
            if a != b:
                spread = np.outer(counts[a] / counts[a].sum(), counts[b] / counts[b].sum())
                gram[first, second] += (exact[a, b] - gram[first, second].sum()) * spread
    return gram
