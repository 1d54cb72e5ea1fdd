"""Trains twins, one at a time, and scores them. All that is kept of a twin is its scores."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TypeVar

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

from gradgap._datasets import Examples, Indices, Rows, derived_generator, derived_seed, joined
from gradgap._diagnose import draws
from gradgap._diagnose.halves import Halves
from gradgap._diagnose.optimizers import OptimizerMaker, set_rate
from gradgap._diagnose.scoring import Scorer
from gradgap._diagnose.workload import TRAINING_COST, Workload
from gradgap._errors import CannotJoin, GradgapError, OutOfMemory
from gradgap._evidence import HELD_OUT, TRAIN, Floats
from gradgap._results.diagnosis import LossPath
from gradgap._session import Selection, Session, Twin

_Result = TypeVar("_Result")

HELD_OUT_SHARE = 0.25
"""The share of a step's rows that is held-out, in a twin that adds such rows."""

_FEWEST_ROWS_PER_STEP = 32
_MOST_ROWS_PER_STEP = 256
_WARM_UP_SHARE = 1 / 15

# A twin is scored on at most this many rows, which know a gain to a fraction of a point.
_MOST_CONFIRMING = 4096
_MOST_FINDING = 2048
_MOST_CONTROL = 2048

_PATH_ROWS = 128
_PATH_ENDS = (0.1, 0.25, 0.5, 1.0)
"""The shares of its steps after which a twin's losses are taken, for the paper's Figure 1."""


@dataclass(frozen=True, eq=False)
class Change:
    """The one thing in which a twin differs from the plain twin, which trains on as before."""

    adds_held_out: bool = False
    """Whether each step also has rows from the finding half."""
    added_weight: float = 1.0
    """What each of those rows counts for in the loss, where a training row counts for 1."""
    weights: Floats | None = None
    """How often each training row is drawn."""
    last_layer: Sequence[nn.Parameter] | None = None
    """If given, only these parameters are trained, and only on the finding half."""


@dataclass(frozen=True, eq=False)
class Scored:
    """The metric of one set of weights, on each row that twins are scored on."""

    finding: Floats
    confirming: Floats
    control: Floats
    train_losses: Floats | None = None
    """The loss of every training row, if that was asked for."""
    path: LossPath | None = None
    by_measure: Mapping[str, "Scored"] = field(default_factory=dict)
    """The scores in every measure that the scorer has."""


class Diverged(Exception):
    """A twin's training has failed, so its scores would mean nothing. The message says how."""


