"""The result of ``gradgap check`` in words: is it worse, on which rows, why, and what helps?"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gradgap._errors import counted
from gradgap._report import remedies as remedy_words
from gradgap._report.card import Card, Section
from gradgap._report.check_plan import leak_note, plan_card
from gradgap._report.diagnosis import new_or_hard
from gradgap._report.finding import Finding
from gradgap._report.implicit_bias import blind_spot_sentence
from gradgap._report.numbers import Unit, error_unit
from gradgap._report.summary import WHAT_HELPS, WHERE, WHY, Answer, Summary, Tone
from gradgap._report.text import quoted
from gradgap._results.check import LEAVE_OUT, CheckPlan, CheckTraining, Shift
from gradgap._results.diagnosis import ADD_HELD_OUT, DROP_SUSPECTS, REFIT_LAST_LAYER, REWEIGHT
from gradgap._results.errors import (
    BALANCED_ERROR,
    ERROR_RATE,
    RATES,
    RELATIVE_ERROR,
    WRONG_PAIRS,
    WRONG_SEQUENCES,
    Errors,
)
from gradgap._results.finding import HELPS, NO_WORSE, is_worse
from gradgap._results.implicit_bias import BlindSpot

_OPPOSITES = {
    ERROR_RATE: "accuracy",
    BALANCED_ERROR: "balanced accuracy",
    WRONG_PAIRS: "AUC",
    WRONG_SEQUENCES: "share of right sequences",
}
"""The errors that people know better as 1 minus themselves."""

_FLAGS_OF_DOUBTS = ("--encoding", "--missing=")
"""A note on the data that names one of these may mean that it was misread, so it comes first."""

_CAUSES = {
    "outside_range": "another unit, or a code for missing",
    "missing": "a fault in how it is recorded",
    "constant": "a fault in how it is recorded",
}
_NAMED = 3


class Level(NamedTuple):
    """What was found with one level of ``--each`` held out."""

    rows: int
    finding: Finding
    shifts: Sequence[Shift]
    training: CheckTraining | None


def score_name(measure: str) -> str:
    return _OPPOSITES.get(measure, measure)


def score_text(measure: str, error: float) -> str:
    """Format an error as the score that ``score_name`` names."""
    if measure == WRONG_PAIRS:
        return f"{1 - error:.3f}"
    if measure in _OPPOSITES:
        return f"{1 - error:.1%}"
    return Unit(measure, measure in (*RATES, RELATIVE_ERROR)).score(error)


def difference_unit(measure: str) -> Unit:
    """Return the unit of the differences between two such scores."""
    return Unit(measure, measure in (*RATES, RELATIVE_ERROR) and measure != WRONG_PAIRS)


def check_summary(
    plan: CheckPlan,
    finding: Finding,
    shifts: Sequence[Shift],
    training: CheckTraining | None,
    unit_of_rows: str,
) -> Summary:
    """Answer the four questions. ``unit_of_rows`` is what the user calls a training row."""
    leaks = tuple(leak_note(leak, plan.target or "") for leak in plan.leaks)
    on_data = [note for note in plan.notes if note not in (*leaks, *plan.split_notes)]
    on_data.sort(key=lambda note: not any(flag in note for flag in _FLAGS_OF_DOUBTS))
    if training is None:
        sentences: tuple[str, ...] = (
            () if shifts or finding.code else ("No column has clearly shifted.",)
        )
        why = _why(sentences, shifts, plan.target, None)
        answers = [why] if why.sentences or why.rows else []
        answers.append(Answer(WHAT_HELPS, (finding.advice,)))
        headline = f"{finding.sentence} {finding.reason}" if finding.code else finding.reason
        return Summary(headline, "open", tuple(answers), (*leaks, *on_data))

    errors = training.errors[0]
    worse = is_worse(errors, training.guessing)
    has_finding = worse or bool(training.slices) or training.best is not None
    sentences = _causes(finding, training, unit_of_rows) if has_finding else ()
    answers = [_where(training), _why(sentences, shifts, plan.target, training)]
    if has_finding:
        advice = (*_broken_column(plan, shifts, training), _action(training))
        unit = difference_unit(errors.measure)
        answers.append(remedy_words.remedies_answer(advice, training.remedies, unit))
    notes = [*leaks, *_disagreement(finding, training), *training.notes, *on_data]
    if training.left_out and finding.code != NO_WORSE:
        without = f"The scores are without {_left_out(training)}, whose held-out values are new."
        notes.insert(len(leaks), without)
    tone: Tone = "calm" if finding.code == NO_WORSE else "open"
    return Summary(
        _headline(finding, training),
        "alarm" if worse or training.slices else tone,
        tuple(answer for answer in answers if answer.sentences or answer.rows),
        tuple(notes),
    )


def check_details(
    plan: CheckPlan, training: CheckTraining | None, gradients: Card | None
) -> dict[str, Card]:
    """Return what ``--details`` adds, and what the page folds away."""
    details = {"How the data was read": replace(plan_card(plan), remarks=plan.split_notes)}
    if training is None or gradients is None:
        return details
    unit = difference_unit(training.errors[0].measure)
    remarks = dict.fromkeys([*gradients.remarks, *training.gradient_notes])
    return details | {
        "The scores": _errors_card(training),
        "The remedies": remedy_words.remedies_card(training.remedies, training.twins, unit),
        "The gradients": replace(gradients, remarks=tuple(remarks)),
        "The blind spot": _blind_spot_card(training.blind_spot),
    }


def each_summary(
    columns: Sequence[str],
    checks: Mapping[str, Level],
    most_rows: int,
) -> Summary:
    """Lay out ``--each``. ``checks`` has each level by its name, the worst first."""
    rows = []
    worse = []
    measures = {own.errors[0].measure for *_, own in checks.values() if own is not None}
    for name, (count, finding, _, training) in checks.items():
        scores = ("", "", "")
        outcome = "too few rows"
        if training is not None:
            errors = training.errors[0]
            drop = remedy_words.signed(training.drop, difference_unit(errors.measure))
            held_out, control = errors.held_out, errors.control
            scores = score_text(errors.measure, held_out), score_text(errors.measure, control), drop
            outcome = _outcome(finding, training)
            worse += [name] * is_worse(errors, training.guessing)
        rows.append((name, f"{count:,}", *scores, outcome))
    headline = (
        f"Each {' × '.join(map(quoted, columns))} was held out in turn, and "
        f"{len(worse) or 'none'} of {len(rows)} {'are' if len(worse) > 1 else 'is'} clearly worse"
    )
    if measures:
        headline += f" in the {' or the '.join(sorted(map(score_name, measures)))}"
    header = ("held out", "rows", "score", "control", "worse by", "finding")
    table = Answer("", header=header, rows=tuple(rows), fewest_rows=most_rows)
    is_settled = all(level.finding.code == NO_WORSE for level in checks.values())
    tone: Tone = "calm" if is_settled else "open"
    causes = tuple(
        f"In {name}, {quoted(shift.column)} {shift.description}."
        for name in worse
        for shift in checks[name].shifts[:1]
    )
    answers = (table, Answer(WHY, causes)) if causes else (table,)
    return Summary(f"{headline}.", "alarm" if worse else tone, answers)


def blind_spot_failure(reason: str) -> str:
    """Say why there is no blind spot."""
    return f"The blind spot could not be measured: {reason}"


def weak_model_note(errors: Errors, guessing: float) -> str:
    """Warn of a model whose error on the control is hardly below ``guessing``, a guess's."""
    return (
        "That says little, since the model is not much better than a guess, whose "
        f"{score_name(errors.measure)} on the control is {score_text(errors.measure, guessing)}. "
        "Get more rows, check the target and the features, or raise --steps."
    )


