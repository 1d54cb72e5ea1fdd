"""Runs the user's functions on some rows, one batch at a time: losses, metrics and gradients."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from gradgap._datasets.rows import Indices, Part, Rows, reading
from gradgap._datasets.sampling import first_row
from gradgap._devices import Placement, raise_if_out_of_memory, without_autocast
from gradgap._distributed.ranks import Ranks
from gradgap._errors import GradgapError, describe
from gradgap._evidence import TRAIN, Floats
from gradgap._isolation.isolation import Isolated
from gradgap._session.backward import Backward
from gradgap._session.batch_norm import Statistics
from gradgap._session.loss import Counting, Loss, LossFn, LossKind, read_loss
from gradgap._session.loss_form import LossForm, float_tensors, form_of
from gradgap._session.metric import Metric, read_metric
from gradgap._session.riders import Joined, Riders
from gradgap._session.sums.blocks import Layout, Sums
from gradgap._session.sums.chunk_sums import ChunkSums


@dataclass(frozen=True)
class Tally:
    """A summed loss, and how many examples or tokens it is over."""

    loss: float = 0.0
    count: float = 0.0
    bare: bool = False

    @classmethod
    def of(cls, loss: Loss, weight: float) -> "Tally":
        if loss.count == 0:
            return cls()
        return cls(loss.value.item() * loss.factor * weight, loss.count * weight, loss.bare)

    @property
    def mean(self) -> float:
        return self.loss / self.count if self.count else math.nan

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.loss + other.loss, self.count + other.count, self.bare or other.bare)


class Passes:
    """Forward and backward passes for one probe.

    With ``riders``, the layers in ``norms`` get their statistics from training rows.

    In each method, ``name`` is what errors call the data set. ``key`` seeds dropout and
    transforms, so that they do not depend on the rank or on earlier batches. Rows count by their
    data set's weights, if it has any.
    """

    def __init__(
        self,
        isolated: Isolated,
        loss_fn: LossFn,
        *,
        seed: int,
        kind: LossKind,
        norms: Sequence[torch.nn.Module] = (),
        riders: Riders | None = None,
        sums_on_host: bool = False,
    ) -> None:
        self._sums_on_host = sums_on_host
        self._isolated, self._loss_fn, self._seed = isolated, loss_fn, seed
        self._norms, self._riders = norms, riders if norms else None
        self.model, self.parameters = isolated.model, isolated.parameters
        self.layout = Layout(self.parameters)
        self.counting = Counting(kind)
        self._form: LossForm | None = None
        self._placement = Placement(isolated.device)
        self._backward = Backward(isolated, self.layout)
        self.leaves, self.places = self._backward.leaves, self._backward.places

    def sums(self, owners: Sequence[int], **options: Any) -> ChunkSums:
        """Empty ones for this model. A sketch's map is new in each probe, so errors pool away."""
        devices = [leaf.device for leaf in self.leaves]
        on_host = self._sums_on_host
        return ChunkSums(self.layout, devices, owners, seed=self._seed, on_host=on_host, **options)

    def add(
        self,
        sums: Sums,
        index: int,
        name: str,
        data: Rows,
        rows: Indices,
        batch_size: int,
        key: int,
        factor: float = 1.0,
    ) -> Tally:
        """Add the gradient of these rows' summed loss, times ``factor``, to one of the sums."""
        tally = Tally()
        for part, own, weight in _batches(data, rows, batch_size):
            found = None
            while found is None:
                found = self._add_batch(sums, index, part, own, name, key, factor * weight)
            if self._riders is not None:  # the loss that the user's own evaluation gives
                found = Tally.of(self.loss(part, own, name, key), factor * weight)
            tally += found
        return tally

    def tally(self, name: str, data: Rows, rows: Indices, batch_size: int, key: int) -> Tally:
        """These rows' summed loss. Gradients stay on, since the graph shows what a mean is over."""
        tally = Tally()
        for part, own, weight in _batches(data, rows, batch_size):
            tally += Tally.of(self.loss(part, own, name, key), weight)
        return tally

    def scores(
        self, metric: Metric, name: str, data: Rows, rows: Indices, batch_size: int
    ) -> Floats:
        """The metric of each of these rows, which must all be different."""
        found: dict[int, float] = {}
        for part, own in data.batches(rows, batch_size):
            batch = _at_least_two(own, batch_size)
            with torch.no_grad():
                result = self._call("metric", metric, part, batch, name, 0)
            values = read_metric(result, len(batch))[: len(own)]
            found.update(zip((first_row(data, part) + own).tolist(), values.tolist(), strict=True))
        return np.array([found[row] for row in rows.tolist()])

    def loss(
        self, part: Part, rows: Indices, name: str, key: int, statistics: Statistics | None = None
    ) -> Loss:
        def loss_fn(model: Any, batch: Any) -> Loss:
            with statistics.forward(recording=False) if statistics else nullcontext():
                loss = read_loss(self._loss_fn(model, batch), len(rows))
            if self._form is None and loss.value.requires_grad:
                self._form = form_of(loss.value, batch)
            return loss

        return self.counting.read(self._call("loss_fn", loss_fn, part, rows, name, key), len(rows))

    def input_size(self, name: str, data: Rows, rows: Indices, batch_size: int) -> float:
        """The sum of the squares of these rows' floating-point values. The model does not run."""
        total = 0.0
        for part, own in data.batches(rows, batch_size):
            floats = float_tensors(self._read(part, own, name, 0))
            total += sum(float(values.float().square().sum()) for values in floats)
        return total

    def agreed_form(self, ranks: Ranks) -> LossForm:
        """That of the first loss, on the first rank that has run one."""
        told = [form for form in ranks.all_gather(self._form) if form is not None]
        return LossForm(*told[0]) if told else LossForm()

    def without_autocast(self) -> AbstractContextManager[None]:
        return without_autocast(self._isolated.device)

    def _add_batch(
        self, sums: Sums, index: int, part: Part, rows: Indices, name: str, key: int, weight: float
    ) -> Tally | None:
        """``None`` if the batch must be run again, at a smaller scale."""
        statistics = None if self._riders is None else Statistics(self._norms)
        with statistics.installed() if statistics else nullcontext():
            if statistics is not None and statistics.needs_riders:
                self._ride(statistics, self._seed_of(rows, key))
            loss = self.loss(part, rows, name, key, statistics)
            if loss.count and not self._backward.add(sums, index, loss, weight):
                return None
        return Tally.of(loss, weight)

    def _ride(self, statistics: Statistics, seed: int) -> None:
        """Each batch has training rows of its own, so that their noise shows in the intervals."""
        assert self._riders is not None
        riders, generator = self._riders, np.random.default_rng(seed)

        def loss_fn(model: Any, batch: Any) -> None:
            with statistics.forward(recording=True):
                self._loss_fn(model, batch)

        for turn in range(riders.passes):
            part, rows = riders.draw(generator)
            with torch.set_grad_enabled(turn == 0):
                self._call("loss_fn", loss_fn, part, rows, TRAIN, seed)

    def _seed_of(self, rows: Indices, key: int) -> int:
        return hash((self._seed, key, int(rows[0]))) % 2**62

    def _read(self, part: Part | Joined, rows: Indices, name: str, key: int) -> Any:
        self._isolated.rewind()
        self._isolated.generators.seed_all(self._seed_of(rows, key))
        with reading(name):
            return part.batch(rows)

    def _call(
        self,
        label: str,
        function: Callable[[Any, Any], Any],
        part: Part | Joined,
        rows: Indices,
        name: str,
        key: int,
    ) -> Any:
        read = partial(self._read, part, rows, name, key)
        try:
            with self._isolated.gathering.saving():
                return self._placement.call(partial(function, self.model), read)
        except Exception as error:
            raise_if_out_of_memory(error)
            if isinstance(error, GradgapError):  # from one of our guards or callbacks
                raise
            raise GradgapError(
                f"{label} raised {describe(error)} (on a batch of {len(rows)} from {name}). It is "
                f"called as {label}(model, batch); check it on such a batch."
            ) from error


def _batches(data: Rows, rows: Indices, batch_size: int) -> Iterator[tuple[Part, Indices, float]]:
    """Each with the weight of its rows. A batch has one loss, so its rows must weigh the same."""
    weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
    for weight in np.unique(weights).tolist():
        for part, own in data.batches(rows[weights == weight], batch_size):
            batch = _at_least_two(own, batch_size)
            yield part, batch, weight * len(own) / len(batch)


def _at_least_two(rows: Indices, batch_size: int) -> Indices:
    """BatchNorm refuses a lone row, and squeeze() misreads it. Twice the row has its mean."""
    return rows.repeat(2) if len(rows) == 1 < batch_size else rows
