"""The remedies that were tried, in words, for a diagnosis and for a check."""

from collections.abc import Mapping

from gradgap._errors import counted
from gradgap._report.card import Card, Section
from gradgap._report.numbers import Unit
from gradgap._report.result_page import Gain
from gradgap._report.summary import WHAT_HELPS, Answer
from gradgap._report.text import quoted
from gradgap._results import Estimate
from gradgap._results.check import AND, LEAVE_OUT
from gradgap._results.diagnosis import (
    ADD_HELD_OUT,
    DROP_SOURCE,
    DROP_SUSPECTS,
    REFIT_LAST_LAYER,
    REWEIGHT,
    Remedy,
    TwinTraining,
)


def remedy_label(name: str, remedy: Remedy) -> str:
    """Return what a remedy does, in a few words."""
    if name.startswith(DROP_SOURCE):
        return f"drop {quoted(name.removeprefix(DROP_SOURCE))}"
    if name.startswith(LEAVE_OUT):
        return f"leave out {left_out_names(name)}"
    labels = {
        ADD_HELD_OUT: f"add {counted(remedy.rows, 'held-out row')}",
        REWEIGHT: "re-weight the training rows",
        DROP_SUSPECTS: f"drop {counted(remedy.rows, 'suspect row')}",
        REFIT_LAST_LAYER: "refit the last layer",
    }
    return labels.get(name, name)


def left_out_names(name: str) -> str:
    """Return the columns that the remedy of this name leaves out."""
    return " and ".join(map(quoted, name.removeprefix(LEAVE_OUT).split(AND)))


def remedies_answer(advice: tuple[str, ...], remedies: Mapping[str, Remedy], unit: Unit) -> Answer:
    """Answer "What helps?" with the advice, and a table of the remedies that clearly gain."""
    helpful = {name: remedy for name, remedy in remedies.items() if remedy.helps}
    rows = tuple((g.label, g.held_out_text, g.control_text) for g in gains(helpful, unit))
    header = ("gain, in points" if unit.rate else "gain", "held-out", "control")
    return Answer(WHAT_HELPS, advice, header if rows else (), rows)


def gains(remedies: Mapping[str, Remedy], unit: Unit) -> tuple[Gain, ...]:
    """Return the remedies whose twins did not diverge, the largest gain first."""
    scored = [item for item in remedies.items() if item[1].failure is None]
    return tuple(
        Gain(
            remedy_label(name, remedy),
            remedy.gain,
            remedy.control_change,
            signed(remedy.gain, unit),
            signed(remedy.control_change, unit),
        )
        for name, remedy in sorted(scored, key=lambda item: -(item[1].gain.value or 0.0))
    )


def points_to_wrong_labels(remedies: Mapping[str, Remedy]) -> bool:
    """Return whether dropping the suspects clearly gains, and at least half as much as the best.

    A lesser gain may be by the way: any change to training can move a model that extrapolates.
    """
    dropping = remedies.get(DROP_SUSPECTS)
    if dropping is None or not dropping.helps:
        return False
    return all(2 * (dropping.gain.value or 0) >= (own.gain.value or 0) for own in remedies.values())


def failure_notes(remedies: Mapping[str, Remedy]) -> tuple[str, ...]:
    """Say which twins diverged. If the first did, the result has a note of its own."""
    return tuple(
        f"The twin that was to {remedy_label(name, remedy)} diverged: {remedy.failure}."
        for name, remedy in remedies.items()
        if remedy.failure and name != ADD_HELD_OUT
    )


def remedies_card(remedies: Mapping[str, Remedy], training: TwinTraining, unit: Unit) -> Card:
    """Lay out every remedy, and how the twins were trained."""
    method = (
        f"Each twin is a copy of the model that took {counted(training.steps, 'step')} of "
        f"{training.optimizer} at a rate of {training.learning_rate:.2g}. Its gain is over a twin "
        "that trained on as before, on the half of the held-out rows that neither trained on. "
        "The 95% intervals hold together."
    )
    if training.longest > training.steps:
        method += f" The added rows got a second try, of {training.longest:,} steps."
    rows = tuple((g.label, g.held_out_text, g.control_text) for g in gains(remedies, unit))
    alone = f"The further steps alone gain {unit.interval(training.plain_gain)}."
    header = ("remedy", "held-out", "control") if rows else ()
    return Card(sections=(Section("Gains", alone, header, rows, method),))


def signed(estimate: Estimate, unit: Unit) -> str:
    """Format a gain for a table, without its unit."""
    text = unit.interval(estimate).replace(" points", "")
    return f"+{text}" if text[0].isdigit() else text
