"""The errors of a model and of its twin, and the differences between them."""

from dataclasses import dataclass

from gradgap._results.estimate import number

ERROR_RATE, LOG_LOSS = "error rate", "log loss"
ABSOLUTE_ERROR = "mean absolute error"
WRONG_SEQUENCES, WRONG_TOKENS = "share of wrong sequences", "share of wrong tokens"

RATES = (ERROR_RATE, WRONG_SEQUENCES, WRONG_TOKENS)
"""The measures that lie between 0 and 1."""


@dataclass(frozen=True)
class Difference:
    """With its 95% interval, whose target is the population that the rows come from."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Errors:
    """Each is a mean over rows, and over the repeats of a training."""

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

    def amount(self, value: float) -> str:
        return f"{value:.1%}" if self.measure in RATES else number(value)

    def change(self, value: float) -> str:
        return f"{100 * value:z.1f} points" if self.measure in RATES else number(value)

    def interval(self, difference: Difference) -> str:
        """Such as "4.0 points [1.2, 6.8]"."""
        ends = (self.change(end).split()[0] for end in (difference.low, difference.high))
        return f"{self.change(difference.value)} [{', '.join(ends)}]"
