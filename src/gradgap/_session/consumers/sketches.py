"""Sums that are kept as count sketches: short vectors with about the same inner products.

A parameter's gradient is cut into segments as long as a sketch. Each segment is multiplied by a
window of one shared table of random signs, and by a sign of its own, and is added in at a random
rotation. So nothing is stored per entry. Each layer has a sketch of its own, and a layer that is no
longer than a sketch is kept whole. docs/research/methods.md gives the error.
"""

import math
from collections.abc import Collection, Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from gradgap._session.consumers import tables
from gradgap._session.consumers.layout import Layout, ParameterGradient, add_gradient, as_matrices
from gradgap._session.consumers.stream import Gradients

_SHORTEST = 2**15
# A longer sketch errs less and takes fewer operations, but on a CPU it must stay in the cache.
_LONGEST_ON_HOST = 2**17
_LONGEST = 2**20
# A sparse gradient is made dense unless it is this many times smaller.
_LEAST_SPARSITY = 16


def sketch_length(
    layout: Layout, count: int, devices: Collection[torch.device], layers: Sequence[int] = ()
) -> int:
    """Return a power of two at which ``count`` sums take at most half of one gradient's memory."""
    length = _LONGEST
    if any(device.type == "cpu" for device in devices):
        length = _LONGEST_ON_HOST
    sizes = _layer_sizes(layout, layers)
    most_entries = layout.length // max(64, 2 * count)
    while length > _SHORTEST and sum(min(size, length) for size in sizes) > most_entries:
        length //= 2
    return length


def _layer_sizes(layout: Layout, layers: Sequence[int]) -> list[int]:
    if not layers:
        return [layout.length]
    return [int(size) for size in np.bincount(layers, layout.sizes)]


class Sketches:
    """``count`` running sums under one linear map, which depends only on ``seed`` and the layout.

    Each gradient is sketched on its own device, so no gradient travels to the host.
    ``layers`` gives each parameter's layer.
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
        self._layout = layout
        self._length = length
        sizes = _layer_sizes(layout, layers)
        self._layers = layers or [0] * len(layout.sizes)
        self._is_whole = [len(sizes) > 1 and size <= length for size in sizes]
        """Per layer: whether its gradient is kept as it is."""
        widths = [length] * len(sizes)
        for layer, size in enumerate(sizes):
            if self._is_whole[layer]:
                widths[layer] = size
        self.spans = tables.spans(range(len(sizes)), widths)
        """The columns of each layer."""
        self._columns = self._columns_of_parameters()

        generator = np.random.default_rng(seed)
        bits = np.unpackbits(np.frombuffer(generator.bytes(length // 4), np.uint8))
        signs = torch.from_numpy(bits).to(layout.dtype).mul_(2).sub_(1)
        segment_counts = (math.ceil(size / length) for size in layout.sizes)
        self._first_segments = list(accumulate(segment_counts, initial=0))
        self._segments = generator.integers([length, length, 2], size=(self._first_segments[-1], 3))
        """Per segment: its rotation, where its window of signs begins, and its own sign."""
        self._segments[:, 2] = 2 * self._segments[:, 2] - 1
        self._signs = {device: signs.to(device) for device in devices}
        self._tables = {
            device: tables.zeros(count, sum(widths), layout.dtype, device) for device in devices
        }

    def add_all(self, index: int, gradients: Gradients, weight: float) -> None:
        """Add a batch's gradients."""
        for gradient in as_matrices(gradients):
            self.add(index, gradient, weight)

    def add(self, index: int, gradient: ParameterGradient, weight: float) -> None:
        """Add ``weight`` × the gradient to the sum with this index."""
        position, values, rows = gradient
        sketch = self._tables[values.device][index, self._columns[position]]
        if self._is_whole[self._layers[position]]:
            add_gradient(sketch, gradient, weight)
        elif rows is None:
            self._add_dense(sketch, position, values.flatten(), weight)
        else:
            self._add_sparse(sketch, position, rows, values, weight)

    def table(self) -> Tensor:
        """Return a row per sum. The sketches of several devices are added up on the host."""
        if len(self._tables) == 1:
            return next(iter(self._tables.values()))
        first, *others = (table.cpu() for table in self._tables.values())
        return sum(others, first)

    def clear(self) -> None:
        """Set all sums to zero."""
        for table in self._tables.values():
            table.zero_()

    def _columns_of_parameters(self) -> list[slice]:
        """Return where each parameter is added: its layer's sketch, or columns of its own."""
        columns = []
        next_free = [span.start for span in self.spans]
        for layer, size in zip(self._layers, self._layout.sizes, strict=True):
            start = next_free[layer]
            if self._is_whole[layer]:
                columns.append(slice(start, start + size))
                next_free[layer] += size
            else:
                columns.append(slice(start, start + self._length))
        return columns

    def _add_dense(self, sketch: Tensor, position: int, values: Tensor, weight: float) -> None:
        signs = self._signs[values.device]
        length = self._length
        entries = values.numel()
        done = 0
        while done < entries:
            segment, offset = divmod(done, length)
            rotation, window, sign = self._segments[
                self._first_segments[position] + segment
            ].tolist()
            target = (rotation + offset) % length
            size = min(entries - done, length - offset, length - target)
            sketch.narrow(0, target, size).addcmul_(
                values.narrow(0, done, size),
                signs.narrow(0, window + offset, size),
                value=sign * weight,
            )
            done += size

    def _add_sparse(
        self, sketch: Tensor, position: int, rows: Tensor, values: Tensor, weight: float
    ) -> None:
        size = self._layout.sizes[position]
        width = values.shape[1]
        device = values.device
        values = values.to(self._layout.dtype)
        if _LEAST_SPARSITY * values.numel() > size:
            dense = values.new_zeros(size // width, width).index_add_(0, rows, values)
            self._add_dense(sketch, position, dense.view(-1), weight)
            return
        entries = (rows.long()[:, None] * width + torch.arange(width, device=device)).flatten()
        first, stop = self._first_segments[position : position + 2]
        segments = torch.from_numpy(self._segments[first:stop]).to(device)
        rotation, window, sign = segments.index_select(0, entries // self._length).T
        offset = entries % self._length
        signed = values.flatten() * self._signs[device].index_select(0, window + offset) * sign
        sketch.index_add_(0, (rotation + offset) % self._length, signed, alpha=weight)
