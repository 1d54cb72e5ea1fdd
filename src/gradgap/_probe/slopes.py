"""The slopes of both losses along the optimizer's updates."""

from collections.abc import Sequence

import torch

from gradgap._evidence import BLOCKS, Slopes
from gradgap._probe.optimizers import Stepper
from gradgap._probe.ranks.team import Team
from gradgap._probe.vectors import Vectors

# Entries worked on at a time: few enough to stay in the processor's cache.
_ENTRIES = 16_384


def slopes(
    stepper: Stepper,
    parameters: Sequence[torch.Tensor],
    vectors: Vectors,
    counts: tuple[float, float],
    team: Team,
) -> Slopes:
    """``vectors`` starts with the training chunks and then the held-out ones, with these counts."""
    totals = torch.tensor(counts, dtype=torch.float64, device="cpu")[:, None]
    products = torch.zeros(2, 2, dtype=torch.float64, device="cpu")
    reached = [vectors.reached(range(start, start + BLOCKS)) for start in (0, BLOCKS)]
    for place, update in stepper.updates(parameters, team):
        first, sums = vectors.of_parameter(place)
        chunks = sums[: 2 * BLOCKS].unflatten(0, (2, BLOCKS))
        for start in range(0, chunks.shape[2], _ENTRIES):
            means = chunks[:, :, start : start + _ENTRIES].double().sum(dim=1).div_(totals)
            updates = update(means, slice(first + start, first + start + means.shape[1]))
            for side in (0, 1):
                # An optimizer skips a parameter that has no gradient: no momentum, and no decay.
                if place in reached[side]:
                    products[side] += means @ updates[side]
    team.add_up(products)
    return Slopes(*products.flatten().tolist())
