"""The slopes of the training loss and the held-out loss along the optimizer's updates."""

from collections.abc import Container, Sequence

import torch

from gradgap._distributed import Ranks
from gradgap._evidence import Slopes
from gradgap._probe.optimizers import OptimizerView
from gradgap._session import Totals

# Entries worked on at a time: few enough to stay in the processor's cache.
_ENTRIES = 2**16

# What clip_grad_norm_ adds to a gradient's norm before it divides by that.
_NORM_FLOOR = 1e-6


def slopes_along_updates(
    optimizer: OptimizerView,
    parameters: Sequence[torch.Tensor],
    totals: Totals,
    counts: Sequence[float],
    reached: Sequence[Container[int]],
    ranks: Ranks,
) -> Slopes:
    """Return the products of both mean gradients with the update that each of them would cause.

    Args:
        totals: starts with the summed training gradient and the summed held-out gradient.
        counts: what each of the two is a sum over.
        reached: for each of the two, the positions of the parameters that got a gradient.
    """
    divisors = torch.tensor(counts, dtype=torch.float64, device="cpu")[:, None]
    products = torch.zeros(2, 2, dtype=torch.float64, device="cpu")
    factors = _clipping_factors(optimizer, parameters, totals, divisors, ranks)
    value_limit = optimizer.clipping.value
    for position, update in optimizer.updates(parameters, ranks):
        first_entry, sums = totals.of_parameter(position)
        for start in range(0, sums.shape[1], _ENTRIES):
            means = sums[:2, start : start + _ENTRIES] / divisors
            clipped = means * factors
            if value_limit > 0:
                clipped = clipped.clamp(-value_limit, value_limit)
            entries = slice(first_entry + start, first_entry + start + means.shape[1])
            updates = update(clipped, entries)
            for side in (0, 1):
                # An optimizer skips a parameter that has no gradient: no momentum, and no decay.
                if position in reached[side]:
                    products[side] += means @ updates[side]
    ranks.all_reduce(products)
    return Slopes(*products.flatten().tolist())


def _clipping_factors(
    optimizer: OptimizerView,
    parameters: Sequence[torch.Tensor],
    totals: Totals,
    divisors: torch.Tensor,
    ranks: Ranks,
) -> torch.Tensor:
    """Return a column of two numbers: what clipping by norm multiplies each mean gradient by."""
    if optimizer.clipping.norm <= 0:
        return torch.ones_like(divisors)
    squares = torch.zeros_like(divisors)
    held = optimizer.param_groups()
    for position, parameter in enumerate(parameters):
        if id(parameter) in held:
            _, sums = totals.of_parameter(position)
            for part in sums[:2].split(_ENTRIES, dim=1):
                squares += (part / divisors).square().sum(dim=1, keepdim=True)
    ranks.all_reduce(squares)
    return (optimizer.clipping.norm / (squares.sqrt() + _NORM_FLOOR)).clamp(max=1)
