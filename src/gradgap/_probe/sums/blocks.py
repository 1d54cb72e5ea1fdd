"""The form in which gradients are added up: a matrix per parameter, some rows at a time."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

_MOST_CONVERTED = 2**18


class Block(NamedTuple):
    """Some rows of one parameter's gradient, for one chunk or several neighbouring ones."""

    place: int
    """The parameter's, among the trainable ones."""
    values: Tensor
    """Chunks × rows × width."""
    rows: int | Tensor = 0
    """The first row or, for one chunk of a sparse gradient, each row's number."""

    @property
    def chunks(self) -> int:
        return self.values.shape[0]


class Product(NamedTuple):
    """A gradient that is not multiplied out yet: per chunk, ``left.T @ right``."""

    place: int
    left: Tensor
    """Chunks × terms × rows."""
    right: Tensor
    """Chunks × terms × width."""

    def tiles(self, scratch: Tensor) -> Iterator[Block]:
        """Multiplied out in pieces that stay in the cache. Each one overwrites the last."""
        (chunks, _, rows), width = self.left.shape, self.right.shape[2]
        # Matrix kernels are fastest on round numbers of rows.
        step = 1 << max(len(scratch) // (chunks * width), 1).bit_length() - 1
        if len(scratch) < chunks * width:
            scratch = scratch.new_empty(chunks * width)
        for start in range(0, rows, step):
            left = self.left[:, :, start : start + step].mT
            tile = scratch[: chunks * left.shape[1] * width].view(chunks, -1, width)
            yield Block(self.place, torch.bmm(left, self.right, out=tile), start)


class Sums(Protocol):
    """Numbered running sums. Chunk k of what is added goes to sum ``index + k``."""

    def add(self, index: int, blocks: Sequence[Block], weight: float) -> None: ...

    def add_product(self, index: int, product: Product, weight: float) -> None: ...


class Layout:
    """The trainable parameters' real numbers, laid end to end."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.sizes = [p.numel() * (2 if p.is_complex() else 1) for p in parameters]
        self.widths = [_width(p) for p in parameters]
        self.starts = list(accumulate(self.sizes, initial=0))
        self.length = self.starts[-1]
        wide = any(p.dtype in (torch.float64, torch.complex128) for p in parameters)
        self.dtype = torch.float64 if wide else torch.float32
        """float32 or better, and holds them all."""
        self.bytes = self.length * self.dtype.itemsize


def matrix(tensor: Tensor) -> Tensor:
    """A parameter, its gradient or its optimizer state, in the order of ``Layout``.

    This may be the user's memory: never write to it.
    """
    shape = tensor.shape[0] if tensor.ndim else 1, _width(tensor)
    tensor = tensor.to_dense()
    if tensor.ndim == 4:  # convolutions give their gradients fastest with the channels innermost
        tensor = tensor.permute(0, 2, 3, 1)
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor.reshape(shape)


def block(place: int, gradient: Tensor) -> Block:
    """One chunk's whole gradient. An embedding's kind stays sparse."""
    if gradient.is_sparse and (gradient.sparse_dim(), gradient.dense_dim()) == (1, 1):
        return Block(place, matrix(gradient._values())[None], gradient._indices()[0])
    return Block(place, matrix(gradient)[None])


def add_block(sums: Tensor, block: Block, weight: float) -> None:
    """``sums`` has a row for each of the block's chunks, with all of its parameter's entries."""
    chunks, rows, width = block.values.shape
    matrices, step = sums.view(chunks, -1, width), rows
    if block.values.dtype != sums.dtype:  # converted in pieces, since each takes memory
        step = max(_MOST_CONVERTED // (chunks * width), 1)
    for start in range(0, rows, step):
        values = block.values[:, start : start + step].to(sums.dtype)
        if isinstance(block.rows, Tensor):
            own = block.rows[start : start + step].to(sums.device)
            matrices[0].index_add_(0, own, values[0], alpha=weight)
        else:
            matrices.narrow(1, block.rows + start, values.shape[1]).add_(values, alpha=weight)


def _width(tensor: Tensor) -> int:
    return math.prod(tensor.shape[1:]) * (2 if tensor.is_complex() else 1)
