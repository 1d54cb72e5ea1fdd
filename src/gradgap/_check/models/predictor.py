"""Classification and regression, on tables, texts and images."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss

from gradgap._check.models.learner import Budget
from gradgap._check.models.material import Features
from gradgap._check.models.network import Network
from gradgap._check.models.tokens import vocabulary
from gradgap._datasets.rows import Indices
from gradgap._results.errors import ABSOLUTE_ERROR, ERROR_RATE, LOG_LOSS
from gradgap._training.objectives import Batch, LossFn

MOST_LEVELS, MOST_WORDS = 1000, 10_000
"""Per column. Rarer ones are unknown to the model."""

_FARTHEST = 8.0
"""In standard deviations. One mistyped number must not outweigh all other rows."""


def budget(data: Features, rows: int) -> Budget:
    if data.images:
        steps = int(np.clip(20 * rows / 64, 300, 1500))
        return Budget("a small convolutional network", steps, 64, probes=10, repeats=3)
    if data.texts:
        steps = int(np.clip(8 * rows / 64, 300, 1000))
        return Budget("a small network on bags of words", steps, 64, probes=10, repeats=3)
    steps = int(np.clip(50 * rows / 256, 400, 1500))
    return Budget("a small residual network", steps, 256, probes=20, repeats=3, threads=1)


class Predictor:
    def __init__(self, data: Features, train: Indices) -> None:
        self._data, self._train = data, train
        self.widest_batch = 256 if data.images or data.texts else 2048
        self._numbers = _Scaler(data.numbers[train])
        self._gaps = np.flatnonzero(np.isnan(data.numbers[train]).any(axis=0))
        levels = [np.bincount(c[train], minlength=c.max() + 1) for c in data.categories.T]
        self._levels = _end_to_end(levels, MOST_LEVELS, least=1)
        self._words = _end_to_end([text.counts(train) for text in data.texts], MOST_WORDS, least=2)
        self.loss_fn: LossFn
        if data.task == "regression":
            self.loss_fn, self._outputs = _squared_error, 1
            self._target = _Scaler(data.target[train, None])
        else:
            counts = np.bincount(data.target[train], minlength=data.target.max() + 1)
            known = int(np.count_nonzero(counts))
            # One more output stands for every class that training lacks.
            self.loss_fn, self._outputs = _log_loss, known + 1
            self._classes = vocabulary(counts, first=0, most=known, unknown=known)

    def batch(self, rows: ArrayLike) -> Batch:
        data, chosen = self._data, np.asarray(rows)
        numbers = data.numbers[chosen]
        scaled = np.nan_to_num(self._numbers.scaled(numbers)).clip(-_FARTHEST, _FARTHEST)
        levels = data.categories[chosen].astype(np.int64)
        for column, numbering in zip(levels.T, self._levels, strict=True):
            column[:] = numbering[column]
        if data.task == "regression":
            target = torch.from_numpy(self._target.scaled(data.target[chosen])).float()
        else:
            target = torch.from_numpy(self._classes[data.target[chosen]])
        return (
            torch.from_numpy(np.hstack([scaled, np.isnan(numbers[:, self._gaps])])).float(),
            torch.from_numpy(levels),
            *(torch.from_numpy(i[chosen]).permute(0, 3, 1, 2) / 127.5 - 1 for i in data.images),
            *(t.padded(chosen, words, 1) for t, words in zip(data.texts, self._words, strict=True)),
            target,
        )

    def model(self) -> nn.Module:
        return Network(
            numbers=self._data.numbers.shape[1] + len(self._gaps),
            levels=_size(self._levels),
            words=_size(self._words),
            images=len(self._data.images),
            outputs=self._outputs,
        )

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        # Decay stands for a prior, so it counts for less with more rows. A classifier needs more of
        # it, and everywhere, since its loss keeps falling as its weights grow. But words and
        # pixels each say little, and are not learnt at all under much of it.
        data, rows = self._data, len(self._train)
        if data.task == "regression":
            rate, blocks, rest = 1e-2, min(1000 / rows, 10), min(100 / rows, 1)
        else:
            rate, blocks = 3e-3, min(5000 / rows, 25)
            rest = min(blocks, 2) if data.texts or data.images else blocks
        groups = [
            {"params": part.parameters(), "weight_decay": blocks if name == "blocks" else rest}
            for name, part in model.named_children()
        ]
        return torch.optim.AdamW(groups, lr=2e-3 if data.images else rate, fused=True)

    def epoch(self, batch_size: int, rng: np.random.Generator) -> Iterator[Indices]:
        # At least four, so that a small table is not fitted by its exact gradient.
        batches = min(max(4, round(len(self._train) / batch_size)), len(self._train))
        yield from np.array_split(rng.permutation(self._train), batches)

    def scores(self, model: nn.Module, rows: Indices) -> dict[str, torch.Tensor]:
        *inputs, target = self.batch(rows)
        outputs = model(inputs)
        if self._data.task == "regression":
            predicted = self._target.restored(outputs[:, 0].double().numpy())
            return {ABSOLUTE_ERROR: torch.from_numpy(abs(predicted - self._data.target[rows]))}
        return {
            ERROR_RATE: outputs[:, :-1].argmax(dim=1) != target,
            LOG_LOSS: cross_entropy(outputs, target, reduction="none"),
        }


class _Scaler:
    """To a mean of 0 and a standard deviation of 1 per column, over the values that are there."""

    def __init__(self, values: NDArray[np.float64]) -> None:
        present = ~np.isnan(values)
        counts = np.maximum(present.sum(axis=0), 1)
        self._mean = np.nansum(values / counts, axis=0)
        # In units of the widest deviation, so that squares neither overflow nor vanish.
        deviations = np.where(present, values - self._mean, 0)
        unit = abs(deviations).max(axis=0, initial=0)
        varies = unit > 1e-12 * abs(self._mean)
        unit = np.where(varies, unit, 1)
        self._spread = unit * np.sqrt(((deviations / unit) ** 2).sum(axis=0) / counts)
        # Training says nothing of a column that is constant there, so it is always zero.
        self._factor = np.divide(1, self._spread, out=np.zeros_like(unit), where=varies)

    def scaled(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        scaled: NDArray[np.float64] = (values - self._mean) * self._factor
        return scaled

    def restored(self, scaled: NDArray[np.float64]) -> NDArray[np.float64]:
        values: NDArray[np.float64] = scaled * self._spread + self._mean
        return values


def _end_to_end(counts: list[NDArray[np.intp]], most: int, least: int) -> list[NDArray[np.int64]]:
    """A vocabulary per column, all for one embedding."""
    numberings, first = [], 1
    for column in counts:
        numberings.append(vocabulary(column, first=first, most=most, unknown=0, least=least))
        first += int(np.count_nonzero(numberings[-1]))
    return numberings


def _size(numberings: list[NDArray[np.int64]]) -> int:
    return max((int(numbering.max(initial=1)) for numbering in numberings), default=0)


def _squared_error(model: nn.Module, batch: Sequence[torch.Tensor]) -> torch.Tensor:
    return mse_loss(model(batch[:-1])[:, 0], batch[-1])


def _log_loss(model: nn.Module, batch: Sequence[torch.Tensor]) -> torch.Tensor:
    return cross_entropy(model(batch[:-1]), batch[-1])
