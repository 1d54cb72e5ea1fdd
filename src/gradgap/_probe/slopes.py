"""The slopes of both losses along the optimizer's updates."""

from collections.abc import Container, Sequence

import torch

from gradgap._evidence import Slopes
from gradgap._probe.optimizers import Stepper
from gradgap._probe.ranks.team import Team
from gradgap._probe.sums.totals import Totals

# Entries worked on at a time: few enough to stay in the processor's cache.
_ENTRIES = 2**16


def slopes(
    stepper: Stepper,
    parameters: Sequence[torch.Tensor],
    totals: Totals,
    counts: Sequence[float],
    reached: Sequence[Container[int]],
    team: Team,
) -> Slopes:
    """``totals`` starts with the training and the held-out gradient, summed over ``counts``.

    ``reached`` holds, for each of the two, the places of the parameters that got a gradient.
    """
    divisors = torch.tensor(counts, dtype=torch.float64, device="cpu")[:, None]
    products = torch.zeros(2, 2, dtype=torch.float64, device="cpu")
    for place, update in stepper.updates(parameters, team):
        first, sums = totals.of_parameter(place)
        for start in range(0, sums.shape[1], _ENTRIES):
            means = sums[:2, start : start + _ENTRIES] / divisors
            updates = update(means, slice(first + start, first + start + means.shape[1]))
            for side in (0, 1):
                # An optimizer skips a parameter that has no gradient: no momentum, and no decay.
                if place in reached[side]:
                    products[side] += means @ updates[side]
    team.add_up(products)
    return Slopes(*products.flatten().tolist())
