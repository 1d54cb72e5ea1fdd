"""Reads from the last steps of a loss's graph how small and how uneven its gradient can be."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradgap._divisors import constant_factors, inputs_of, kind_of
from gradgap._trees import leaves

# Their gradient has 1 − p in it, which is known only to the rounding of 1.
_SATURATING = ("NllLoss", "LogSoftmax", "Softmax", "Logsumexp", "BinaryCrossEntropy", "Sigmoid")
# Their gradient is a difference, which is known only to the rounding of the target.
_SQUARED = ("MseLoss", "SmoothL1Loss", "HuberLoss", "Pow")
# The steps that lie between a loss and the functions that it is made of.
_BETWEEN = {"Add", "Sub", "Neg", "Mul", "Div", "Mean", "Sum", "Log"}
_BETWEEN |= {"Gather", "Index", "View", "Squeeze", "ToCopy"}

# How many rounding errors a gradient must amount to. In 16 bits, training itself has no more.
_MARGIN = 64
_MARGIN_IN_16_BITS = 2


class LossForm(NamedTuple):
    """What kind of function a loss is, as far as that bears on measuring its gradient."""

    floor: float = 0.0
    """Below this mean loss, much of the gradient is rounding error."""
    bounded: bool = False
    """Whether only a huge input can give a row a huge gradient, as with plain cross entropy."""
    float_inputs: bool = True
    """Whether a batch has floating-point tensors, and not only tokens."""


def form_of(loss: Tensor, batch: Any) -> LossForm:
    """Return the form of a loss that has a graph. ``batch`` is what it was computed on."""
    floats = float_tensors(batch)
    terms = list(_terms(loss.grad_fn, set()))
    floor = max((_floor(node, floats) for node in terms), default=0.0)
    bounded = bool(terms) and all(map(_is_plain_cross_entropy, terms))
    return LossForm(floor * math.prod(constant_factors(loss)), bounded, bool(floats))


def float_tensors(batch: Any) -> list[Tensor]:
    """Return the batch's dense floating-point tensors that are not empty."""
    floats = (x for x in leaves(batch) if torch.is_tensor(x) and x.is_floating_point())
    return [
        x.detach() for x in floats if x.layout == torch.strided and not x.is_nested and x.numel()
    ]


def _is_plain_cross_entropy(node: Any) -> bool:
    weights = (getattr(node, f"_saved_{name}", None) for name in ("weight", "pos_weight"))
    named = kind_of(node).startswith(("NllLoss", "LogSoftmax", "BinaryCrossEntropyWithLogits"))
    return named and all(weight is None for weight in weights)


def _terms(node: Any, seen: set[Any]) -> Iterator[Any]:
    """Yield the nodes of the functions that the loss is made of."""
    if node is None or node in seen:
        return
    seen.add(node)
    if kind_of(node) not in _BETWEEN:
        yield node
        return
    for child in inputs_of(node):
        yield from _terms(child, seen)


def _floor(node: Any, floats: list[Tensor]) -> float:
    """Return the loss below which this term's gradient is mostly rounding error."""
    kind = kind_of(node)
    if not kind.startswith((*_SATURATING, *_SQUARED)):
        return 0.0
    info = torch.finfo(node._input_metadata[0].dtype)
    error = info.eps * (_MARGIN if info.bits > 16 else _MARGIN_IN_16_BITS)
    if kind.startswith(_SATURATING):
        return error
    # Which tensor is the target is not known, so the smallest stands for it.
    size = min((float(x.abs().mean()) for x in floats), default=0.0)
    return (error * size) ** 2
