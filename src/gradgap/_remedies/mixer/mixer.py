"""The sampler that users hold."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch.utils.data import Sampler

from gradgap._datasets import as_rows, derived_seed, overlap_notes
from gradgap._distributed import world_size
from gradgap._errors import GradgapError, warn
from gradgap._isolation import uncompiled
from gradgap._options import given_batch_size, one_of, require_loss_fn, whole_number
from gradgap._remedies.mixer.cosines import Cosines
from gradgap._remedies.mixer.draws import Draws
from gradgap._remedies.mixer.rule import Rule
from gradgap._remedies.mixer.sources import joined, read_sources
from gradgap._remedies.mixer.state import State, read_state
from gradgap._report.card import Card
from gradgap._report.text import shortened
from gradgap._session import MODES, LossFn

_USED_UP = (
    "Steering uses up the target set: the model is fitted to it, though never trained on it. "
    "Score only on other rows."
)
_OVERLAP = (
    "The target set has rows in common with train, so a source gains weight for holding them, and "
    "not for helping on new rows. Take the target's rows out of the sources."
)


class Mixer(Sampler[int]):
    """A sampler that draws more from the sources whose gradients help a small target set.

    The sources start with equal weights. Steering uses up the target set, so score on other rows.

    Args:
        model: the module that is being trained. The Mixer's passes leave it as it was.
        loss_fn: ``loss_fn(model, batch)``, as for ``measure``.
        train: name → source. Each is a map-style dataset, a list, columns or a DataLoader.
        target: rows like those on which the model must do well, in any form of data.
        every: optimizer steps between updates of the weights.
        rate: about how far an update moves the logarithm of a weight.
        decay: the share of that logarithm that an update forgets, which pulls toward equal weights.
        floor: each source keeps at least this share of an equal weight.
        samples: rows per source in an update, or ``"all"``. The target gives four times as many.
        batch_size: the most rows in one of the Mixer's forward passes.
        mode: of the model in those passes, as for ``measure``.
        seed: of the Mixer's own random numbers.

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
        rate: float = Rule.rate,
        decay: float = Rule.decay,
        floor: float = Rule.floor,
        samples: int | str = 64,
        batch_size: int | None = None,
        mode: str = "auto",
        seed: int = 0,
    ) -> None:
        _require_one_process()
        require_loss_fn(loss_fn)
        batch_size = given_batch_size(batch_size)
        whole_number("every", every, least=1)
        whole_number("seed", seed, least=0)
        self._every, self._rule = int(every), Rule(rate, decay, floor)

        rows, aim = read_sources(train), as_rows(target, "target", derived_seed(seed, "stream"))
        self.dataset = joined(rows)
        """The sources end to end, which is what the Mixer's row numbers refer to."""
        self._names = list(train)
        self._sources = [(name, len(source)) for name, source in rows.members.items()]
        self._cosines = Cosines(
            model,
            loss_fn,
            rows,
            aim,
            samples=whole_number("samples", samples, least=1, word="all"),
            batch_size=batch_size,
            mode=one_of("mode", mode, *MODES),
        )
        sizes = [size for _, size in self._sources]
        self._draws = Draws(sizes, [1 / len(sizes)] * len(sizes), int(seed))
        self._step, self._counted, self._warned = 0, False, False

        overlap = [_OVERLAP] if overlap_notes({"train": rows, "target": aim}) else []
        self._notes = [*rows.notes, *aim.notes, *overlap]
        for note in self._notes:
            warn(note)

    @property
    def weights(self) -> dict[Any, float]:
        """Each source's share of the rows that are drawn now."""
        return dict(zip(self._names, self._draws.weights, strict=True))

    @property
    def epoch(self) -> int:
        """How many epochs are finished: the number of the one that a restored run goes on with."""
        return self._draws.remaining(counted=self._counted).number

    def __len__(self) -> int:
        """The rows in an epoch, which are as many as the sources hold together."""
        return self._draws.length

    def __iter__(self) -> Iterator[int]:
        _require_one_process()
        return iter(self._draws)

    @uncompiled
    def step(self, *, rows: int | None = None) -> None:
        """Call after each optimizer step. Every so often, it updates the weights.

        ``rows`` is how many rows the step trained on. With it, a checkpoint also holds the rows
        that a loader's workers have fetched ahead.
        """
        self._draws.trained(None if rows is None else whole_number("rows", rows, least=0))
        self._step, self._counted = self._step + 1, rows is not None
        if self._step % self._every:
            return
        seed = derived_seed(self._draws.seed, "update", self._step)
        cosines = self._cosines.at(self._step, seed, np.array(self._draws.weights))
        if cosines is not None:
            self._draws.weigh(self._rule.updated(np.array(self._draws.weights), cosines).tolist())
        if not self._warned and (cosines is None or np.isnan(cosines).any()):
            self._warned = True
            self._warn_of(None if cosines is None else int(np.isnan(cosines).argmax()))

    def state_dict(self) -> dict[str, Any]:
        """Plain values, which JSON and ``torch.load(weights_only=True)`` can hold."""
        draws, epoch = self._draws, self._draws.remaining(counted=self._counted)
        state = State(self._sources, draws.seed, self._step, draws.weights, draws.taken, epoch)
        return state.to_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from there. The next pass over the loader gives the rest of that epoch."""
        state = read_state(state_dict, self._sources)
        self._draws.restart(state.weights, state.seed, state.taken, state.epoch)
        self._step = state.step

    def __str__(self) -> str:
        return self._card().text()

    def __repr__(self) -> str:
        return f"<Mixer of {len(self._sources):,} sources at step {self._step:,}>"

    def _repr_html_(self) -> str:
        return self._card().html()

    def _card(self) -> Card:
        ranked = sorted(zip(self._draws.weights, self._sources, strict=True), key=lambda w: -w[0])
        table = tuple(
            (
                shortened(name, 40),
                f"{weight:6.1%} of the draws, {size / len(self):6.1%} of the rows",
            )
            for weight, (name, size) in ranked
        )
        return Card(f"The Mixer's weights at step {self._step:,}:", table, (_USED_UP, *self._notes))

    def _warn_of(self, source: int | None) -> None:
        where, kept = "the target set", "all sources keep their weights"
        if source is not None:
            where, kept = f"the source {self._sources[source][0]!r}", "it keeps its weight"
        self._notes.append(
            f"At step {self._step:,}, the gradient on {where} is zero or not finite (NaN or "
            f"infinite), so {kept}. If that lasts, check the loss on those rows. "
            "This is said once, for all sources and steps."
        )
        warn(self._notes[-1])


def _require_one_process() -> None:
    if (size := world_size()) > 1:
        raise GradgapError(
            f"A Mixer works in one process, and this job has {size}. Each would draw the same "
            "rows. Find the weights in a run with one process, and sample by mixer.weights here."
        )
