"""A table with a summed gradient in each row: its memory, and its Gram matrix."""

import mmap
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from gradgap._devices import HOST, has_float64, is_out_of_memory, without_autocast
from gradgap._distributed import Ranks

_LEAST_MAPPED_BYTES = 2**17
# Columns multiplied at a time: few enough to stay in the cache, and to be added up in float32.
_COLUMNS_AT_A_TIME = 2**13
# Multiplying in float32 is three times as fast as in float64, which matters from this many columns.
_LEAST_FLOAT32_COLUMNS = 2**15
# The squared lengths whose terms neither underflow nor overflow in float32.
_LEAST_SAFE_SQUARE = 1e-20
_MOST_SAFE_SQUARE = 1e30


class Span(NamedTuple):
    """Neighbouring columns that belong to one layer."""

    layer: int
    start: int
    stop: int


def spans(layers: Sequence[int], widths: Sequence[int]) -> list[Span]:
    """Return the spans of parts that lie end to end, given each part's layer and width."""
    found = []
    start = 0
    for layer, parts in groupby(zip(layers, widths, strict=True), key=lambda part: part[0]):
        stop = start + sum(width for _, width in parts)
        found.append(Span(layer, start, stop))
        start = stop
    return found


def zeros(rows: int, columns: int, dtype: torch.dtype, device: torch.device = HOST) -> Tensor:
    """Return a table of zeros. On the host, a large one is memory-mapped and not on the heap.

    On the heap, a block that is freed between longer-lived ones may not be used again, and the
    process then grows by one block with each probe.
    """
    size = rows * columns * dtype.itemsize
    if size < _LEAST_MAPPED_BYTES or device != HOST:
        return torch.zeros(rows, columns, dtype=dtype, device=device)
    memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    # Huge pages make the first write 5 times as fast. Only Linux has them.
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    # Written now, since a page that is read first would fault twice.
    return torch.frombuffer(memory, dtype=dtype).view(rows, columns).zero_()


def column_shares(columns: int, ranks: Ranks) -> list[int]:
    """Return where each rank's share of the columns begins, and where the last one ends."""
    return [columns * index // ranks.size for index in range(ranks.size + 1)]


def rows_to_columns(table: Tensor, owners: Sequence[int], ranks: Ranks) -> Tensor:
    """Exchange this rank's rows for its share of the columns of all ranks' rows.

    The ranks' Gram matrices of those columns add up to the Gram matrix of the rows.
    """
    if ranks.size == 1:
        return table
    table = table.cpu()
    rows_by_rank: list[list[int]] = [[] for _ in range(ranks.size)]
    for row, owner in enumerate(owners):
        rows_by_rank[owner].append(row)
    widths = [stop - start for start, stop in pairwise(column_shares(table.shape[1], ranks))]
    width = widths[ranks.index]
    columns = zeros(len(owners), width, table.dtype)
    # In each turn, every rank that has a row left sends one.
    for turn in range(max(map(len, rows_by_rank))):
        arriving = [rows[turn] for rows in rows_by_rank if turn < len(rows)]
        received = table.new_empty(len(arriving), width)
        received_sizes = [width if turn < len(rows) else 0 for rows in rows_by_rank]
        if turn < len(table):
            ranks.all_to_all(received.view(-1), received_sizes, table[turn], widths)
        else:
            ranks.all_to_all(
                received.view(-1), received_sizes, table.new_empty(0), [0] * ranks.size
            )
        columns[arriving] = received
    return columns


def grams(table: Tensor, first_column: int, layers: Sequence[Span], *, precise: bool) -> Tensor:
    """Return a Gram matrix per layer, for a table with the columns from ``first_column`` on."""
    layer_count = max(span.layer for span in layers) + 1
    parts: list[list[Tensor]] = [[] for _ in range(layer_count)]
    for layer, start, stop in layers:
        parts[layer].append(table[:, max(start - first_column, 0) : max(stop - first_column, 0)])
    return torch.stack([gram(own, precise=precise) for own in parts])


def gram(parts: Sequence[Tensor], *, precise: bool) -> Tensor:
    """Return the inner products of a table's rows, in float64 on the host.

    ``parts`` hold the table's columns, and are multiplied where they lie. Unless ``precise``, wide
    float32 parts are multiplied as they are, a few columns at a time. That errs by about 1e-7 of
    the product of the rows' norms, which matters only where gradients nearly cancel.
    """
    device = parts[0].device
    precise |= _float32_precision_is_reduced()
    try:
        # On a device with float64 we always use it, since its float32 products may really be TF32.
        precise |= device != HOST and has_float64(device)
        with without_autocast(device):
            return _products(parts, precise=precise)
    except RuntimeError as error:
        if device == HOST or not is_out_of_memory(error):
            raise
    return gram([part.cpu() for part in parts], precise=precise)


def _products(parts: Sequence[Tensor], *, precise: bool) -> Tensor:
    count = len(parts[0])
    products = torch.zeros(count, count, dtype=torch.float64, device=HOST)
    used_float32 = False
    for part in parts:
        if not precise and _is_worth_float32(part):
            found, part = _products_in_float32(part)
            products += found
            used_float32 = True
        products += _products_in_float64(part)
    if used_float32 and not _fit_float32(products.diagonal(), parts):
        return _products(parts, precise=True)
    return products


def _is_worth_float32(part: Tensor) -> bool:
    count, length = part.shape
    # On a device with no float64, it saves sending the columns to the host.
    least = _LEAST_FLOAT32_COLUMNS if part.is_cpu else 2 * count
    return part.dtype == torch.float32 and length >= least


def _products_in_float32(part: Tensor) -> tuple[Tensor, Tensor]:
    """Cut the columns into equal strips. Returns their products, and the few columns left over."""
    length = part.shape[1]
    wanted = max(length // _COLUMNS_AT_A_TIME, 1)
    strips = 2 ** (wanted.bit_length() - 1)
    left_over = length % strips
    even, rest = part.split([length - left_over, left_over], dim=1)
    stack = even.unflatten(1, (strips, -1)).transpose(0, 1)
    return torch.bmm(stack, stack.mT).cpu().sum(dim=0, dtype=torch.float64), rest


def _fit_float32(squares: Tensor, parts: Sequence[Tensor]) -> bool:
    """Return whether no row has underflowed or overflowed. A row of zeros can do neither."""
    for row, square in enumerate(squares.tolist()):
        is_safe = _LEAST_SAFE_SQUARE < square < _MOST_SAFE_SQUARE
        if not is_safe and any(part[row].any() for part in parts):
            return False
    return True


def _products_in_float64(part: Tensor) -> Tensor:
    count, length = part.shape
    device = HOST
    # A narrow part is less to send than its products are.
    if length > 2 * count and has_float64(part.device):
        device = part.device
    products = torch.zeros(count, count, dtype=torch.float64, device=device)
    for start in range(0, length, _COLUMNS_AT_A_TIME):
        wide = part[:, start : start + _COLUMNS_AT_A_TIME].to(device).double()
        products.addmm_(wide, wide.T)
    return products.cpu()


def _float32_precision_is_reduced() -> bool:
    """Return whether the user lets the host multiply float32 matrices in TF32 or bfloat16."""
    # PyTorch 2.8 has only the one setting, which later versions refuse to read beside the new ones.
    matmul = getattr(torch.backends.mkldnn, "matmul", None)
    precision = matmul.fp32_precision if matmul else torch.get_float32_matmul_precision()
    return precision not in ("ieee", "none", "highest")
