"""One probe from end to end: draw the chunks, take their gradients, hand over the Gram matrix."""

import gc
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from torch.nn.modules.batchnorm import _BatchNorm

from gradgap._datasets.data_sets import default_batch_size, read_data_sets
from gradgap._datasets.overlap import overlap_notes
from gradgap._datasets.sampling import Sampler, derived_seed
from gradgap._devices import raise_if_out_of_memory
from gradgap._distributed.ranks import Ranks
from gradgap._distributed.shards import Shards, is_sharded
from gradgap._errors import GradgapError, OutOfMemory
from gradgap._evidence import BLOCKS, CONTROL, HELD_OUT, TRAIN, Evidence
from gradgap._probe.collection import collect
from gradgap._probe.inspection import Inspection, inspect
from gradgap._probe.layers import Layering
from gradgap._probe.members import Members
from gradgap._probe.optimizers import Stepper, UnknownOptimizer
from gradgap._probe.outliers import Outliers, find_outliers
from gradgap._probe.pieces import Design
from gradgap._probe.scoring import Scorer, Settled
from gradgap._session import replicas
from gradgap._session.batch_sizes import BatchSizes
from gradgap._session.loss import LossFn, LossKind, require_function
from gradgap._session.memory_limit import require_room
from gradgap._session.metric import Metric, metric_name
from gradgap._session.models import Wrapped, merged_notes, trainable
from gradgap._session.modes import Mode
from gradgap._session.passes import Passes
from gradgap._session.riders import Riders
from gradgap._session.sandbox import Sandbox
from gradgap._session.sums.chunk_sums import is_large

_SIZE_UNKNOWN = (
    "A stream was cut short by its limit, so its size is unknown. UDDR and the gap take the "
    "training and held-out data to be equally large. The cosine does not depend on that."
)

_UPDATE_NOT_FINITE = (
    "The optimizer's update is not finite (NaN or infinite), so only the gradients are measured."
)

_SUMMED_UPDATE = (
    "With a summed loss, the optimizer's update depends on how large training's batches are and "
    "on any scaling in your loop, so only the gradients are measured. Return the mean to get it."
)

_COUPLED = (
    "The loss of a batch is not the mean of its examples' losses, so these numbers depend on "
    "batch_size. They are for batches of {:,} rows. To measure what training follows, pass its "
    "DataLoader as train, or its batch size as batch_size."
)


