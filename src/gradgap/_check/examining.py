"""Trains the standard model on one split, and finds out all that a check says of it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from gradgap._check import boosting, diagnosing, gradients, training
from gradgap._check.leaving_out import try_leaving_out
from gradgap._check.measures import SIGNED_ERROR
from gradgap._check.models.data import FeatureData, ModelData
from gradgap._check.models.pipeline import Budget
from gradgap._check.parts import Evaluation, Parts
from gradgap._check.problem import Problem
from gradgap._check.readers.tables import Indices
from gradgap._diagnose import MOST_COLUMNS, USUAL_STEPS, Outcome, best_of
from gradgap._isolation import Generators
from gradgap._report import check as words
from gradgap._report.diagnosis import SHOWN_SUSPECTS, unnamed_slice
from gradgap._report.finding import Finding, explain
from gradgap._report.progress import task_progress
from gradgap._results.check import CheckSlice, CheckTraining, Shift
from gradgap._results.diagnosis import Slice
from gradgap._results.errors import (
    BALANCED_ERROR,
    ERROR_RATE,
    LOG_LOSS,
    RATES,
    WRONG_PAIRS,
    WRONG_SEQUENCES,
    WRONG_TOKENS,
    Difference,
    Errors,
    as_estimate,
)
from gradgap._stats.differences import RowValues, difference, mean_gain

_MAX_SHARE_OF_GUESSING = 0.9
"""A model with more than this share of a guess's error has learnt too little to be judged by."""
_MAX_WRONG_SEQUENCES = 0.5
"""With more of the control's sequences wrong, the held-out ones have little room to be worse."""
_LISTED_SUSPECTS = 100
_LARGEST_SLICE = 2 / 3


@dataclass(frozen=True, eq=False)
class Examination:
    """What was found on one split, and the rows of the data to show for it."""

    finding: Finding
    training: CheckTraining
    typical: Sequence[Indices]
    """Some rows of each slice."""
    hardest: Indices
    """The held-out rows with the largest errors."""
    suspects: Indices


def examine(problem: Problem, parts: Parts, shifts: Sequence[Shift], out: Path) -> Examination:
    """Train, diagnose and probe the model. The probe is stored as a run in the folder ``out``."""
    options = problem.options
    budget = training.default_budget(problem.data, len(parts.train))
    budget = replace(
        budget,
        steps=options.steps or budget.steps,
        twin_steps=options.steps if options.steps and options.steps < USUAL_STEPS else None,
        repeats=options.repeats or budget.repeats,
        samples=options.samples or budget.samples,
    )
    with _own_state(budget.threads):
        return _examine(problem, parts, shifts, budget, out)


def _examine(
    problem: Problem, parts: Parts, shifts: Sequence[Shift], budget: Budget, out: Path
) -> Examination:
    seed = problem.options.seed
    fields = problem.user_data.fields

    def train(data: ModelData) -> training.Trained:
        with task_progress("gradgap") as show:
            return training.train(data, parts, budget, seed, partial(show, "training a model"))

    data = problem.data
    new_columns: Sequence[str] = ()
    if isinstance(data, FeatureData):
        data, new_columns = data.with_new_values_marked(parts.train, parts.held_out)
    trained = train(data)
    errors = _deciding_errors(problem, parts, trained.evaluation)
    left_out = try_leaving_out(trained, errors, parts, new_columns, shifts, train)
    trained = left_out.trained
    errors = _deciding_errors(problem, parts, trained.evaluation, first=errors.measure)
    measure = errors.measure

    with task_progress("gradgap") as show:
        metadata = _metadata(problem, parts.held_out)
        outcome = diagnosing.diagnose(trained, parts, errors, metadata, budget, seed, show)
    diagnosis = outcome.diagnosis
    by_measure = [
        diagnosing.with_twins(parts.errors(name, trained.evaluation), outcome)
        for name in dict.fromkeys([measure, *parts.measures.names])
    ]
    guessing = parts.guessing(measure)
    finding = explain(diagnosis.finding, by_measure[0], guessing)
    notes = [note for note in diagnosis.notes if note not in diagnosis.measurement.notes]
    if not any(_has_learnt(own, parts) for own in by_measure[:2]):
        finding = replace(finding, advice=words.weak_model_note(errors, guessing))
        notes.insert(0, finding.advice)
    notes += _class_notes(problem, parts, measure)

    halves = outcome.judge.twins.held_out
    data_sets = gradients.DataSets(trained, parts)
    factors = {name: fields.levels(name) for name in problem.user_data.factors}
    metric = diagnosing.row_metric(trained, measure)
    slices = _slices_to_report(diagnosis.slices, data, len(parts.held_out))
    suspects = parts.train[diagnosis.suspects[:_LISTED_SUSPECTS]]
    remedies = {**diagnosis.remedies, **left_out.remedies}
    found = CheckTraining(
        model=budget.model,
        steps=budget.steps,
        repeats=budget.repeats,
        twins=diagnosis.training,
        added_rows=len(halves.finding),
        scored_rows=len(outcome.judge.twins.confirming_rows),
        errors=tuple(by_measure),
        guessing=guessing,
        held_out_guessing=parts.measures.guessing(measure, parts.held_out),
        signed_error=_signed_error(parts, trained.evaluation),
        left_out=left_out.columns,
        slices=tuple(_in_users_terms(s, problem, parts, trained, outcome) for s in slices),
        suspects=tuple(fields.row_numbers[suspects].tolist()),
        remedies=remedies,
        best=best_of(remedies),
        paths=diagnosis.paths,
        boosting=boosting.second_opinion(
            trained.data,
            parts,
            (parts.held_out[halves.finding], parts.held_out[halves.confirming]),
            measure,
            (diagnosis.finding, parts.is_worse(errors)),
            seed,
        ),
        blind_spot=gradients.blind_spot(data_sets, budget, seed),
        notes=tuple(notes),
        gradient_notes=gradients.store_probe(data_sets, factors, metric, budget, seed, out),
    )
    raw = trained.evaluation.held_out
    row_errors = raw[next(name for name in (LOG_LOSS, WRONG_TOKENS, measure) if name in raw)]
    hardest = parts.held_out[np.argsort(-row_errors, kind="stable")[:SHOWN_SUSPECTS]]
    typical = [parts.held_out[found.typical] for found in slices]
    return Examination(finding, found, typical, hardest, suspects[:SHOWN_SUSPECTS])


