"""A 95% interval for a ratio, by Fieller's method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gradgap._evidence import Floats, Sample
from gradgap._results import Estimate

T_95 = 2.364624251592784
"""The 97.5% point of Student's t with 7 degrees of freedom, one fewer than there are blocks."""

# Where the true divisor is small, those that seem clear of zero are the overestimates, and their
# intervals miss. A bounded ratio is saved by its bound. An unbounded one needs its divisor to be
# √2.5 times further from zero: about 3.7 standard errors.
_MARGIN = 2.5


class Range(NamedTuple):
    """The values that a quantity can take."""

    low: float
    high: float

    def unresolved(self, needed: int | None = None) -> Estimate:
        return Estimate(None, self.low, self.high, resolved=False, samples_needed=needed)

    def is_narrow(self, low: float, high: float) -> bool:
        """Whether an interval is finite, and covers no more than half of the range."""
        return math.isfinite(high - low) and high - low <= (self.high - self.low) / 2

    def exact(self, value: float | None) -> Estimate:
        return self.unresolved() if value is None else Estimate(value, value, value, resolved=True)


class Term(NamedTuple):
    """A function of some estimates: its value, and its slope in each of them."""

    value: float
    slopes: Floats


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The covariance of some estimates, and the samples that they come from."""

    covariance: Floats
    samples: Sequence[Sample]

    def ratio(
        self, above: Term, below: Term, within: Range, *, positive: Sequence[Term] = ()
    ) -> Estimate:
        """``above / below``: resolved if ``below`` and all of ``positive`` are clear of zero."""
        divisors = [below, *positive]
        doubt = max(map(self._doubt, divisors)) * (_MARGIN if math.isinf(within.high) else 1)
        if not all(divisor.value > 0 for divisor in divisors) or not math.isfinite(above.value):
            return within.unresolved(self._samples_needed(doubt))

        raw = float(above.value / below.value)
        value = min(max(raw, within.low), within.high)
        if doubt < 1:
            residual = (above.slopes - raw * below.slopes) / below.value
            down, up = self._fieller(residual, below.slopes / below.value)
            # Around the clipped value: an interval wholly out of range would be cut to no width.
            low, high = max(value + down, within.low), min(value + up, within.high)
            # No spread in the sample, as when all its gradients are zero, says little of the rest.
            if low < high and within.is_narrow(low, high):
                return Estimate(value, low, high, resolved=True)
        return within.unresolved(self._samples_needed(doubt))

    def _fieller(self, residual: Floats, below: Floats) -> tuple[float, float]:
        """The two shifts d at which ``residual − d·below`` is t standard errors from zero.

        These are slopes of terms whose values are 0 and 1.
        """
        a = 1 - T_95**2 * float(below @ self.covariance @ below)
        b = T_95**2 * float(residual @ self.covariance @ below)
        c = T_95**2 * max(float(residual @ self.covariance @ residual), 0.0)
        root = math.sqrt(b * b + a * c)
        return (-b - root) / a, (-b + root) / a

    def _doubt(self, divisor: Term) -> float:
        """(t standard errors / the value)², which is under 1 if the divisor is clear of zero.

        A divisor within one standard error of zero says nothing about its own size, so it is
        taken to be that large.
        """
        if not divisor.value > 0:
            return T_95**2
        relative = divisor.slopes / divisor.value
        variance = float(relative @ self.covariance @ relative)
        return T_95**2 * (variance if variance < 1 else 1)

    def _samples_needed(self, doubt: float) -> int | None:
        """The power of two that should cut the doubt to a quarter, or enough to use every row.

        A variance falls at least as fast as 1/drawn − 1/rows, or as 1/drawn if the gradient is
        random. ``None`` if every row was drawn already.
        """
        factor = 4 * max(doubt, 1)
        sampled = [sample for sample in self.samples if sample.drawn.sum() < sample.rows]
        if not sampled:
            return None
        needed = max(s.drawn.sum() * factor / (1 + (factor - 1) * s.share) for s in sampled)
        return int(min(2 ** math.ceil(math.log2(needed)), max(s.rows for s in sampled)))
