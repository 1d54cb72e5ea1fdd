"""The pipeline for classification and regression, on numbers, categories, texts and images."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss

from gradgap._check.models.data import FeatureData
from gradgap._check.models.network import FeatureNetwork
from gradgap._check.models.pipeline import Budget
from gradgap._check.models.tokens import Vocabulary, build_vocabulary
from gradgap._check.readers.tables import Indices
from gradgap._results.errors import ABSOLUTE_ERROR, ERROR_RATE, LOG_LOSS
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
        return Budget("a small convolutional network", steps, batch_size=64, probes=10, repeats=3)
    if data.texts:
        steps = int(np.clip(8 * train_rows / 64, 300, 1000))
        return Budget(
            "a small network on bags of words", steps, batch_size=64, probes=10, repeats=3
        )
    steps = int(np.clip(50 * train_rows / 256, 400, 1500))
    return Budget(
        "a small residual network", steps, batch_size=256, probes=20, repeats=3, threads=1
    )


class FeaturePipeline:
    """The ``Pipeline`` of a ``FeatureNetwork``, with scalers and vocabularies from ``train``."""

    def __init__(self, data: FeatureData, train: Indices) -> None:
        self._data = data
        self._train = train
        self.max_batch_size = 256 if data.images or data.texts else 2048

        self._scaler = _StandardScaler(data.numbers[train])
        self._columns_with_missing = np.flatnonzero(np.isnan(data.numbers[train]).any(axis=0))
        level_counts = [_count_values(column, train) for column in data.categories.T]
        self._level_vocabularies = _disjoint_vocabularies(level_counts, MAX_LEVELS, min_count=1)
        word_counts = [text.counts(train) for text in data.texts]
        self._word_vocabularies = _disjoint_vocabularies(word_counts, MAX_WORDS, min_count=2)

        self.loss_fn: LossFn
        if data.is_regression:
            self.loss_fn = _squared_error
            self._outputs = 1
            self._target_scaler = _StandardScaler(data.target[train, None])
        else:
            self.loss_fn = _log_loss
            class_counts = _count_values(data.target, train)
            known = int(np.count_nonzero(class_counts))
            self._outputs = known + 1  # the last stands for every class that training lacks
            self._class_vocabulary = build_vocabulary(
                class_counts, first_id=0, unknown_id=known, max_size=known
            )

    def batch(self, rows: ArrayLike) -> Batch:
        rows = np.asarray(rows)
        images = [_encode_images(column[rows]) for column in self._data.images]
        texts = [
            torch.from_numpy(column.padded(rows, vocabulary, extra=1))
            for column, vocabulary in zip(self._data.texts, self._word_vocabularies, strict=True)
        ]
        numbers = self._encode_numbers(rows)
        levels = self._encode_levels(rows)
        return numbers, levels, *images, *texts, self._encode_target(rows)

    def new_model(self) -> nn.Module:
        return FeatureNetwork(
            numbers=self._data.numbers.shape[1] + len(self._columns_with_missing),
            levels=_embedding_size(self._level_vocabularies),
            words=_embedding_size(self._word_vocabularies),
            images=len(self._data.images),
            outputs=self._outputs,
        )

    def new_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        block_decay, other_decay = self._weight_decays()
        param_groups = []
        for name, layer in model.named_children():
            decay = block_decay if name == "blocks" else other_decay
            param_groups.append({"params": layer.parameters(), "weight_decay": decay})
        return torch.optim.AdamW(param_groups, lr=self._learning_rate(), fused=True)

    def epoch(self, batch_size: int, rng: np.random.Generator) -> Iterator[Indices]:
        batches = max(round(len(self._train) / batch_size), _MIN_BATCHES_PER_EPOCH)
        batches = min(batches, len(self._train))
        yield from np.array_split(rng.permutation(self._train), batches)

    def errors(self, model: nn.Module, rows: Indices) -> dict[str, torch.Tensor]:
        *inputs, target = self.batch(rows)
        outputs = model(inputs)
        if self._data.is_regression:
            predicted = self._target_scaler.inverse_transform(outputs[:, 0].double().numpy())
            return {ABSOLUTE_ERROR: torch.from_numpy(abs(predicted - self._data.target[rows]))}
        # The last output is left out, so a class that training lacks is never predicted.
        return {
            ERROR_RATE: outputs[:, :-1].argmax(dim=1) != target,
            LOG_LOSS: cross_entropy(outputs, target, reduction="none"),
        }

    def _encode_numbers(self, rows: Indices) -> torch.Tensor:
        """Standardise the numbers, and add an indicator for each column that has missing ones."""
        numbers = self._data.numbers[rows]
        scaled = np.nan_to_num(self._scaler.transform(numbers))
        scaled = scaled.clip(-_MAX_STANDARD_DEVIATIONS, _MAX_STANDARD_DEVIATIONS)
        is_missing = np.isnan(numbers[:, self._columns_with_missing])
        return torch.from_numpy(np.hstack([scaled, is_missing])).float()

    def _encode_levels(self, rows: Indices) -> torch.Tensor:
        levels = self._data.categories[rows].astype(np.int64)
        for column, vocabulary in enumerate(self._level_vocabularies):
            levels[:, column] = vocabulary[levels[:, column]]
        return torch.from_numpy(levels)

    def _encode_target(self, rows: Indices) -> torch.Tensor:
        target = self._data.target[rows]
        if self._data.is_regression:
            return torch.from_numpy(self._target_scaler.transform(target)).float()
        return torch.from_numpy(self._class_vocabulary[target])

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
        self._std = unit * np.sqrt(variance)
        # Training says nothing of a column that is constant there, so it is always zero.
        self._inverse_std = np.divide(1, self._std, out=np.zeros_like(unit), where=varies)

    def transform(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        scaled: NDArray[np.float64] = (values - self._mean) * self._inverse_std
        return scaled

    def inverse_transform(self, scaled: NDArray[np.float64]) -> NDArray[np.float64]:
        values: NDArray[np.float64] = scaled * self._std + self._mean
        return values


def _encode_images(pixels: NDArray[np.uint8]) -> torch.Tensor:
    """Put the channels first, and scale the values to lie between −1 and 1."""
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1


def _count_values(column: NDArray[np.integer], rows: Indices) -> NDArray[np.intp]:
    """Count how often each value of the whole column occurs in these rows."""
    return np.bincount(column[rows], minlength=int(column.max()) + 1)


def _disjoint_vocabularies(
    counts_by_column: list[NDArray[np.intp]], max_size: int, min_count: int
) -> list[Vocabulary]:
    """Build a vocabulary for each column, with ids that differ so that they share an embedding."""
    vocabularies = []
    next_id = 1
    for counts in counts_by_column:
        vocabulary = build_vocabulary(
            counts, first_id=next_id, unknown_id=0, max_size=max_size, min_count=min_count
        )
        vocabularies.append(vocabulary)
        next_id += int(np.count_nonzero(vocabulary))
    return vocabularies


def _embedding_size(vocabularies: list[Vocabulary]) -> int:
    largest_ids = [int(vocabulary.max(initial=1)) for vocabulary in vocabularies]
    return max(largest_ids, default=0)


def _squared_error(model: nn.Module, batch: Batch) -> torch.Tensor:
    *inputs, target = batch
    return mse_loss(model(inputs)[:, 0], target)


def _log_loss(model: nn.Module, batch: Batch) -> torch.Tensor:
    *inputs, target = batch
    return cross_entropy(model(inputs), target)