class Twins:
    """Trains twins of a session's model. All get the same training rows and the same dropout.

    Args:
        loss_scale: a loss that is usual for this model. A twin that ends far above it has diverged.
    """

    def __init__(
        self,
        session: Session,
        held_out: Halves,
        control: Halves,
        optimizers: OptimizerMaker,
        workload: Workload,
        scorer: Scorer,
        *,
        loss_scale: float,
        seed: int,
    ) -> None:
        self.session = session
        self.held_out = held_out
        self.control = control
        self.optimizers = optimizers
        self.workload = workload
        self.seed = seed
        self._scorer = scorer
        self._loss_scale = loss_scale
        self._joins_parts = True

        self.finding_rows = held_out.finding[:_MOST_FINDING]
        self.confirming_rows = held_out.confirming[:_MOST_CONFIRMING]
        self.control_rows = control.rows[-_MOST_CONTROL:]
        train = session.data[TRAIN]
        self.usual_weights = np.ones(len(train)) if train.weights is None else train.weights
        """How often the user's own training draws each row."""
        self.rows_per_step = session.memory.training_batch_size
        if not session.loss_kind.coupled:  # else only training's own batches give its gradient
            self.rows_per_step = max(self.rows_per_step, _FEWEST_ROWS_PER_STEP)
            self.rows_per_step = min(self.rows_per_step, _MOST_ROWS_PER_STEP)

    def cost(self, steps: int) -> float:
        """Return about how many forward passes over one row it takes to train and score a twin."""
        scored = len(self.finding_rows) + len(self.confirming_rows) + len(self.control_rows)
        return TRAINING_COST * steps * self.rows_per_step + scored

    def run(
        self, activity: str, change: Change, *, rate: float, steps: int, train_losses: bool = False
    ) -> Scored:
        """Train a twin and score it. Raises ``Diverged`` if there is nothing worth scoring.

        With ``train_losses``, it also gives the loss of every training row, and its path.
        """

        def work(twin: Twin, optimizer: Optimizer) -> Scored:
            path = self._train_to_the_end(twin, optimizer, change, rate, steps, train_losses)
            scored = self.score(twin)
            if not train_losses:
                return scored
            losses = row_losses(twin, self.session, self.seed)
            return replace(scored, train_losses=losses, path=path)

        return self.with_twin(activity, change, work)

    def train_losses(self, change: Change, *, rate: float, steps: int) -> Floats:
        """Train a twin as ``run`` does, and return only the loss of every training row."""

        def work(twin: Twin, optimizer: Optimizer) -> Floats:
            self._train_to_the_end(twin, optimizer, change, rate, steps, with_path=False)
            return row_losses(twin, self.session, self.seed)

        return self.with_twin("measuring influence", change, work)

    def score(self, weights: Session | Twin) -> Scored:
        """Score the model's own weights, or a twin's."""
        selections = [
            self.held_out.selection(self.finding_rows),
            self.held_out.selection(self.confirming_rows),
            self.control.selection(self.control_rows),
        ]
        found = self._scorer(weights, selections)
        by_measure = {name: Scored(own[0], own[1], own[2]) for name, own in found.items()}
        scored = next(iter(by_measure.values()))
        if not math.isfinite(scored.finding.sum() + scored.confirming.sum() + scored.control.sum()):
            raise Diverged("its metric was not finite")
        return replace(scored, by_measure=by_measure)

    def with_twin(
        self, activity: str, change: Change, work: Callable[[Twin, Optimizer], _Result]
    ) -> _Result:
        """Return ``work(twin, optimizer)`` for a fresh twin, which is then given up."""

        def fork_and_work() -> _Result:
            twin = self.session.fork(change.last_layer)
            if change.last_layer is not None:
                return work(twin, torch.optim.Adam(twin.parameters))
            return work(twin, self.optimizers.make(twin.originals, twin.parameters))

        try:
            return self.workload.run(activity, fork_and_work)
        except CannotJoin:
            self._joins_parts = False
            return self.workload.run(activity, fork_and_work)

    def batches(self, change: Change, steps: int) -> list[list[Selection]]:
        """Draw each step's rows: those of the training data, and any of the finding half."""
        size = self.rows_per_step
        if change.last_layer is not None:
            return [[added] for added in self._held_out_batches(steps, size)]
        training = self._batches(TRAIN, self.usual_weights, change.weights, steps, size)
        if not change.adds_held_out:
            return [[selection] for selection in training]
        added_size = max(round(size * HELD_OUT_SHARE / (1 - HELD_OUT_SHARE)), 2)
        added = self._held_out_batches(steps, added_size)
        return [list(pair) for pair in zip(training, added, strict=True)]

    def train(
        self,
        twin: Twin,
        optimizer: Optimizer,
        batches: Sequence[list[Selection]],
        rates: Floats,
        added_weight: float = 1.0,
        first_step: int = 0,
    ) -> list[float]:
        """Take a step on each batch, at its rate, and return the steps' losses."""
        started = first_step

        def steps() -> Iterator[list[Selection]]:
            nonlocal started
            for selections, rate in zip(batches, rates.tolist(), strict=True):
                set_rate(optimizer, rate)
                started += 1
                yield selections

        self.workload.row_cost = TRAINING_COST
        try:
            seed = derived_seed(self.seed, "twins")
            losses = twin.train(
                steps(), optimizer, seed=seed, added_weight=added_weight, first_step=first_step
            )
        except (OutOfMemory, CannotJoin):
            raise
        except GradgapError as error:
            if started <= 1:  # no step has changed the weights, so the fault is not the twin's
                raise
            raise Diverged(f"at step {started:,}, {error}") from error
        finally:
            self.workload.row_cost = 1.0
        if not np.isfinite(losses).all():
            raise Diverged(f"its loss was not finite at step {started:,}")
        return losses

    def _held_out_batches(self, steps: int, size: int) -> list[Selection]:
        data = self.held_out.data
        weights = np.zeros(len(data))
        finding = self.held_out.finding
        weights[finding] = 1.0 if data.weights is None else data.weights[finding]
        return self._batches(HELD_OUT, weights, None, steps, size)

    def _batches(
        self, name: str, weights: Floats, new_weights: Floats | None, steps: int, size: int
    ) -> list[Selection]:
        data = self.session.data[name]
        generator = derived_generator(self.seed, name, "steps")
        drawn: Sequence[Indices]
        if self._needs_whole_batches(data):
            chances = weights if new_weights is None else new_weights
            drawn = draws.draw_whole_batches(
                data, chances, steps=steps, size=size, generator=generator
            )
        else:
            table = draws.draw_steps(data, weights, steps=steps, size=size, generator=generator)
            if new_weights is not None:
                table = draws.redrawn(table, weights, new_weights, generator)
            drawn = list(table)
            if self._joins_parts:
                data = joined(data)
        if self.session.loss_kind.coupled:  # a row must not be its own negative
            drawn = [np.unique(rows) for rows in drawn]
        data = replace(data, weights=None)  # the draws have followed them already
        return [Selection(name, data, rows) for rows in drawn]

    def _needs_whole_batches(self, data: Rows) -> bool:
        """Return whether a step's rows must come from one part, and one bucket of it."""
        if any(isinstance(part, Examples) and part.buckets is not None for part in data.parts):
            return True
        rows_interact = self.session.loss_kind.coupled or bool(self.session.norms)
        return len(data.parts) > 1 and not self._joins_parts and rows_interact

    def _train_to_the_end(
        self,
        twin: Twin,
        optimizer: Optimizer,
        change: Change,
        rate: float,
        steps: int,
        with_path: bool,
    ) -> LossPath | None:
        batches = self.batches(change, steps)
        rates = rate * _rate_schedule(steps)
        ends = {math.ceil(share * steps) for share in _PATH_ENDS} if with_path else {steps}
        points = [self._mean_losses(twin)] if with_path else []
        losses = []
        for start, end in pairwise([0, *sorted(ends)]):
            own = batches[start:end], rates[start:end]
            losses += self.train(twin, optimizer, *own, change.added_weight, start)
            if with_path:
                points.append(self._mean_losses(twin))
        self._require_settled(twin, losses)
        if not points or not np.isfinite(points).all():
            return None
        return LossPath(*zip(*points, strict=True))

    def _mean_losses(self, twin: Twin) -> tuple[float, float]:
        """Return the twin's mean loss on a few training rows, and on a few confirming rows."""
        train = self.session.data[TRAIN]
        rows = derived_generator(self.seed, "path").permutation(len(train))[:_PATH_ROWS]
        selections = [
            Selection(TRAIN, train, rows),
            self.held_out.selection(self.confirming_rows[:_PATH_ROWS]),
        ]
        on_train, on_held_out = (
            float(np.nansum(losses) / max(int(np.isfinite(losses).sum()), 1))
            for losses in twin.evaluate(selections, of="loss", seed=self.seed)
        )
        return on_train, on_held_out

    def _require_settled(self, twin: Twin, losses: Sequence[float]) -> None:
        if not all(bool(parameter.isfinite().all()) for parameter in twin.parameters):
            raise Diverged("its weights were not finite")
        if not losses:
            raise Diverged("no batch had anything for the loss to count")
        tenth = max(len(losses) // 10, 1)
        usual = max(losses[0], self._loss_scale)
        last = float(np.median(losses[-tenth:]))
        if last > usual + max(abs(usual), float(np.std(losses[:2]))):
            raise Diverged(f"its loss rose from {losses[0]:.3g} to {last:.3g}")


def row_losses(weights: Session | Twin, session: Session, seed: int) -> Floats:
    """Return the loss of every training row, under the model's weights or a twin's."""
    train = session.data[TRAIN]
    rows = np.arange(len(train))
    if session.loss_kind.coupled:  # each row must meet others at random, as in training
        rows = derived_generator(seed, "row losses").permutation(rows)
    (losses,) = weights.evaluate([Selection(TRAIN, train, rows)], of="loss", seed=seed)
    return losses[np.argsort(rows)]


def _rate_schedule(steps: int) -> Floats:
    """Return each step's share of the rate: a short warm-up, and a fall over the second half."""
    done = np.arange(steps)
    rising = (done + 1) / max(_WARM_UP_SHARE * steps, 1)
    falling = 2 * (1 - done / steps)
    shares: Floats = np.minimum(np.minimum(rising, falling), 1.0)
    return shares
