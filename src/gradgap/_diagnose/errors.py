"""Turns the user's metric into an error, for the rules that ``check`` and ``diagnose`` share."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gradgap._evidence import Floats
from gradgap._results import Estimate
from gradgap._results.errors import ERROR_RATE, Difference

_OTHER_ERROR = "shortfall in the metric"
_GUESSED_RATE = 0.5


@dataclass(frozen=True)
class ErrorScale:
    """A row's error is how far its metric lies below the best row's."""

    best: float
    rate: bool
    """Whether every row's metric is 0 or 1."""

    @classmethod
    def of(cls, metric: Floats) -> Self:
        rate = bool(np.isin(metric, (0, 1)).all())
        return cls(1.0 if rate else float(metric.max()), rate)

    @property
    def measure(self) -> str:
        return ERROR_RATE if self.rate else _OTHER_ERROR

    @property
    def guessing(self) -> float:
        """What stands in for a guess's error, since we do not see the labels."""
        return _GUESSED_RATE if self.rate else 0.0

    def errors(self, metric: Floats) -> Floats:
        return self.best - metric


def as_estimate(difference: Difference) -> Estimate:
    return Estimate(difference.value, difference.low, difference.high, resolved=True)
