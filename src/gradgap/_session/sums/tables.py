"""Sums as the rows of a table: its memory, its trade between ranks, and its Gram matrix."""

import mmap
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from gradgap._devices import HOST, has_float64, is_out_of_memory, without_autocast
from gradgap._distributed.ranks import Ranks

_LEAST_MAPPED = 2**17
# Columns multiplied at a time: few enough to stay in the cache, and to be added up in float32.
_COLUMNS = 2**13
# float32 is three times as fast, which is felt from this many columns on.
_MANY_COLUMNS = 2**15
# Squared lengths whose terms neither underflow nor overflow in float32.
_SAFE = 1e-20, 1e30


class Span(NamedTuple):
    """Neighbouring columns that belong to one layer."""

    layer: int
    start: int
    stop: int


def spans(layers: Sequence[int], widths: Sequence[int]) -> list[Span]:
    """For parts of these widths that lie end to end."""
    found, start = [], 0
    for layer, parts in groupby(zip(layers, widths, strict=True), key=lambda part: part[0]):
        found.append(Span(layer, start, start := start + sum(width for _, width in parts)))
    return found


def zeros(rows: int, columns: int, dtype: torch.dtype, device: torch.device = HOST) -> Tensor:
    """A table. On the host, a large one comes straight from the system, and goes back to it.

    On the heap, a block that is freed between longer-lived ones may not be used again, and the
    process then grows by one block with each probe.
    """
    size = rows * columns * dtype.itemsize
    if size < _LEAST_MAPPED or device != HOST:
        return torch.zeros(rows, columns, dtype=dtype, device=device)
    memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # only Linux has these, which fault 5 times as fast
        memory.madvise(mmap.MADV_HUGEPAGE)
    # Written now, since a page that is read first would fault twice.
    return torch.frombuffer(memory, dtype=dtype).view(rows, columns).zero_()


def share(length: int, ranks: Ranks) -> list[int]:
    """Where each rank's part of that many columns begins, and where the last one ends."""
    return [length * place // ranks.size for place in range(ranks.size + 1)]


def traded(table: Tensor, owners: Sequence[int], ranks: Ranks) -> Tensor:
    """Give this rank's whole sums for some columns of all sums. Inner products add over ranks."""
    if ranks.size == 1:
        return table
    table = table.cpu()
    owned = [[i for i, owner in enumerate(owners) if owner == place] for place in range(ranks.size)]
    widths = [stop - start for start, stop in pairwise(share(table.shape[1], ranks))]
    width = widths[ranks.index]
    columns = zeros(len(owners), width, table.dtype)
    for turn in range(max(map(len, owned))):
        indices = [rank[turn] for rank in owned if turn < len(rank)]
        sends = turn < len(table)
        received = table.new_empty(len(indices), width)
        ranks.all_to_all(
            received.view(-1),
            [width * (turn < len(rank)) for rank in owned],
            table[turn] if sends else table.new_empty(0),
            widths if sends else [0] * ranks.size,
        )
        columns[indices] = received
    return columns


def grams(table: Tensor, first: int, layers: Sequence[Span], *, precise: bool) -> Tensor:
    """A Gram matrix per layer, over the columns that ``table`` has: those from ``first`` on."""
    parts: list[list[Tensor]] = [[] for _ in range(max(span.layer for span in layers) + 1)]
    for layer, start, stop in layers:
        parts[layer].append(table[:, max(start - first, 0) : max(stop - first, 0)])
    return torch.stack([gram(own, len(table), precise=precise) for own in parts])


def gram(parts: Sequence[Tensor], count: int, *, precise: bool) -> Tensor:
    """The inner products of ``count`` rows, in float64 on the host.

    ``parts`` hold all their columns, and are multiplied where they lie. Unless ``precise``, wide
    float32 parts are multiplied as they are, a few columns at a time. That errs by about 1e-7 of
    the rows' lengths, which only a sum that all but cancels would show.
    """
    device = parts[0].device
    precise |= _float32_is_shortened()
    try:
        # On a device with float64 we always use it, since its float32 products may really be TF32.
        precise |= device != HOST and has_float64(device)
        with without_autocast(device):
            return _products(parts, count, precise=precise)
    except RuntimeError as error:
        if device == HOST or not is_out_of_memory(error):
            raise
    return gram([part.cpu() for part in parts], count, precise=precise)


def _products(parts: Sequence[Tensor], count: int, *, precise: bool) -> Tensor:
    products = torch.zeros(count, count, dtype=torch.float64, device=HOST)
    rounded = False
    for part in parts:
        length = part.shape[1]
        if not precise and part.dtype == torch.float32 and length >= _least_rounded(part):
            pieces = 1 << max(length // _COLUMNS, 1).bit_length() - 1
            even, rest = part.split([length - length % pieces, length % pieces], dim=1)
            stack = even.unflatten(1, (pieces, -1)).transpose(0, 1)
            products += torch.bmm(stack, stack.mT).cpu().sum(dim=0, dtype=torch.float64)
            part, rounded = rest, True
        products += _in_float64(part)
    if rounded and not _are_safe(products.diagonal(), parts):
        return _products(parts, count, precise=True)
    return products


def _least_rounded(part: Tensor) -> int:
    """The fewest columns worth multiplying in float32. On a device it saves sending them."""
    return _MANY_COLUMNS if part.is_cpu else 2 * len(part)


def _are_safe(squares: Tensor, parts: Sequence[Tensor]) -> bool:
    """Whether float32 has neither underflowed nor overflowed. A row of zeros can do neither."""
    doubtful = [
        row for row, found in enumerate(squares.tolist()) if not _SAFE[0] < found < _SAFE[1]
    ]
    return not any(part[row].any() for row in doubtful for part in parts)


def _in_float64(part: Tensor) -> Tensor:
    count, length = part.shape
    # A narrow part is less to send than its products are.
    device = part.device if has_float64(part.device) and length > 2 * count else HOST
    products = torch.zeros(count, count, dtype=torch.float64, device=device)
    for start in range(0, length, _COLUMNS):
        wide = part[:, start : start + _COLUMNS].to(device).double()
        products.addmm_(wide, wide.T)
    return products.cpu()


def _float32_is_shortened() -> bool:
    """Whether the user lets the host multiply float32 matrices in TF32 or bfloat16."""
    # PyTorch 2.8 has only the one setting, which later versions refuse to read beside the new ones.
    matmul = getattr(torch.backends.mkldnn, "matmul", None)
    precision = matmul.fp32_precision if matmul else torch.get_float32_matmul_precision()
    return precision not in ("ieee", "none", "highest")
