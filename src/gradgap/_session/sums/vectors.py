"""Sums that are kept whole, for a small model."""

import torch
from torch import Tensor

from gradgap._session.sums import tables
from gradgap._session.sums.blocks import Block, Layout, add_block


class Vectors:
    """``count`` running sums, each as long as the trainable parameters."""

    def __init__(self, layout: Layout, count: int, device: torch.device) -> None:
        self._layout = layout
        self._table = tables.zeros(count, layout.length, layout.dtype, device)

    def add(self, index: int, block: Block, weight: float) -> None:
        start, stop = self._layout.starts[block.place : block.place + 2]
        add_block(self._table[index, start:stop], block, weight)

    def table(self) -> Tensor:
        """A row per sum."""
        return self._table
