"""A number with its confidence interval."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """An estimate, made from a sample, of a value on the whole data sets.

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
        from gradgap._report.numbers import estimate_text

        return estimate_text(self)
