"""The forward and backward passes of one isolation, a batch at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from gradgap._datasets import Examples, Indices, Rows, reading
from gradgap._devices import raise_if_out_of_memory
from gradgap._distributed import Ranks
from gradgap._errors import GradgapError, describe
from gradgap._evidence import TRAIN, Floats
from gradgap._isolation import Isolated
from gradgap._session import missing_labels
from gradgap._session.backward import Backward
from gradgap._session.batch_norm import ReferenceNorm, without_batch_statistics
from gradgap._session.consumers.layout import Layout
from gradgap._session.consumers.stream import Consumer, GradientStream
from gradgap._session.last_layer import (
    Vectors,
    layers_of,
    nearest_layers,
    recorded_calls,
    row_vectors,
)
from gradgap._session.loss import (
    BatchLoss,
    LossFn,
    LossKind,
    LossReader,
    LossTotal,
    Metric,
    read_loss,
    read_metric,
)
from gradgap._session.loss_form import LossForm, float_tensors, form_of
from gradgap._session.memory import MemoryPlan
from gradgap._session.placement import Placement
from gradgap._session.reference import Reference
from gradgap._session.row_losses import COUNTINGS, Counting, ReductionWatcher
from gradgap._session.selection import Batch, Selection, batch_seed

_Result = TypeVar("_Result")

KnownCountings = dict[tuple[int, int], Counting | None]
"""By a part's id and a batch's size: how the batch gives a loss per row. ``None`` if it cannot."""

# As a share of the range of a batch's losses. bfloat16 alone moves a loss by about half of this.
_ROW_LOSS_TOLERANCE = 0.02


@dataclass
class RowCounter:
    """Counts the rows that are planned and those that are done, for a progress display."""

    on_progress: Callable[[int, int], None] | None = None
    planned: int = 0
    done: int = 0

    def plan(self, rows: int) -> None:
        self.planned = self.done + rows

    def advance(self, rows: int) -> None:
        self.done += rows
        if self.on_progress is not None:
            self.on_progress(self.done, max(self.planned, self.done))


class Passes:
    """Runs an isolated model on this rank. Only ``Session`` and its check of the loss use it."""

    def __init__(
        self,
        isolated: Isolated,
        loss_fn: LossFn,
        kind: LossKind,
        training: bool,
        counter: RowCounter,
        train: Rows | None,
    ) -> None:
        self.isolated = isolated
        self.training = training
        self.loss_reader = LossReader(kind)
        self.loss_form: LossForm | None = None
        """What the first loss's graph has shown."""
        self.norms: Sequence[nn.Module] = ()
        """The layers whose statistics come from a reference batch, when gradients are taken."""
        self._loss_fn = loss_fn
        self._counter = counter
        self._train = train
        self._placement = Placement(isolated.device)

    @property
    def layout(self) -> Layout:
        return self._backward.layout

    def freeze_all_but(self, parameters: Sequence[nn.Parameter]) -> None:
        """Take gradients by these parameters alone, until the isolation ends. Call it first."""
        kept = set(map(id, parameters))
        for parameter in self.isolated.parameters:
            parameter.requires_grad_(id(parameter) in kept)
        self.isolated = replace(self.isolated, parameters=list(parameters))

    def stream(
        self, owners: Sequence[int], seed: int, ranks: Ranks, memory: MemoryPlan
    ) -> GradientStream:
        """Describe the gradients to come, for a consumer."""
        devices = list(dict.fromkeys(leaf.device for leaf in self._backward.leaves))
        return GradientStream(self.layout, devices, owners, seed, ranks, memory.sums_on_host)

    def add_gradient(
        self,
        consumer: Consumer,
        index: int,
        selection: Selection,
        batch_size: int,
        seed: int,
        reference: Reference | None = None,
    ) -> LossTotal:
        """Hand the gradients of a selection's batches to the consumer, and return its loss."""
        total = LossTotal()
        for batch, rows in selection.batches(batch_size, seed):
            receive = partial(consumer.add, index, rows)
            loss = None
            while loss is None:  # a float16 gradient may have to be taken again, at a smaller scale
                if reference is not None and self.norms:
                    loss = self._differentiate_with_reference(batch, receive, reference, seed)
                else:
                    loss = self._differentiate(self.batch_loss(batch), batch, receive)
            total += loss
            self._counter.advance(len(rows))
        return total

    def total_loss(self, selection: Selection, batch_size: int, seed: int) -> LossTotal:
        """Return the summed loss. Autograd stays on, since the graph shows what a mean is over."""
        total = LossTotal()
        for batch, rows in selection.batches(batch_size, seed):
            total += self.batch_loss(batch).total(batch.weight)
            self._counter.advance(len(rows))
        return total

    def row_metrics(
        self, metric: Metric, selection: Selection, batch_size: int, seed: int
    ) -> list[float]:
        """Return the metric of each row."""
        values: dict[int, float] = {}
        for batch, rows in _unweighted(selection).batches(batch_size, seed):
            with torch.no_grad():
                result = self.call(metric, batch, "metric")
            found = read_metric(result, len(batch.rows))[: len(rows)]
            values.update(zip(rows.tolist(), found.tolist(), strict=True))
            self._counter.advance(len(rows))
        return [values[row] for row in selection.rows.tolist()]

    def row_losses(
        self, selection: Selection, batch_size: int, seed: int, countings: KnownCountings
    ) -> list[float]:
        """Return the mean loss of each row. It is NaN for a row with nothing to count."""
        values: dict[int, float] = {}
        selection = _unweighted(selection)
        for batch, rows in selection.batches(batch_size, seed):
            found = self._losses_in_batch(batch, countings)
            if found is None:
                found = self._losses_of_lone_rows(selection, rows, batch_size, seed)
            values.update(zip(rows.tolist(), found.tolist(), strict=False))
            self._counter.advance(len(rows))
        return [values[row] for row in selection.rows.tolist()]

    def last_layers(self, batch: Batch) -> list[nn.Module]:
        """Return the layers that are nearest to the loss."""
        with recorded_calls(layers_of(self.isolated.model)) as calls:
            loss = self.batch_loss(batch)
        return nearest_layers(loss.value, calls)

    def row_vectors(
        self, layers: Sequence[nn.Module], selection: Selection, batch_size: int, seed: int
    ) -> tuple[Vectors, Vectors] | None:
        """Return each row's features and gradient at these layers, if they keep the rows apart."""
        features: dict[int, Vectors] = {}
        gradients: dict[int, Vectors] = {}
        for batch, rows in _unweighted(selection).batches(batch_size, seed):
            with recorded_calls(layers) as calls:
                loss = self.batch_loss(batch)
            found = row_vectors(loss.value, calls, len(batch.rows), seed)
            if found is None:
                return None
            features.update(zip(rows.tolist(), found[0], strict=False))
            gradients.update(zip(rows.tolist(), found[1], strict=False))
            self._counter.advance(len(rows))
        if len(set(map(len, features.values()))) > 1:  # some batches went through other layers
            return None
        order = selection.rows.tolist()
        return np.stack([features[row] for row in order]), np.stack([gradients[r] for r in order])

    def input_size(self, selection: Selection, batch_size: int, seed: int) -> float:
        """Return the sum of squares of the rows' floating-point values."""
        total = 0.0
        for batch, rows in _unweighted(selection).batches(batch_size, seed):
            for values in float_tensors(self._read(batch)):
                total += batch.weight * float(values.float().square().sum())
            self._counter.advance(len(rows))
        return total

    def batch_loss(self, batch: Batch, loss_fn: LossFn | None = None) -> BatchLoss:
        """Return the loss of a batch, by the session's ``loss_fn`` or a wrapper of it."""
        run = loss_fn or self._loss_fn

        def checked_loss(model: Any, values: Any) -> BatchLoss:
            loss = read_loss(run(model, values), len(batch.rows))
            if self.loss_form is None and loss.value.requires_grad:
                self.loss_form = form_of(loss.value, values)
            return loss

        loss = self.call(checked_loss, batch, "loss_fn")
        return self.loss_reader.counted(loss, len(batch.rows))

    def call(self, function: Callable[[Any, Any], _Result], batch: Batch, label: str) -> _Result:
        """Read the batch, move it to the model, and return ``function(model, batch)``."""
        try:
            with self.isolated.gathering.saving():
                return self._placement.call(
                    partial(function, self.isolated.model), partial(self._read, batch)
                )
        except Exception as error:
            raise_if_out_of_memory(error)
            lacking = self._what_is_lacking(batch)
            if lacking is not None:
                raise GradgapError(
                    f"{label} failed on a batch from {batch.name}, which {lacking}. "
                    f"{missing_labels.ADVICE} The failure was {describe(error)}"
                ) from error
            if isinstance(error, GradgapError):  # from one of our guards or callbacks
                raise
            raise GradgapError(
                f"{label} raised {describe(error)} (on a batch of {len(batch.rows)} from "
                f"{batch.name}). It is called as {label}(model, batch); check it on such a batch."
            ) from error

    @cached_property
    def _backward(self) -> Backward:
        return Backward(self.isolated)

    def _read(self, batch: Batch) -> Any:
        self.isolated.rewind()
        self.isolated.generators.seed_all(batch.seed)
        with reading(batch.name):
            return batch.part.batch(batch.rows)

    def _what_is_lacking(self, batch: Batch) -> str | None:
        """Say what the training batches have and this one lacks, which may be its labels."""
        if self._train is None or batch.name.startswith(TRAIN):
            return None
        part, rows = next(iter(self._train.batches(np.arange(2), 2)))
        try:
            training_batch = self._read(Batch(TRAIN, part, rows, batch.seed))
            return missing_labels.what_is_lacking(self._read(batch), training_batch)
        except GradgapError:  # reading is what has failed, and the caller says so
            return None

    def _losses_in_batch(self, batch: Batch, countings: KnownCountings) -> Floats | None:
        """Return each row's loss from one pass, or ``None`` if the rows must run alone."""
        size = len(batch.rows)
        shape = id(batch.part), size
        if shape in countings and countings[shape] is None:
            return None
        watcher = ReductionWatcher(size)
        loss = self.batch_loss(batch, watcher.watching(self._loss_fn))
        if loss.per_row is not None:
            return np.array(loss.per_row.tolist())
        if size == 1 or not loss.count:
            return np.full(size, loss.total(1.0).mean)
        if self.loss_reader.kind.coupled:  # a lone row has no loss to compare with
            found = watcher.row_losses(loss.mean(), "terms")
            return np.full(size, loss.total(1.0).mean) if found is None else found
        if shape not in countings:
            countings[shape] = self._true_counting(batch)
        counting = countings[shape]
        return None if counting is None else watcher.row_losses(loss.mean(), counting)

    def _true_counting(self, batch: Batch) -> Counting | None:
        """Return the counting under which a batch gives the losses that lone rows have."""
        size = len(batch.rows)
        if isinstance(batch.part, Examples):  # loaded once, since a transform may be random
            self.isolated.generators.seed_all(batch.seed)
            with reading(batch.name):
                fixed = batch.part.fixed(batch.rows)
            batch = replace(batch, part=fixed, rows=np.arange(size))
        watcher = ReductionWatcher(size)
        with without_batch_statistics():
            mean = self.batch_loss(batch, watcher.watching(self._loss_fn)).mean()
            for counting in COUNTINGS:
                found = watcher.row_losses(mean, counting)
                if found is not None and self._agrees_with_lone_rows(found, batch):
                    return counting
        return None

    def _agrees_with_lone_rows(self, losses: Floats, batch: Batch) -> bool:
        """Try the rows with the least, the middle and the greatest loss."""
        ranked = np.argsort(losses)[: np.isfinite(losses).sum()]
        if len(ranked) == 0:
            return False
        tolerance = _ROW_LOSS_TOLERANCE * (losses[ranked[-1]] - losses[ranked[0]])
        for position in ranked[[0, len(ranked) // 2, -1]]:
            # Twice, since BatchNorm refuses a lone row, and squeeze() misreads it.
            alone = replace(batch, rows=batch.rows[[position, position]])
            if not abs(self.batch_loss(alone).total(1.0).mean - losses[position]) < tolerance:
                return False
        return True

    def _losses_of_lone_rows(
        self, selection: Selection, rows: Indices, batch_size: int, seed: int
    ) -> Floats:
        means = []
        for row in rows[:, None]:
            ((batch, _),) = replace(selection, rows=row).batches(batch_size, seed)
            means.append(self.batch_loss(batch).total(1.0).mean)
        return np.array(means)

    def _differentiate(
        self, loss: BatchLoss, batch: Batch, receive: Callable[..., None]
    ) -> LossTotal | None:
        """Run the backward pass. Returns ``None`` if the batch must be run again."""
        if loss.count and not self._backward.run(loss, batch.weight, receive):
            return None
        return loss.total(batch.weight)

    def _differentiate_with_reference(
        self, batch: Batch, receive: Callable[..., None], reference: Reference, seed: int
    ) -> LossTotal | None:
        """Differentiate with BatchNorm's statistics taken from training rows.

        Each batch has a reference batch of its own, so that its noise shows in the intervals.
        """
        norm = ReferenceNorm(self.norms)
        with norm.installed():
            if norm.needs_reference:
                generator = np.random.default_rng(batch.seed)
                for number in range(reference.passes):
                    part, rows = reference.draw(generator)
                    training_rows = Batch(TRAIN, part, rows, batch_seed(seed, batch.seed, rows))
                    with torch.set_grad_enabled(number == 0):
                        self.call(norm.recording(self._loss_fn), training_rows, "loss_fn")
            loss = self.batch_loss(batch, norm.applying(self._loss_fn))
            if self._differentiate(loss, batch, receive) is None:
                return None
        del loss, norm  # their graphs are not needed beside the next one
        # The loss that is reported is the one that the user's own evaluation gives.
        return self.batch_loss(batch).total(batch.weight)


def _unweighted(selection: Selection) -> Selection:
    if selection.data.weights is not None:
        selection = replace(selection, data=replace(selection.data, weights=None))
    return replace(selection, weight=1.0)
