"""``Mixer``: the sampler that users put into their training loader."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch.utils.data import Sampler

from gradgap._datasets import as_rows, derived_seed, overlap_notes
from gradgap._distributed import world_size
from gradgap._errors import GradgapError, warn
from gradgap._evidence import TRAIN
from gradgap._isolation import uncompiled
from gradgap._options import given_batch_size, one_of, require_loss_fn, whole_number
from gradgap._remedies.mixer.row_stream import EpochProgress, RowStream
from gradgap._remedies.mixer.sources import concatenate, read_sources
from gradgap._remedies.mixer.state import MixerState, read_state
from gradgap._remedies.mixer.update import TARGET, SourceCosines, UpdateRule
from gradgap._report.card import Card
from gradgap._report.mixer import TARGET_OVERLAP, mixer_card, unusable_gradient_note
from gradgap._session import MODES, LossFn


class Mixer(Sampler[int]):
    """A sampler that draws more from the sources whose gradients help a small target set.

    The sources start with equal weights. Every few steps, those whose gradient has a higher cosine
    with the target set's gain weight. The model is thus fitted to the target set, so score it on
    other rows.

    Args:
        model: the module that is being trained. The Mixer's passes leave it as it was.
        loss_fn: ``loss_fn(model, batch)``, as for ``measure``.
        train: the sources by name. Each is a map-style dataset, a list, columns or a DataLoader.
        target: rows like those on which the model must do well, in any form of data.
        every: optimizer steps between updates of the weights.
        rate: about how far an update moves the logarithm of a weight.
        decay: the share of that logarithm that an update forgets, which pulls toward equal weights.
        floor: each source keeps at least this share of an equal weight.
        samples: rows per source in an update, or ``"all"``. The target gives four times as many.
        batch_size: the most rows in one of the Mixer's forward passes.
        mode: the model's mode in those passes, as for ``measure``.
        seed: the seed of the Mixer's own random numbers.

    >>> import torch
    >>> x, model = torch.randn(300, 4), torch.nn.Linear(4, 1)
    >>> y = x.sum(dim=1, keepdim=True)
    >>> def loss_fn(model, batch):
    ...     return torch.nn.functional.mse_loss(model(batch[0]), batch[1])
    >>> sources = {"right": (x[:128], y[:128]), "wrong": (x[128:256], -y[128:256])}
    >>> mixer = Mixer(model, loss_fn, train=sources, target=(x[256:], y[256:]))
    >>> optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    >>> for batch in torch.utils.data.DataLoader(mixer.dataset, batch_size=4, sampler=mixer):
    ...     optimizer.zero_grad()
    ...     loss_fn(model, batch).backward()
    ...     optimizer.step()
    ...     mixer.step()
    >>> mixer.weights["right"] > 0.7
    True
    """

    @uncompiled
    def __init__(
        self,
        model: Any,
        loss_fn: LossFn,
        *,
        train: Mapping[Any, Any],
        target: Any,
        every: int = 10,
        rate: float = UpdateRule.rate,
        decay: float = UpdateRule.decay,
        floor: float = UpdateRule.floor,
        samples: int | str = 64,
        batch_size: int | None = None,
        mode: str = "auto",
        seed: int = 0,
    ) -> None:
        _require_one_process()
        require_loss_fn(loss_fn)
        batch_size = given_batch_size(batch_size)
        self._every = whole_number("every", every, least=1)
        seed = whole_number("seed", seed, least=0)
        self._rule = UpdateRule(rate, decay, floor)

        sources = read_sources(train)
        target_rows = as_rows(target, TARGET, derived_seed(seed, "stream"))
        self.dataset = concatenate(sources)
        """The sources end to end, which is what the Mixer's row numbers refer to."""
        self._keys = list(train)  # as the user gave them, which need not be strings
        self._sizes = {name: len(source) for name, source in sources.members.items()}
        self._cosines = SourceCosines(
            model,
            loss_fn,
            sources,
            target_rows,
            samples=whole_number("samples", samples, least=1, word="all"),
            batch_size=batch_size,
            mode=one_of("mode", mode, *MODES),
        )
        self._stream = RowStream(list(self._sizes.values()), seed)
        self._step = 0
        self._steps_count_rows = False
        self._warned_of_gradient = False

        self._notes = [*sources.notes, *target_rows.notes]
        if overlap_notes({TRAIN: sources, TARGET: target_rows}):
            self._notes.append(TARGET_OVERLAP)
        for note in self._notes:
            warn(note)

    @property
    def weights(self) -> dict[Any, float]:
        """Each source's share of the rows that are drawn now."""
        return dict(zip(self._keys, self._stream.weights, strict=True))

    @property
    def epoch(self) -> int:
        """How many epochs are finished: the number of the one that a restored run goes on with."""
        return self._resume_point().number

    def __len__(self) -> int:
        """Return the number of rows in an epoch: as many as the sources hold together."""
        return len(self._stream)

    def __iter__(self) -> Iterator[int]:
        _require_one_process()
        return iter(self._stream)

    @uncompiled
    def step(self, *, rows: int | None = None) -> None:
        """Count an optimizer step, and update the weights if that is due. Call it after each one.

        ``rows`` is how many rows the step trained on. With it, a checkpoint also holds the rows
        that a loader's workers have fetched ahead.
        """
        if rows is not None:
            rows = whole_number("rows", rows, least=0)
        self._stream.mark_trained(rows)
        self._steps_count_rows = rows is not None
        self._step += 1
        if self._step % self._every == 0:
            self._update_weights()

    def state_dict(self) -> dict[str, Any]:
        """Return the state in plain values, which JSON and ``weights_only=True`` can load."""
        state = MixerState(
            sources=list(self._sizes.items()),
            seed=self._stream.seed,
            step=self._step,
            weights=self._stream.weights,
            taken=self._stream.taken,
            epoch=self._resume_point(),
        )
        return state.to_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a saved state. The next pass over the loader gives the rest of its epoch."""
        state = read_state(state_dict, list(self._sizes.items()))
        self._stream.restore(state.weights, state.seed, state.taken, state.epoch)
        self._step = state.step

    def __str__(self) -> str:
        return self._card().text()

    def __repr__(self) -> str:
        return f"<Mixer of {len(self._sizes):,} sources at step {self._step:,}>"

    def _repr_html_(self) -> str:
        return self._card().html()

    def _card(self) -> Card:
        return mixer_card(self._step, self._sizes, self._stream.weights, self._notes)

    def _resume_point(self) -> EpochProgress:
        # Unless steps count their rows, it is unknown which rows were only prefetched.
        return self._stream.resume_point(repeat_prefetched=self._steps_count_rows)

    def _update_weights(self) -> None:
        weights = np.array(self._stream.weights)
        seed = derived_seed(self._stream.seed, "update", self._step)
        cosines = self._cosines.measure(weights, step=self._step, seed=seed)
        if cosines is None:
            self._warn_of_gradient(source=None)
            return
        self._stream.set_weights(self._rule.next_weights(weights, cosines).tolist())
        for name, cosine in zip(self._sizes, cosines, strict=True):
            if np.isnan(cosine):
                self._warn_of_gradient(source=name)

    def _warn_of_gradient(self, *, source: str | None) -> None:
        if self._warned_of_gradient:
            return
        self._warned_of_gradient = True
        note = unusable_gradient_note(self._step, source)
        self._notes.append(note)
        warn(note)


def _require_one_process() -> None:
    if (size := world_size()) > 1:
        raise GradgapError(
            f"A Mixer works in one process, and this job has {size}. Each would draw the same "
            "rows. Find the weights in a run with one process, and sample by mixer.weights here."
        )
