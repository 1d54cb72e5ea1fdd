"""A diagnosis in words: is it worse, on which rows, why, and what helps?"""

from collections.abc import Sequence

from gradgap._errors import counted
from gradgap._report.card import Card, Row, Section
from gradgap._report.numbers import Unit, number, score_unit
from gradgap._report.text import quoted
from gradgap._results import Estimate
from gradgap._results.diagnosis import (
    ADD_HELD_OUT,
    DROP_SOURCE,
    DROP_SUSPECTS,
    REFIT_LAST_LAYER,
    REWEIGHT,
    Diagnosis,
    Remedy,
)
from gradgap._results.finding import DID_NOT_HELP, HELPS, NO_WORSE, TOO_FEW_ROWS
from gradgap._results.where import HARMS

_MOST_SOURCES = 8
_NAMED_ROWS = 5


def diagnosis_card(diagnosis: Diagnosis) -> Card:
    """Lay out the four answers."""
    failures = [
        f"The twin that was to {remedy_label(name, remedy)} diverged: {remedy.failure}."
        for name, remedy in diagnosis.remedies.items()
        if remedy.failure and name != ADD_HELD_OUT
    ]
    return Card(
        headline(diagnosis),
        sections=(where(diagnosis), why(diagnosis), what_helps(diagnosis)),
        remarks=(*failures, *diagnosis.notes),
    )


def headline(diagnosis: Diagnosis) -> str:
    """Answer "Is it worse?"."""
    unit = _unit(diagnosis)
    drop = diagnosis.drop
    scores = (
        f"The {unit.name} is {unit.score(diagnosis.scores['held_out'])} on the held-out data and "
        f"{unit.score(diagnosis.scores['control'])} on the control"
    )
    if drop.value is None:
        return f"{scores}. There are too few rows to tell whether that is a drop."
    if _is_worse(diagnosis):
        return f"{scores}: {unit.drop(drop)}."
    if diagnosis.finding == TOO_FEW_ROWS:
        whole = f"{scores}. There are too few rows to rule out a drop: {unit.interval(drop)}."
    elif drop.low > 0:
        whole = f"{scores}: {unit.drop(drop)}, which is too small to matter."
    else:
        whole = f"{scores}: no clear drop, at {unit.interval(drop)}."
    if diagnosis.slices:
        return f"{whole} But a part of the held-out data fails."
    return whole


def where(diagnosis: Diagnosis) -> Section:
    """Answer "On which rows?"."""
    if not diagnosis.slices:
        sentence = "No part of the held-out data was found to fail beyond the control's hard rows."
        if _is_worse(diagnosis):
            sentence = "No slice was confirmed: the drop is spread widely, or the rows are too few."
        return Section("Where", sentence, (), (), "")
    unit = _unit(diagnosis)
    rows = tuple(
        (
            found.description,
            f"{len(found.rows):,}",
            unit.score(found.score),
            _signed(found.drop, unit, ""),
        )
        for found in diagnosis.slices
    )
    return Section(
        "Where",
        f"{counted(len(rows), 'slice').capitalize()} of the held-out data "
        f"{'fails' if len(rows) == 1 else 'fail'}.",
        ("slice", "rows", "score", "drop"),
        rows,
        "Each is scored on those of its rows that did not find it. slices[0].rows lists them all.",
    )


def why(diagnosis: Diagnosis) -> Section:
    """Answer "Why?": new or only hard, and which training data works against the held-out rows."""
    sentences = [_new_or_hard(diagnosis)]
    harmful = [name for name, source in diagnosis.sources.items() if source.effect == HARMS]
    if harmful:
        names = ", ".join(map(quoted, harmful[:_MOST_SOURCES]))
        subject = f"The source {names} works" if len(harmful) == 1 else f"The sources {names} work"
        sentences.append(f"{subject} against the held-out data.")

    rows: list[Row] = [
        (name, f"{source.rows:,}", number(source.influence), number(source.loss), source.effect)
        for name, source in diagnosis.sources.items()
    ]
    if len(rows) > _MOST_SOURCES:
        rows[_MOST_SOURCES:] = [(f"... and {len(rows) - _MOST_SOURCES:,} more",)]
    header = ("source", "rows", "influence", "loss", "effect") if rows else ()
    suspects = _listed(diagnosis.suspects[:_NAMED_ROWS].tolist())
    remark = f"If any training labels are wrong, the likeliest are those of rows {suspects}."
    return Section("Why", " ".join(sentences), header, tuple(rows), remark)