def _deciding_errors(
    problem: Problem, parts: Parts, model: Evaluation, first: str | None = None
) -> Errors:
    """Return the errors in the measure that ``--metric`` names, or else in the one that suits.

    Class shares flatter neither the AUC nor the balanced error rate. The AUC needs fewer rows, but
    is blind to a shift of all scores alike, so the other decides if it alone shows a drop.
    """
    if problem.measure is not None:
        return parts.errors(problem.measure, model)
    names = [name for name in parts.measures.names[:2] if name != ERROR_RATE]
    candidates = [parts.errors(name, model) for name in sorted(names, key=lambda n: n != first)]
    if WRONG_SEQUENCES in names:
        return next((own for own in candidates if _has_learnt(own, parts)), candidates[-1])
    return next((own for own in candidates if parts.is_worse(own)), candidates[0])


def _has_learnt(errors: Errors, parts: Parts) -> bool:
    if errors.measure == WRONG_SEQUENCES:
        return errors.control < _MAX_WRONG_SEQUENCES
    return errors.control < _MAX_SHARE_OF_GUESSING * parts.guessing(errors.measure)


def _class_notes(problem: Problem, parts: Parts, measure: str) -> list[str]:
    if measure != BALANCED_ERROR:
        return []
    assert isinstance(problem.data, FeatureData)
    in_held_out, in_control = (
        problem.data.class_counts(r) > 0 for r in (parts.held_out, parts.control)
    )
    shared = int((in_held_out & in_control).sum())
    if shared in (0, in_control.sum()):
        return []
    return [words.fewer_classes_note(shared, int(in_control.sum()))]


def _metadata(problem: Problem, rows: Indices) -> pd.DataFrame:
    """Return the columns that a slice may be described by."""
    fields = problem.user_data.fields
    kinds = dict.fromkeys(problem.user_data.factors, "category") | dict(problem.task.features)
    columns: dict[str, object] = {}
    for name, kind in list(kinds.items())[:MOST_COLUMNS]:
        if kind == "category":
            levels = fields.levels(name)
            columns[name] = np.array([*levels.names, None], dtype=object)[levels.codes[rows]]
        elif kind == "number":
            columns[name] = fields.numbers(name)[rows]
        elif kind == "date":
            columns[name] = (np.floor(fields.numbers(name)[rows]) * 86_400).astype("datetime64[s]")
    return pd.DataFrame(columns, index=range(len(rows)))


def _slices_to_report(slices: Sequence[Slice], data: ModelData, held_out_rows: int) -> list[Slice]:
    """A slice of most rows says nothing more. Nor does one of a table that no column describes."""
    kept = [found for found in slices if len(found.rows) <= _LARGEST_SLICE * held_out_rows]
    if isinstance(data, FeatureData) and not (data.texts or data.images):
        return [found for found in kept if found.description != unnamed_slice(found.typical)]
    return kept


def _in_users_terms(
    found: Slice, problem: Problem, parts: Parts, trained: training.Trained, outcome: Outcome
) -> CheckSlice:
    """Give a slice its rows' lines, and its plain error on those that did not find it."""
    fields = problem.user_data.fields
    measure = outcome.judge.scale.measure
    if measure in (WRONG_PAIRS, BALANCED_ERROR):
        measure = ERROR_RATE
    raw_name = diagnosing.row_measure(outcome.judge.scale.measure)
    scored = np.intersect1d(found.rows, outcome.judge.twins.held_out.confirming)
    own = RowValues(
        trained.evaluation.held_out[raw_name][scored], parts.clusters[parts.held_out[scored]]
    )
    usual = RowValues(trained.evaluation.control[raw_name], parts.clusters[parts.control])
    drop = difference(own, usual, rate=measure in RATES, among=len(outcome.diagnosis.slices))

    description = found.description
    if description == unnamed_slice(found.typical):
        typical = parts.held_out[found.typical]
        unit = fields.table_of(int(typical[0])).unit
        description = unnamed_slice(fields.row_numbers[typical].tolist(), unit)
    lines = tuple(fields.row_numbers[parts.held_out[found.rows]].tolist())
    return CheckSlice(description, lines, measure, own.mean, as_estimate(drop))


def _signed_error(parts: Parts, model: Evaluation) -> Difference | None:
    if SIGNED_ERROR not in model.held_out:
        return None
    errors = RowValues(model.held_out[SIGNED_ERROR], parts.clusters[parts.held_out])
    return mean_gain(errors, rate=False)


@contextmanager
def _own_state(threads: int | None) -> Iterator[None]:
    """Train with gradients on and float32, and leave the caller's generators and threads alone."""
    before = torch.get_num_threads(), torch.get_default_dtype()
    generators = Generators(())
    try:
        torch.set_num_threads(threads or before[0])
        torch.set_default_dtype(torch.float32)
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(before[0])
        torch.set_default_dtype(before[1])
        generators.restore()
