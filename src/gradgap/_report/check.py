"""The result of ``gradgap check`` in words: for the terminal, and as a page."""

from dataclasses import replace
from pathlib import Path

from gradgap._report.card import Card
from gradgap._report.check_plan import plan_card
from gradgap._report.finding import Finding
from gradgap._report.grid import Grid
from gradgap._report.implicit_bias import blind_spot_sentence
from gradgap._report.numbers import error_unit
from gradgap._report.page import CheckRun, check_page
from gradgap._report.run import Subject, run_card, run_notes
from gradgap._report.sentences import CAVEAT
from gradgap._report.text import printable
from gradgap._results import Overview
from gradgap._results.check import CheckPlan, CheckTraining
from gradgap._results.errors import Errors
from gradgap._results.implicit_bias import BlindSpot


def check_text(
    plan: CheckPlan,
    finding: Finding,
    training: CheckTraining | None,
    run: Subject | None,
    page: Path,
) -> str:
    """Return what the command prints. ``training`` and ``run`` are ``None`` if none took place."""
    cards = [finding.card()]
    if training is not None and run is not None:
        cards.append(_short_run_card(run.overview))
        cards.append(_blind_spot_card(training.blind_spot))
        cards.append(_errors_card(training))
    cards.append(replace(plan_card(plan), remarks=check_notes(plan, training, run)))
    paragraphs = [card.text() for card in cards]
    paragraphs.append(f"Open {printable(str(page))} for the page.")
    return "\n\n".join(paragraphs)


def check_html(
    plan: CheckPlan,
    finding: Finding,
    training: CheckTraining | None,
    run: Subject | None,
    grid: Grid | None,
) -> str:
    """Return the command's page. ``grid`` counts the rows of each combination of the factors."""
    notes = check_notes(plan, training, run)
    check_run = None
    if training is not None and run is not None:
        blind_spot = None
        if isinstance(training.blind_spot, BlindSpot):
            blind_spot = training.blind_spot
        check_run = CheckRun(
            subject=run,
            errors=training.errors[0],
            scores=_errors_card(training),
            blind_spot=blind_spot,
            blind_spot_card=_blind_spot_card(training.blind_spot),
        )
        shown_with_run = run_notes(run.overview)
        notes = tuple(note for note in notes if note not in shown_with_run)
    name = plan.files[0].path.absolute().name
    return check_page(name, finding, replace(plan_card(plan), remarks=notes), grid, check_run)


def check_notes(
    plan: CheckPlan, training: CheckTraining | None, run: Subject | None
) -> tuple[str, ...]:
    """Return the notes on the data, on the run and on the training, each of them once."""
    notes = list(plan.notes)
    if training is not None and run is not None:
        notes += run_notes(run.overview)
        notes += training.notes
    return tuple(dict.fromkeys(notes))


def blind_spot_failure(reason: str) -> str:
    """Say why there is no blind spot."""
    return f"The blind spot could not be measured: {reason}"


def with_finer_gain(finding: Finding, finer: Errors) -> Finding:
    """Add that the twin gains in a finer measure, although not in the one that decided."""
    gain = error_unit(finer).interval(finer.gain)
    return replace(finding, reason=f"{finding.reason} The {finer.measure} does fall, by {gain}.")


def with_weak_model_advice(finding: Finding, errors: Errors, guessing: float) -> Finding:
    """Replace the advice, for a model whose error is hardly below ``guessing``, a guess's."""
    guess = error_unit(errors).score(guessing)
    advice = (
        "That says little, since the model is not much better than a guess, or is worse: a guess's "
        f"{errors.measure} on the control is {guess}. Get more rows, check the target and the "
        "features, or raise --steps."
    )
    return replace(finding, advice=advice)


def _short_run_card(run: Overview) -> Card:
    cosines = (("cosine, held-out", str(run.cosine)), ("cosine, control", str(run.control_cosine)))
    return replace(run_card(run), table=cosines, remarks=(CAVEAT,))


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
    lines = []
    for errors in training.errors:
        unit = error_unit(errors)
        control = f"{unit.score(errors.control)} (the twin: {unit.score(errors.twin_on_control)})"
        half = f"{unit.score(errors.model_on_half)} (the twin: {unit.score(errors.twin_on_half)})"
        lines += [
            (errors.measure.upper(), ""),
            ("control", control),
            ("held-out", unit.score(errors.held_out)),
            ("held-out − control", unit.interval(errors.excess)),
            ("other half", half),
            ("the twin's gain there", unit.interval(errors.gain)),
        ]
    if training.repeats > 1:
        intervals = (
            f"Scores are means over {training.repeats} trainings of each, and the 95% intervals "
            "include sampling error and the variation between trainings."
        )
    else:
        intervals = (
            "Each was trained once, so the 95% intervals include sampling error, but not the "
            "variation between trainings: --repeats 3 adds that."
        )
    method = (
        f"The model is {training.model}, trained for {training.steps:,} steps. Its twin also "
        f"trains on {training.added_rows:,} held-out rows, and the other half has "
        f"{training.scored_rows:,}. {intervals} Your own model may do better or worse."
    )
    return Card(table=tuple(lines), remarks=(method,))
