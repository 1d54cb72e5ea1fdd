"""``Session``: a user's model with its loss and data, and every way in which gradgap runs it."""

import copy
import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, replace
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np
from torch import nn

from gradgap._datasets import Examples, Rows
from gradgap._devices import HOST, raise_if_out_of_memory
from gradgap._distributed import Ranks, Shards
from gradgap._errors import GradgapError, OutOfMemory
from gradgap._evidence import TRAIN, Floats
from gradgap._isolation import Isolated, isolated, owned_generators
from gradgap._session import loss_check
from gradgap._session.batch_norm import NormTracker, hidden_shift_notes, is_norm
from gradgap._session.consumers import gram
from gradgap._session.consumers.projection import Projection
from gradgap._session.consumers.stream import Consumer, GradientStream
from gradgap._session.last_layer import GRADIENT_WIDTH, Vectors
from gradgap._session.loss import BatchLoss, LossFn, LossKind, LossTotal, Metric, require_finite
from gradgap._session.loss_form import LossForm
from gradgap._session.memory import MemoryPlan, require_room_for_copies
from gradgap._session.models import (
    modules_set_by_train,
    switch_off_noise,
    trainable_parameters,
    unwrapped,
)
from gradgap._session.passes import KnownCountings, Passes, RowCounter
from gradgap._session.reference import Reference
from gradgap._session.replicas import copy_from_first_rank
from gradgap._session.selection import Batch, Selection, assign_ranks
from gradgap._session.twin import Twin

MODES = ("auto", "eval", "train")

_Result = TypeVar("_Result")
_Consumer = TypeVar("_Consumer", bound=Consumer)


