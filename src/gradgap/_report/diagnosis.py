"""A diagnosis in words: is it worse, on which rows, why, and what helps?"""

from collections.abc import Sequence
from dataclasses import replace

from gradgap._errors import counted
from gradgap._evidence import HELD_OUT, TRAIN
from gradgap._report import remedies as remedy_words
from gradgap._report.card import Card, Section
from gradgap._report.measurement import measurement_card
from gradgap._report.numbers import Unit, number, score_unit
from gradgap._report.result_page import Gallery, ResultPage, ShownRow
from gradgap._report.summary import WHERE, WHY, Answer, Summary, Tone
from gradgap._report.text import quoted, shortened
from gradgap._results.diagnosis import (
    ADD_HELD_OUT,
    DROP_SOURCE,
    DROP_SUSPECTS,
    REFIT_LAST_LAYER,
    REWEIGHT,
    Diagnosis,
)
from gradgap._results.finding import DID_NOT_HELP, HELPS, NO_WORSE
from gradgap._results.where import HARMS

SHOWN_SUSPECTS = 8
SUSPECTS_TITLE = "The training rows whose labels are likeliest to be wrong, if any are"

_NAMED = 3
_LONGEST_TITLE = 120


def diagnosis_summary(diagnosis: Diagnosis) -> Summary:
    """Answer the four questions. Where nothing is wrong, only the first has an answer."""
    answers = []
    if diagnosis.slices:
        answers.append(_where(diagnosis))
    if _has_finding(diagnosis):
        answers += [_why(diagnosis), _what_helps(diagnosis)]
    closing = ""
    if diagnosis.page is not None:
        closing = open_the_page(str(diagnosis.page))
    notes = (*remedy_words.failure_notes(diagnosis.remedies), *diagnosis.notes)
    return Summary(_headline(diagnosis), _tone(diagnosis), tuple(answers), notes, closing)


def diagnosis_page(diagnosis: Diagnosis, name: str) -> ResultPage:
    """Return the contents of the page. ``name`` is its title."""
    unit = _unit(diagnosis)
    details = {
        "The remedies": remedy_words.remedies_card(diagnosis.remedies, diagnosis.training, unit)
    }
    if diagnosis.sources:
        details["The sources"] = _sources_card(diagnosis)
    # The probe judges a source by one step alone, which would stand beside the better answer.
    details["The gradients"] = measurement_card(replace(diagnosis.measurement, sources={}))
    return ResultPage(
        name,
        diagnosis_summary(diagnosis),
        galleries=_galleries(diagnosis),
        gains=remedy_words.gains(diagnosis.remedies, unit),
        paths=diagnosis.paths,
        details=details,
    )


def rows_to_show(diagnosis: Diagnosis) -> dict[str, list[int]]:
    """Return the held-out rows and the training rows that the page shows."""
    typical = dict.fromkeys(row for found in diagnosis.slices for row in found.typical)
    suspects = diagnosis.suspects[:SHOWN_SUSPECTS].tolist() if _has_finding(diagnosis) else []
    return {HELD_OUT: list(typical), TRAIN: suspects}


def new_or_hard(finding: str, *, adding_helps: bool, anything_helps: bool) -> str:
    """Say whether the held-out rows are new to the model, or only hard."""
    if finding == HELPS:
        return "These rows are new to the model, not only hard."
    if adding_helps:
        return "Some of these rows are new to the model, not only hard."
    if finding == DID_NOT_HELP and anything_helps:
        return "Adding such rows did not help, so some training data may contradict them."
    if finding == DID_NOT_HELP:
        return "These rows seem hard, not new: training on half of them did not help on the rest."
    if finding == NO_WORSE:
        return "Adding held-out rows did not clearly help."
    return "It is open whether these rows are new or only hard. More of them would tell."


def open_the_page(page: str) -> str:
    return f"Open {page} for the rows, the figures and the details."


def unnamed_slice(typical: Sequence[int], unit: str = "row") -> str:
    """Describe a slice that no metadata fits, by its most typical rows."""
    return f"like {unit}s {', '.join(map(str, typical[:_NAMED]))}"


def typical_title(description: str) -> str:
    return f"Typical failures: {shortened(description, _LONGEST_TITLE)}"


def nothing_tried_note(failure: str) -> str:
    return (
        f"The twins diverged, also at a lower rate: {failure}. So influence and remedies are not "
        "known. Check that the model can train on the held-out rows, and pass its optimizer."
    )


def still_rising_note(steps: int) -> str:
    return (
        f"The gain from held-out rows was still rising after {steps:,} steps, so longer training "
        "may gain more."
    )


def _unit(diagnosis: Diagnosis) -> Unit:
    return score_unit(diagnosis.measurement)


def _is_worse(diagnosis: Diagnosis) -> bool:
    return diagnosis.finding != NO_WORSE and diagnosis.drop.low > 0


def _harmful_sources(diagnosis: Diagnosis) -> list[str]:
    return [name for name, source in diagnosis.sources.items() if source.effect == HARMS]


def _has_finding(diagnosis: Diagnosis) -> bool:
    parts = diagnosis.slices or _harmful_sources(diagnosis)
    return _is_worse(diagnosis) or bool(parts) or diagnosis.best is not None


def _tone(diagnosis: Diagnosis) -> Tone:
    if _is_worse(diagnosis) or diagnosis.slices or _harmful_sources(diagnosis):
        return "alarm"
    return "calm" if diagnosis.finding == NO_WORSE else "open"


