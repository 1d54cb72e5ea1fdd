"""A model's gradient as one long vector, in which each parameter is a matrix."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from gradgap._devices import copy_to_host

_MOST_ENTRIES_CONVERTED = 2**18

# Convolutions give their gradients fastest with the channels innermost, so the vector has them so.
_TO_CHANNELS_LAST = (0, 2, 3, 1)
_FROM_CHANNELS_LAST = (0, 3, 1, 2)


class Layout:
    """Where each trainable parameter lies in the vector. A complex number takes two entries."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.sizes = [
            parameter.numel() * _entries_per_number(parameter) for parameter in parameters
        ]
        self._shapes = [parameter.shape for parameter in parameters]
        self.starts = list(accumulate(self.sizes, initial=0))
        self.length = self.starts[-1]
        is_double = any(p.dtype in (torch.float64, torch.complex128) for p in parameters)
        self.dtype = torch.float64 if is_double else torch.float32
        """The type of the vector: float32 or better, and as precise as any parameter."""
        self.bytes = self.length * self.dtype.itemsize

    def entries(self, position: int) -> slice:
        """Return the entries of the parameter at this position."""
        return slice(self.starts[position], self.starts[position + 1])

    def in_shape(self, table: Tensor, position: int) -> Tensor:
        """Return a real parameter's columns of a table of vectors, each row in its own shape."""
        shape = self._shapes[position]
        columns = table[:, self.entries(position)]
        if len(shape) != 4:
            return columns.view(len(table), *shape)
        channels_last = columns.view(len(table), *(shape[axis] for axis in _TO_CHANNELS_LAST))
        return channels_last.permute(0, *(axis + 1 for axis in _FROM_CHANNELS_LAST))


class ParameterGradient(NamedTuple):
    """One parameter's gradient as a matrix, or some rows of that."""

    position: int
    """The parameter's position among the trainable ones."""
    values: Tensor
    rows: Tensor | None = None
    """For a sparse gradient, the number of each row in ``values``."""


def as_matrix(tensor: Tensor) -> Tensor:
    """Return a parameter, its gradient or its optimizer state, in the order of the vector.

    The result may be the user's memory: never write to it.
    """
    height = tensor.shape[0] if tensor.ndim else 1
    width = math.prod(tensor.shape[1:]) * _entries_per_number(tensor)
    tensor = tensor.to_dense()
    if tensor.ndim == 4:
        tensor = tensor.permute(_TO_CHANNELS_LAST)
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor.reshape(height, width)


def as_matrices(gradients: Mapping[int, Tensor]) -> Iterator[ParameterGradient]:
    """Yield the gradients that have any entries. An embedding's sparse gradient stays sparse."""
    for position, gradient in gradients.items():
        if gradient.is_sparse and (gradient.sparse_dim(), gradient.dense_dim()) == (1, 1):
            found = ParameterGradient(
                position, as_matrix(gradient._values()), gradient._indices()[0]
            )
        else:
            found = ParameterGradient(position, as_matrix(gradient))
        if found.values.numel():
            yield found


def sent_to_host(gradients: Sequence[ParameterGradient]) -> Iterator[ParameterGradient]:
    """Yield the same gradients on the host, with few copies."""
    on_host = copy_to_host(gradient.values for gradient in gradients)
    for gradient, values in zip(gradients, on_host, strict=True):
        rows = None if gradient.rows is None else gradient.rows.cpu()
        yield ParameterGradient(gradient.position, values, rows)


def add_gradient(total: Tensor, gradient: ParameterGradient, weight: float) -> None:
    """Add ``weight`` × the gradient to ``total``, a vector with all of its parameter's entries."""
    height, width = gradient.values.shape
    target = total.view(-1, width)
    step = height
    if gradient.values.dtype != total.dtype:  # converting copies, so take a few rows at a time
        step = max(_MOST_ENTRIES_CONVERTED // width, 1)
    for start in range(0, height, step):
        some_rows = slice(start, start + step)
        values = gradient.values[some_rows].to(total.dtype)
        if gradient.rows is None:
            target[some_rows].add_(values, alpha=weight)
        else:
            target.index_add_(0, gradient.rows[some_rows], values, alpha=weight)


def _entries_per_number(tensor: Tensor) -> int:
    return 2 if tensor.is_complex() else 1
