"""A 95% interval for a ratio, by Fieller's method on jackknife variances."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gradgap._evidence import Floats
from gradgap._results import Estimate
from gradgap._stats.products import Products

T_95 = 2.364624251592784
"""The 97.5% point of Student's t with 7 degrees of freedom, one fewer than there are blocks."""


class Range(NamedTuple):
    """The values that a quantity can take."""

    low: float
    high: float

    def unresolved(self, value: float | None = None, needed: int | None = None) -> Estimate:
        return Estimate(value, self.low, self.high, resolved=False, samples_needed=needed)

    def exact(self, value: float | None) -> Estimate:
        return self.unresolved() if value is None else Estimate(value, value, value, resolved=True)


def ratio(
    products: Products,
    above: Floats,
    below: Floats,
    within: Range,
    *,
    positive: Sequence[Floats] = (),
) -> Estimate:
    """Estimate ``above / below`` from the replicates of both.

    The estimate is resolved if ``below``, and each quantity in ``positive``, is clear of zero.
    """
    divisors = [below, *positive]
    doubt = max(_doubt(products, divisor) for divisor in divisors)
    if not all(divisor[0] > 0 for divisor in divisors) or not math.isfinite(above[0]):
        return within.unresolved(None, _samples_needed(products, doubt))

    raw = float(above[0] / below[0])
    value = min(max(raw, within.low), within.high)
    if doubt < 1:
        down, up = _fieller(products, (above - raw * below) / below[0], below / below[0])
        # Around the clipped value: an interval wholly out of range would be cut to no width.
        low, high = max(value + down, within.low), min(value + up, within.high)
        if low <= high and (low, high) != within:
            return Estimate(value, low, high, resolved=True)
    return within.unresolved(value, _samples_needed(products, doubt))


def _fieller(products: Products, residual: Floats, below: Floats) -> tuple[float, float]:
    """The two shifts d at which ``residual − d·below`` is t standard errors from zero.

    The estimates of ``residual`` and ``below`` are 0 and 1.
    """
    a = 1 - T_95**2 * products.covariance(below, below)
    b = T_95**2 * products.covariance(residual, below)
    c = T_95**2 * products.covariance(residual, residual)
    root = math.sqrt(b * b + a * c)
    return (-b - root) / a, (-b + root) / a


def _doubt(products: Products, divisor: Floats) -> float:
    """(t standard errors / the estimate)², which is under 1 if the divisor is clear of zero.

    A divisor within one standard error of zero says nothing about its own size, so it is taken
    to be that large.
    """
    if not divisor[0] > 0:
        return T_95**2
    relative = divisor / divisor[0]
    variance = products.covariance(relative, relative)
    return T_95**2 * (variance if variance < 1 else 1)


def _samples_needed(products: Products, doubt: float) -> int:
    """The power of two that should cut the doubt to a quarter, or enough to use every row.

    A variance falls at least as fast as 1/drawn − 1/rows.
    """
    factor = 4 * max(doubt, 1)
    sampled = [sample for sample in products.samples if sample.share < 1]
    needed = max(s.rows / (1 + (1 / s.share - 1) / factor) for s in sampled)
    return int(min(2 ** math.ceil(math.log2(needed)), max(s.rows for s in sampled)))