def _headline(diagnosis: Diagnosis) -> str:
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
    if diagnosis.finding == HELPS:
        whole = f"{scores}: perhaps a drop, at {unit.interval(drop)}."
    elif diagnosis.finding != NO_WORSE:
        whole = f"{scores}. There are too few rows to rule out a drop: {unit.interval(drop)}."
    elif drop.low > 0:
        whole = f"{scores}: {unit.drop(drop)}, which is too small to matter."
    else:
        whole = f"{scores}: no clear drop, at {unit.interval(drop)}."
    if diagnosis.slices:
        return f"{whole} But a part of the held-out data fails."
    if _harmful_sources(diagnosis):
        return f"{whole} But a source harms, and the control may share its fault."
    if diagnosis.finding == NO_WORSE and not _has_finding(diagnosis):
        return f"{whole} No slice fails, and no remedy clearly gains."
    return whole


def _where(diagnosis: Diagnosis) -> Answer:
    unit = _unit(diagnosis)
    rows = tuple(
        (found.description, counted(len(found.rows), "row"), f"score {unit.score(found.score)}")
        for found in diagnosis.slices
    )
    return Answer(WHERE, rows=rows)


def _why(diagnosis: Diagnosis) -> Answer:
    added = diagnosis.remedies.get(ADD_HELD_OUT)
    sentences = []
    if added is None or added.failure:
        sentences.append("Whether these rows are new to the model is not known.")
    else:
        has_best = diagnosis.best is not None
        sentences.append(
            new_or_hard(diagnosis.finding, adding_helps=added.helps, anything_helps=has_best)
        )
    harmful = _harmful_sources(diagnosis)
    if harmful:
        names = ", ".join(map(quoted, harmful[:_NAMED]))
        subject = f"Source {names} works" if len(harmful) == 1 else f"Sources {names} work"
        sentences.append(f"{subject} against the held-out data.")
    if remedy_words.points_to_wrong_labels(diagnosis.remedies):
        first = ", ".join(map(str, diagnosis.suspects[:_NAMED]))
        sentences.append(f"Some training labels seem wrong: look first at rows {first}.")
    return Answer(WHY, tuple(sentences))


def _what_helps(diagnosis: Diagnosis) -> Answer:
    unit = _unit(diagnosis)
    advice = [_action(diagnosis)]
    if diagnosis.slices and diagnosis.best in (ADD_HELD_OUT, REFIT_LAST_LAYER):
        advice.append("First look at what the failing rows share: it may be a fault to mend.")
    alone = diagnosis.training.plain_gain
    if alone.value is not None and alone.low > 0:
        advice.append(f"More steps alone gain {unit.interval(alone)}.")
    return remedy_words.remedies_answer(tuple(advice), diagnosis.remedies, unit)


def _action(diagnosis: Diagnosis) -> str:
    best = diagnosis.best
    if best is None:
        if all(remedy.failure for remedy in diagnosis.remedies.values()):
            return "That is not known, since the twins diverged."
        for source in _harmful_sources(diagnosis):
            advice = f"Check the labels of {quoted(source)}."
            if remedy := diagnosis.remedies.get(DROP_SOURCE + source):
                gain = _unit(diagnosis).interval(remedy.gain)
                advice += f" Without it a twin gains {gain}, which is not clear."
            return advice
        return "No remedy clearly gains. Look at the failing rows' labels and inputs."
    sampler = "Retrain with a WeightedRandomSampler on the result's weights"
    actions = {
        ADD_HELD_OUT: "Train on rows like the held-out ones too, as a quarter of each batch.",
        REWEIGHT: f"{sampler}.",
        DROP_SUSPECTS: f"{sampler}, which leave the suspects out.",
        REFIT_LAST_LAYER: "Freeze all but the last layer, and train that on held-out rows.",
    }
    return actions.get(best) or f"Retrain without {quoted(best.removeprefix(DROP_SOURCE))}."


def _galleries(diagnosis: Diagnosis) -> tuple[Gallery, ...]:
    examples = {(each.data_set, each.row): each for each in diagnosis.examples}

    def shown(data_set: str, row: int) -> ShownRow:
        name = f"row {row}"
        if data_set == TRAIN and "source" in diagnosis.rows and row < len(diagnosis.rows):
            sources = diagnosis.rows["source"]
            within = (sources.iloc[:row] == sources.iloc[row]).sum()
            name += f" ({within} of {sources.iloc[row]})"
        example = examples.get((data_set, row))
        if example is None:
            return ShownRow(name)
        return ShownRow(name, example.label, example.text, example.image)

    galleries = []
    for found in diagnosis.slices:
        rows = tuple(shown(HELD_OUT, row) for row in found.typical)
        galleries.append(Gallery(WHERE, typical_title(found.description), rows))
    suspects = tuple(shown(TRAIN, row) for row in rows_to_show(diagnosis)[TRAIN])
    galleries.append(Gallery(WHY, SUSPECTS_TITLE, suspects))
    return tuple(gallery for gallery in galleries if gallery.rows)


def _sources_card(diagnosis: Diagnosis) -> Card:
    rows = tuple(
        (name, f"{source.rows:,}", number(source.influence), number(source.loss), source.effect)
        for name, source in diagnosis.sources.items()
    )
    header = ("source", "rows", "influence", "loss", "effect")
    sentence = "Above 0, a source's rows help the held-out data on average."
    return Card(sections=(Section("Influence", sentence, header, rows, ""),))
