"""``diagnose``, from its arguments to its result."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.optim import Optimizer

from gradgap._datasets import Indices, derived_generator, member_lengths, positions_as_passed
from gradgap._diagnose import look_ahead, rate, remedies
from gradgap._diagnose.errors import ErrorScale, as_estimate
from gradgap._diagnose.halves import Halves, member_numbers
from gradgap._diagnose.influence import Influence
from gradgap._diagnose.optimizers import OptimizerMaker
from gradgap._diagnose.remedies import Judge, Trial, Trials, best_of
from gradgap._diagnose.rules import read_metadata
from gradgap._diagnose.slices import find_slices
from gradgap._diagnose.twins import Scored, Twins, row_losses
from gradgap._diagnose.workload import Workload
from gradgap._distributed import Ranks
from gradgap._errors import GradgapError, NotFinite, warn
from gradgap._evidence import CONTROL, HELD_OUT, TRAIN, Floats
from gradgap._isolation import Generators, uncompiled
from gradgap._monitor import ProbeOptions, Recorder
from gradgap._options import whole_number
from gradgap._probe import scores_of_rows
from gradgap._report import diagnosis as words
from gradgap._report.progress import task_progress
from gradgap._results import Measurement
from gradgap._results.diagnosis import (
    ADD_HELD_OUT,
    DROP_SOURCE,
    Diagnosis,
    Remedy,
    Slice,
    SourceInfluence,
    TwinTraining,
)
from gradgap._results.where import HARMS, UNCLEAR
from gradgap._runs import stored_diagnosis
from gradgap._session import Batch, LossFn, Metric, Session, unsharded
from gradgap._stats import drop as drops

_USUAL_TRIES = 4
"""The remedies that are tried where no source seems to harm."""

_AS_MEASURE_DOES = {"samples": 2048, "layers": None, "optimizer": None, "mode": "auto"}


@uncompiled
def diagnose(
    model: nn.Module,
    loss_fn: LossFn,
    *,
    train: Any,
    held_out: Any,
    control: Any,
    metric: Metric,
    metadata: pd.DataFrame | None = None,
    optimizer: Optimizer | None = None,
    out: str | os.PathLike[str] | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    seed: int = 0,
) -> Diagnosis:
    """Find out whether a trained model is worse on the held-out data, where, why, and what helps.

    It trains about nine copies of the model for a short while, one after another, in this process.
    The model, the optimizer and all random generators stay as they are.

    Args:
        model, loss_fn, train, held_out, control: as for ``measure``.
        metric: ``metric(model, batch)`` returns one number per row, where higher is better.
        metadata: a row for each held-out row. Its columns are used to find and to name slices.
        optimizer: the one that trained the model. The copies get its class and settings.
        out: a folder in which to store the result, its rows as CSV, and its page.
        steps: the optimizer steps of each copy. By default 150, or as few as 60 if it is large.
        batch_size: the most rows in one forward pass. By default the smallest loader's, else 64.
        seed: the same seed gives the same result.
    """
    _require_control_and_metric(control, metric)
    if steps is not None:
        steps = whole_number("steps", steps, least=1)
    folder = None if out is None else stored_diagnosis.free_folder(out)
    model = unsharded(model, "diagnose")
    optimizers = OptimizerMaker(optimizer, model)
    given = {TRAIN: train, HELD_OUT: held_out, CONTROL: control}
    options = ProbeOptions(
        model=model,
        loss_fn=loss_fn,
        metric=metric,
        batch_size=batch_size,
        seed=seed,
        **given,
        **_AS_MEASURE_DOES,
    )

    generators = Generators(())  # the libraries that are imported below draw from them
    try:
        with torch.inference_mode(False):
            recorder = Recorder(options, Ranks())
            passed = {name: _Passed.of(given[name], recorder.session, name) for name in given}
            metadata = read_metadata(metadata, passed[HELD_OUT].length)
            measurement = _measure(recorder)
            with task_progress("gradgap") as show:
                workload = Workload(recorder.session, show)
                case = _Case(recorder.session, measurement, passed, optimizers, workload, int(seed))
                result = case.diagnose(metadata, steps)
        if folder is not None:
            stored_diagnosis.save_or_warn(folder, result)
    finally:
        generators.restore()
    for note in result.notes:
        warn(note)
    return result


def _require_control_and_metric(control: Any, metric: Any) -> None:
    if control is None:
        raise GradgapError(
            "diagnose needs a control, since every model has hard rows. Pass data like the "
            "training data that the model was not trained on, such as your validation set."
        )
    if metric is None:
        raise GradgapError(
            "diagnose needs a metric, since a loss also falls where a model only grows less sure. "
            "Pass a function metric(model, batch) that returns one number per row, where higher is "
            "better, such as model(batch[0]).argmax(1) == batch[1]."
        )


def _measure(recorder: Recorder) -> Measurement:
    """Probe the model, which also finds any fault in the loss, the metric or the control."""
    measurement = recorder.record(0, record_as_failed=(), thorough=True).measurement
    if measurement.control_fault is not None:
        raise GradgapError(measurement.control_fault)
    return measurement


@dataclass(frozen=True, eq=False)
class _Passed:
    """Where a data set's rows lie in what the user passed. A sampler may never draw some."""

    positions: Indices
    length: int
    member_lengths: dict[str, int]

    @classmethod
    def of(cls, given: Any, session: Session, name: str) -> "_Passed":
        rows = session.data[name]
        return cls(*positions_as_passed(given, rows), member_lengths(given, rows))

    def spread(self, values: Floats, absent: float) -> Floats:
        """Return the values in the user's order, with ``absent`` for rows that are not drawn."""
        result = np.full(self.length, absent)
        result[self.positions] = values
        return result


