"""Sums that are kept as count sketches: short vectors with about the same inner products.

A parameter's gradient is cut into segments as long as a sketch. Each segment is multiplied by a
window of one shared table of random signs, and by a sign of its own, and is added in at a random
rotation. So nothing is stored per entry. Each layer has a sketch of its own, and one that is no
longer than a sketch is kept whole. docs/methods.md gives the error.
"""

from collections.abc import Collection, Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from gradgap._session.sums import tables
from gradgap._session.sums.blocks import Block, Layout, add_block

_SHORTEST = 2**15
# A longer sketch errs less and takes fewer operations, but on a CPU it must stay in the cache.
_LONGEST_ON_HOST, _LONGEST = 2**17, 2**20
# A sparse gradient is made dense unless it is this many times smaller.
_SPARSE = 16


def sketch_length(
    layout: Layout, count: int, devices: Collection[torch.device], layers: Sequence[int] = ()
) -> int:
    """A power of two at which ``count`` sums take at most half of one gradient's memory."""
    length = _LONGEST_ON_HOST if any(device.type == "cpu" for device in devices) else _LONGEST
    sizes, room = _layer_sizes(layout, layers), layout.length // max(64, 2 * count)
    while length > _SHORTEST and sum(min(size, length) for size in sizes) > room:
        length //= 2
    return length


def _layer_sizes(layout: Layout, layers: Sequence[int]) -> list[int]:
    return [int(size) for size in np.bincount(layers, layout.sizes)] if layers else [layout.length]


class Sketches:
    """``count`` running sums under one linear map, which depends only on ``seed`` and the layout.

    Each gradient is sketched on its own device, so no gradient travels to the host.
    ``layers`` gives each parameter's.
    """

    def __init__(
        self,
        layout: Layout,
        count: int,
        length: int,
        devices: Collection[torch.device],
        seed: int,
        layers: Sequence[int] = (),
    ) -> None:
        self._layout, self.length = layout, length
        sizes = _layer_sizes(layout, layers)
        whole = [len(sizes) > 1 and size <= length for size in sizes]
        widths = [size if kept else length for size, kept in zip(sizes, whole, strict=True)]
        self.spans = tables.spans(range(len(sizes)), widths)
        self._columns: list[tuple[slice, bool]] = []
        """Per parameter: where it is added, and whether as it is."""
        free = [span.start for span in self.spans]
        for layer, size in zip(layers or [0] * len(layout.sizes), layout.sizes, strict=True):
            width = size if whole[layer] else length
            self._columns.append((slice(free[layer], free[layer] + width), whole[layer]))
            free[layer] += size * whole[layer]
        generator = np.random.default_rng(seed)
        bits = np.unpackbits(np.frombuffer(generator.bytes(length // 4), np.uint8))
        signs = torch.from_numpy(bits).to(layout.dtype).mul_(2).sub_(1)
        self._firsts = list(accumulate((-(-size // length) for size in layout.sizes), initial=0))
        """Per parameter, the number of its first segment."""
        self._draws = generator.integers([length, length, 2], size=(self._firsts[-1], 3))
        """Per segment: its rotation, where its window begins, and its sign."""
        self._draws[:, 2] = 2 * self._draws[:, 2] - 1
        self._signs = {device: signs.to(device) for device in devices}
        self._tables = {
            device: tables.zeros(count, sum(widths), layout.dtype, device) for device in devices
        }

    def add(self, index: int, block: Block, weight: float) -> None:
        columns, whole = self._columns[block.place]
        if whole:
            add_block(self._tables[block.values.device][index, columns], block, weight)
        elif block.rows is None:
            self._add_dense(index, block.place, block.values.flatten(), weight)
        else:
            self._add_sparse(index, block.place, block.rows, block.values, weight)

    def table(self) -> Tensor:
        """A row per sum. The sketches of several devices are added up on the host."""
        if len(self._tables) == 1:
            return next(iter(self._tables.values()))
        first, *others = (table.cpu() for table in self._tables.values())
        return sum(others, first)

    def _add_dense(self, index: int, place: int, values: Tensor, weight: float) -> None:
        sketch = self._tables[values.device][index, self._columns[place][0]]
        signs, length, done = self._signs[values.device], self.length, 0
        while done < len(values):
            segment, at = divmod(done, length)
            rotation, window, sign = self._draws[self._firsts[place] + segment].tolist()
            to = (rotation + at) % length
            size = min(len(values) - done, length - at, length - to)
            sketch.narrow(0, to, size).addcmul_(
                values.narrow(0, done, size),
                signs.narrow(0, window + at, size),
                value=sign * weight,
            )
            done += size

    def _add_sparse(
        self, index: int, place: int, rows: Tensor, values: Tensor, weight: float
    ) -> None:
        size, width, device = self._layout.sizes[place], values.shape[1], values.device
        values = values.to(self._layout.dtype)
        if _SPARSE * values.numel() > size:
            dense = values.new_zeros(size // width, width).index_add_(0, rows, values)
            self._add_dense(index, place, dense.view(-1), weight)
            return
        entries = (rows.long()[:, None] * width + torch.arange(width, device=device)).flatten()
        draws = torch.from_numpy(self._draws[self._firsts[place] : self._firsts[place + 1]])
        rotation, window, sign = draws.to(device).index_select(0, entries // self.length).T
        at = entries % self.length
        signed = values.flatten() * self._signs[device].index_select(0, window + at) * sign
        to = (rotation + at) % self.length
        self._tables[device][index, self._columns[place][0]].index_add_(0, to, signed, alpha=weight)
