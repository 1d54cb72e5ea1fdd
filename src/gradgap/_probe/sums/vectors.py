"""Sums that are kept whole. They lie on the host, where they cannot crowd training off a device."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gradgap._probe.sums import tables
from gradgap._probe.sums.blocks import Block, Layout, Product, add_block

# Entries that are multiplied out at a time: few enough to stay in the processor's cache.
_TILE = 2**21


class Vectors:
    """``count`` running sums, each as long as the trainable parameters.

    With ``apart``, each parameter gets its memory when it is first added to, and may need none.
    """

    def __init__(self, layout: Layout, count: int, *, apart: bool = False) -> None:
        self._layout, self._count = layout, count
        self._table = None if apart else tables.zeros(count, layout.length, layout.dtype)
        self._parts: dict[int, Tensor] = {}
        """Per parameter: sums × its entries."""
        self._factors: dict[int, Product] = {}
        """Per parameter, a product for all sums, which is not multiplied out."""
        self._filled: dict[int, set[int]] = {}
        """The sums that have their factors in it."""

    def add(self, index: int, block: Block, weight: float) -> None:
        if (part := self._parts.get(block.place)) is None:
            start, stop = self._layout.starts[block.place : block.place + 2]
            if self._table is None:
                part = tables.zeros(self._count, stop - start, self._layout.dtype)
            else:
                part = self._table[:, start:stop]
            self._parts[block.place] = part
        add_block(part[index : index + block.chunks], block, weight)

    def keep(self, index: int, product: Product, weight: float) -> bool:
        """Keep a product's factors, if ``apart`` and they are the smaller. Returns whether it did.

        Multiplied out only for the Gram matrix, a tile at a time, the sums never leave the cache.
        """
        place, left, right = product
        chunks, terms, width = right.shape
        smaller = terms * (left.shape[2] + width) < self._layout.sizes[place]
        if not (
            self._table is None and smaller and left.is_cpu and left.dtype == self._layout.dtype
        ):
            return False
        if place not in self._factors:
            factors = (side.new_empty(self._count, *side.shape[1:]) for side in (left, right))
            self._factors[place], self._filled[place] = Product(place, *factors), set()
        kept, sums = self._factors[place], range(index, index + chunks)
        if terms != kept.left.shape[1] or not self._filled[place].isdisjoint(sums):
            return False
        torch.mul(left, weight, out=kept.left[index : index + chunks])
        kept.right[index : index + chunks] = right
        self._filled[place].update(sums)
        return True

    def table(self) -> Tensor:
        """A row per sum. Not if ``apart``."""
        assert self._table is not None
        return self._table

    def gram(self, *, precise: bool) -> Tensor:
        if self._table is not None:
            return tables.gram(lambda: [self.table()], self._count, precise=precise)
        for place, filled in self._filled.items():
            if empty := [index for index in range(self._count) if index not in filled]:
                self._factors[place].left[empty] = self._factors[place].right[empty] = 0
        return tables.gram(self._columns, self._count, precise=precise)

    def _columns(self) -> Iterator[Tensor]:
        """All sums, some columns at a time."""
        yield from (part for place, part in self._parts.items() if place not in self._factors)
        scratch = torch.empty(_TILE, dtype=self._layout.dtype, device="cpu")
        for place, product in self._factors.items():
            for _, values, first in product.tiles(scratch):
                columns = values.flatten(1)
                if place in self._parts:
                    start = first * values.shape[2]
                    columns += self._parts[place][:, start : start + columns.shape[1]]
                yield columns
