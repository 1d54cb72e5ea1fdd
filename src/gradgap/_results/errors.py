"""The prediction errors that ``gradgap check`` measures for a model and for its twin.

The twin is a copy of the model that trains on, with half of the held-out rows added.
"""

from dataclasses import dataclass

from gradgap._results.estimate import Estimate

ERROR_RATE = "error rate"
BALANCED_ERROR = "balanced error rate"
WRONG_PAIRS = "share of wrongly ranked pairs"
"""1 − AUC."""
LOG_LOSS = "log loss"
ABSOLUTE_ERROR = "mean absolute error"
RELATIVE_ERROR = "mean relative error"
WRONG_SEQUENCES = "share of wrong sequences"
WRONG_TOKENS = "share of wrong tokens"

RATES = (ERROR_RATE, BALANCED_ERROR, WRONG_PAIRS, WRONG_SEQUENCES, WRONG_TOKENS)
"""The measures that lie between 0 and 1."""


@dataclass(frozen=True)
class Difference:
    """A difference of two errors, with a 95% interval for the population behind the rows."""

    value: float
    low: float
    high: float


def as_estimate(difference: Difference) -> Estimate:
    return Estimate(difference.value, difference.low, difference.high, resolved=True)


@dataclass(frozen=True)
class Errors:
    """The errors in one measure."""

    measure: str
    control: float
    held_out: float
    excess: Difference
    """``held_out`` − ``control``."""
    model_on_half: float
    """On the confirming half, after as many further steps as the twin has had."""
    twin_on_half: float
    gain: Difference
    """``model_on_half`` − ``twin_on_half``."""
    twin_on_control: float
