"""Cosines → the next weights."""

import numbers
from dataclasses import dataclass

import numpy as np

from gradgap._errors import GradgapError
from gradgap._evidence import Floats

# Cosines that spread less than this differ by rounding, or by too little to act on in full.
_LEAST_SPREAD = 1e-3


@dataclass(frozen=True)
class Rule:
    """weight ← weight^(1 − decay) · exp(rate · score), scaled to add up, and held above a floor.

    A score is the source's cosine, standardised over the sources. So one rate suits models whose
    cosines differ in size. Without the decay, noise would pile all weight on one of several equally
    good sources.
    """

    rate: float = 0.1
    decay: float = 0.02
    floor: float = 0.02

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            number = isinstance(value, numbers.Real) and not isinstance(value, bool)
            # Under the least floor, a weight could underflow and never come back.
            least = 1e-9 if name == "floor" else 0
            if not (number and least <= value <= 1):
                raise GradgapError(f"{name} is {value!r}. Pass a number from {least} to 1.")

    def updated(self, weights: Floats, cosines: Floats) -> Floats:
        """A source whose cosine is NaN keeps its weight, and the others share the rest.

        >>> Rule(rate=0.5).updated(np.full(3, 1 / 3), np.array([0.3, -0.3, np.nan])).round(2)
        array([0.49, 0.18, 0.33])
        """
        known = ~np.isnan(cosines)
        if known.sum() < 2:
            return weights
        scores = (cosines[known] - cosines[known].mean()) / max(cosines[known].std(), _LEAST_SPREAD)
        logs = (1 - float(self.decay)) * np.log(weights[known]) + float(self.rate) * scores
        updated = weights.copy()
        updated[known] = _floored(
            np.exp(logs - logs.max()), 1 - weights[~known].sum(), float(self.floor) / len(weights)
        )
        return updated


def _floored(shares: Floats, total: float, least: float) -> Floats:
    """max(least, c · shares), with the c at which they add up to ``total``."""
    # Each count of the largest shares that might lie above the floor gives a c. The least is right.
    above = np.arange(1, len(shares) + 1)
    scales = (total - least * (len(shares) - above)) / np.cumsum(np.sort(shares)[::-1])
    floored: Floats = np.maximum(scales.min() * shares, min(least, total / len(shares)))
    return floored
