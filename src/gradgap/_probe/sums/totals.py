"""Whole data sets' gradients, for what a sketch or a Gram matrix of chunks cannot give."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from gradgap._evidence import Floats
from gradgap._probe.ranks.team import Team
from gradgap._probe.room import require_room
from gradgap._probe.sums import tables
from gradgap._probe.sums.blocks import Block, Layout, add_block

# Entries sent to the other ranks at a time.
_SENT = 2**24


class Totals:
    """A sum per data set. Each rank adds its chunks, and ``pool`` leaves it with some columns."""

    def __init__(self, layout: Layout, count: int, team: Team) -> None:
        require_room(
            count * layout.bytes,
            f"{count} whole gradients of {layout.length:,} trainable parameters",
            "leave optimizer out and draw fewer samples than the training data has rows",
        )
        self._layout, self._team = layout, team
        self._table = tables.zeros(count, layout.length, layout.dtype)
        self._first, self._stop = tables.share(layout.length, team)[team.place : team.place + 2]

    def add(self, total: int, block: Block, weight: float) -> None:
        start, stop = self._layout.starts[block.place : block.place + 2]
        add_block(self._table[total, start:stop], block, weight)

    def pool(self) -> None:
        for start in range(0, self._table.numel(), _SENT):
            self._team.add_up(self._table.view(-1)[start : start + _SENT])

    def of_parameter(self, place: int) -> tuple[int, Tensor]:
        """This rank's share of one parameter's entries: where it begins, and a row per total."""
        start, stop = self._layout.starts[place : place + 2]
        first = max(start, self._first)
        return first - start, self._table[:, first : min(stop, self._stop)]

    def grams(self, layers: Sequence[tables.Span]) -> Floats:
        share = self._table[:, self._first : self._stop]
        grams = tables.grams(share, self._first, layers, precise=True)
        self._team.add_up(grams)
        return grams.numpy()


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
