"""The slopes of both losses along the optimizer's updates."""

from collections.abc import Container, Sequence

import torch

from gradgap._distributed.ranks import Ranks
from gradgap._evidence import Slopes
from gradgap._probe.optimizers import Stepper
from gradgap._session.sums.totals import Totals

# Entries worked on at a time: few enough to stay in the processor's cache.
_ENTRIES = 2**16

# What clip_grad_norm_ adds to a gradient's norm before it divides by that.
_NORM_FLOOR = 1e-6


def slopes(
    stepper: Stepper,
    parameters: Sequence[torch.Tensor],
    totals: Totals,
    counts: Sequence[float],
    reached: Sequence[Container[int]],
    ranks: Ranks,
) -> Slopes:
    """``totals`` starts with the training and the held-out gradient, summed over ``counts``.

    ``reached`` holds, for each of the two, the places of the parameters that got a gradient.
    """
    divisors = torch.tensor(counts, dtype=torch.float64, device="cpu")[:, None]
    products = torch.zeros(2, 2, dtype=torch.float64, device="cpu")
    factors = _clipping_factors(stepper, parameters, totals, divisors, ranks)
    for place, update in stepper.updates(parameters, ranks):
        first, sums = totals.of_parameter(place)
        for start in range(0, sums.shape[1], _ENTRIES):
            means = sums[:2, start : start + _ENTRIES] / divisors
            clipped = means * factors
            if (limit := stepper.clipping.value) > 0:
                clipped = clipped.clamp(-limit, limit)
            updates = update(clipped, slice(first + start, first + start + means.shape[1]))
            for side in (0, 1):
                # An optimizer skips a parameter that has no gradient: no momentum, and no decay.
                if place in reached[side]:
                    products[side] += means @ updates[side]
    ranks.all_reduce(products)
    return Slopes(*products.flatten().tolist())


def _clipping_factors(
    stepper: Stepper,
    parameters: Sequence[torch.Tensor],
    totals: Totals,
    divisors: torch.Tensor,
    ranks: Ranks,
) -> torch.Tensor:
    """A column of two numbers: what clipping by norm multiplies each mean gradient by."""
    if stepper.clipping.norm <= 0:
        return torch.ones_like(divisors)
    squares, held = torch.zeros_like(divisors), stepper.groups()
    for place, parameter in enumerate(parameters):
        if id(parameter) in held:
            _, sums = totals.of_parameter(place)
            for part in sums[:2].split(_ENTRIES, dim=1):
                squares += (part / divisors).square().sum(dim=1, keepdim=True)
    ranks.all_reduce(squares)
    return (stepper.clipping.norm / (squares.sqrt() + _NORM_FLOOR)).clamp(max=1)