class Session:
    """Runs a user's model on rows of their data, in isolation, so that training cannot tell.

    ``gradients`` streams gradients to a consumer, ``evaluate`` gives a value per row, and ``fork``
    gives a copy that can be trained. With several ranks, all make the same calls: each runs a share
    of the rows, and all get the same result.

    Args:
        model: any module, which may be wrapped in DDP or sharded by FSDP2.
        loss_fn: ``loss_fn(model, batch)``.
        data: the data sets by name. The training data is called ``"train"``.
        metric: ``metric(model, batch)``, which gives a number per row.
        batch_size: the most rows in one forward pass. By default the loaders decide.
        mode: ``"eval"`` and ``"train"`` are PyTorch's modes. ``"auto"`` is eval mode, except that
            BatchNorm takes its statistics from training rows.
        ranks: the processes that share the work. By default, this one alone.
    """

    def __init__(
        self,
        model: Any,
        loss_fn: LossFn,
        data: Mapping[str, Rows],
        *,
        metric: Metric | None = None,
        batch_size: int | None = None,
        mode: str = "auto",
        ranks: Ranks | None = None,
    ) -> None:
        self.model = unwrapped(model)
        self.loss_fn = loss_fn
        self.data = dict(data)
        self.metric = metric
        self.mode = mode
        self.ranks = ranks or Ranks()
        self.memory = MemoryPlan.for_data(self.data, batch_size)
        self.loss_kind = LossKind()
        """How the losses of several batches add up, as far as ``check_loss`` has found out."""
        self.loss_form = LossForm()
        """What the loss's graph has shown in the latest isolation."""
        self.norms: list[nn.Module] = []
        """The layers that get their statistics from training rows."""

        self._parts = [part for rows in self.data.values() for part in rows.parts]
        self._generators = [
            *owned_generators(*self._parts, loss_fn, metric),
            *owned_generators(*self.model.modules()),
        ]
        self._norm_tracker = NormTracker(self.model)
        self._kept_in_eval: set[nn.Module] = set()
        self._countings: KnownCountings = {}
        self._passes: Passes | None = None
        self._progress = RowCounter()

    @property
    def notes(self) -> list[str]:
        """What the user should know about the way in which the model is run."""
        return hidden_shift_notes(self.norms)

    def gradients(
        self,
        selections: Sequence[Selection],
        make_consumer: Callable[[GradientStream], _Consumer],
        *,
        seed: int,
        batch_size: int | None = None,
        reference: Reference | None = None,
        stop_if_not_finite: bool = False,
    ) -> tuple[_Consumer, list[LossTotal]]:
        """Stream the gradient of each selection's summed loss to a consumer, batch by batch.

        Args:
            make_consumer: a consumer's class, such as ``GramMatrix`` or ``Projection``.
            reference: the training rows that give BatchNorm its statistics, in mode ``"auto"``.
            stop_if_not_finite: raise ``NotFinite`` at the first such loss, and skip the rest.

        Returns:
            The finished consumer, and each selection's loss.
        """
        batch_size = batch_size or self.memory.batch_size
        owners = assign_ranks(selections, self.ranks.size)
        if reference is None and self.norms:
            reference = Reference(self.data[TRAIN], self.memory.row_limit)
        with self._running() as passes:
            consumer = make_consumer(passes.stream(owners, seed, self.ranks, self.memory))

            def add(index: int, selection: Selection) -> list[float]:
                total = passes.add_gradient(consumer, index, selection, batch_size, seed, reference)
                if stop_if_not_finite:
                    require_finite(total.loss, selection.name)
                return [total.loss, total.count]

            totals = self._share_out(selections, add)
            self._learn_from(passes)
            consumer.finish()
        if any(self.ranks.all_gather(passes.loss_reader.mixed)):
            # These rows have shown what those of the check did not.
            self.loss_kind = replace(self.loss_kind, by_rows=True, coupled=True)
        return consumer, [LossTotal(loss, count) for loss, count in totals]

    def evaluate(
        self, selections: Sequence[Selection], *, of: Literal["metric", "loss"], seed: int
    ) -> list[Floats]:
        """Return the metric or the loss of each row, in the order of each selection's rows.

        The metric is always taken in eval mode, as in the user's own evaluation.
        """
        batch_size = self.memory.batch_size
        with self._running("eval" if of == "metric" else None) as passes:

            def values(_: int, selection: Selection) -> list[float]:
                if of == "loss":
                    return passes.row_losses(selection, batch_size, seed, self._countings)
                assert self.metric is not None
                return passes.row_metrics(self.metric, selection, batch_size, seed)

            return [np.array(found, dtype=float) for found in self._share_out(selections, values)]

    def losses(self, selections: Sequence[Selection], *, seed: int) -> list[LossTotal]:
        """Return each selection's summed loss. Unlike a loss per row, this suits any loss."""
        with self._running() as passes:

            def loss(_: int, selection: Selection) -> list[float]:
                total = passes.total_loss(selection, self.memory.batch_size, seed)
                return [total.loss, total.count]

            totals = self._share_out(selections, loss)
            self._learn_from(passes)
        return [LossTotal(loss, count) for loss, count in totals]

    def last_layers(self, batch: Batch) -> list[nn.Module]:
        """Return the layers that are nearest to this batch's loss: one, or one for each head."""
        with self._running() as passes:
            return passes.last_layers(batch)

    def row_vectors(
        self, selections: Sequence[Selection], layers: Sequence[nn.Module], *, seed: int
    ) -> dict[str, Vectors]:
        """Describe each row of the selections by short vectors, on this rank.

        ``"features"`` is the row's input to ``layers``, and ``"gradients"`` is its gradient there.
        If those layers do not show the rows, each row runs alone, and has only its whole gradient.
        """
        with self._running() as passes:
            found = [
                passes.row_vectors(layers, s, self.memory.batch_size, seed) for s in selections
            ]
            pairs = [pair for pair in found if pair is not None]
            if len(pairs) == len(found) and len({pair[0].shape[1] for pair in pairs}) == 1:
                features, gradients = map(np.concatenate, zip(*pairs, strict=True))
                return {"features": features, "gradients": gradients}
            passes.norms = ()  # a reference batch for every row would take too long
            lone_rows = [replace(s, rows=row) for s in selections for row in s.rows[:, None]]
            project = partial(Projection, width=GRADIENT_WIDTH, seed=seed)
            projection, _ = self.gradients(lone_rows, project, seed=seed)
        return {"gradients": projection.vectors.astype(np.float32)}

    def input_sizes(self, selections: Sequence[Selection], *, seed: int) -> list[float]:
        """Return the sum of squares of each selection's floating-point values. No model runs."""
        with self._running() as passes:
            return self._share_out(
                selections, lambda _, rows: passes.input_size(rows, self.memory.batch_size, seed)
            )

    def call(
        self, function: Callable[[Any, Any], _Result], batch: Batch, *, label: str = "loss_fn"
    ) -> _Result:
        """Return ``function(model, batch)`` for one batch, on this rank. Errors name ``label``.

        On an accelerator, it may take several calls to find which tensors must stay on the host.
        """
        with self._running() as passes:
            return passes.call(function, batch, label)

    def find_placement(self, batch: Batch) -> None:
        """Make those trial calls of ``loss_fn`` now, so that this isolation needs no more."""
        with self._running() as passes:
            if passes.isolated.device != HOST:
                passes.call(self.loss_fn, batch, "loss_fn")

    def batch_loss(self, batch: Batch) -> BatchLoss:
        """Return one batch's loss with its graph, on this rank. Use it inside ``isolated()``."""
        with self._running() as passes:
            return passes.batch_loss(batch)

    def is_sketched(self, count: int = 0) -> bool:
        """Return whether a ``GramMatrix`` would sketch ``count`` gradients, or at least 24."""
        with self._running() as passes:
            return gram.is_large(passes.layout, count)

    def fork(self, only: Sequence[nn.Parameter] | None = None) -> Twin:
        """Return a copy of the model's present weights, which can be trained and evaluated.

        With ``only``, those parameters alone are copied, and are trained as if they were a model of
        their own on fixed features: without dropout, and without a change to BatchNorm.
        """
        if Shards(self.model).units:
            raise GradgapError(
                "The model is sharded by FSDP2, so no process can train a copy of it. "
                "Load a checkpoint into the plain model, and pass that."
            )
        alone = copy.copy(self)
        alone.ranks = Ranks()
        return Twin(alone, only)

    def check_loss(self, *, most_rows: int, seed: int) -> bool:
        """Find out ``loss_kind`` on some training rows. Returns whether those could tell."""
        trainable_parameters(Shards(self.model))

        def check(train: Rows) -> tuple[bool, ...] | None:
            kind = loss_check.find_kind(
                self._isolate, train, self.memory, most_rows=most_rows, mode=self.mode, seed=seed
            )
            return None if kind is None else astuple(kind)

        (fields,) = self.ranks.map(check, [self.data[TRAIN]])
        self.loss_kind = LossKind(*fields or ())
        return fields is not None

    def find_random(self, data: Mapping[str, Rows], *, seed: int) -> set[str]:
        """Return the names of the data sets whose rows give another loss each time."""
        with self._running() as passes:

            def is_random(name: str) -> bool:
                return loss_check.is_random(passes, name, data[name], self.memory.batch_size, seed)

            answers = self.ranks.map(is_random, list(data))
        return {name for name, answer in zip(data, answers, strict=True) if answer}

    def attempt(
        self,
        work: Callable[[], _Result],
        *,
        step: int,
        on_progress: Callable[[int, int], None] | None = None,
    ) -> _Result:
        """Return ``work()``, which uses this session on the model as it is after ``step`` steps.

        If the device runs out of memory, the work is repeated with smaller batches. If it fails on
        any rank, all raise the same error. ``on_progress(done, planned)`` is told of the rows run.
        """
        self.ranks.require_connection()
        first_plan = self.memory
        while True:
            self._progress = RowCounter(on_progress)
            try:
                return self._attempt_once(work, step)
            except OutOfMemory:
                smaller = self.memory.smaller(first_plan)
                if smaller is None:
                    self.memory = first_plan  # nothing has helped, so the next call starts afresh
                    raise
                self.memory = smaller
            finally:
                self._progress = RowCounter()
            gc.collect()  # the failed pass's graph

    @contextmanager
    def isolated(self, mode: Literal["eval", "train"] | None = None) -> Iterator[Isolated]:
        """Let the calls in this block share one isolation, and undo all changes at its end.

        A call outside such a block isolates the model by itself. ``mode`` overrides the session's.
        """
        with self._running(mode) as passes:
            yield passes.isolated

    @contextmanager
    def training(self, only: Sequence[nn.Parameter] | None) -> Iterator[Passes]:
        """Isolate the model for a twin's training, as ``fork`` describes it."""
        mode: str | None = "train"
        if only is not None:
            mode = None if self.loss_kind.train_only else "eval"
        with self._running(mode) as passes:
            passes.norms = ()
            if only is not None:
                passes.freeze_all_but(only)
            elif self._norm_tracker.has_looked:  # model.eval() may hide which layers are frozen
                for layer in filter(is_norm, self.model.modules()):
                    layer.training = layer in self.norms
            yield passes

    def _attempt_once(self, work: Callable[[], _Result], step: int) -> _Result:
        shards = Shards(self.model)
        with self.ranks.synchronized(serve=shards.gather):
            try:
                require_room_for_copies(trainable_parameters(shards))
                if self.mode == "auto":  # training may have frozen some layers since the last call
                    self.norms = self._norm_tracker.unfrozen(step, self._modules_set_by_train)
                return work()
            except Exception as error:
                raise_if_out_of_memory(error)
                raise

    def _modules_set_by_train(self) -> set[nn.Module]:
        with self._isolate(False):
            return modules_set_by_train(self.model)

    @contextmanager
    def _running(self, mode: str | None = None) -> Iterator[Passes]:
        """Yield the passes of the open isolation, or open one on all ranks."""
        if self._passes is not None:
            assert mode is None or self._passes.training == (mode == "train")
            yield self._passes
            return
        training = mode == "train"
        if mode is None:
            training = self.mode == "train" or self.loss_kind.train_only
        with self._isolate(training) as passes:
            if mode is None and self.mode == "auto":
                passes.norms = self.norms
                if training:
                    switch_off_noise(self.model)
            copy_from_first_rank(self.ranks, passes.isolated.copies)
            self._passes = passes
            try:
                yield passes
            finally:
                self._passes = None

    @contextmanager
    def _isolate(self, training: bool) -> Iterator[Passes]:
        """Isolate the model on this rank. What the user trains in eval mode stays in it."""
        if self.model.training:
            self._kept_in_eval = {module for module in self.model.modules() if not module.training}
        examples = [part for part in self._parts if isinstance(part, Examples)]
        with isolated(
            self.model,
            ranks=self.ranks,
            in_training=lambda module: training and module not in self._kept_in_eval,
            data=[value for part in examples for value in (part.dataset, part.collate)],
            functions=[self.loss_fn, self.metric],
            owned=self._generators,
        ) as model:
            train = self.data.get(TRAIN)
            yield Passes(model, self.loss_fn, self.loss_kind, training, self._progress, train)

    def _share_out(
        self, selections: Sequence[Selection], run: Callable[[int, Selection], _Result]
    ) -> list[_Result]:
        """Run each selection on one rank, and give all ranks all results, which must fit JSON."""
        owners = assign_ranks(selections, self.ranks.size)
        own = [index for index, owner in enumerate(owners) if owner == self.ranks.index]
        self._progress.plan(sum(len(selections[index].rows) for index in own))
        results = [run(index, selections[index]) for index in own]
        by_rank = [iter(found) for found in self.ranks.all_gather(results)]
        return [next(by_rank[owner]) for owner in owners]

    def _learn_from(self, passes: Passes) -> None:
        """Take the loss's form from the first rank that has seen its graph."""
        forms = [form for form in self.ranks.all_gather(passes.loss_form) if form is not None]
        self.loss_form = LossForm(*forms[0]) if forms else LossForm()
