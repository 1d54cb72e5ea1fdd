"""A module's ratio, and whether the sample is good enough to say that its inputs are seen."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from gradgap._remedies.structure.inputs import Array
from gradgap._results.structure import LIMIT

NEAR_THE_LIMIT = "within sampling error of the limit"

# Distances, as shares of the training inputs' spread.
_EPSILON = 0.001
_FAR = 0.5
"""Inputs of symbols that lie this far apart differ in whole symbols, as a new combination does."""
_TOO_FAR = 0.9
"""The nearest training input is then hardly nearer than the mean of them all."""

_RISING = 1.05
"""A ratio that is surely above this may pass the limit with more training rows."""

_NEAREST_SHARES = (1 / 4, 1 / 16, 1 / 64, 0)
_MINORITY = 0.1
_CHANCE = 0.001
"""That one comparison of two shares finds a difference that is not there, or the reverse."""


@dataclass(frozen=True)
class Ratio:
    """The median distance of the held-out inputs over the control's, with a 95% interval."""

    low: float
    value: float
    high: float


class Distances:
    """From each held-out and control row to the nearest training input, in spreads, plus ε."""

    def __init__(self, held_out: Array, control: Array, spread: float) -> None:
        self._held_out = held_out / spread + _EPSILON
        self._control = control / spread + _EPSILON
        self.ratio = Ratio(*(_median(self._held_out) / _median(self._control)[::-1]).tolist())

    @property
    def far_apart(self) -> bool:
        """Whether even the control lies so far from training that the ratio can hardly rise."""
        return bool(np.median(self._control) > _FAR)

    def doubt(self, *, symbols: bool, all_drawn: bool) -> str | None:
        """For a ratio within the limit: why the inputs may still be unseen, or else ``None``."""
        if self.ratio.high > LIMIT:
            return NEAR_THE_LIMIT
        if self._fewer_lie_near():
            return "held-out inputs lie near a training input far less often than the control's"
        if share := self._share_beyond_the_control():
            return f"{share:.0%} of the held-out rows lie beyond the control; check them alone"
        too_far = _FAR if symbols else _TOO_FAR
        if np.median(self._control) > too_far and not self._as_many_repeat():
            return "even the control lies far from every training input"
        if self.ratio.low > _RISING and not all_drawn:
            return "more training rows may raise the ratio past the limit"
        return None

    def _fewer_lie_near(self) -> bool:
        """If few inputs have a near neighbour, only those few show a difference, and no median."""
        for radius in np.quantile(self._control, _NEAREST_SHARES):
            held_out, control = self._held_out <= LIMIT * radius, self._control <= radius
            if _surely_rarer(held_out, control, factor=1 / 2):
                return True
        return False

    def _share_beyond_the_control(self) -> float:
        """The share of held-out rows that are unseen, if they are too many to pass over; else 0."""
        radius = np.quantile(self._control, 0.99)
        held_out, control = self._held_out > LIMIT * radius, self._control > radius
        if held_out.mean() >= _MINORITY and _surely_rarer(control, held_out, factor=1):
            return float(held_out.mean())
        return 0

    def _as_many_repeat(self) -> bool:
        """Whether held-out inputs repeat a training input over half as often as the control's."""
        held_out, control = self._held_out <= 2 * _EPSILON, self._control <= 2 * _EPSILON
        return _surely_rarer(control, held_out, factor=2)


def _median(distances: Array) -> Array:
    """The median between two order statistics. Ratios of those bound a ratio at about 95%."""
    margin = 1.96 / math.sqrt(2) * 0.5 / math.sqrt(len(distances))
    found: Array = np.quantile(distances, [0.5 - margin, 0.5, 0.5 + margin])
    return found


def _surely_rarer(these: Array, those: Array, *, factor: float) -> bool:
    """Whether true values are less than ``factor`` times as common in ``these`` as in ``those``.

    This is the conditional binomial test for the ratio of two rates.
    """
    count = int(these.sum())
    total = count + int(those.sum())
    expected_share = factor * len(these) / (factor * len(these) + len(those))
    return bool(bdtr(count, total, expected_share) < _CHANCE)
