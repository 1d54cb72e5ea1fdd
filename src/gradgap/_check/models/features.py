"""The pipeline for classification and regression, on numbers, categories, texts and images."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss

from gradgap._check.measures import raw_of_classes, raw_of_numbers
from gradgap._check.models.data import FeatureData
from gradgap._check.models.network import FeatureNetwork
from gradgap._check.models.pipeline import Budget
from gradgap._check.models.tokens import Vocabulary, build_vocabulary, training_first
from gradgap._check.readers.tables import Indices
from gradgap._evidence import Floats
from gradgap._training.objectives import Batch, LossFn

# For each column. Rarer levels and words are unknown to the model.
MAX_LEVELS = 1000
MAX_WORDS = 10_000

_MAX_STANDARD_DEVIATIONS = 8.0
"""Numbers are clipped here, so that one mistyped value does not outweigh all other rows."""
_MIN_BATCHES_PER_EPOCH = 4
"""This keeps a small table from being fitted by its exact gradient."""


def default_budget(data: FeatureData, train_rows: int) -> Budget:
    """Choose the steps: a number of epochs that suits the kind of input, within bounds."""
    if data.images:
        steps = int(np.clip(20 * train_rows / 64, 300, 1500))
        return Budget("a small convolutional network", steps, batch_size=64)
    if data.texts:
        steps = int(np.clip(8 * train_rows / 64, 300, 1000))
        return Budget("a small network on bags of words", steps, batch_size=64)
    steps = int(np.clip(50 * train_rows / 256, 400, 1500))
    return Budget("a small residual network", steps, batch_size=256, threads=1)


class FeaturePipeline:
    """The ``Pipeline`` of a ``FeatureNetwork``, with scalers from ``train``.

    A level or a word that training lacks has a vector of its own, which starts and stays at zero.
    With ``logarithmic``, a number is predicted by its logarithm.
    """

    def __init__(self, data: FeatureData, train: Indices, *, logarithmic: bool = False) -> None:
        self._data = data
        self._train = train
        self._logarithmic = logarithmic
        self.clipping = 0.0
        self.max_batch_size = 256 if data.images or data.texts else 2048

        self._numbers = _encode_numbers(data.numbers, train)
        every_row = slice(None)
        self._level_counts = [_count_values(column, train) for column in data.categories.T]
        level_order = [
            training_first(counts, _count_values(column, every_row), least=1)
            for column, counts in zip(data.categories.T, self._level_counts, strict=True)
        ]
        self._level_vocabularies = _disjoint_vocabularies(level_order, MAX_LEVELS)
        self._levels = data.categories.copy()
        for column, vocabulary in zip(self._levels.T, self._level_vocabularies, strict=True):
            column[:] = vocabulary[column]
        self._word_counts = [text.counts(train) for text in data.texts]
        word_order = [
            training_first(counts, text.counts(every_row), least=2)
            for text, counts in zip(data.texts, self._word_counts, strict=True)
        ]
        self._word_vocabularies = _disjoint_vocabularies(word_order, MAX_WORDS)

        self.loss_fn: LossFn
        if data.is_regression:
            self.loss_fn = _squared_error
            self._target_scaler = _StandardScaler(self._to_predict(data.target[train, None]))
        else:
            self.loss_fn = _log_loss
            self._class_shares = data.class_counts(train) / len(train)

    def batch(self, rows: ArrayLike) -> Batch:
        rows = np.asarray(rows)
        images = [_encode_images(column[rows]) for column in self._data.images]
        texts = [
            torch.from_numpy(column.padded(rows, vocabulary, extra=1))
            for column, vocabulary in zip(self._data.texts, self._word_vocabularies, strict=True)
        ]
        numbers = torch.from_numpy(self._numbers[rows])
        levels = torch.from_numpy(self._levels[rows]).long()
        return numbers, levels, *images, *texts, self._encode_target(rows)

    def new_model(self) -> nn.Module:
        numbers = torch.from_numpy(self._numbers[self._train])
        words = _shares_by_id(self._word_vocabularies, self._word_counts)
        return FeatureNetwork(
            varies=(numbers != 0).any(dim=0),
            level_shares=_shares_by_id(self._level_vocabularies, self._level_counts),
            level_columns=_columns_by_id(self._level_vocabularies),
            is_known_word=words > 0,
            images=len(self._data.images),
            outputs=1 if self._data.is_regression else self._data.class_count,
        )

    def new_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        block_decay, other_decay = self._weight_decays()
        named = list(model.named_parameters())
        param_groups = [
            {"params": [p for name, p in named if "blocks." in name], "weight_decay": block_decay},
            {
                "params": [p for name, p in named if "blocks." not in name],
                "weight_decay": other_decay,
            },
        ]
        return torch.optim.AdamW(param_groups, lr=self._learning_rate(), fused=True)

    def epoch(self, batch_size: int, rng: np.random.Generator) -> Iterator[Indices]:
        batches = max(round(len(self._train) / batch_size), _MIN_BATCHES_PER_EPOCH)
        batches = min(batches, len(self._train))
        yield from np.array_split(rng.permutation(self._train), batches)

    def raw_values(self, model: nn.Module, batch: Batch) -> dict[str, Floats]:
        *inputs, target = batch
        outputs = model(inputs).detach().double()
        if not self._data.is_regression:
            log_chances = outputs.log_softmax(dim=1).numpy()
            return raw_of_classes(log_chances, target.numpy(), self._class_shares)
        predicted, true = (
            self._target_scaler.inverse_transform(scaled.numpy())
            for scaled in (outputs[:, 0], target)
        )
        if self._logarithmic:
            predicted, true = np.exp(predicted), np.exp(true)
        return raw_of_numbers(predicted, true)

    def _to_predict(self, target: Floats) -> Floats:
        return np.log(target) if self._logarithmic else target

    def _encode_target(self, rows: Indices) -> torch.Tensor:
        target = self._data.target[rows]
        if self._data.is_regression:
            return torch.from_numpy(self._target_scaler.transform(self._to_predict(target)))
        return torch.from_numpy(target)

    def _learning_rate(self) -> float:
        if self._data.images:
            return 2e-3
        if self._data.is_regression:
            return 1e-2
        return 3e-3

    def _weight_decays(self) -> tuple[float, float]:
        """Return the weight decay of the residual blocks, and that of the other layers.

        Decay stands for a prior, so it counts for less with more rows.
        """
        rows = len(self._train)
        if self._data.is_regression:
            return min(1000 / rows, 10), min(100 / rows, 1)
        # A classifier needs more, and everywhere, since its loss keeps falling as weights grow.
        decay = min(5000 / rows, 25)
        if self._data.texts or self._data.images:
            # Each word or pixel says little, and is not learnt at all under strong decay.
            return decay, min(decay, 2)
        return decay, decay


class _StandardScaler:
    """Scales each column to a mean of 0 and a standard deviation of 1, ignoring NaN."""

    def __init__(self, values: NDArray[np.float64]) -> None:
        is_present = ~np.isnan(values)
        counts = np.maximum(is_present.sum(axis=0), 1)
        self._mean = np.nansum(values / counts, axis=0)
        deviations = np.where(is_present, values - self._mean, 0)
        # In units of the largest deviation, squares neither overflow nor vanish.
        unit = abs(deviations).max(axis=0, initial=0)
        varies = unit > 1e-12 * abs(self._mean)
        unit = np.where(varies, unit, 1)
        variance = ((deviations / unit) ** 2).sum(axis=0) / counts
        self._std = np.where(varies, unit * np.sqrt(variance), 1)
        # A column that is constant in training must be exactly zero there.
        self._mean = np.where(varies, self._mean, np.nan_to_num(np.fmax.reduce(values, axis=0)))

    def transform(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        scaled: NDArray[np.float64] = (values - self._mean) / self._std
        return scaled

    def inverse_transform(self, scaled: NDArray[np.float64]) -> NDArray[np.float64]:
        values: NDArray[np.float64] = scaled * self._std + self._mean
        return values


def _encode_numbers(numbers: Floats, train: Indices) -> NDArray[np.float32]:
    """Standardise the numbers, and add an indicator for each column that has missing ones."""
    scaled = np.nan_to_num(_StandardScaler(numbers[train]).transform(numbers), copy=False)
    scaled.clip(-_MAX_STANDARD_DEVIATIONS, _MAX_STANDARD_DEVIATIONS, out=scaled)
    is_missing = np.isnan(numbers)
    return np.hstack([scaled, is_missing[:, is_missing.any(axis=0)]], dtype=np.float32)


def _encode_images(pixels: NDArray[np.uint8]) -> torch.Tensor:
    """Put the channels first, and scale the values to lie between −1 and 1."""
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1


def _count_values(column: NDArray[np.integer], rows: Indices | slice) -> NDArray[np.intp]:
    """Count how often each value of the whole column occurs in these rows."""
    return np.bincount(column[rows], minlength=int(column.max()) + 1)


def _disjoint_vocabularies(counts_by_column: list[Floats], max_size: int) -> list[Vocabulary]:
    """Build a vocabulary for each column, with ids that differ so that they share an embedding."""
    vocabularies = []
    next_id = 1
    for counts in counts_by_column:
        vocabulary = build_vocabulary(counts, first_id=next_id, unknown_id=0, max_size=max_size)
        vocabularies.append(vocabulary)
        next_id += int(np.count_nonzero(vocabulary))
    return vocabularies


def _id_count(vocabularies: list[Vocabulary]) -> int:
    return max((int(vocabulary.max(initial=0)) + 1 for vocabulary in vocabularies), default=0)


def _shares_by_id(vocabularies: list[Vocabulary], counts: list[NDArray[np.intp]]) -> torch.Tensor:
    """Return the share that each id has of its column in training."""
    shares = np.zeros(_id_count(vocabularies))
    for vocabulary, own in zip(vocabularies, counts, strict=True):
        shares[vocabulary] = own / max(own.sum(), 1)
    shares[:1] = 0
    return torch.from_numpy(shares).float()


def _columns_by_id(vocabularies: list[Vocabulary]) -> torch.Tensor:
    columns = np.zeros(_id_count(vocabularies), np.int64)
    for column, vocabulary in enumerate(vocabularies):
        columns[vocabulary] = column
    return torch.from_numpy(columns)


def _squared_error(model: nn.Module, batch: Batch) -> torch.Tensor:
    *inputs, target = batch
    return mse_loss(model(inputs)[:, 0], target.float(), reduction="none")


def _log_loss(model: nn.Module, batch: Batch) -> torch.Tensor:
    *inputs, target = batch
    return cross_entropy(model(inputs), target, reduction="none")