def what_helps(diagnosis: Diagnosis) -> Section:
    """Answer "What helps?"."""
    unit = _unit(diagnosis)
    best = diagnosis.best
    if best is not None:
        sentence = _action(best, diagnosis.remedies[best])
        if best != REWEIGHT and REWEIGHT in diagnosis.remedies and _weights_help_too(diagnosis):
            sentence += " Without those rows, retrain with a WeightedRandomSampler on weights."
    elif all(remedy.failure for remedy in diagnosis.remedies.values()):
        sentence = "That is not known, since the twins diverged."
    else:
        sentence = "No remedy clearly gains."

    training = diagnosis.training
    if training.plain_gain.value is not None and training.plain_gain.low > 0:
        sentence += f" More steps alone gain {unit.interval(training.plain_gain)}."
    rows = tuple(
        (remedy_label(name, remedy), *_cells(remedy, unit))
        for name, remedy in ranked_remedies(diagnosis)
    )
    remark = (
        f"Each was tried on a twin, for {counted(training.steps, 'step')} of {training.optimizer} "
        f"at a rate of {training.learning_rate:.2g}, beside one that trained on as before. "
        f"{'Gains are in points, and' if unit.rate else 'Gains are'} on the half of the held-out "
        "rows that no twin trained on. The 95% intervals hold together."
    )
    if training.longest > training.steps:
        remark += f" The added rows got a second try, of {training.longest:,} steps."
    return Section("What helps", sentence, ("remedy", "held-out", "control"), rows, remark)


def ranked_remedies(diagnosis: Diagnosis) -> list[tuple[str, Remedy]]:
    """Return the remedies, the largest gain first and those that diverged last."""

    def place(item: tuple[str, Remedy]) -> tuple[bool, float]:
        gain = item[1].gain.value
        return gain is None, -(gain or 0.0)

    return sorted(diagnosis.remedies.items(), key=place)


def remedy_label(name: str, remedy: Remedy) -> str:
    """Return what a remedy does, in a few words."""
    labels = {
        ADD_HELD_OUT: f"add {counted(remedy.rows, 'held-out row')}",
        REWEIGHT: "re-weight by influence",
        DROP_SUSPECTS: f"drop {counted(remedy.rows, 'suspect row')}",
        REFIT_LAST_LAYER: "refit the last layer",
    }
    return labels.get(name) or f"drop {quoted(name.removeprefix(DROP_SOURCE))}"


def unnamed_slice(typical: Sequence[int]) -> str:
    """Describe a slice that no metadata fits, by its most typical rows."""
    return f"like rows {', '.join(map(str, typical[:3]))}"


def nothing_tried_note(failure: str) -> str:
    return (
        f"The twins diverged, also at a lower rate: {failure}. So influence and remedies are not "
        "known. Check that the model can train on the held-out rows, and pass its optimizer."
    )


def still_rising_note(steps: int) -> str:
    return (
        f"The gain from held-out rows was still rising after {steps:,} steps. "
        "Pass more steps to see where it ends."
    )


def _unit(diagnosis: Diagnosis) -> Unit:
    return score_unit(diagnosis.measurement)


def _is_worse(diagnosis: Diagnosis) -> bool:
    return diagnosis.finding != NO_WORSE and diagnosis.drop.low > 0


def _new_or_hard(diagnosis: Diagnosis) -> str:
    added = diagnosis.remedies.get(ADD_HELD_OUT)
    if diagnosis.finding == HELPS:
        return "The held-out rows are new to the model, not only hard: training on some helps."
    if diagnosis.finding == DID_NOT_HELP and diagnosis.best is not None:
        return (
            "Adding held-out rows did not help, but another remedy does. So some of the training "
            "data may contradict them."
        )
    if diagnosis.finding == DID_NOT_HELP:
        return (
            "The held-out rows seem hard, not new: training on half of them did not help on the "
            "others. Look at their labels and inputs before you collect more."
        )
    if added is not None and added.helps:
        return "Some held-out rows are new to the model: training on some helps on others."
    if added is not None and added.failure:
        return "Whether the held-out rows are new to the model is not known."
    if diagnosis.finding == NO_WORSE:
        return "As a whole, the held-out rows are nothing new to the model."
    return "It is open whether the held-out rows are new or only hard. More of them would tell."


def _weights_help_too(diagnosis: Diagnosis) -> bool:
    """Return whether the best remedy needs held-out rows, and some re-weighting gains without."""
    needs_rows = (ADD_HELD_OUT, REFIT_LAST_LAYER)
    others = [remedy for name, remedy in diagnosis.remedies.items() if name not in needs_rows]
    return diagnosis.best in needs_rows and any(remedy.helps for remedy in others)


def _action(name: str, remedy: Remedy) -> str:
    sampler = "Retrain with a WeightedRandomSampler on weights"
    actions = {
        ADD_HELD_OUT: "Train on rows like the held-out ones too, as a quarter of each batch.",
        REWEIGHT: f"{sampler}, which draws {counted(remedy.rows, 'helpful row')} more often.",
        DROP_SUSPECTS: f"{sampler}, which leaves out the first {remedy.rows:,} of suspects.",
        REFIT_LAST_LAYER: "Freeze all but the last layer, and train that on held-out rows.",
    }
    return actions.get(name) or f"Retrain without {quoted(name.removeprefix(DROP_SOURCE))}."


def _cells(remedy: Remedy, unit: Unit) -> tuple[str, str]:
    if remedy.failure is not None:
        return "diverged", ""
    return _signed(remedy.gain, unit), _signed(remedy.control_change, unit)


def _signed(estimate: Estimate, unit: Unit, plus: str = "+") -> str:
    """Format an estimate for a table, without its unit."""
    text = unit.interval(estimate).replace(" points", "")
    return plus + text if text[0].isdigit() else text


def _listed(rows: Sequence[int]) -> str:
    return ", ".join(map(str, rows))
