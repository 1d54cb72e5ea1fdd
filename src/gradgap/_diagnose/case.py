"""The work of one diagnosis, step by step."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from gradgap._datasets import Indices, derived_generator, member_lengths, positions_as_passed
from gradgap._diagnose import look_ahead, rate, remedies
from gradgap._diagnose.halves import Halves
from gradgap._diagnose.influence import Influence
from gradgap._diagnose.optimizers import OptimizerMaker
from gradgap._diagnose.remedies import Judge, Trial, Trials, best_of
from gradgap._diagnose.scoring import ErrorScale, Scoring
from gradgap._diagnose.slices import find_slices
from gradgap._diagnose.twins import Scored, Twins, row_losses
from gradgap._diagnose.workload import Workload
from gradgap._errors import NotFinite
from gradgap._evidence import CONTROL, HELD_OUT, TRAIN, Floats
from gradgap._report import diagnosis as words
from gradgap._results import Measurement
from gradgap._results.diagnosis import (
    ADD_HELD_OUT,
    DROP_SOURCE,
    PLAIN,
    Diagnosis,
    LossPath,
    Remedy,
    Slice,
    SourceInfluence,
    TwinTraining,
)
from gradgap._results.errors import as_estimate
from gradgap._results.where import HARMS, UNCLEAR
from gradgap._runs import stored_diagnosis
from gradgap._session import Batch, Session
from gradgap._stats import drop as drops

_USUAL_TRIES = 4
"""The remedies that are tried where no source seems to harm."""


@dataclass(frozen=True, eq=False)
class Passed:
    """Where a data set's rows lie in what the user passed. A sampler may never draw some."""

    positions: Indices
    length: int
    member_lengths: dict[str, int]

    @classmethod
    def of(cls, given: Any, session: Session, name: str) -> "Passed":
        rows = session.data[name]
        return cls(*positions_as_passed(given, rows), member_lengths(given, rows))

    def spread(self, values: Floats, absent: float) -> Floats:
        """Return the values in the user's order, with ``absent`` for rows that are not drawn."""
        result = np.full(self.length, absent)
        result[self.positions] = values
        return result


@dataclass(frozen=True, eq=False)
class Outcome:
    """A diagnosis, and the two twins behind its finding."""

    diagnosis: Diagnosis
    pair: Trial
    judge: Judge


class Case:
    """The work of one diagnosis, on a model that has been probed."""

    def __init__(
        self,
        session: Session,
        measurement: Measurement,
        passed: Mapping[str, Passed],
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

    def diagnose(
        self,
        optimizers: OptimizerMaker,
        metadata: pd.DataFrame,
        given_steps: int | None = None,
        scoring: Scoring | None = None,
    ) -> Outcome:
        """Slices always go by the session's metric, and all else does without a ``scoring``."""
        metrics = self._workload.run("scoring the model", self._score_model)
        scoring = scoring or Scoring.by_metric(self._session, metrics, self._seed)
        scale, drop = scoring.scale, scoring.drop
        twins = Twins(
            self._session,
            self._held_out,
            self._control,
            optimizers,
            self._workload,
            scoring.scorer,
            loss_scale=max(self._measurement.losses.values()),
            seed=self._seed,
        )
        steps = given_steps or look_ahead.default_steps(twins)
        self._plan(twins, steps)

        layers = self._workload.run("looking for slices", self._last_layers)
        slices = self._slices(metrics, scoring, layers, metadata)
        losses = self._workload.run(
            "scoring the training rows",
            lambda: row_losses(self._session, self._session, self._seed),
        )

        ahead = look_ahead.look_ahead(twins, steps)
        if given_steps is None:
            ahead = look_ahead.with_longer_run(ahead, Judge(twins, scale, _USUAL_TRIES), drop)
        influence = look_ahead.find_influence(ahead, twins, losses)
        sources = influence.by_source(self._session.data[TRAIN])
        model = self._workload.run("scoring the model", lambda: twins.score(self._session))
        trials = _try_remedies(twins, ahead, model, influence, sources, layers)
        judge = Judge(twins, scale, among=len(trials) - 1 + ahead.tries)
        tried = {name: judge.remedy(trial) for name, trial in trials.items()}

        train = self._passed[TRAIN]
        plain = ahead.first.baseline
        plain_gain = drops.UNKNOWN if plain is None else as_estimate(judge.gain(model, plain))
        diagnosis = Diagnosis(
            drop=drop,
            finding=look_ahead.decide_finding(ahead, judge, drop, scoring.means[CONTROL]),
            slices=slices,
            rows=self._table(influence),
            suspects=train.positions[influence.suspects()],
            sources=_confirmed(sources, tried),
            remedies=tried,
            best=best_of(tried),
            weights=train.spread(_best_weights(trials, tried, twins.usual_weights), 0.0),
            measurement=self._measurement,
            scores=scoring.means,
            training=TwinTraining(
                optimizer=twins.optimizers.name,
                learning_rate=ahead.rate,
                steps=steps,
                longest=steps if ahead.longer is None else look_ahead.LONGER * steps,
                batch_size=twins.rows_per_step,
                plain_gain=plain_gain,
            ),
            notes=self._notes(ahead, judge, tried),
            paths=_paths(ahead.first),
        )
        return Outcome(diagnosis, ahead.last, judge)

    def _plan(self, twins: Twins, steps: int) -> None:
        sizes = {name: len(rows) for name, rows in self._session.data.items()}
        twin_count = 3 + 2 / 3 + remedies.USUAL_TWINS
        self._workload.planned = (
            twin_count * twins.cost(steps)
            + 2 * twins.cost(rate.USUAL_STEPS)
            + 4 * sizes[TRAIN]
            + 2 * (sizes[HELD_OUT] + sizes[CONTROL])
            + twins.cost(0)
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
        scoring: Scoring,
        layers: list[nn.Module],
        metadata: pd.DataFrame,
    ) -> tuple[Slice, ...]:
        sides = self._held_out, self._control
        selections = [side.selection(np.arange(len(side.data))) for side in sides]
        views = self._workload.run(
            "looking for slices",
            lambda: self._session.row_vectors(selections, layers, seed=self._seed),
        )
        held_out, control = (side.weighted(scoring.slice_weights.get(side.name)) for side in sides)
        scale = ErrorScale.of_metric(metrics)
        positions = self._passed[HELD_OUT].positions
        return find_slices(
            held_out, control, metrics, scale, views, metadata, positions, self._seed
        )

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


def _try_remedies(
    twins: Twins,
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
    trials = Trials(twins, plain, rate=ahead.rate, steps=ahead.steps)
    if influence.is_known:
        tried |= trials.by_weights(influence, sources)
    parameters = {id(p): p for layer in layers for p in layer.parameters() if p.requires_grad}
    if parameters:
        tried |= trials.refit(list(parameters.values()), model)
    return tried


def _paths(pair: Trial) -> dict[str, LossPath]:
    twins = {PLAIN: pair.baseline, ADD_HELD_OUT: pair.scored}
    return {name: twin.path for name, twin in twins.items() if twin and twin.path}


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
