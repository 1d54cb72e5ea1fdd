"""Chooses the twins' learning rate, by raising it until training does harm."""

import math

import numpy as np
from torch.optim import Optimizer

from gradgap._diagnose.twins import Change, Diverged, Twins
from gradgap._evidence import Floats
from gradgap._session import Twin

_FACTOR = math.sqrt(10)
_STEPS_PER_RATE = 5
_LOWEST_RATE = 1e-6
_MOST_RATES = 15

_CONTROL_ROWS = 192
_HELD_OUT_ROWS = 64

# A rate does harm if the loss rises by this share of its least value, and beyond chance.
_HARMFUL_RISE = 0.25
_STANDARD_ERRORS = 2

SAFETY = 30
"""The twins train at the first harmful rate over this."""

USUAL_STEPS = 8 * _STEPS_PER_RATE
"""About how many steps the search takes."""


def choose_rate(twins: Twins, change: Change) -> float:
    """Train one twin at rising rates, and return a rate well below the first that does harm.

    Harm is judged on the loss that such a twin is to lower: that of rows from the control and from
    the finding half, of which the twin trains on the latter alone.
    """
    lowest = _LOWEST_RATE
    if change.last_layer is not None:
        lowest *= 100  # a lone linear layer bears far more than a whole network
    elif twins.optimizers.usual_rate:
        lowest = twins.optimizers.usual_rate / _FACTOR**2
    rates = lowest * _FACTOR ** np.arange(_MOST_RATES)
    watched = [twins.held_out.selection(twins.held_out.finding[:_HELD_OUT_ROWS])]
    if change.last_layer is None:
        watched.append(twins.control.selection(twins.control.finding[:_CONTROL_ROWS]))
    else:
        watched = [twins.held_out.selection(twins.held_out.finding[:_CONTROL_ROWS])]

    def first_harmful(twin: Twin, optimizer: Optimizer) -> float:
        batches = twins.batches(change, _MOST_RATES * _STEPS_PER_RATE)
        least: Floats | None = None
        for number, rate in enumerate(rates.tolist()):
            own = batches[number * _STEPS_PER_RATE :][:_STEPS_PER_RATE]
            try:
                twins.train(twin, optimizer, own, np.full(_STEPS_PER_RATE, rate))
            except Diverged:
                return float(rate)
            losses = np.concatenate(twin.evaluate(watched, of="loss", seed=twins.seed))
            if least is not None and _has_risen(losses, least):
                return float(rate)
            if least is None or np.nansum(losses) < np.nansum(least):
                least = losses
        return float(rates[-1])

    return twins.with_twin("choosing a rate", change, first_harmful) / SAFETY


def _has_risen(losses: Floats, least: Floats) -> bool:
    counted = np.isfinite(least)  # a row may have no token to count
    rises = losses[counted] - least[counted]
    if len(rises) == 0 or not np.isfinite(rises).all():
        return True
    error = rises.std() / math.sqrt(len(rises))
    harmful = max(_HARMFUL_RISE * abs(least[counted].mean()), _STANDARD_ERRORS * error)
    return bool(rises.mean() > harmful)
