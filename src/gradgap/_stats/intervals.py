"""The 95% interval of a ratio of estimates, by Fieller's method.

An estimate is *resolved* if its divisors are clearly above zero, and its interval is finite and
covers at most half of the possible range. An unresolved estimate has no value.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, SupportsFloat

from gradgap._evidence import Floats, Sample
from gradgap._results import Estimate

T_95 = 2.364624251592784
"""The 97.5% point of Student's t with 7 degrees of freedom, one fewer than there are blocks."""

# If a true divisor is small, the estimates of it that seem clear of zero are the overestimates, and
# their intervals miss. For a bounded ratio, the bounds limit that error. An unbounded one needs its
# divisor to be √2.5 times further from zero, which is about 3.7 standard errors.
_UNBOUNDED_MARGIN = 2.5


class Range(NamedTuple):
    """The values that a quantity can take, such as −1 to 1 for a cosine."""

    low: float
    high: float

    def unresolved(self, samples_needed: int | None = None) -> Estimate:
        """Return the estimate that has no value, and this whole range as its interval."""
        return Estimate(None, self.low, self.high, resolved=False, samples_needed=samples_needed)

    def is_narrow(self, low: float, high: float) -> bool:
        """Return whether an interval is finite, and covers no more than half of this range."""
        return math.isfinite(high - low) and high - low <= (self.high - self.low) / 2


def exact(value: SupportsFloat) -> Estimate:
    """Return the estimate of a value that has no sampling error."""
    number = float(value)
    return Estimate(number, number, number, resolved=True)


class Linearized(NamedTuple):
    """A function of some estimates, to first order: its value, and its partial derivatives."""

    value: float
    slopes: Floats


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The covariance of some estimates, and the samples that they come from."""

    covariance: Floats
    samples: Sequence[Sample]

    def ratio(
        self,
        numerator: Linearized,
        denominator: Linearized,
        within: Range,
        *,
        positive: Sequence[Linearized] = (),
    ) -> Estimate:
        """Estimate a ratio whose true value lies ``within`` a range.

        It is resolved only if the denominator and all of ``positive`` are clearly above zero.
        """
        divisors = [denominator, *positive]
        doubt = max(map(self._doubt, divisors))
        if math.isinf(within.high):
            doubt *= _UNBOUNDED_MARGIN
        if doubt >= 1 or not math.isfinite(numerator.value):
            return within.unresolved(self._samples_needed(doubt))

        raw = float(numerator.value / denominator.value)
        residual = (numerator.slopes - raw * denominator.slopes) / denominator.value
        down, up = self._fieller(residual, denominator.slopes / denominator.value)
        # The value is clipped first, or an interval wholly out of range would be cut to no width.
        value = min(max(raw, within.low), within.high)
        low = max(value + down, within.low)
        high = min(value + up, within.high)
        # A sample with no spread, as when all its gradients are zero, says little about the rest.
        if low < high and within.is_narrow(low, high):
            return Estimate(value, low, high, resolved=True)
        return within.unresolved(self._samples_needed(doubt))

    def _fieller(self, residual: Floats, denominator: Floats) -> tuple[float, float]:
        """The two shifts d at which ``residual − d·denominator`` is t standard errors from zero.

        The arguments are the slopes of two functions whose values are 0 and 1.
        """
        a = 1 - T_95**2 * self._covariance_of(denominator, denominator)
        b = T_95**2 * self._covariance_of(residual, denominator)
        c = T_95**2 * max(self._covariance_of(residual, residual), 0.0)
        root = math.sqrt(b * b + a * c)
        return (-b - root) / a, (-b + root) / a

    def _doubt(self, divisor: Linearized) -> float:
        """Return how uncertain a divisor is for its size: (``T_95`` × standard error / value)².

        That is under 1 if its 95% interval lies wholly above zero.

        A divisor within one standard error of zero says nothing about its own size, so it is
        taken to be as large as that error. So is one whose value or variance is NaN.
        """
        if divisor.value > 0:
            relative = divisor.slopes / divisor.value
            variance = self._covariance_of(relative, relative)
            if variance < 1:
                return T_95**2 * variance
        return T_95**2

    def _covariance_of(self, first: Floats, second: Floats) -> float:
        """The covariance of the two functions that have these slopes."""
        return float(first.dot(self.covariance).dot(second))

    def _samples_needed(self, doubt: float) -> int | None:
        """Return the ``samples`` to suggest to the user for an unresolved estimate.

        It is a power of two, but no more than the rows of the largest data set that was sampled.
        It should cut the variance to a quarter, and ``doubt`` (see ``_doubt``) to at most 1/4.

        A variance falls at least as fast as 1/drawn − 1/rows, or as 1/drawn if the gradient is
        random. Returns ``None`` if every row was drawn already.
        """
        partial = [sample for sample in self.samples if sample.drawn.sum() < sample.rows]
        if not partial:
            return None
        factor = 4 * max(doubt, 1)
        needed = max(
            sample.drawn.sum() * factor / (1 + (factor - 1) * sample.share) for sample in partial
        )
        every_row = max(sample.rows for sample in partial)
        return int(min(2 ** math.ceil(math.log2(needed)), every_row))