class Prober:
    """Probes one model on fixed data sets. ``samples=None`` uses every row."""

    def __init__(
        self,
        model: Any,
        loss_fn: LossFn,
        data: Mapping[str, Any],
        *,
        samples: int | None,
        batch_size: int | None,
        mode: str,
        seed: int,
        layers: Any = None,
        optimizer: Any = None,
        metric: Metric | None = None,
        ranks: Ranks | None = None,
    ) -> None:
        self._model, self._ranks = Wrapped(model).model, ranks or Ranks()
        require_function(loss_fn)
        self._stepper: Stepper | None = None
        self._notes: list[str] = []
        try:
            self._stepper = None if optimizer is None else Stepper(optimizer, self._model)
        except UnknownOptimizer as error:
            self._notes.append(str(error))
        self._loss_fn, self._seed, self._samples = loss_fn, seed, samples
        self._metric, self.metric = metric, metric_name(metric)
        self._data = read_data_sets(data, seed)
        self._plan_samples(samples)
        self.layering = Layering(self._model, layers)
        self.rows = {name: len(rows) for name, rows in self._data.items()}

        self.sizes = BatchSizes(
            probe=batch_size or default_batch_size(self._data.values()),
            training=batch_size or default_batch_size([self._data[TRAIN]]),
            most=batch_size,
        )
        self._sandbox = Sandbox(self._model, loss_fn, self._data.values(), metric=metric)
        self._mode = Mode(mode, self._model, loss_fn, self._sandbox)
        self._inspection = Inspection(LossKind())
        self._outliers: dict[str, Outliers] | None = None
        self._changing: list[str] = []
        self._notes += [
            *(note for rows in self._data.values() for note in rows.notes),
            *self._sampler.notes,
            *self.members.notes,
            *overlap_notes(self._data, control_judged=True),
        ]
        if mode == "train" and any(isinstance(m, _BatchNorm) for m in self._model.modules()):
            self._notes += self.members.small_batch_notes(samples)
        if not all(rows.complete for name, rows in self._data.items() if name != CONTROL):
            self._notes.append(_SIZE_UNKNOWN)

    @property
    def optimizer(self) -> str | None:
        """The class of the optimizer that is followed."""
        return None if self._stepper is None else self._stepper.name

    @property
    def notes(self) -> tuple[str, ...]:
        """What the user should know in order to read the results."""
        kind, size = self._inspection.kind, self._coupled_batch
        as_in_training = size in (None, self._data[TRAIN].batch_size)
        coupled = [] if as_in_training else [_COUPLED.format(size)]
        return (*self._notes, *kind.notes, *coupled, *self._mode.notes, *self._changing)

    @property
    def draws_every_row(self) -> bool:
        """Whether every probe has all the rows that a thorough one would."""
        return self._samples is None or self._samples >= max(self.rows.values())

    def difference(self) -> str | None:
        """What the team's ranks hold differently, so that they cannot share a probe."""
        ranks, shards = self._ranks, Shards(self._model)
        outlines = {
            "models": replicas.model_mark(shards),
            "optimizers": self._stepper and self._stepper.outline(shards.parameters()),
        }
        for name, outline in outlines.items():
            if len(set(ranks.all_gather(outline))) > 1:
                return name
        try:
            trainable(shards)
        except GradgapError:  # the probe will say so
            return None
        with self._sandbox.isolated("eval", shards, ranks) as model:
            replicas.mirror(ranks, model.copies)
            # Under FSDP2 the ranks cannot have mistaken each other's calls, so the loss is not run.
            loss_fn = None if ranks.sharded else self._loss_fn
            marks = replicas.marks(model, self._data, loss_fn, self._seed, self.sizes.probe)
        return next((n for n in marks if not replicas.alike(ranks.all_gather(marks[n]))), None)

    def probe(
        self,
        step: int,
        checked: Callable[[], None] | None = None,
        settled: Settled | None = None,
    ) -> Evidence:
        """All ranks of the team call this together, and get the same evidence or the same error.

        ``checked`` is called between the checks, which few probes make, and the probe proper.
        With ``settled``, the probe is thorough: it scores enough rows for a headline.
        """
        ranks = self._ranks
        if ranks.sharded and ranks.size == 1:
            raise GradgapError(
                f"The model is sharded, so a probe needs all its ranks, but {ranks.disconnect_reason}. "
                "Every rank must make the same calls of gradgap, at the same steps."
            )
        sizes, on_host = self.sizes, self._sandbox.sums_on_host
        while True:
            try:
                return self._attempt(step, checked, settled)
            except OutOfMemory:
                if halved := self.sizes.halved():
                    self.sizes = halved
                elif not self._sandbox.sums_on_host:
                    self.sizes, self._sandbox.sums_on_host = sizes, True
                else:  # nothing has helped, so the next probe starts afresh
                    self.sizes, self._sandbox.sums_on_host = sizes, on_host
                    raise
            gc.collect()  # the failed pass's graph

    def _attempt(
        self, step: int, checked: Callable[[], None] | None, settled: Settled | None
    ) -> Evidence:
        shards = Shards(self._model)
        with self._ranks.synchronized(serve=shards.gather):
            try:
                self._prepare(step, shards, thorough=settled is not None)
                if checked is not None:
                    checked()
                evidence = self._gradients(step, shards)
                return self._scored(evidence, shards, settled)
            except Exception as error:
                raise_if_out_of_memory(error)
                raise

    def _plan_samples(self, samples: int | None) -> None:
        self._sampler = Sampler(self._data, samples=samples, seed=self._seed)
        self.members = Members(self._data, self._sampler)

    @property
    def _coupled_batch(self) -> int | None:
        """The size of training's batches, if the loss depends on it."""
        return self.sizes.of_training_rows if self._inspection.kind.coupled else None

    def _adopt(self, inspection: Inspection) -> None:
        self._inspection = inspection
        if self._samples is not None and self._coupled_batch is not None:
            self._plan_samples(max(self._samples, BLOCKS * self._coupled_batch))

    def _prepare(self, step: int, shards: Shards, *, thorough: bool) -> None:
        ranks = self._ranks
        on_host = (p for p in trainable(shards) if p.is_cpu and not is_sharded(p))
        require_room(
            sum(p.numel() * p.itemsize for p in on_host),
            "Copies of the trainable parameters",
            "measure on a machine with more memory",
        )
        self._mode.look(step, shards, ranks)
        if not self._inspection.complete:
            rows = self.sizes.of_training_rows
            found = inspect(
                self._sandbox,
                self._mode,
                self._data,
                self.members,
                check_rows=min(rows, self._samples or rows),
                batch_size=self.sizes.probe,
                seed=derived_seed(self._seed, "check", step),
                shards=shards,
                ranks=ranks,
            )
            self._adopt(found)
        if self._outliers is None or thorough:
            self._outliers = self._find_outliers(shards)

    def _find_outliers(self, shards: Shards) -> dict[str, Outliers]:
        """Only where a row's loss is its own."""
        samples, kind, ranks = self._samples, self._inspection.kind, self._ranks
        if samples is None or self.draws_every_row or kind.coupled or self._mode.name == "train":
            return {}
        seed = derived_seed(self._seed, "outliers")
        options: dict[str, Any] = {"samples": samples, "batch_size": self.sizes.probe, "seed": seed}
        with self._mode.passes(kind, seed=seed, shards=shards, ranks=ranks) as passes:
            found = {
                name: find_outliers(passes, name, rows, ranks=ranks, **options)
                for name, rows in self._data.items()
                if len(rows) > samples
            }
        return {name: outliers for name, outliers in found.items() if outliers is not None}

    def _gradients(self, step: int, shards: Shards) -> Evidence:
        ranks, kind = self._ranks, self._inspection.kind
        seed = derived_seed(self._seed, "probe", step)
        every_row = self._samples is None or self._samples >= self.rows[TRAIN]
        riders = Riders(self._data[TRAIN], self.sizes.most, steady=every_row)
        layers = self.layering.of_trainable()  # in isolation, FSDP2's parameters are out of sight
        with self._mode.passes(
            kind, seed=seed, shards=shards, ranks=ranks, riders=riders
        ) as passes:
            evidence = self._gather(passes, step, seed, layers)
        if not any(ranks.all_gather(passes.counting.mixed)):
            return evidence
        # These rows have shown what those of the check did not.
        self._adopt(replace(self._inspection, kind=replace(kind, by_rows=True, coupled=True)))
        self._outliers = {}
        return self._gradients(step, shards)

    def _gather(self, passes: Passes, step: int, seed: int, layers: list[str]) -> Evidence:
        data, outliers = self._data | self.members.data, self._outliers or {}
        design = Design(
            seed,
            own_statistics=self._mode.name == "train",
            coupled_batch=self._coupled_batch,
            random=set(data) if self._mode.norms else self._inspection.random,
            outliers=outliers | self.members.outliers(outliers),
        )
        batch_size = self._coupled_batch or self.sizes.probe
        run = partial(
            collect, passes, data, ranks=self._ranks, batch_size=batch_size, design=design
        )
        chunks = self._sampler.draw(step)
        stepper = None if self._inspection.kind.summed else self._stepper
        collected = run(chunks, stepper=stepper, layers=layers, strict=True)
        tested = (HELD_OUT, CONTROL) if CONTROL in chunks else ()
        evidence = collected.evidence({name: name for name in chunks}, tested)
        scores = {name: collected.scores(name) for name in tested}
        # A coupled loss compares only in batches of one size, so each group needs its own control.
        control = None if self._coupled_batch else scores.get(CONTROL)
        chunks_of_all = chunks | self.members.draw(step)
        members, notes = self.members.measure(
            chunks_of_all, run, control, frugal=is_large(passes.layout)
        )
        self._changing = [
            *merged_notes(self._model, collected.unused),
            *(stepper.notes() if stepper else ()),
            *([_SUMMED_UPDATE] if self._stepper and not stepper else ()),
            *([_UPDATE_NOT_FINITE] if stepper and evidence.slopes is None else ()),
            *filter(None, map(collected.doubt, chunks)),
            *notes,
        ]
        return replace(
            evidence,
            groups=members[HELD_OUT],
            sources=members[TRAIN],
            scores=scores,
            control_fault=self._inspection.control_fault,
        )

    def _scored(self, evidence: Evidence, shards: Shards, settled: Settled | None) -> Evidence:
        """With the scores of the metric or, in a thorough probe, with the losses of more rows."""
        kind, ranks, seed = self._inspection.kind, self._ranks, derived_seed(self._seed, "scores")
        if self._metric is not None:
            opened = self._mode.evaluating(seed=seed, shards=shards, ranks=ranks)
        elif settled and CONTROL in self._data and not (kind.coupled or self.draws_every_row):
            opened = self._mode.passes(kind, seed=seed, shards=shards, ranks=ranks)
        else:
            return evidence
        with opened as passes:
            scorer = Scorer(passes, self._metric, self.sizes.probe, self._seed, ranks)
            return scorer.scored(evidence, self._data, self.members, self._samples, settled)
