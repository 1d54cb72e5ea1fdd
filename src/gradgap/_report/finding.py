"""The finding of ``gradgap check`` in words. ``_results.finding`` has the rules that decide it."""

from dataclasses import dataclass

from gradgap._errors import counted
from gradgap._report.card import Card
from gradgap._report.numbers import error_unit
from gradgap._report.text import quoted
from gradgap._results.errors import Errors
from gradgap._results.finding import (
    DID_NOT_HELP,
    HELPFUL_SHARE_OF_ERROR,
    HELPS,
    NO_WORSE,
    TOO_FEW_ROWS,
    has_gained,
    is_worse,
    negligible_excess,
)

HEADLINES = {
    NO_WORSE: "no worse than the control",
    HELPS: "worse, and adding such rows helps",
    DID_NOT_HELP: "worse, and adding these rows did not help",
    TOO_FEW_ROWS: "too few rows to tell",
    None: "the held-out data has no target",
}


@dataclass(frozen=True)
class Finding:
    """What ``gradgap check`` found, the numbers that it rests on, and what to do next."""

    code: str | None
    """A key of ``HEADLINES``."""
    reason: str
    advice: str

    @property
    def headline(self) -> str:
        return HEADLINES[self.code]

    @property
    def sentence(self) -> str:
        return f"{self.headline.capitalize()}."

    def card(self) -> Card:
        return Card(self.sentence.upper(), remarks=(self.reason, self.advice))

    def to_dict(self) -> dict[str, str | None]:
        return {
            "finding": self.code,
            "headline": self.headline,
            "reason": self.reason,
            "advice": self.advice,
        }


def explain(code: str, errors: Errors, guessing: float) -> Finding:
    """Put a finding into words.

    ``guessing`` is the control's error under the best answer that ignores the inputs.
    """
    if is_worse(errors, guessing):
        return _worse(code, errors)
    return _not_clearly_worse(code, errors, guessing)


def too_few(part: str, count: int, unit: str, least: int) -> Finding:
    """Return the finding for a ``part`` of the data with too few rows or clusters to train."""
    return Finding(
        TOO_FEW_ROWS,
        f"The {part} has only {counted(count, unit)}, and a check needs at least {least}. "
        "Nothing was trained.",
        "Get more rows, or hold out other ones.",
    )


def no_target(target: str) -> Finding:
    """Return the finding for held-out data whose errors cannot be known."""
    return Finding(
        None,
        f"The held-out data has no {quoted(target)}, so its columns alone were compared.",
        "Label some of its rows, and check again.",
    )


def _worse(code: str, errors: Errors) -> Finding:
    numbers = f"{_both_errors(errors)}. With {_twins_gain(errors)}"
    if code == HELPS:
        return Finding(code, f"{numbers}.", "Collect training rows like the held-out ones.")
    if code == TOO_FEW_ROWS:
        return Finding(
            code,
            f"{numbers}. So the held-out rows are worse, but it is open whether adding such rows "
            "helps.",
            "Get more rows like the held-out ones, and check again.",
        )
    if errors.gain.low > 0:
        numbers += f", which is under {HELPFUL_SHARE_OF_ERROR:.0%} of the error"
    return Finding(
        code,
        f"{numbers}.",
        "These rows may be noisier, or depend on something that the data lacks. Look at them "
        "before you collect more. Far more rows, or another model, might still help.",
    )


def _not_clearly_worse(code: str, errors: Errors, guessing: float) -> Finding:
    unit = error_unit(errors)
    both = _both_errors(errors)
    at_most = unit.difference(errors.excess.high)
    if code != NO_WORSE:
        reason = f"{both}. The held-out rows may be no worse, or worse by as much as {at_most}."
    elif errors.excess.high < 0:
        reason = f"{both}, so the held-out rows are, if anything, easier."
    elif errors.excess.low > 0:
        negligible = unit.difference(negligible_excess(errors, guessing))
        reason = f"{both}. That is a little higher, but up to {negligible} counts as none."
    else:
        reason = f"{both}. At most, the held-out rows are worse by {at_most}."

    advice = "Nothing here calls for more rows like the held-out ones."
    if has_gained(errors):
        reason += f" Even so, with {_twins_gain(errors)}."
        advice = "So such rows are still worth collecting."
    if code == TOO_FEW_ROWS:
        advice = "Get more rows, or hold out more of them."
    return Finding(code, reason, advice)


def _both_errors(errors: Errors) -> str:
    unit = error_unit(errors)
    return (
        f"The model's {errors.measure} is {unit.score(errors.held_out)} on the held-out rows "
        f"and {unit.score(errors.control)} on the control"
    )


def _twins_gain(errors: Errors) -> str:
    unit = error_unit(errors)
    return (
        "half of the held-out rows added to training, the error on the other half goes from "
        f"{unit.score(errors.model_on_half)} to {unit.score(errors.twin_on_half)}: a gain of "
        f"{unit.interval(errors.gain)}"
    )
