"""What a loss was divided by, read from its graph.

A model's name does not tell: BART's causal head shifts no label, prompt tuning makes the first one
count, and a class weight turns the count into a sum of weights. The graph holds the very number.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch

_MEAN, _SUM = 1, 2  # torch's codes for reduction=

_RESHAPES = {"ToCopy", "Clone", "Squeeze", "Unsqueeze", "View", "Alias", "Stack", "Cat"}
_LINEAR = {"Add", "Sub", "Rsub", "Neg", "Mul", *_RESHAPES}

SUMMED, UNREAD = "summed", "unread"
Term = float | str


def divisors(loss: torch.Tensor) -> list[Term]:
    """For each term that the loss adds up, what it is a mean over, up to a constant factor.

    ``SUMMED`` is a plain sum, and ``UNREAD`` a term of unknown form, such as a fused kernel. A
    penalty on the weights is left out: it is the same in every batch.
    """
    return list(_terms(loss.grad_fn, None, 1.0))


def constant_factors(loss: torch.Tensor) -> list[float]:
    """The sizes of the constants that the whole loss was multiplied by, as its last steps."""
    node: Any = loss.grad_fn
    factors = []
    while node is not None and len(inputs := inputs_of(node)) == 1:
        if kind_of(node) == "Mul":
            other = node._saved_other if node.next_functions[0][0] else node._saved_self
            factors.append(abs(float(other)))
        elif kind_of(node) not in ("View", "ToCopy", "Squeeze"):
            break
        node = inputs[0]
        if math.prod(node._input_metadata[0].shape) != 1:
            break
    return factors


def _terms(node: Any, divided_by: float | None, stacked: float) -> Iterator[Term]:
    """``divided_by`` is the product of the divisions on the way here, and ``stacked`` of means."""
    if node is None or _of_weights_alone(node):
        return
    kind, inputs = kind_of(node), inputs_of(node)
    outer, reduction = 1.0 if divided_by is None else divided_by, _saved(node, "reduction")
    if kind in _LINEAR:
        for child in inputs:
            yield from _terms(child, divided_by, stacked)
    elif kind == "Div" and _is_constant_divisor(node):
        yield from _terms(node.next_functions[0][0], outer * float(node._saved_other), stacked)
    elif kind in ("Mean", "Sum") and _reduces_losses(node):
        yield from _terms(inputs[0], divided_by, stacked * (_size(node) if kind == "Mean" else 1))
    elif kind == "Mean":
        yield outer * stacked * _size(node)
    elif kind == "Sum" and kind_of(inputs[0]) == "Div" and _is_constant_divisor(inputs[0]):
        yield outer * stacked * float(inputs[0]._saved_other)
    elif kind in ("Sum", "Nansum", "Dot") or reduction == _SUM:
        yield SUMMED if divided_by is None and stacked == 1 else outer * stacked
    elif reduction == _MEAN:
        # Cross entropy counts the labels that it does not ignore, each at its class's weight.
        weighted = kind.startswith("NllLoss")
        yield (
            outer
            * stacked
            * float(node._saved_total_weight if weighted else node._saved_self.numel())
        )
    else:
        yield UNREAD


def kind_of(node: Any) -> str:
    """The operation that made a node of the graph, such as ``"Mean"``."""
    return str(node.name().partition("Backward")[0])


def inputs_of(node: Any) -> list[Any]:
    return [child for child, _ in node.next_functions if child is not None]


def _saved(node: Any, name: str) -> Any:
    return getattr(node, f"_saved_{name}", None)


def _is_constant_divisor(node: Any) -> bool:
    divisor = node._saved_other
    varies = any(child is not None for child, _ in node.next_functions[1:])
    return not varies and (not torch.is_tensor(divisor) or divisor.numel() == 1)


def _size(node: Any) -> float:
    """How many entries a mean is over."""
    sizes, dims = node._saved_self_sym_sizes, _saved(node, "dim")
    # A negative dimension is saved as an unsigned number.
    return (
        math.prod(sizes[dim - 2**64 if dim >= 2**63 else dim] for dim in dims)
        if dims
        else math.prod(sizes)
    )


def _reduces_losses(node: Any) -> bool:
    """Whether its input is itself reduced: a single number, a stack of them, or partial means."""
    if not node._saved_self_sym_sizes:
        return True
    parts = inputs_of(node)
    while parts and all(kind_of(part) in _RESHAPES for part in parts):
        parts = [child for part in parts for child in inputs_of(part)]
    return bool(parts) and all(
        kind_of(part) == "Mean" or not part._input_metadata[0].shape for part in parts
    )


def _of_weights_alone(node: Any) -> bool:
    """Whether this reduces a function of one parameter, entry by entry."""
    if kind_of(node) not in ("Mean", "Sum", "LinalgVectorNorm", "Norm"):
        return False
    (node,) = inputs_of(node)
    while kind_of(node) in ("Pow", "Abs", "Sub", "ToCopy", "_Attach") and len(inputs_of(node)) == 1:
        shape, (node,) = node._input_metadata[0].shape, inputs_of(node)
        if node._input_metadata[0].shape != shape:  # broadcast against the batch
            return False
    return hasattr(node, "variable")
