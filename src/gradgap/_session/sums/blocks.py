"""The form in which gradients are added up: a matrix per parameter."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from gradgap._session.transfers import on_host

_MOST_CONVERTED = 2**18


class Block(NamedTuple):
    """One parameter's gradient, or some of its rows."""

    place: int
    """The parameter's, among the trainable ones."""
    values: Tensor
    """Rows × width."""
    rows: Tensor | None = None
    """For a sparse gradient, each row's number."""


class Sums(Protocol):
    """Numbered running sums of gradients."""

    def add(self, index: int, blocks: Sequence[Block], weight: float) -> None: ...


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
    """A parameter's whole gradient. An embedding's kind stays sparse."""
    if gradient.is_sparse and (gradient.sparse_dim(), gradient.dense_dim()) == (1, 1):
        return Block(place, matrix(gradient._values()), gradient._indices()[0])
    return Block(place, matrix(gradient))


def sent_to_host(blocks: Sequence[Block]) -> Iterator[Block]:
    for block, values in zip(blocks, on_host(block.values for block in blocks), strict=True):
        yield Block(block.place, values, None if block.rows is None else block.rows.cpu())


def add_block(total: Tensor, block: Block, weight: float) -> None:
    """``total`` is a vector with all the entries of the block's parameter."""
    rows, width = block.values.shape
    target, step = total.view(-1, width), rows
    if block.values.dtype != total.dtype:  # converted in pieces, since each takes memory
        step = max(_MOST_CONVERTED // width, 1)
    for start in range(0, rows, step):
        values = block.values[start : start + step].to(total.dtype)
        if block.rows is None:
            target[start : start + step].add_(values, alpha=weight)
        else:
            own = block.rows[start : start + step]
            target.index_add_(0, own, values, alpha=weight)


def _width(tensor: Tensor) -> int:
    return math.prod(tensor.shape[1:]) * (2 if tensor.is_complex() else 1)
