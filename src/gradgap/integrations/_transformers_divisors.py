"""What a loss was divided by, read from its graph.

A model's name does not tell: BART's causal head shifts no label, prompt tuning makes the first one
count, and a class weight turns the count into a sum of weights. The graph holds the very number.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch

_MEAN, _SUM = 1, 2  # torch's codes for reduction=

_LINEAR = {"Add", "Sub", "Rsub", "Neg", "Mul", "ToCopy", "Clone", "Squeeze", "View", "Alias"}


def divisors(loss: torch.Tensor) -> list[float | None]:
    """For each term that the loss adds up, what it is a mean over.

    ``None`` is a plain sum. A term of unknown form, such as a fused kernel, is left out.
    """
    return list(_terms(loss.grad_fn, None))


def _terms(node: Any, divided_by: float | None) -> Iterator[float | None]:
    if node is None:
        return
    kind = node.name().partition("Backward")[0]
    inputs = [child for child, _ in node.next_functions]
    reduces = kind in ("Mean", "Sum")
    if kind in _LINEAR or (reduces and not node._saved_self_sym_sizes):
        for child in inputs:
            yield from _terms(child, divided_by)
    elif kind == "Div" and not any(inputs[1:]):
        outer = 1.0 if divided_by is None else divided_by
        yield from _terms(inputs[0], outer * float(node._saved_other))
    elif kind == "Mean":
        yield math.prod(node._saved_self_sym_sizes)
    elif kind == "Sum" or getattr(node, "_saved_reduction", None) == _SUM:
        yield divided_by
    elif getattr(node, "_saved_reduction", None) == _MEAN:
        # Cross entropy counts the labels that it does not ignore, each at its class's weight.
        weighted = kind.startswith("NllLoss")
        yield float(node._saved_total_weight) if weighted else node._saved_self.numel()
