"""One probe from end to end: draw the chunks, take their gradients, hand over the Gram matrix."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import astuple, replace
from functools import partial
from typing import Any

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from gradgap._errors import GradgapError
from gradgap._evidence import CONTROL, HELD_OUT, TRAIN, Evidence
from gradgap._probe.collection import collect
from gradgap._probe.data_sets import default_batch_size, read_data_sets
from gradgap._probe.gradients import Passes
from gradgap._probe.layers import Layering
from gradgap._probe.loss import LossFn, require_function
from gradgap._probe.loss_check import LossKind, check_loss
from gradgap._probe.members import Chunks, Members
from gradgap._probe.models import Wrapped, merged_notes, model_notes, trainable
from gradgap._probe.optimizers import Stepper, UnknownOptimizer
from gradgap._probe.overlap import overlap_notes
from gradgap._probe.ranks import likeness
from gradgap._probe.ranks.shards import Shards, is_sharded
from gradgap._probe.ranks.team import Team
from gradgap._probe.room import require_room
from gradgap._probe.sampling import Sampler, derived_seed
from gradgap._probe.sandbox import Sandbox
from gradgap._probe.sums.chunk_sums import is_large

_SIZE_UNKNOWN = (
    "A stream was cut short by its limit, so its size is unknown. UDDR and the gap take the "
    "training and held-out data to be equally large. The cosine does not depend on that."
)

_UPDATE_NOT_FINITE = (
    "The optimizer's update is not finite (NaN or infinite), so only the gradients are measured."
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
        team: Team | None = None,
    ) -> None:
        self._model, self._team = Wrapped(model).model, team or Team()
        require_function(loss_fn)
        self._stepper: Stepper | None = None
        self._notes: list[str] = []
        try:
            self._stepper = None if optimizer is None else Stepper(optimizer, self._model)
        except UnknownOptimizer as error:
            self._notes.append(str(error))
        self._loss_fn, self._mode, self._seed = loss_fn, mode, seed
        self._data = read_data_sets(data, seed)
        self._sampler = Sampler(self._data, samples=samples, seed=seed)
        self.layering = Layering(self._model, layers)
        self.members = Members(self._data, self._sampler)
        self.batch_size = batch_size or default_batch_size(self._data.values())
        self.rows = {name: len(rows) for name, rows in self._data.items()}

        # The check reads training rows only, so a held-out loader's small batches do not bind it.
        check_rows = batch_size or default_batch_size([self._data[TRAIN]])
        self._check_rows = min(check_rows, samples or check_rows)
        self._all_drawn = samples is None or samples >= self.rows[TRAIN]
        self._sandbox = Sandbox(self._model, loss_fn, self._data.values())
        self._loss_kind: LossKind | None = None
        self._changing: list[str] = []
        self._notes += [
            *(note for rows in self._data.values() for note in rows.notes),
            *self._sampler.notes,
            *self.members.notes,
            *overlap_notes(self._data),
            *model_notes(self._model, mode),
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
        return (*self._notes, *(self._loss_kind.notes if self._loss_kind else ()), *self._changing)

    def difference(self) -> str | None:
        """What the team's ranks hold differently, so that they cannot share a probe."""
        team, shards = self._team, Shards(self._model)
        outlines = {
            "models": likeness.model_mark(shards),
            "optimizers": self._stepper and self._stepper.outline(shards.parameters()),
        }
        for name, outline in outlines.items():
            if len(set(team.exchange(outline))) > 1:
                return name
        try:
            trainable(shards)
        except GradgapError:  # the probe will say so
            return None
        with self._sandbox.isolated("eval", shards, team) as model:
            likeness.mirror(team, model.copies)
            # Under FSDP2 the ranks cannot have mistaken each other's calls, so the loss is not run.
            loss_fn = None if team.needed else self._loss_fn
            marks = likeness.marks(model, self._data, loss_fn, self._seed, self.batch_size)
        return next((n for n in marks if not likeness.alike(team.exchange(marks[n]))), None)

    def probe(self, step: int, checked: Callable[[], None] | None = None) -> Evidence:
        """All ranks of the team call this together, and get the same evidence or the same error."""
        team, shards = self._team, Shards(self._model)
        if team.needed and team.size == 1:
            raise GradgapError(
                f"The model is sharded, so a probe needs all its ranks, but {team.lost}. "
                "Every rank must make the same calls of gradgap, at the same steps."
            )
        with team.together(serve=shards.gather):
            chunks = self._sampler.draw(step) | self.members.draw(step)
            require_room(
                sum(
                    p.numel() * p.itemsize
                    for p in trainable(shards)
                    if p.is_cpu and not is_sharded(p)
                ),
                "Copies of the trainable parameters",
                "measure on a machine with more memory",
            )
            if self._loss_kind is None:
                self._loss_kind = self._check_loss(shards, step)
            summed = self._loss_kind is not None and self._loss_kind.summed
            if checked is not None:
                checked()
            layers = self.layering.of_trainable()
            with self._sandbox.isolated(self._mode, shards, team) as model:
                likeness.mirror(team, model.copies)
                seed = derived_seed(self._seed, "probe", step)
                passes = Passes(model, self._loss_fn, seed=seed, summed=summed)
                evidence, unused, notes = self._gather(passes, chunks, layers)
            self._changing = [
                *merged_notes(self._model, unused),
                *(self._stepper.notes(summed=summed) if self._stepper else ()),
                *([_UPDATE_NOT_FINITE] if self._stepper and evidence.slopes is None else ()),
                *notes,
            ]
        return evidence

    def _gather(
        self, passes: Passes, chunks: Chunks, layers: Sequence[str]
    ) -> tuple[Evidence, Sequence[nn.Parameter], list[str]]:
        """The evidence, the parameters that got no gradient, and why any member has no result."""
        run = partial(
            collect,
            passes,
            self._data | self.members.data,
            team=self._team,
            batch_size=self.batch_size,
            mode=self._mode,
        )
        whole = {name: chunks[name] for name in self._data}
        collected = run(whole, stepper=self._stepper, layers=layers, strict=True)
        tested = (HELD_OUT, CONTROL) if CONTROL in whole else ()
        evidence = collected.evidence({name: name for name in whole}, tested)
        members, notes = self.members.measure(chunks, run, frugal=is_large(passes.layout))
        evidence = replace(evidence, groups=members[HELD_OUT], sources=members[TRAIN])
        return evidence, collected.unused, notes

    def _check_loss(self, shards: Shards, step: int) -> LossKind | None:
        """On the first rank, which tells the others."""
        kind, seed = None, derived_seed(self._seed, "check", step)
        if self._team.place == 0:
            kind = check_loss(
                self._trial(shards, seed),
                self._data[TRAIN],
                most_rows=self._check_rows,
                mode=self._mode,
                all_drawn=self._all_drawn,
                seed=seed,
            )
        told = self._team.exchange(kind and astuple(kind))[0]
        return None if told is None else LossKind(told[0], tuple(told[1]))

    def _trial(self, shards: Shards, seed: int) -> Callable[..., AbstractContextManager[Passes]]:
        return partial(self._sandbox.trial, seed=seed, shards=shards, team=self._team)
