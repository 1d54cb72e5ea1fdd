"""One probe from end to end: draw the chunks, take their gradients, hand over the Gram matrix."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from torch import nn

from gradgap._errors import GradgapError
from gradgap._evidence import BLOCKS, CONTROL, Contrast, Evidence, Floats, Sample
from gradgap._probe.forms import as_rows
from gradgap._probe.generators import owned_generators
from gradgap._probe.gradients import Passes, Tally
from gradgap._probe.isolation import isolated
from gradgap._probe.loss import LossFn
from gradgap._probe.loss_check import LossKind, check_loss
from gradgap._probe.models import model_notes, probed_module, require_trainable
from gradgap._probe.overlap import overlap_notes
from gradgap._probe.rows import Indices
from gradgap._probe.sampling import Chunk, Sampler, derived_seed
from gradgap._probe.vectors import Vectors

_BATCH_SIZE = 64
"""Where neither the user nor a loader names one."""

_SIZE_UNKNOWN = (
    "A stream was cut short by its limit, so its size is unknown. UDDR and the gap take the "
    "training and held-out data to be equally large. The cosine does not depend on that."
)


class NotFinite(GradgapError):
    """The input is sound, but this sample at these weights gives no finite numbers."""


class NotReady(GradgapError):
    """The model cannot be probed until training has begun."""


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
    ) -> None:
        self._model = probed_module(model)
        if not callable(loss_fn):
            raise GradgapError(
                f"loss_fn is a {type(loss_fn).__name__}. Pass a function loss_fn(model, batch)."
            )
        self._loss_fn, self._samples, self._mode, self._seed = loss_fn, samples, mode, seed
        self._data = {
            name: as_rows(given, name, derived_seed(seed, name, "stream"))
            for name, given in data.items()
        }
        self._sampler = Sampler(self._data, samples=samples, seed=seed)
        own_sizes = [rows.batch_size for rows in self._data.values() if rows.batch_size]
        self.batch_size = batch_size or min(own_sizes, default=_BATCH_SIZE)
        self.rows = {name: len(rows) for name, rows in self._data.items()}

        parts = [part for rows in self._data.values() for part in rows.parts]
        self._owned = owned_generators(*parts, loss_fn) + owned_generators(*self._model.modules())
        self._kept_in_eval: set[nn.Module] = set()
        self._loss_kind: LossKind | None = None
        self._notes = [
            *(note for rows in self._data.values() for note in rows.notes),
            *overlap_notes(self._data),
            *model_notes(self._model, mode),
        ]
        if not all(rows.complete for name, rows in self._data.items() if name != CONTROL):
            self._notes.append(_SIZE_UNKNOWN)

    @property
    def notes(self) -> tuple[str, ...]:
        """What the user should know in order to read the results."""
        return (*self._notes, *(self._loss_kind.notes if self._loss_kind else ()))

    def probe(self, step: int) -> Evidence:
        require_trainable(self._model)
        if any(map(nn.parameter.is_lazy, [*self._model.parameters(), *self._model.buffers()])):
            raise NotReady(
                "The model has lazy parameters, and creating them here would change your run. "
                "Call the model once on a batch first."
            )
        if self._model.training:
            self._kept_in_eval = {module for module in self._model.modules() if not module.training}
        if self._loss_kind is None:
            seed = derived_seed(self._seed, "check", step)
            with self._isolated(seed):
                self._loss_kind = check_loss(
                    Passes(self._model, self._loss_fn),
                    self._data["train"],
                    most_rows=min(self.batch_size, self._samples or self.batch_size),
                    mode=self._mode,
                    seed=seed,
                )
        with self._isolated(derived_seed(self._seed, "probe", step)):
            return self._evidence(self._sampler.draw(step))

    def _isolated(self, seed: int) -> AbstractContextManager[None]:
        def in_training(module: nn.Module) -> bool:
            return self._mode == "train" and module not in self._kept_in_eval

        return isolated(self._model, in_training=in_training, owned=self._owned, seed=seed)

    def _evidence(self, chunks: Mapping[str, list[Chunk]]) -> Evidence:
        """Each chunk gets a vector. One that the test uses only in part gets a second, for that."""
        flat = [(name, chunk) for name in chunks for chunk in chunks[name]]
        partly_tested = [
            i for i, (_, chunk) in enumerate(flat) if 0 < chunk.tested < len(chunk.rows)
        ]
        spare = {index: len(flat) + place for place, index in enumerate(partly_tested)}
        summed = self._loss_kind is not None and self._loss_kind.summed
        passes = Passes(self._model, self._loss_fn, summed=summed)
        vectors = Vectors(passes.parameters, len(flat) + len(spare))
        tallies = [Tally()] * (len(flat) + len(spare))

        def add(index: int, name: str, rows: Indices) -> None:
            tallies[index] += passes.add(
                vectors, index, name, self._data[name], rows, self.batch_size
            )
            if not np.isfinite(tallies[index].loss):
                raise NotFinite(
                    f"The loss on {name} is {tallies[index].loss}, which is not finite."
                )

        for index, (name, chunk) in enumerate(flat):
            done = 0
            if index in spare:
                add(spare[index], name, chunk.rows[: chunk.tested])
                # With batch statistics on, the few rows left over would make a poor batch.
                if self._mode == "eval":
                    vectors.copy(spare[index], index)
                    tallies[index], done = tallies[spare[index]], chunk.tested
            add(index, name, chunk.rows[done:])

        gram = vectors.gram()
        if not np.isfinite(gram).all():
            name = flat[int(np.argmin(np.isfinite(np.diag(gram)[: len(flat)])))][0]
            raise NotFinite(f"The gradient on {name} is not finite (NaN or infinite).")
        samples = {
            name: self._sample(name, chunks[name], tallies[BLOCKS * place : BLOCKS * (place + 1)])
            for place, name in enumerate(chunks)
        }
        tested = [spare.get(index, index) for index, (_, chunk) in enumerate(flat) if chunk.tested]
        contrast = None
        if tested:
            contrast = Contrast(gram[np.ix_(tested, tested)], _means([tallies[i] for i in tested]))
        return Evidence(samples, gram[: len(flat), : len(flat)].copy(), contrast)

    def _sample(self, name: str, chunks: list[Chunk], tallies: list[Tally]) -> Sample:
        if not any(tally.count for tally in tallies):
            raise NotFinite(
                f"Every count that loss_fn returned on {name} is 0, so its mean loss is undefined."
            )
        return Sample(
            rows=self.rows[name],
            drawn=np.array([len(chunk.rows) for chunk in chunks], dtype=float),
            counts=np.array([tally.count for tally in tallies]),
            loss_sums=np.array([tally.loss for tally in tallies]),
            complete=self._data[name].complete,
        )


def _means(tallies: list[Tally]) -> Floats:
    """Each chunk's mean loss. One with no token takes the mean of all, which favours no side."""
    total = sum(tallies, Tally())
    neutral = total.loss / total.count if total.count else 0.0
    return np.array([tally.loss / tally.count if tally.count else neutral for tally in tallies])
