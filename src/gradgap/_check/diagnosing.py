"""Diagnoses the standard model as ``diagnose`` does a user's, in the measures of a check."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from gradgap._check.gradients import DataSets
from gradgap._check.models.pipeline import Budget
from gradgap._check.parts import Parts
from gradgap._check.training import Trained, raw_values
from gradgap._clipping import Clipped
from gradgap._diagnose import (
    Case,
    ErrorScale,
    OptimizerMaker,
    Outcome,
    Passed,
    Scoring,
    Show,
    Workload,
)
from gradgap._distributed import Ranks
from gradgap._evidence import CONTROL, HELD_OUT, Floats
from gradgap._monitor import ProbeOptions, Recorder
from gradgap._results.errors import BALANCED_ERROR, RATES, WRONG_PAIRS, Errors, as_estimate
from gradgap._session import Metric, Selection, Session, Twin

_SAMPLES = 64
"""Of the probe before the diagnosis, which only has to learn how the loss behaves."""
_LEAST_WEIGHT = 1e-9


def row_measure(measure: str) -> str:
    """Return the measure that single rows are judged by. They have no AUC of their own."""
    return BALANCED_ERROR if measure == WRONG_PAIRS else measure


def row_metric(trained: Trained, measure: str) -> Metric:
    """Return a metric as a user would write it: higher is better, and a rate is the share right."""
    name = row_measure(measure)

    def score(model: nn.Module, batch: Any) -> torch.Tensor:
        errors = trained.pipeline.raw_values(model, batch)[name]
        return torch.from_numpy(float(name in RATES) - errors)

    return score


def diagnose(
    trained: Trained,
    parts: Parts,
    errors: Errors,
    metadata: pd.DataFrame,
    budget: Budget,
    seed: int,
    show: Show,
) -> Outcome:
    """``errors`` are the model's in the measure that decides."""
    pipeline, model = trained.pipeline, trained.model
    data = DataSets(trained, parts).of_parts(train_batch_size=budget.batch_size)
    options = ProbeOptions(
        model=model,
        loss_fn=pipeline.loss_fn,
        metric=row_metric(trained, errors.measure),
        samples=_SAMPLES,
        batch_size=None,
        layers=0,
        optimizer=None,
        mode="auto",
        seed=seed,
        **data,
    )
    recorder = Recorder(options, Ranks())
    measurement = recorder.record(0, record_as_failed=(), thorough=False).measurement
    session = recorder.session
    session.memory = replace(session.memory, batch_size=pipeline.max_batch_size)
    passed = {name: Passed.of(given, session, name) for name, given in data.items()}
    optimizer = Clipped(pipeline.new_optimizer(model), norm=pipeline.clipping)
    case = Case(session, measurement, passed, Workload(session, show), seed)
    scoring = _scoring(trained, parts, errors)
    return case.diagnose(OptimizerMaker(optimizer, model), metadata, budget.twin_steps, scoring)


def with_twins(errors: Errors, outcome: Outcome) -> Errors:
    """Add what the twin with held-out rows gains in this measure, unless it diverged."""
    pair = outcome.pair
    if pair.baseline is None or pair.scored is None:
        return errors
    plain, added = (twin.by_measure[errors.measure] for twin in (pair.baseline, pair.scored))
    scale = replace(outcome.judge.scale, rate=errors.measure in RATES)
    return replace(
        errors,
        model_on_half=-float(plain.confirming.mean()),
        twin_on_half=-float(added.confirming.mean()),
        gain=replace(outcome.judge, scale=scale).gain(plain, added),
        twin_on_control=max(errors.control + float(np.mean(plain.control - added.control)), 0.0),
    )


def _scoring(trained: Trained, parts: Parts, errors: Errors) -> Scoring:
    """A row's score is minus its term of the error."""
    measures = parts.measures
    names = list(dict.fromkeys([errors.measure, *measures.names]))
    rows_of = {HELD_OUT: parts.held_out, CONTROL: parts.control}

    def scorer(weights: Session | Twin, selections: Sequence[Selection]) -> dict[str, list[Floats]]:
        scores: dict[str, list[Floats]] = {name: [] for name in names}
        applied = weights.applied() if isinstance(weights, Twin) else nullcontext(trained.model)
        with applied as model:
            for selection in selections:
                rows = rows_of[selection.name][selection.rows]
                raw = raw_values(trained.pipeline, model, rows)
                # A remedy's cost is on all of the control, and not only on the held-out classes.
                every_class = selection.name == CONTROL
                for name in names:
                    scores[name].append(-measures.terms(name, rows, raw, every_class=every_class))
        return scores

    slice_weights = {}
    if row_measure(errors.measure) == BALANCED_ERROR:
        for name, rows in rows_of.items():
            slice_weights[name] = measures.row_weights(rows).clip(_LEAST_WEIGHT)
    scale = ErrorScale(errors.measure, 0.0, errors.measure in RATES, parts.guessing(errors.measure))
    means = {HELD_OUT: -errors.held_out, CONTROL: -errors.control}
    return Scoring(scorer, scale, means, as_estimate(errors.excess), slice_weights)
