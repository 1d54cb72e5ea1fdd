"""Reads from a loss's autograd graph what the loss was divided by, such as its number of tokens.

Batches can only be combined if that count is known, and a model's name does not tell it. BART's
causal head shifts no label, prompt tuning makes the first label count, and class weights turn the
count into a sum of weights. The graph holds the very number that was used.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch

# torch's codes for the argument `reduction`.
_MEAN = 1
_SUM = 2

_RESHAPES = {"ToCopy", "Clone", "Squeeze", "Unsqueeze", "View", "Alias", "Stack", "Cat"}
_LINEAR = {"Add", "Sub", "Rsub", "Neg", "Mul", *_RESHAPES}
_NORMS = {"Mean", "Sum", "LinalgVectorNorm", "Norm"}
# Under FSDP2, "_Attach" is the step from a parameter to its gathered weight.
_ELEMENTWISE = {"Pow", "Abs", "Sub", "ToCopy", "_Attach"}

SUMMED = "summed"
"""Stands for the divisor of a term that is a plain sum."""
UNREAD = "unread"
"""Stands for the divisor of a term of unknown form, such as a fused kernel."""
Divisor = float | str


def divisors(loss: torch.Tensor) -> list[Divisor]:
    """Return the count that each term of the loss is a mean over, up to a constant factor.

    A term that is no mean gives ``SUMMED`` or ``UNREAD``. A penalty on the weights is left out,
    since it is the same in every batch.
    """
    return list(_divisors_below(loss.grad_fn, 1.0, is_divided=False))


def constant_factors(loss: torch.Tensor) -> list[float]:
    """Return the absolute values of the constants that the finished loss was multiplied by."""
    node: Any = loss.grad_fn
    factors = []
    while node is not None and len(inputs_of(node)) == 1:
        if kind_of(node) == "Mul":
            factors.append(abs(float(_constant_operand(node))))
        elif kind_of(node) not in ("View", "ToCopy", "Squeeze"):
            break
        (node,) = inputs_of(node)
        if math.prod(_shape_of(node)) != 1:
            break
    return factors


def kind_of(node: Any) -> str:
    """Return the operation that made a node of the graph, such as ``"Mean"``."""
    return str(node.name().partition("Backward")[0])


def inputs_of(node: Any) -> list[Any]:
    """Return the nodes of those inputs of an operation that need a gradient."""
    return [child for child, _ in node.next_functions if child is not None]


def _divisors_below(node: Any, outer: float, *, is_divided: bool) -> Iterator[Divisor]:
    """Yield the divisor of each term that this node adds up.

    Args:
        outer: the product of all divisions and means between this node and the loss.
        is_divided: whether there is a division among them, which may have been by 1.
    """
    if node is None or is_weight_penalty(node):
        return
    kind = kind_of(node)
    inputs = inputs_of(node)
    reduction = getattr(node, "_saved_reduction", None)
    if kind in _LINEAR:
        for child in inputs:
            yield from _divisors_below(child, outer, is_divided=is_divided)
    elif _divides_by_constant(node):
        numerator = node.next_functions[0][0]
        yield from _divisors_below(numerator, outer * float(node._saved_other), is_divided=True)
    elif kind == "Mean" and _has_reduced_input(node):
        yield from _divisors_below(inputs[0], outer * _mean_size(node), is_divided=is_divided)
    elif kind == "Sum" and _has_reduced_input(node):
        yield from _divisors_below(inputs[0], outer, is_divided=is_divided)
    elif kind == "Mean":
        yield outer * _mean_size(node)
    elif kind == "Sum" and _divides_by_constant(inputs[0]):
        yield outer * float(inputs[0]._saved_other)
    elif kind in ("Sum", "Nansum", "Dot") or reduction == _SUM:
        if is_divided or outer != 1:
            yield outer
        else:
            yield SUMMED
    elif reduction == _MEAN and kind.startswith("NllLoss"):
        # Cross entropy counts the labels that it does not ignore, each at its class's weight.
        yield outer * float(node._saved_total_weight)
    elif reduction == _MEAN:
        yield outer * node._saved_self.numel()
    else:
        yield UNREAD


def _shape_of(node: Any) -> Any:
    """Return the shape of the tensor that the operation returned."""
    return node._input_metadata[0].shape


def _constant_operand(product: Any) -> Any:
    first_needs_gradient = product.next_functions[0][0] is not None
    if first_needs_gradient:
        return product._saved_other
    return product._saved_self


def _divides_by_constant(node: Any) -> bool:
    if kind_of(node) != "Div":
        return False
    if any(child is not None for child, _ in node.next_functions[1:]):
        return False
    divisor = node._saved_other
    return not torch.is_tensor(divisor) or divisor.numel() == 1


def _mean_size(mean: Any) -> int:
    """Return how many entries go into each entry of a mean."""
    sizes: tuple[int, ...] = mean._saved_self_sym_sizes
    dims = getattr(mean, "_saved_dim", None)
    if not dims:
        return math.prod(sizes)
    return math.prod(sizes[_as_signed(dim)] for dim in dims)


def _as_signed(dim: int) -> int:
    """The graph saves a negative dimension as an unsigned 64-bit number."""
    if dim >= 2**63:
        return dim - 2**64
    return dim


def _has_reduced_input(node: Any) -> bool:
    """Return whether a sum or mean is over a single number, a stack of them, or partial means."""
    if not node._saved_self_sym_sizes:
        return True
    parts = inputs_of(node)
    while parts and all(kind_of(part) in _RESHAPES for part in parts):
        parts = [child for part in parts for child in inputs_of(part)]
    if not parts:
        return False
    return all(kind_of(part) == "Mean" or not _shape_of(part) for part in parts)


def is_weight_penalty(node: Any) -> bool:
    """Return whether this reduces an elementwise function of one parameter."""
    if kind_of(node) not in _NORMS:
        return False
    (node,) = inputs_of(node)
    while kind_of(node) in _ELEMENTWISE and len(inputs_of(node)) == 1:
        (child,) = inputs_of(node)
        if _shape_of(child) != _shape_of(node):  # it was broadcast against the batch
            return False
        node = child
    return hasattr(node, "variable")  # only the node of a leaf tensor has this