def fewer_classes_note(held_out: int, control: int) -> str:
    return (
        f"The held-out rows have {held_out:,} of the {control:,} classes, so the control is scored "
        "on those alone."
    )


def _headline(finding: Finding, training: CheckTraining) -> str:
    errors = training.errors[0]
    unit = difference_unit(errors.measure)
    opening = finding.sentence
    if is_worse(errors, training.guessing):
        change = "a drop" if errors.measure in _OPPOSITES else "a rise"
        change = f"{change} of {unit.interval(errors.excess)}"
        if finding.code != HELPS and (training.best or finding.code == "too_few_rows"):
            opening = "Worse than the control."
    elif errors.excess.high < 0:
        change = "if anything, better"
    else:
        change = f"at most {unit.difference(errors.excess.high)} worse"
        if finding.code == HELPS:
            opening = "Perhaps worse, and adding such rows helps."
        elif finding.code != NO_WORSE and training.best:
            opening = "Perhaps worse."
    if training.left_out and finding.code == NO_WORSE:
        opening = f"{opening[:-1]}, without {_left_out(training)}."
    headline = (
        f"{opening} The {score_name(errors.measure)} is "
        f"{score_text(errors.measure, errors.held_out)} on the held-out rows and "
        f"{score_text(errors.measure, errors.control)} on the control: {change}."
    )
    if training.worse_than_guess:
        guess = score_text(errors.measure, training.held_out_guessing)
        headline += f" There the model is worse than a guess, which gets {guess}."
    return headline


def _left_out(training: CheckTraining) -> str:
    return " and ".join(map(quoted, training.left_out[:_NAMED]))


def _outcome(finding: Finding, training: CheckTraining) -> str:
    if is_worse(training.errors[0], training.guessing):
        return "worse; such rows help" if finding.code == HELPS else "worse"
    if training.left_out and finding.code == NO_WORSE:
        return f"no worse, without {quoted(training.left_out[0])}"
    outcomes = {NO_WORSE: "no worse", HELPS: "open; such rows help"}
    return outcomes.get(finding.code or "", "too few rows")


def _where(training: CheckTraining) -> Answer:
    rows = []
    for found in training.slices:
        name = "score" if found.measure in _OPPOSITES else "error"
        score = f"{name} {score_text(found.measure, found.error)}"
        rows.append((found.description, counted(len(found.lines), "row"), score))
    return Answer(WHERE, rows=tuple(rows))


