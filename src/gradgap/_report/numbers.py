"""Numbers, estimates and scores as text."""

import math
from dataclasses import dataclass

from gradgap._report.text import quoted
from gradgap._results import Estimate, Measurement
from gradgap._results.errors import RATES, Difference, Errors

_ROUNDING = 1e-6
"""A difference below this share of its interval's width is shown as 0."""


def number(value: float | None) -> str:
    """Format with three significant digits, and at most three decimals unless the value is tiny."""
    if value is None:
        return "undefined"
    if not math.isfinite(value) or value == 0:
        return f"{value:zg}"
    if 0.001 <= abs(value) < 1:
        return f"{value:.3f}"
    if 100 <= abs(value) < 1e6:
        return f"{value:,.0f}"
    return f"{value:#.3g}"


def estimate_text(estimate: Estimate) -> str:
    """Format an estimate with its interval, such as "0.500 [0.250, 0.750]"."""
    if estimate.resolved and estimate.value is not None:
        if estimate.low == estimate.high:
            return number(estimate.value)
        return f"{number(estimate.value)} [{number(estimate.low)}, {number(estimate.high)}]"
    if estimate.samples_needed is not None:
        return f"not resolved (try samples={estimate.samples_needed})"
    return "not resolved"


def data_set_label(name: str) -> str:
    """Spell the name of a data set as prose does: "held-out" for ``held_out``."""
    return name.replace("_", "-")


@dataclass(frozen=True)
class Unit:
    """What scores are measured in. A rate is shown in percent, and its differences in points."""

    metric: str | None = None
    """The name of the metric, or ``None`` for the loss."""
    rate: bool = False

    @property
    def name(self) -> str:
        if self.metric is None:
            return "loss"
        return f"metric {quoted(self.metric)}"

    def score(self, value: float) -> str:
        """Format a score, such as "12.5%"."""
        if self.rate:
            return f"{value:.1%}"
        return number(value)

    def difference(self, value: float) -> str:
        """Format a difference of two scores, such as "4.0 points"."""
        if self.rate:
            return f"{self._bare_difference(value)} points"
        return number(value)

    def interval(self, difference: Estimate | Difference) -> str:
        """Format a difference with its interval, such as "4.0 points [1.2, 6.8]"."""
        if difference.value is None:
            return str(difference)
        low = self._bare_difference(difference.low)
        high = self._bare_difference(difference.high)
        value = difference.value
        if abs(value) < _ROUNDING * (difference.high - difference.low) < math.inf:
            value = 0.0
        return f"{self.difference(value)} [{low}, {high}]"

    def drop(self, drop: Estimate) -> str:
        """Describe a drop above 0, such as "a drop of 4.0 points [1.2, 6.8]"."""
        if self.metric is None:
            return f"higher by {self.interval(drop)}"
        return f"a drop of {self.interval(drop)}"

    def _bare_difference(self, value: float) -> str:
        if self.rate:
            return f"{100 * value:z.1f}"
        return number(value)


def score_unit(probe: Measurement) -> Unit:
    """Return the unit of a probe's scores and drops."""
    return Unit(probe.metric, probe.rate)


def error_unit(errors: Errors) -> Unit:
    """Return the unit of the errors that ``gradgap check`` measured."""
    return Unit(errors.measure, errors.measure in RATES)
