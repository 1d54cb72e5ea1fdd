"""What ``gradgap check`` finds, and the one place where it is decided and put into words."""

from dataclasses import dataclass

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
_SLIGHT = 0.01
"""Of a rate, or of the error of guessing. It keeps 0.2% against 0.1% from being twice as bad."""
_HELPFUL = 0.05
"""Of the held-out error."""

# That no difference was found means little unless the interval rules out a large one.
_LARGE_RATE, _LARGE_ERROR = 0.10, 0.30
_LARGE_GAIN = 0.5
"""Of the excess."""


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


def decide(errors: Errors, guessing: float) -> Finding:
    """``guessing`` is the control's error under the best constant prediction."""
    rate, excess = errors.measure in RATES, errors.excess
    margin = max(_WORSE * errors.control, _SLIGHT * (1 if rate else guessing))
    both = (
        f"The model's {errors.measure} is {errors.amount(errors.held_out)} on the held-out rows "
        f"and {errors.amount(errors.control)} on the control"
    )
    if excess.low > 0 and excess.value > margin:
        return _worse(errors, both)
    if excess.high > (_LARGE_RATE if rate else max(_LARGE_ERROR * errors.control, margin)):
        return Finding(
            TOO_FEW_ROWS,
            f"{both}. The held-out rows may be no worse, or worse by as much as "
            f"{errors.change(excess.high)}.",
            "Get more rows, or hold out more of them.",
        )
    if excess.high <= 0:
        reason = f"{both}, so the held-out rows are, if anything, easier."
    elif excess.low > 0:
        reason = (
            f"{both}. That is a little higher, but up to {errors.change(margin)} counts as none."
        )
    else:
        reason = f"{both}. At most, the held-out rows are worse by {errors.change(excess.high)}."
    return Finding(NO_WORSE, reason, "This model needs no rows like the held-out ones.")


def too_few(part: str, count: int, unit: str, least: int) -> Finding:
    return Finding(
        TOO_FEW_ROWS,
        f"The {part} has only {count} {unit}{'s' * (count != 1)}, and a check needs at least "
        f"{least}. Nothing was trained.",
        "Get more rows, or hold out other ones.",
    )


def _worse(errors: Errors, both: str) -> Finding:
    gain, margin = errors.gain, _HELPFUL * errors.model_on_half
    twin = (
        f"{both}. With half of the held-out rows added to training, it goes from "
        f"{errors.amount(errors.model_on_half)} to {errors.amount(errors.twin_on_half)} on the "
        f"other half: a gain of {errors.interval(gain)}"
    )
    if gain.low > 0 and gain.value > margin:
        return Finding(HELPS, f"{twin}.", "Collect training rows like the held-out ones.")
    if gain.high > max(margin, _LARGE_GAIN * errors.excess.value):
        return Finding(
            TOO_FEW_ROWS,
            f"{twin}. So the held-out rows are worse, but it is open whether adding such rows "
            "helps.",
            "Get more rows like the held-out ones, and check again.",
        )
    slight = f", which is under {_HELPFUL:.0%} of the error" if gain.low > 0 else ""
    return Finding(
        DID_NOT_HELP,
        f"{twin}{slight}.",
        "These rows may be noisier, or depend on something that the data lacks. Look at them "
        "before you collect more. Far more rows, or another model, might still help.",
    )
