"""Sums that are kept whole. They lie on the host, where they cannot crowd training off a device."""

from collections.abc import Iterator, Sequence
from functools import partial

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

    def grams(self, layers: Sequence[int], *, precise: bool) -> Tensor:
        """A Gram matrix per layer. ``layers`` gives each parameter's."""
        if self._table is not None:
            spans = tables.spans(layers, self._layout.sizes)
            return tables.grams(self._table, 0, spans, precise=precise)
        for place, filled in self._filled.items():
            if empty := [index for index in range(self._count) if index not in filled]:
                self._factors[place].left[empty] = self._factors[place].right[empty] = 0
        places: list[list[int]] = [[] for _ in range(max(layers) + 1)]
        for place, layer in enumerate(layers):
            places[layer].append(place)
        scratch = torch.empty(_TILE, dtype=self._layout.dtype, device="cpu")
        columns = (partial(self._columns, own, scratch) for own in places)
        return torch.stack([tables.gram(own, self._count, precise=precise) for own in columns])

    def _columns(self, places: Sequence[int], scratch: Tensor) -> Iterator[Tensor]:
        """All sums of these parameters, some columns at a time."""
        for place in places:
            if place in self._factors:
                for _, values, first in self._factors[place].tiles(scratch):
                    columns = values.flatten(1)
                    if place in self._parts:
                        start = first * values.shape[2]
                        columns += self._parts[place][:, start : start + columns.shape[1]]
                    yield columns
            elif place in self._parts:
                yield self._parts[place]
