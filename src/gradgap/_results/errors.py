"""The prediction errors that ``gradgap check`` measures for a model and for its twin.

The twin is the same model, trained on half of the held-out rows as well.
"""

from dataclasses import dataclass

ERROR_RATE = "error rate"
LOG_LOSS = "log loss"
ABSOLUTE_ERROR = "mean absolute error"
WRONG_SEQUENCES = "share of wrong sequences"
WRONG_TOKENS = "share of wrong tokens"

RATES = (ERROR_RATE, WRONG_SEQUENCES, WRONG_TOKENS)
"""The measures that lie between 0 and 1."""


@dataclass(frozen=True)
class Difference:
    """A difference of two errors, with a 95% interval for the population behind the rows."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Errors:
    """The errors in one measure. Each is a mean over rows and over repeated trainings."""

    measure: str
    control: float
    held_out: float
    excess: Difference
    """``held_out`` − ``control``."""
    model_on_half: float
    """On the half of the held-out rows that the twin does not train on."""
    twin_on_half: float
    gain: Difference
    """``model_on_half`` − ``twin_on_half``."""
    twin_on_control: float