class _Case:
    """The work of one diagnosis, on a model that has been probed."""

    def __init__(
        self,
        session: Session,
        measurement: Measurement,
        passed: Mapping[str, _Passed],
        optimizers: OptimizerMaker,
        workload: Workload,
        seed: int,
    ) -> None:
        self._session = session
        self._measurement = measurement
        self._passed = passed
        self._workload = workload
        self._seed = seed
        self._held_out = Halves.of(HELD_OUT, session.data[HELD_OUT], seed)
        self._control = Halves.of(CONTROL, session.data[CONTROL], seed)
        self._twins = Twins(
            session,
            self._held_out,
            self._control,
            optimizers,
            workload,
            loss_scale=max(measurement.losses.values()),
            seed=seed,
        )

    def diagnose(self, metadata: pd.DataFrame, given_steps: int | None) -> Diagnosis:
        twins = self._twins
        steps = given_steps or look_ahead.default_steps(twins)
        self._plan(steps)

        metrics = self._workload.run("scoring the model", self._score_model)
        scale = ErrorScale.of(np.concatenate(list(metrics.values())))
        scores = {
            name: scores_of_rows(values, np.arange(len(values)), self._session.data[name])
            for name, values in metrics.items()
        }
        drop = drops.drop(scores, self._measurement.metric) or drops.UNKNOWN
        means = drops.mean_scores(scores)
        layers = self._workload.run("looking for slices", self._last_layers)
        slices = self._slices(metrics, scale, layers, metadata)
        losses = self._workload.run(
            "scoring the training rows",
            lambda: row_losses(self._session, self._session, self._seed),
        )

        ahead = look_ahead.look_ahead(twins, steps)
        if given_steps is None:
            ahead = look_ahead.with_longer_run(ahead, Judge(twins, scale, _USUAL_TRIES), drop)
        influence = look_ahead.find_influence(ahead, twins, losses)
        sources = influence.by_source(self._session.data[TRAIN])
        model = Scored(
            finding=metrics[HELD_OUT][twins.finding_rows],
            confirming=metrics[HELD_OUT][twins.confirming_rows],
            control=metrics[CONTROL][twins.control_rows],
        )
        trials = self._try_remedies(ahead, model, influence, sources, layers)
        judge = Judge(twins, scale, among=len(trials) - 1 + ahead.tries)
        tried = {name: judge.remedy(trial) for name, trial in trials.items()}

        train = self._passed[TRAIN]
        plain = ahead.first.baseline
        plain_gain = drops.UNKNOWN if plain is None else as_estimate(judge.gain(model, plain))
        return Diagnosis(
            drop=drop,
            finding=look_ahead.decide_finding(ahead, judge, drop, means[CONTROL]),
            slices=slices,
            rows=self._table(influence),
            suspects=train.positions[influence.suspects()],
            sources=_confirmed(sources, tried),
            remedies=tried,
            best=best_of(tried),
            weights=train.spread(_best_weights(trials, tried, twins.usual_weights), 0.0),
            measurement=self._measurement,
            scores=means,
            training=TwinTraining(
                optimizer=twins.optimizers.name,
                learning_rate=ahead.rate,
                steps=steps,
                longest=steps if ahead.longer is None else look_ahead.LONGER * steps,
                batch_size=twins.rows_per_step,
                plain_gain=plain_gain,
            ),
            notes=self._notes(ahead, judge, tried),
        )

    def _plan(self, steps: int) -> None:
        twins = self._twins
        sizes = {name: len(rows) for name, rows in self._session.data.items()}
        twin_count = 3 + 2 / 3 + remedies.USUAL_TWINS
        self._workload.planned = (
            twin_count * twins.cost(steps)
            + 2 * twins.cost(rate.USUAL_STEPS)
            + 4 * sizes[TRAIN]
            + 2 * (sizes[HELD_OUT] + sizes[CONTROL])
        )

    def _score_model(self) -> dict[str, Floats]:
        """Return the metric of every held-out and control row."""
        sides = self._held_out, self._control
        selections = [side.selection(side.rows) for side in sides]
        found = self._session.evaluate(selections, of="metric", seed=self._seed)
        metrics = {}
        for side, values in zip(sides, found, strict=True):
            if not np.isfinite(values).all():
                raise NotFinite(
                    f"The metric is not finite (NaN or infinite) on {side.name}. "
                    "Make it return a finite number for every row."
                )
            metrics[side.name] = side.in_order(values)
        return metrics

    def _last_layers(self) -> list[nn.Module]:
        train = self._session.data[TRAIN]
        size = self._session.memory.batch_size
        part, rows = train.training_batch(size, derived_generator(self._seed, "last layer"))
        return self._session.last_layers(Batch(TRAIN, part, rows, self._seed))

    def _slices(
        self,
        metrics: Mapping[str, Floats],
        scale: ErrorScale,
        layers: list[nn.Module],
        metadata: pd.DataFrame,
    ) -> tuple[Slice, ...]:
        sides = self._held_out, self._control
        selections = [side.selection(np.arange(len(side.data))) for side in sides]
        views = self._workload.run(
            "looking for slices",
            lambda: self._session.row_vectors(selections, layers, seed=self._seed),
        )
        positions = self._passed[HELD_OUT].positions
        metadata = metadata.iloc[positions].reset_index(drop=True)
        held_out = self._held_out.data
        if held_out.members:
            groups = np.array(list(held_out.members), dtype=object)[member_numbers(held_out)]
            metadata.insert(0, "group", groups, allow_duplicates=True)
        return find_slices(
            self._held_out, self._control, metrics, scale, views, metadata, positions, self._seed
        )

    def _try_remedies(
        self,
        ahead: look_ahead.LookAhead,
        model: Scored,
        influence: Influence,
        sources: Mapping[str, SourceInfluence],
        layers: list[nn.Module],
    ) -> dict[str, Trial]:
        tried = {ADD_HELD_OUT: ahead.last}
        plain = ahead.first.baseline
        if plain is None:
            return tried
        trials = Trials(self._twins, plain, rate=ahead.rate, steps=ahead.steps)
        if influence.is_known:
            tried |= trials.by_weights(influence, sources)
        parameters = {id(p): p for layer in layers for p in layer.parameters() if p.requires_grad}
        if parameters:
            tried |= trials.refit(list(parameters.values()), model)
        return tried

    def _table(self, influence: Influence) -> pd.DataFrame:
        train = self._passed[TRAIN]
        return stored_diagnosis.rows_table(
            train.spread(influence.values, np.nan),
            train.spread(influence.losses, np.nan),
            train.spread(influence.agreement, np.nan),
            train.member_lengths,
        )

    def _notes(
        self, ahead: look_ahead.LookAhead, judge: Judge, tried: Mapping[str, Remedy]
    ) -> tuple[str, ...]:
        notes = list(self._measurement.notes)
        if ahead.first.failure is not None:
            notes.append(words.nothing_tried_note(ahead.first.failure))
        elif not tried[ADD_HELD_OUT].helps and look_ahead.is_still_rising(ahead, judge):
            notes.append(words.still_rising_note(look_ahead.LONGER * ahead.steps))
        return tuple(notes)


def _confirmed(
    sources: Mapping[str, SourceInfluence], tried: Mapping[str, Remedy]
) -> dict[str, SourceInfluence]:
    """Clear each source whose twin did no better without it.

    A source that is unlike the others, such as one class, can stand out by the chance of which
    rows fell into the finding half. If that has happened, the sources not tried are cleared too.
    """
    harmful = [name for name, source in sources.items() if source.effect == HARMS]
    gains = {
        name: tried[DROP_SOURCE + name].gain for name in harmful if DROP_SOURCE + name in tried
    }
    cleared = {name for name, gain in gains.items() if gain.value is not None and gain.value <= 0}
    if cleared:
        cleared |= set(harmful) - set(gains)
    return {
        name: replace(source, effect=UNCLEAR) if name in cleared else source
        for name, source in sources.items()
    }


def _best_weights(
    trials: Mapping[str, Trial], tried: Mapping[str, Remedy], usual: Floats
) -> Floats:
    weights = {name: trial.weights for name, trial in trials.items() if trial.weights is not None}
    best = best_of({name: tried[name] for name in weights})
    return usual if best is None else weights[best]
