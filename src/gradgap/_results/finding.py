"""What ``gradgap check`` finds, and the one place where it is decided and put into words."""

from dataclasses import dataclass

from gradgap._report.card import Card
from gradgap._results.errors import RATES, Errors

NO_WORSE, HELPS, DID_NOT_HELP, TOO_FEW_ROWS = "no_worse", "helps", "did_not_help", "too_few_rows"

HEADLINES = {
    NO_WORSE: "no worse than the control",
    HELPS: "worse, and adding such rows helps",
    DID_NOT_HELP: "worse, and adding these rows did not help",
    TOO_FEW_ROWS: "too few rows to tell",
}

# With enough rows any difference is beyond chance, so one must also be large enough to matter.
_WORSE = 0.10
"""Of the control's error."""
_SLIGHT, _SLIGHT_RATE = 0.01, 0.02
"""Of the error of guessing. It keeps 0.2% against 0.1% from being twice as bad."""
_HELPFUL = 0.05
"""Of the held-out error."""

# That no difference was found means little unless the interval rules out a large one.
_LARGE = 0.30
"""Of an error."""
_LARGE_OF_GUESSING, _LARGE_RATE, _LARGE_RATE_GAIN = 0.20, 0.10, 0.15


@dataclass(frozen=True)
class Finding:
    code: str
    reason: str
    advice: str

    @property
    def headline(self) -> str:
        return HEADLINES[self.code]

    @property
    def sentence(self) -> str:
        return f"{self.headline.capitalize()}."

    def card(self) -> Card:
        return Card(self.sentence.upper(), (), (self.reason, self.advice))

    def to_dict(self) -> dict[str, str]:
        words = {"headline": self.headline, "reason": self.reason, "advice": self.advice}
        return {"finding": self.code, **words}


def is_worse(errors: Errors, guessing: float) -> bool:
    """``guessing`` is the control's error under the best answer that ignores the inputs."""
    return errors.excess.low > 0 and errors.excess.value > _margin(errors, guessing)


def has_gained(errors: Errors) -> bool:
    return errors.gain.low > 0 and errors.gain.value > _HELPFUL * errors.model_on_half


def decide(errors: Errors, guessing: float) -> Finding:
    excess, margin = errors.excess, _margin(errors, guessing)
    both = (
        f"The model's {errors.measure} is {errors.amount(errors.held_out)} on the held-out rows "
        f"and {errors.amount(errors.control)} on the control"
    )
    if is_worse(errors, guessing):
        return _worse(errors, f"{both}. With {_twin(errors)}")
    large = max(_LARGE * errors.control, margin)
    if errors.measure in RATES:
        large = min(max(large, _LARGE_OF_GUESSING * guessing), _LARGE_RATE)
    still = f" Even so, with {_twin(errors)}." if has_gained(errors) else ""
    if excess.high > large:
        return Finding(
            TOO_FEW_ROWS,
            f"{both}. The held-out rows may be no worse, or worse by as much as "
            f"{errors.change(excess.high)}.{still}",
            "Get more rows, or hold out more of them.",
        )
    if excess.high < 0:
        reason = f"{both}, so the held-out rows are, if anything, easier."
    elif excess.low > 0:
        reason = (
            f"{both}. That is a little higher, but up to {errors.change(margin)} counts as none."
        )
    else:
        reason = f"{both}. At most, the held-out rows are worse by {errors.change(excess.high)}."
    if still:
        return Finding(NO_WORSE, reason + still, "So such rows are still worth collecting.")
    return Finding(NO_WORSE, reason, "Nothing here calls for more rows like the held-out ones.")


def too_few(part: str, count: int, unit: str, least: int) -> Finding:
    return Finding(
        TOO_FEW_ROWS,
        f"The {part} has only {count} {unit}{'s' * (count != 1)}, and a check needs at least "
        f"{least}. Nothing was trained.",
        "Get more rows, or hold out other ones.",
    )


def _margin(errors: Errors, guessing: float) -> float:
    slight = _SLIGHT_RATE if errors.measure in RATES else _SLIGHT
    return max(_WORSE * errors.control, slight * guessing)


def _twin(errors: Errors) -> str:
    return (
        "half of the held-out rows added to training, the error on the other half goes from "
        f"{errors.amount(errors.model_on_half)} to {errors.amount(errors.twin_on_half)}: a gain of "
        f"{errors.interval(errors.gain)}"
    )


def _worse(errors: Errors, numbers: str) -> Finding:
    if has_gained(errors):
        return Finding(HELPS, f"{numbers}.", "Collect training rows like the held-out ones.")
    large = _LARGE_RATE_GAIN if errors.measure in RATES else _LARGE * errors.model_on_half
    large = max(min(large, errors.excess.value / 2), _HELPFUL * errors.model_on_half)
    if errors.gain.high > large:
        return Finding(
            TOO_FEW_ROWS,
            f"{numbers}. So the held-out rows are worse, but it is open whether adding such rows "
            "helps.",
            "Get more rows like the held-out ones, and check again.",
        )
    slight = f", which is under {_HELPFUL:.0%} of the error" if errors.gain.low > 0 else ""
    return Finding(
        DID_NOT_HELP,
        f"{numbers}{slight}.",
        "These rows may be noisier, or depend on something that the data lacks. Look at them "
        "before you collect more. Far more rows, or another model, might still help.",
    )