def _causes(finding: Finding, training: CheckTraining, unit_of_rows: str) -> tuple[str, ...]:
    added = training.remedies[ADD_HELD_OUT]
    if training.left_out and finding.code == NO_WORSE and not added.helps:
        return ()
    is_by_rows = any(
        training.remedies[name].helps
        for name in (REWEIGHT, DROP_SUSPECTS)
        if name in training.remedies
    )
    causes = [new_or_hard(finding.code or "", adding_helps=added.helps, anything_helps=is_by_rows)]
    if remedy_words.points_to_wrong_labels(training.remedies):
        first = ", ".join(map(str, training.suspects[:_NAMED]))
        causes.append(f"Some training targets seem wrong: look first at {unit_of_rows}s {first}.")
    return tuple(causes)


def _why(
    causes: tuple[str, ...],
    shifts: Sequence[Shift],
    target: str | None,
    training: CheckTraining | None,
) -> Answer:
    sentences = list(causes)
    rows = []
    for shift in shifts:
        if shift.column == target:
            sentences.append(f"{quoted(shift.column)} {shift.description}{_bias(shift, training)}.")
        else:
            rows.append((shift.column, shift.description))
    return Answer(WHY, tuple(sentences), rows=tuple(rows))


def _bias(shift: Shift, training: CheckTraining | None) -> str:
    """Say on which side of a target that has shifted the predictions lie."""
    if training is None or training.signed_error is None or shift.kind != "mean":
        return ""
    error = training.signed_error
    if error.low <= 0 <= error.high:
        return ", and the predictions follow it"
    side = "little" if error.value < 0 else "much"
    return f", and the model predicts too {side}, by {Unit().score(abs(error.value))} on average"


def _broken_column(
    plan: CheckPlan, shifts: Sequence[Shift], training: CheckTraining
) -> tuple[str, ...]:
    """Point to a column that looks faulty, if the model does better without it."""
    for shift in shifts:
        remedy = training.remedies.get(LEAVE_OUT + shift.column)
        is_number = plan.task is not None and plan.task.features.get(shift.column) == "number"
        if remedy and remedy.helps and is_number and shift.kind in _CAUSES:
            return (f"First check {quoted(shift.column)} for {_CAUSES[shift.kind]}.",)
    return ()


def _action(training: CheckTraining) -> str:
    if training.best is None:
        return "No remedy clearly gains. Look at these rows before you collect more."
    if training.best.startswith(LEAVE_OUT):
        return f"Predict without {remedy_words.left_out_names(training.best)}."
    actions = {
        REWEIGHT: "Give more weight to the training rows that resemble the held-out ones.",
        DROP_SUSPECTS: "Check the targets of the suspect rows, or leave those rows out.",
        REFIT_LAST_LAYER: "Collect rows like the held-out ones, and fit the model to those.",
    }
    return actions.get(training.best, "Collect training rows like the held-out ones.")


def _disagreement(finding: Finding, training: CheckTraining) -> tuple[str, ...]:
    boosting = training.boosting
    if boosting is None or boosting.agrees:
        return ()
    errors = boosting.errors
    if NO_WORSE not in (boosting.finding, finding.code):
        gain = difference_unit(errors.measure).interval(errors.gain)
        outcome = "helps" if boosting.finding == HELPS else "did not help"
        return (f"Gradient boosting disagrees: for it, adding such rows {outcome}, by {gain}.",)
    return (
        f"Gradient boosting disagrees, and is {'no ' * (boosting.finding == NO_WORSE)}worse: its "
        f"{score_name(errors.measure)} is {score_text(errors.measure, errors.held_out)} on the "
        f"held-out rows and {score_text(errors.measure, errors.control)} on the control.",
    )


def _blind_spot_card(spot: BlindSpot | str) -> Card:
    if isinstance(spot, str):
        return Card(blind_spot_failure(spot))
    if spot.held_out is None:
        return Card(blind_spot_sentence(spot))
    remark = (
        "That part is the blind spot: no mix of those rows' gradients points that way. It is "
        "local to the final weights and to this sample, so read it only beside the control's "
        f"({spot.samples['control']:,} rows each). The two are not tested against each other, "
        "and neither is a forecast of the error."
    )
    return Card(blind_spot_sentence(spot), remarks=(remark,))


def _errors_card(training: CheckTraining) -> Card:
    named = {errors.measure: errors for errors in training.errors}
    if training.boosting is not None:
        named[f"{training.boosting.errors.measure}, by boosting"] = training.boosting.errors
    rows = []
    for name, errors in named.items():
        unit = error_unit(errors)
        scores = unit.score(errors.control), unit.score(errors.held_out)
        rows.append((name, *scores, unit.interval(errors.excess), unit.interval(errors.gain)))
    networks = f", averaged over {training.repeats} trainings" if training.repeats > 1 else ""
    method = (
        f"The model is {training.model}, trained for {training.steps:,} steps{networks}. The gain "
        f"is from adding {training.added_rows:,} held-out rows, and is on {training.scored_rows:,} "
        "others. Your own model may do better or worse."
    )
    header = ("measure", "control", "held-out", "excess", "gain")
    return Card(sections=(Section("Errors", "Lower is better.", header, tuple(rows), method),))
