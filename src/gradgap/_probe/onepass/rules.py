"""For each kind of autograd node that uses a weight: each chunk's gradient of that weight.

A rule gets the node, the gradient of its output, and the way to cut rows into chunks. It gives
the gradients by the node's edge, each with a first dimension for the chunks.
"""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

# The convolution's own kernel is slow on few output pixels. Up to this many in a chunk, a matrix
# product is used. Its patches take a kernel's area times the input's memory.
_MOST_PIXELS = 1024


class Unfit(Exception):
    """This batch cannot be taken in one pass. It never reaches the user."""


@dataclass(frozen=True)
class Split:
    """How a tensor's leading dimensions hold a batch's rows."""

    chunks: int
    rows: int
    """In each chunk."""
    time_first: bool
    """Whether another dimension comes before the rows, as inside MultiheadAttention."""

    def terms(self, tensor: Tensor, width: int) -> Tensor:
        """Chunks × terms × width, where each of the last ``width`` entries is a term."""
        if tensor.numel() % (self.chunks * self.rows * width):
            raise Unfit
        if self.time_first:
            tensor = tensor.reshape(-1, self.chunks, self.rows, width).transpose(0, 1)
        return tensor.reshape(self.chunks, -1, width)

    def stacked(self, tensor: Tensor) -> Tensor:
        """With its first dimension cut in two: the chunks, and what each holds."""
        if self.time_first or len(tensor) % (self.chunks * self.rows):
            raise Unfit
        return torch.unflatten(tensor, 0, (self.chunks, -1))


class Factors(NamedTuple):
    """Per chunk ``left.T @ right``: the gradient as ``blocks.matrix`` lays it out."""

    left: Tensor
    right: Tensor


class Lookups(NamedTuple):
    """Per chunk, the rows of a table that were read, and a gradient for each."""

    rows: Tensor
    values: Tensor


Gradient = Tensor | Factors | Lookups
_Found = Iterator[tuple[int, Gradient]]


class Rule(NamedTuple):
    edges: Callable[[Any], Collection[int]]
    """Those of the node's edges that hold the same for all rows."""
    gradients: Callable[[Any, Tensor, Split, Collection[int]], _Found]
    """For the edges that are asked for."""


def _mm(node: Any, gradient: Tensor, split: Split, _: Collection[int]) -> _Found:
    yield 1, _linear(node._saved_self, gradient, split)


def _addmm(node: Any, gradient: Tensor, split: Split, edges: Collection[int]) -> _Found:
    if (node._saved_alpha, node._saved_beta) != (1, 1):
        raise Unfit
    if 2 in edges:
        yield 2, _linear(node._saved_mat1, gradient, split)
    if 0 in edges:
        yield 0, split.terms(gradient, gradient.shape[1]).sum(dim=1)


def _addmm_edges(node: Any) -> tuple[int, ...]:
    return (0, 2) if len(_shape(node, 0)) == 1 else (2,)


def _linear(inputs: Tensor, gradient: Tensor, split: Split) -> Factors:
    return Factors(split.terms(inputs, inputs.shape[1]), split.terms(gradient, gradient.shape[1]))


def _convolution(node: Any, gradient: Tensor, split: Split, edges: Collection[int]) -> _Found:
    if 1 in edges:
        gradients = split.stacked(gradient)
        inputs, weight = node._saved_input, node._saved_weight
        plain = weight.ndim == 4 and node._saved_groups == 1 and not node._saved_transposed
        if plain and gradients[0, :, 0].numel() <= _MOST_PIXELS:
            outputs = split.terms(gradient.permute(0, 2, 3, 1), len(weight))
            yield 1, Factors(outputs, split.terms(_patches(node, inputs), weight[0].numel()))
        else:
            names = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")
            options = [getattr(node, f"_saved_{name}") for name in names]
            backward, wanted = torch.ops.aten.convolution_backward, [False, True, False]
            pairs = zip(gradients, split.stacked(inputs), strict=True)
            yield 1, torch.stack([backward(*p, weight, None, *options, wanted)[1] for p in pairs])
    if 2 in edges:
        yield 2, _per_channel(gradient, split)


def _patches(node: Any, images: Tensor) -> Tensor:
    """Rows × height × width of the output, × height × width × channels of the kernel."""
    (down, across), kernel = node._saved_padding, node._saved_weight.shape[2:]
    pixels = images.permute(0, 2, 3, 1)
    if down or across:
        pixels = pad(pixels, (0, 0, across, across, down, down))
    spreads = node._saved_dilation
    for dim, size, stride, spread in zip((1, 2), kernel, node._saved_stride, spreads, strict=True):
        pixels = pixels.unfold(dim, (size - 1) * spread + 1, stride)[..., ::spread]
    return pixels.permute(0, 1, 2, 4, 5, 3)


