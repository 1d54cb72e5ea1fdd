"""Each source's cosine with the target's gradient, taken so that training cannot tell."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from torch import nn

from gradgap._datasets.data_sets import default_batch_size
from gradgap._datasets.rows import Indices, Rows
from gradgap._datasets.sampling import derived_generator
from gradgap._distributed.ranks import Ranks
from gradgap._distributed.shards import Shards
from gradgap._errors import OutOfMemory
from gradgap._evidence import Floats
from gradgap._session.loss import LossFn, LossKind
from gradgap._session.loss_check import check_loss
from gradgap._session.modes import Mode
from gradgap._session.passes import Passes
from gradgap._session.riders import Riders
from gradgap._session.sandbox import Sandbox

TARGET_SAMPLES = 4
"""The target gives this many times a source's rows, since its noise is in every cosine."""

# Sources whose gradients are held at a time. With the target's, they take a probe's memory.
_AT_ONCE = 23


class Cosines:
    """``samples=None`` uses every row."""

    def __init__(
        self,
        model: nn.Module,
        loss_fn: LossFn,
        train: Rows,
        target: Rows,
        *,
        samples: int | None,
        batch_size: int | None,
        mode: str,
    ) -> None:
        # The Mixer draws a source's rows equally, whatever sampler its loader has.
        members = {name: replace(rows, weights=None) for name, rows in train.members.items()}
        train = replace(train, weights=None, members=members)
        sources = {f"train[{name!r}]": source for name, source in members.items()}
        self._model, self._train, self._data = model, train, [("target", target), *sources.items()]
        self._samples, self._most_rows = samples, batch_size
        self._batch_size = batch_size or default_batch_size([train, target])
        self._sandbox = Sandbox(model, loss_fn, [target, *sources.values()])
        self._mode = Mode(mode, model, loss_fn, self._sandbox)
        self._kind: LossKind | None = None

    def at(self, step: int, seed: int, weights: Floats) -> Floats | None:
        """A zero or non-finite gradient gives NaN for a source, and ``None`` for the target.

        ``weights`` are the sources' shares of training's draws.
        """
        while True:
            try:
                return self._attempt(step, seed, weights)
            except OutOfMemory:
                if self._batch_size == 1:
                    raise
            self._batch_size = self._most_rows = self._batch_size // 2

    def _attempt(self, step: int, seed: int, weights: Floats) -> Floats | None:
        shards, ranks = Shards(self._model), Ranks()
        self._mode.look(step, shards, ranks)
        if self._kind is None:
            trial, mode = partial(self._sandbox.trial, seed=seed), self._mode.name
            size = self._batch_size
            self._kind = check_loss(trial, self._train, most_rows=size, mode=mode, seed=seed)
        kind, riders = self._kind or LossKind(), Riders(self._train, self._most_rows, weights)
        with self._mode.passes(
            kind, seed=seed, shards=shards, ranks=ranks, riders=riders
        ) as passes:
            drawn, cosines = list(self._draw(seed)), []
            for first in range(1, len(drawn), _AT_ONCE):
                places = [0, *range(first, len(drawn))[:_AT_ONCE]]
                products, lengths = self._compare(passes, {place: drawn[place] for place in places})
                if math.isnan(lengths[0]):
                    return None
                cosines.append(products[1:] / lengths[1:] / lengths[0])
        return np.concatenate(cosines).clip(-1, 1)

    def _draw(self, seed: int) -> Iterator[Indices]:
        generator = derived_generator(seed, "rows")
        for place, (_, rows) in enumerate(self._data):
            size = (self._samples or len(rows)) * (1 if place else TARGET_SAMPLES)
            if size >= len(rows):
                yield np.arange(len(rows))
            else:
                yield generator.choice(len(rows), size, replace=False)

    def _compare(self, passes: Passes, drawn: Mapping[int, Indices]) -> tuple[Floats, Floats]:
        """Each gradient's product with the first, and its length: NaN if that is of no use."""
        sums, losses = passes.sums([0] * len(drawn)), []
        for index, (place, rows) in enumerate(drawn.items()):
            name, data = self._data[place]
            losses.append(passes.add(sums, index, name, data, rows, self._batch_size, place).loss)
        with passes.without_autocast():
            gram = sums.gram(precise=False)
        squares = np.diag(gram)
        usable = np.isfinite(losses) & np.isfinite(squares) & (squares > 0)
        return gram[0], np.sqrt(np.where(usable, squares, np.nan))
