"""Whole data sets' gradients, for what a sketch or a Gram matrix of chunks cannot give."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from gradgap._devices import is_out_of_memory, spare_bytes
from gradgap._distributed import Ranks
from gradgap._evidence import Floats
from gradgap._session.consumers import tables
from gradgap._session.consumers.layout import Layout, ParameterGradient, add_gradient, sent_to_host
from gradgap._session.memory import require_room

_ENTRIES_SENT_AT_A_TIME = 2**24


class Totals:
    """``count`` unsketched sums of gradients. Each rank reads only its share of their entries.

    The sums are kept on the host. The one that is being added to accumulates on the parameters'
    ``devices``, as far as those have room, and moves to the host when another sum is added to. So
    it is fastest to finish one sum before starting the next.
    """

    def __init__(
        self, layout: Layout, count: int, ranks: Ranks, devices: Collection[torch.device]
    ) -> None:
        self._layout = layout
        self._ranks = ranks
        self._spare_bytes: dict[torch.device, float] = {}
        if count:
            require_room(
                count * layout.bytes,
                f"{count} whole gradients of {layout.length:,} trainable parameters",
                "leave optimizer out and draw fewer samples than the training data has rows",
            )
            accelerators = [device for device in devices if device.type != "cpu"]
            self._spare_bytes = {device: spare_bytes(device) for device in accelerators}
        self._table = tables.zeros(count, layout.length, layout.dtype)
        shares = tables.column_shares(layout.length, ranks)
        self._own_columns = slice(shares[ranks.index], shares[ranks.index + 1])
        self._current = 0
        """The sum that is being added to."""
        self._on_devices: dict[int, Tensor] = {}
        """By the parameter's position: the part of the current sum that is still on a device."""

    def add(self, total: int, gradients: Sequence[ParameterGradient], weight: float) -> None:
        """Add ``weight`` × the gradients to the sum with the number ``total``."""
        if total != self._current:
            self._send_to_host()
            self._current = total
        for_host = []
        for gradient in gradients:
            on_device = self._sum_on_device(gradient)
            if on_device is None:
                for_host.append(gradient)
            else:
                add_gradient(on_device, gradient, weight)
        for gradient in sent_to_host(for_host):
            add_gradient(self._sum_on_host(gradient.position), gradient, weight)

    def finish(self) -> None:
        """Bring the last sum to the host. Call this after the last ``add``."""
        self._send_to_host()
        self._on_devices.clear()

    def add_up_ranks(self) -> None:
        """Replace each sum by its total over the ranks."""
        entries = self._table.view(-1)
        for start in range(0, len(entries), _ENTRIES_SENT_AT_A_TIME):
            self._ranks.all_reduce(entries[start : start + _ENTRIES_SENT_AT_A_TIME])

    def of_parameter(self, position: int) -> tuple[int, Tensor]:
        """Return where this rank's share of a parameter's entries begins, and a row per sum."""
        entries = self._layout.entries(position)
        start = max(entries.start, self._own_columns.start)
        stop = min(entries.stop, self._own_columns.stop)
        return start - entries.start, self._table[:, start:stop]

    def grams(self, layers: Sequence[tables.Span]) -> Floats:
        """Return the sums' Gram matrix for each layer. All ranks call this together."""
        own = self._table[:, self._own_columns]
        grams = tables.grams(own, self._own_columns.start, layers, precise=True)
        self._ranks.all_reduce(grams)
        return grams.numpy()

    def _sum_on_host(self, position: int) -> Tensor:
        return self._table[self._current, self._layout.entries(position)]

    def _sum_on_device(self, gradient: ParameterGradient) -> Tensor | None:
        """Return where this gradient can be added without a copy, if its device has room."""
        position, values, rows = gradient
        size = self._layout.sizes[position]
        needed = size * self._layout.dtype.itemsize
        # A sparse gradient is little to send.
        fits = rows is None and needed <= self._spare_bytes.get(values.device, 0)
        if fits and position not in self._on_devices:
            try:
                self._on_devices[position] = values.new_zeros(size, dtype=self._layout.dtype)
                self._spare_bytes[values.device] -= needed
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                self._spare_bytes[values.device] = 0
        return self._on_devices.get(position)

    def _send_to_host(self) -> None:
        for position, on_device in self._on_devices.items():
            self._sum_on_host(position).add_(on_device.cpu())
            on_device.zero_()
