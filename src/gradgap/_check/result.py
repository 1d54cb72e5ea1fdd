"""Gathers what a check has found, for the JSON, the terminal and the page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gradgap._files.output import PAGE
from gradgap._report import check as words
from gradgap._report.finding import Finding
from gradgap._report.grid import Grid
from gradgap._report.measurement import measurement_card
from gradgap._report.numbers import Unit, error_unit
from gradgap._report.remedies import gains
from gradgap._report.result_page import Gallery, ResultPage
from gradgap._results import Estimate
from gradgap._results.check import CheckPlan, CheckTraining, Shift
from gradgap._results.strict_json import encode
from gradgap._runs import Run
from gradgap._runs.stored_check import OVERALL, StoredCheck

_RUN_KEYS = ("verdict", "p_value", "fired", "cosine", "control_cosine")
_RUN_TABLES = ("layers", "groups", "sources")
_TRAINING_KEYS = ("drop", "worse_than_guess", "signed_error", "best", "boosting")
_TRAINING_LISTS = ("left_out", "slices", "suspects")
_BUDGET_KEYS = ("model", "steps", "repeats", "added_rows", "scored_rows")
_MOST_LEVELS_SHOWN = 10


@dataclass(frozen=True, eq=False)
class Findings:
    """All that was found on one split. Without enough rows or a target, nothing was trained."""

    plan: CheckPlan
    finding: Finding
    shifts: Sequence[Shift]
    unit_of_rows: str
    grid: Grid | None = None
    training: CheckTraining | None = None
    run: Run | None = None
    galleries: tuple[Gallery, ...] = ()


def result_of(found: Findings, folder: Path | None) -> StoredCheck:
    """Return the result of one split, which is stored in ``folder`` if there is one."""
    training, run = found.training, found.run
    gradients = None if run is None else measurement_card(run.probes[-1])
    summary = words.check_summary(
        found.plan, found.finding, found.shifts, training, found.unit_of_rows
    )
    page = ResultPage(
        _name(found.plan),
        summary,
        details=words.check_details(found.plan, training, gradients),
        grid=found.grid,
    )
    notes = [*summary.notes, *found.plan.notes]
    drops = {}
    if training is not None and run is not None:
        if summary.tone == "alarm" or training.best is not None:
            unit = words.difference_unit(training.errors[0].measure)
            remedies = gains(training.remedies, unit)
            page = replace(page, galleries=found.galleries, gains=remedies, paths=training.paths)
        notes += [*run.probes[-1].notes, *training.gradient_notes]
        if isinstance(training.blind_spot, str):
            notes.append(words.blind_spot_failure(training.blind_spot))
        drops[OVERALL] = training.drop
        for place, own in enumerate(training.slices, start=1):
            drops[f"slice {place} ({own.description})"] = own.drop

    values = {
        **found.finding.to_dict(),
        "shifts": encode(found.shifts),
        **_training_dict(training),
        **_run_dict(run),
        **found.plan.to_dict(),
        "notes": list(dict.fromkeys(notes)),
        "run": None if folder is None or run is None else str(folder),
    }
    return _stored(values, page, drops, [training], folder)


def result_of_each(
    plan: CheckPlan,
    columns: Sequence[str],
    checks: Mapping[str, tuple[Findings, StoredCheck]],
    folder: Path | None,
) -> StoredCheck:
    """Return the result of ``--each``. ``checks`` has that of each level, by its name."""

    def badness(name: str) -> float:
        training = checks[name][0].training
        return float("-inf") if training is None else training.drop.low

    ranked = {name: checks[name] for name in sorted(checks, key=badness, reverse=True)}
    rows = {
        name: words.Level(
            check.values["held_out_rows"], found.finding, found.shifts, found.training
        )
        for name, (found, check) in ranked.items()
    }
    summary = replace(words.each_summary(columns, rows, _MOST_LEVELS_SHOWN), notes=plan.notes)
    details = {}
    for name, (_, check) in ranked.items():
        own_notes = tuple(note for note in check.contents.summary.notes if note not in plan.notes)
        details[name] = replace(check.contents.summary, notes=own_notes).card()
    page = ResultPage(_name(plan), summary, details=details | words.check_details(plan, None, None))
    each = [{"level": name, **check.values} for name, (_, check) in ranked.items()]
    trainings = [found.training for found, _ in ranked.values()]
    drops = {name: found.training.drop for name, (found, _) in ranked.items() if found.training}
    return _stored({"each": each, **plan.to_dict()}, page, drops, trainings, folder)


def _stored(
    values: dict[str, Any],
    page: ResultPage,
    drops: Mapping[str, Estimate],
    trainings: Sequence[CheckTraining | None],
    folder: Path | None,
) -> StoredCheck:
    unit = next((error_unit(own.errors[0]) for own in trainings if own is not None), Unit())
    file = folder and folder / PAGE
    return StoredCheck(values | {"page": file and str(file)}, page, drops, unit, file)


def _name(plan: CheckPlan) -> str:
    return plan.files[0].path.absolute().name


def _run_dict(run: Run | None) -> dict[str, Any]:
    if run is None:
        return dict.fromkeys(_RUN_KEYS) | {key: {} for key in _RUN_TABLES}
    values = run.to_dict()
    return {key: values[key] for key in _RUN_KEYS + _RUN_TABLES}


def _training_dict(training: CheckTraining | None) -> dict[str, Any]:
    """The keys are the same whether or not a model was trained."""
    if training is None:
        nothing = dict.fromkeys(("metric", *_TRAINING_KEYS, "blind_spot", "training"))
        return nothing | {key: [] for key in ("scores", *_TRAINING_LISTS)} | {"remedies": {}}
    spot = training.blind_spot
    return {
        "metric": words.score_name(training.errors[0].measure),
        **{key: encode(getattr(training, key)) for key in _TRAINING_KEYS + _TRAINING_LISTS},
        "remedies": encode(training.remedies),
        "scores": encode(training.errors),
        "blind_spot": None if isinstance(spot, str) else spot.to_dict(),
        "training": {key: getattr(training, key) for key in _BUDGET_KEYS},
    }
