"""Sums as the rows of a table: its memory, its trade between ranks, and its Gram matrix."""

import mmap
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from gradgap._probe.ranks.team import Team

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


def zeros(rows: int, columns: int, dtype: torch.dtype) -> Tensor:
    """On the host. A large table comes straight from the system, and goes back to it afterwards.

    On the heap, a block that is freed between longer-lived ones may not be used again, and the
    process then grows by one block with each probe.
    """
    size = rows * columns * dtype.itemsize
    if size < _LEAST_MAPPED:
        return torch.zeros(rows, columns, dtype=dtype, device="cpu")
    memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # only Linux has these, which fault 5 times as fast
        memory.madvise(mmap.MADV_HUGEPAGE)
    # Written now, since a page that is read first would fault twice.
    return torch.frombuffer(memory, dtype=dtype).view(rows, columns).zero_()


def share(length: int, team: Team) -> list[int]:
    """Where each rank's part of that many columns begins, and where the last one ends."""
    return [length * place // team.size for place in range(team.size + 1)]


def traded(table: Tensor, owners: Sequence[int], team: Team) -> Tensor:
    """Give this rank's whole sums for some columns of all sums. Inner products add over ranks."""
    if team.size == 1:
        return table
    owned = [[i for i, owner in enumerate(owners) if owner == place] for place in range(team.size)]
    widths = [stop - start for start, stop in pairwise(share(table.shape[1], team))]
    width = widths[team.place]
    columns = zeros(len(owners), width, table.dtype)
    for turn in range(max(map(len, owned))):
        indices = [rank[turn] for rank in owned if turn < len(rank)]
        sends = turn < len(table)
        received = table.new_empty(len(indices), width)
        team.all_to_all(
            received.view(-1),
            [width * (turn < len(rank)) for rank in owned],
            table[turn] if sends else table.new_empty(0),
            widths if sends else [0] * team.size,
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
    """The inner products of ``count`` rows, in float64. ``parts`` hold all their columns.

    Unless ``precise``, wide float32 parts are multiplied as they are, a few columns at a time. That
    errs by about 1e-7 of the rows' lengths, which only a sum that all but cancels would show.
    """
    if torch.is_autocast_enabled("cpu"):
        with torch.autocast("cpu", enabled=False):
            return gram(parts, count, precise=precise)
    products = torch.zeros(count, count, dtype=torch.float64, device="cpu")
    rounded = False
    precise |= _float32_is_shortened()
    for part in parts:
        length = part.shape[1]
        if not precise and part.dtype == torch.float32 and length >= _MANY_COLUMNS:
            pieces = 1 << (length // _COLUMNS).bit_length() - 1
            even, rest = part.split([length - length % pieces, length % pieces], dim=1)
            stack = even.unflatten(1, (pieces, -1)).transpose(0, 1)
            products += torch.bmm(stack, stack.mT).sum(dim=0, dtype=torch.float64)
            part, rounded = rest, True
        for start in range(0, part.shape[1], _COLUMNS):
            wide = part[:, start : start + _COLUMNS].double()
            products.addmm_(wide, wide.T)
    if rounded and not all(_SAFE[0] < square < _SAFE[1] for square in products.diagonal().tolist()):
        return gram(parts, count, precise=True)
    return products


def _float32_is_shortened() -> bool:
    """Whether the user lets the host multiply float32 matrices in TF32 or bfloat16."""
    # PyTorch 2.8 has only the one setting, which later versions refuse to read beside the new ones.
    matmul = getattr(torch.backends.mkldnn, "matmul", None)
    precision = matmul.fp32_precision if matmul else torch.get_float32_matmul_precision()
    return precision not in ("ieee", "none", "highest")
