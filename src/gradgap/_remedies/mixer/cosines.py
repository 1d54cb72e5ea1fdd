"""The cosine of each source's gradient with the target's."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from torch import nn

from gradgap._datasets import Rows, derived_generator
from gradgap._evidence import TRAIN, Floats
from gradgap._session import GramMatrix, LossFn, Reference, Selection, Session

TARGET_SAMPLES = 4
"""The target gives this many times a source's rows, since its noise is in every cosine."""

# Sources whose gradients are held at a time. With the target's, they take a probe's memory.
_AT_ONCE = 23


class Cosines:
    """Measures the sources against the target. ``samples=None`` uses every row."""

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
        data = {"target": target, TRAIN: train}
        self._session = Session(model, loss_fn, data, batch_size=batch_size, mode=mode)
        self._samples = samples
        self._knows_loss = False

    def at(self, step: int, seed: int, weights: Floats) -> Floats | None:
        """Return the cosines. A zero or non-finite gradient gives NaN, or ``None`` for the target.

        ``weights`` are the sources' shares of training's draws.
        """
        return self._session.attempt(partial(self._cosines, seed, weights), step=step)

    def _cosines(self, seed: int, weights: Floats) -> Floats | None:
        session = self._session
        if not self._knows_loss:
            self._knows_loss = session.check_loss(most_rows=session.memory.batch_size, seed=seed)
        reference = Reference(session.data[TRAIN], session.memory.row_limit, weights)
        target, *sources = self._draw(seed)
        cosines = []
        with session.isolated():
            for first in range(0, len(sources), _AT_ONCE):
                selections = [target, *sources[first : first + _AT_ONCE]]
                gram, totals = session.gradients(
                    selections, GramMatrix, seed=seed, reference=reference
                )
                squares = np.diag(gram.matrix)
                losses = [total.loss for total in totals]
                usable = np.isfinite(losses) & np.isfinite(squares) & (squares > 0)
                lengths = np.sqrt(np.where(usable, squares, np.nan))
                if math.isnan(lengths[0]):
                    return None
                cosines.append(gram.matrix[0, 1:] / lengths[1:] / lengths[0])
        return np.concatenate(cosines).clip(-1, 1)

    def _draw(self, seed: int) -> list[Selection]:
        """Draw the target's rows, and then each source's."""
        data = self._session.data
        named = {"target": data["target"]}
        named |= {f"train[{name!r}]": rows for name, rows in data[TRAIN].members.items()}
        generator = derived_generator(seed, "rows")
        selections = []
        for key, (name, rows) in enumerate(named.items()):
            size = self._samples or len(rows)
            if name == "target":
                size *= TARGET_SAMPLES
            drawn = np.arange(len(rows))
            if size < len(rows):
                drawn = generator.choice(len(rows), size, replace=False)
            selections.append(Selection(name, rows, drawn, key))
        return selections