def _batch_norm(node: Any, gradient: Tensor, split: Split, edges: Collection[int]) -> _Found:
    if node._saved_training:
        raise Unfit
    epsilon = node._saved_eps if hasattr(node, "_saved_eps") else node._saved_epsilon
    shape = (-1, *[1] * (gradient.ndim - 2))
    if 1 in edges:
        centred = node._saved_input - node._saved_running_mean.view(shape)
        scale = (node._saved_running_var + epsilon).rsqrt()
        yield 1, _per_channel(centred.mul_(gradient), split) * scale
    if 2 in edges:
        yield 2, _per_channel(gradient, split)


def _group_norm(node: Any, gradient: Tensor, split: Split, edges: Collection[int]) -> _Found:
    if 1 in edges:
        groups = node._saved_input.reshape(len(gradient), node._saved_group, -1)
        normed = (groups - node._saved_result1[..., None]).mul_(node._saved_result2[..., None])
        yield 1, _per_channel(normed.view(gradient.shape).mul_(gradient), split)
    if 2 in edges:
        yield 2, _per_channel(gradient, split)


def _per_channel(terms: Tensor, split: Split) -> Tensor:
    stacked = split.stacked(terms)
    return stacked.sum(dim=(1, *range(3, stacked.ndim)))


def _layer_norm(node: Any, gradient: Tensor, split: Split, edges: Collection[int]) -> _Found:
    shape = torch.Size(node._saved_normalized_shape)
    for edge in edges:
        terms = gradient
        if edge == 1:
            terms = (node._saved_input - node._saved_result1).mul_(node._saved_result2).mul_(terms)
        yield edge, split.terms(terms, shape.numel()).sum(dim=1).unflatten(1, shape)


def _embedding(node: Any, gradient: Tensor, split: Split, _: Collection[int]) -> _Found:
    if node._saved_scale_grad_by_freq:
        raise Unfit
    rows, values = split.terms(node._saved_indices, 1), split.terms(gradient, gradient.shape[-1])
    if 0 <= node._saved_padding_idx < 2**63:  # none is −1, which reads as unsigned
        values = values.masked_fill(rows == node._saved_padding_idx, 0)
    yield 0, Lookups(rows[:, :, 0].long(), values)


def _broadcast_edges(node: Any) -> list[int]:
    """The operands that are repeated along the first dimension."""
    shape = node._input_metadata[0].shape
    operands = [edge for edge, (child, _) in enumerate(node.next_functions) if child is not None]
    if not shape or shape[0] == 1:
        return []
    return [e for e in operands if len(_shape(node, e)) < len(shape) or _shape(node, e)[0] == 1]


def _add(node: Any, gradient: Tensor, split: Split, edges: Collection[int]) -> _Found:
    for edge in edges:
        yield (
            edge,
            _summed(gradient, _shape(node, edge), split) * (node._saved_alpha if edge else 1),
        )


def _multiply(node: Any, gradient: Tensor, split: Split, edges: Collection[int]) -> _Found:
    for edge in edges:
        other = node._saved_self if edge else node._saved_other
        yield edge, _summed(gradient * other, _shape(node, edge), split)


def _expand(node: Any, gradient: Tensor, split: Split, _: Collection[int]) -> _Found:
    yield 0, _summed(gradient, _shape(node, 0), split)


def _summed(terms: Tensor, shape: list[int], split: Split) -> Tensor:
    """Undo a broadcast, chunk by chunk."""
    padded = [1] * (terms.ndim - len(shape)) + shape
    last = list(dropwhile(lambda size: size == 1, padded))
    if last == list(terms.shape[terms.ndim - len(last) :]):
        return split.terms(terms, math.prod(last)).sum(dim=1).reshape(split.chunks, *shape)
    return split.stacked(terms).sum_to_size(split.chunks, *padded).reshape(split.chunks, *shape)


def _shape(node: Any, edge: int) -> list[int]:
    child, output = node.next_functions[edge]
    return [] if child is None else list(child._input_metadata[output].shape)


def _scale_and_shift(_: Any) -> tuple[int, int]:
    return 1, 2


RULES = {
    "MmBackward0": Rule(lambda _: (1,), _mm),
    "AddmmBackward0": Rule(_addmm_edges, _addmm),
    "ConvolutionBackward0": Rule(_scale_and_shift, _convolution),
    "NativeBatchNormBackward0": Rule(_scale_and_shift, _batch_norm),
    "CudnnBatchNormBackward0": Rule(_scale_and_shift, _batch_norm),
    "NativeGroupNormBackward0": Rule(_scale_and_shift, _group_norm),
    "NativeLayerNormBackward0": Rule(_scale_and_shift, _layer_norm),
    "EmbeddingBackward0": Rule(lambda _: (0,), _embedding),
    "AddBackward0": Rule(_broadcast_edges, _add),
    "MulBackward0": Rule(_broadcast_edges, _multiply),
    "ExpandBackward0": Rule(_broadcast_edges, _expand),
}
