"""One update of a Mixer: measure each source against the target, and move the weights."""

import numbers
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from torch import nn

from gradgap._datasets import Rows, derived_generator
from gradgap._errors import GradgapError
from gradgap._evidence import TRAIN, Floats
from gradgap._session import GramMatrix, LossFn, Reference, Selection, Session

TARGET = "target"

_TARGET_FACTOR = 4
"""The target gives this many times a source's rows, since its noise is in every cosine."""

_SOURCES_AT_ONCE = 23
"""The sources in one Gram matrix. With the target that makes 24 gradients, as in a probe."""

_LEAST_SPREAD = 1e-3
"""Cosines with a smaller standard deviation differ by too little to act on in full."""

_LEAST_FLOOR = 1e-9
"""With a lower floor, a weight could underflow and never come back."""


class SourceCosines:
    """Measures the cosine between each source's gradient and the target set's.

    Args:
        train: the training data, with the sources as its members.
        samples: rows drawn from each source for one measurement, or ``None`` for all.
    """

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
        # The Mixer draws a source's rows equally, whatever sampler the source's loader has.
        members = {name: replace(rows, weights=None) for name, rows in train.members.items()}
        data = {TARGET: target, TRAIN: replace(train, weights=None, members=members)}
        self._session = Session(model, loss_fn, data, batch_size=batch_size, mode=mode)
        self._samples = samples
        self._loss_is_checked = False

    def measure(self, weights: Floats, *, step: int, seed: int) -> Floats | None:
        """Return a cosine per source, on a fresh sample of rows.

        If a source's gradient is zero or not finite, its cosine is NaN. If the target's is, the
        result is ``None``. BatchNorm gets the statistics of the mix that ``weights`` gives.
        """
        return self._session.attempt(partial(self._measure, weights, seed), step=step)

    def _measure(self, weights: Floats, seed: int) -> Floats | None:
        session = self._session
        if not self._loss_is_checked:
            most_rows = session.memory.batch_size
            self._loss_is_checked = session.check_loss(most_rows=most_rows, seed=seed)
        reference = Reference(session.data[TRAIN], session.memory.row_limit, weights)
        target, *sources = self._draw(seed)
        cosines = []
        with session.isolated():
            for first in range(0, len(sources), _SOURCES_AT_ONCE):
                selections = [target, *sources[first : first + _SOURCES_AT_ONCE]]
                gram, totals = session.gradients(
                    selections, GramMatrix, seed=seed, reference=reference
                )
                squares = np.diag(gram.matrix)
                losses = [total.loss for total in totals]
                usable = np.isfinite(losses) & np.isfinite(squares) & (squares > 0)
                if not usable[0]:
                    return None
                norms = np.sqrt(np.where(usable, squares, np.nan))
                cosines.append(gram.matrix[0, 1:] / norms[1:] / norms[0])
        return np.concatenate(cosines).clip(-1, 1)

    def _draw(self, seed: int) -> list[Selection]:
        """Draw the target's rows, and then each source's."""
        data = {TARGET: self._session.data[TARGET]}
        for name, source in self._session.data[TRAIN].members.items():
            data[f"train[{name!r}]"] = source
        generator = derived_generator(seed, "rows")
        selections = []
        for key, (name, rows) in enumerate(data.items()):
            size = self._samples or len(rows)
            if name == TARGET:
                size *= _TARGET_FACTOR
            if size < len(rows):
                sample = generator.choice(len(rows), size, replace=False)
            else:
                sample = np.arange(len(rows))
            selections.append(Selection(name, rows, sample, key))
        return selections


@dataclass(frozen=True)
class UpdateRule:
    """The rule that turns the sources' weights and cosines into their next weights.

    Each weight becomes ``weight ** (1 - decay) * exp(rate * score)``. The weights are then scaled
    to add up to 1, with none below ``floor`` times an equal share.

    A score is the source's cosine, standardised over the sources, so that one rate suits models
    whose cosines differ in size. Without the decay, noise would pile all weight on one of several
    equally good sources.
    """

    rate: float = 0.1
    decay: float = 0.02
    floor: float = 0.02

    def __post_init__(self) -> None:
        _require_fraction("rate", self.rate, least=0)
        _require_fraction("decay", self.decay, least=0)
        _require_fraction("floor", self.floor, least=_LEAST_FLOOR)

    def next_weights(self, weights: Floats, cosines: Floats) -> Floats:
        """Return the updated weights. A source whose cosine is NaN keeps its weight.

        >>> rule = UpdateRule(rate=0.5)
        >>> rule.next_weights(np.full(3, 1 / 3), np.array([0.3, -0.3, np.nan])).round(2)
        array([0.49, 0.18, 0.33])
        """
        known = ~np.isnan(cosines)
        if known.sum() < 2:
            return weights
        spread = max(cosines[known].std(), _LEAST_SPREAD)
        scores = (cosines[known] - cosines[known].mean()) / spread
        logs = (1 - float(self.decay)) * np.log(weights[known]) + float(self.rate) * scores
        updated = weights.copy()
        updated[known] = _normalised(
            np.exp(logs - logs.max()),
            total=1 - weights[~known].sum(),
            least=float(self.floor) / len(weights),
        )
        return updated


def _normalised(values: Floats, *, total: float, least: float) -> Floats:
    """Return ``max(least, scale * values)``, with the scale at which they add up to ``total``."""
    # Suppose that the k largest values end above the floor. Each k gives a scale, and the smallest
    # of those scales is the right one.
    above_floor = np.arange(1, len(values) + 1)
    left_for_those = total - least * (len(values) - above_floor)
    scales = left_for_those / np.cumsum(np.sort(values)[::-1])
    normalised: Floats = np.maximum(scales.min() * values, min(least, total / len(values)))
    return normalised


def _require_fraction(name: str, value: float, *, least: float) -> None:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and least <= value <= 1):
        raise GradgapError(f"{name} is {value!r}. Pass a number from {least} to 1.")
