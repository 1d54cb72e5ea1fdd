"""A number with its error bar."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """What a sample says about a value on the whole data sets.

    Attributes:
        value: the estimate, or ``None`` if it is not resolved.
        low, high: the 95% interval. It has no width if the value is exact, and is the quantity's
            whole range if the estimate is not resolved.
        resolved: whether the sample pins the value down to half of its range or less.
        samples_needed: if it does not, roughly the ``samples`` that would. ``None`` if resolved,
            or if more samples cannot help.
    """

    value: float | None
    low: float
    high: float
    resolved: bool
    samples_needed: int | None = None

    def __str__(self) -> str:
        if self.resolved and self.value is not None:
            if self.low == self.high:
                return number(self.value)
            return f"{number(self.value)} [{number(self.low)}, {number(self.high)}]"
        if self.samples_needed is not None:
            return f"not resolved (try samples={self.samples_needed})"
        return "not resolved"


def number(value: float | None) -> str:
    """Three significant digits, and no more than three decimals unless the value is tiny."""
    if value is None:
        return "undefined"
    if not math.isfinite(value) or value == 0:
        return f"{value + 0.0:g}"
    if 0.001 <= abs(value) < 1:
        return f"{value:.3f}"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:#.3g}"
