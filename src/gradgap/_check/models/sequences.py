"""The pipeline for sequence-to-sequence tasks."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn
from torch.nn.functional import pad

import gradgap
from gradgap._check.models.data import SequenceData
from gradgap._check.models.pipeline import Budget
from gradgap._check.models.tokens import (
    TokenizedTexts,
    Vocabulary,
    build_vocabulary,
    training_first,
)
from gradgap._check.readers.tables import Indices
from gradgap._evidence import Floats
from gradgap._results.errors import WRONG_SEQUENCES, WRONG_TOKENS
from gradgap._training.objectives import SEQUENCES, Batch, LossFn
from gradgap._training.sequences import END, PAD, START, UNKNOWN, AttentionLSTM, trim_padding

MAX_VOCABULARY = 8000
"""For the inputs, and for the targets. Rarer tokens are unknown to the model."""

_MAX_LOGITS_PER_BATCH = 2**25
_SHORT_SEQUENCE = 96
"""Up to this many tokens, padding costs less than another forward pass."""
_BATCHES_PER_BUCKET = 8
"""The rows of this many batches are sorted by length together, which spares most padding."""


def default_budget(train_rows: int) -> Budget:
    """Choose the steps: 20 epochs, within bounds."""
    steps = int(np.clip(20 * train_rows / 32, 300, 2000))
    return Budget("an LSTM with attention", steps, batch_size=32, blind_spot_rows=64)


class SequencePipeline:
    """The ``Pipeline`` of an ``AttentionLSTM``."""

    def __init__(self, data: SequenceData, train: Indices) -> None:
        self._data = data
        self._train = train
        self._input_vocabulary = _fit_vocabulary(data.inputs, train)
        self._target_vocabulary = _fit_vocabulary(data.targets, train)
        self._outputs = int(self._target_vocabulary.max()) + 1
        self.loss_fn: LossFn = _token_loss
        self.clipping = 1.0
        logits_per_row = int(data.targets.lengths.max() + 1) * self._outputs
        self.max_batch_size = min(64, _MAX_LOGITS_PER_BATCH // logits_per_row)

    def batch(self, rows: ArrayLike) -> Batch:
        rows = np.asarray(rows)
        inputs = torch.from_numpy(self._data.inputs.padded(rows, self._input_vocabulary))
        targets = torch.from_numpy(
            self._data.targets.padded(rows, self._target_vocabulary, extra=1)
        )
        targets[np.arange(len(rows)), self._data.targets.lengths[rows]] = END
        return inputs, pad(targets, (1, 0), value=START)

    def new_model(self) -> nn.Module:
        return AttentionLSTM(int(self._input_vocabulary.max()) + 1, self._outputs, layers=1)

    def new_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        return torch.optim.Adam(model.parameters(), lr=7e-3, fused=True)

    def epoch(self, batch_size: int, rng: np.random.Generator) -> Iterator[Indices]:
        rows = rng.permutation(self._train)
        bucket_size = _BATCHES_PER_BUCKET * batch_size
        for start in range(0, len(rows), bucket_size):
            bucket = rows[start : start + bucket_size]
            by_length = self._data.targets.lengths[bucket].argsort(kind="stable")
            batches = np.array_split(bucket[by_length], math.ceil(len(bucket) / batch_size))
            for index in rng.permutation(len(batches)):
                yield batches[index]

    def raw_values(self, model: nn.Module, whole_batch: Batch) -> dict[str, Floats]:
        wrong_tokens = torch.zeros(len(whole_batch[0]))
        lengths = torch.zeros(len(whole_batch[0]))
        for is_chosen, batch in _split_by_length(whole_batch):
            is_wrong, is_counted = SEQUENCES.mistakes(model, batch)
            _, targets = batch
            is_wrong |= targets[:, 1:] == UNKNOWN  # to predict "unknown" is not to give the token
            wrong_tokens[is_chosen] = is_wrong.sum(dim=1).float()
            lengths[is_chosen] = is_counted.sum(dim=1).float()
        shares = (wrong_tokens / lengths).double().numpy()
        return {WRONG_SEQUENCES: np.ceil(shares), WRONG_TOKENS: shares}


def _fit_vocabulary(texts: TokenizedTexts, train: Indices) -> Vocabulary:
    counts = training_first(texts.counts(train), texts.counts(slice(None)), least=1)
    return build_vocabulary(
        counts, first_id=UNKNOWN + 1, unknown_id=UNKNOWN, max_size=MAX_VOCABULARY
    )


def _token_loss(model: nn.Module, batch: Batch) -> "gradgap.Sum":
    losses: list[Any] = [SEQUENCES.loss_fn(model, part) for _, part in _split_by_length(batch)]
    total = torch.stack([loss.total for loss in losses]).sum()
    return gradgap.Sum(total, sum(loss.count for loss in losses))


def _split_by_length(batch: Batch) -> Iterator[tuple[torch.Tensor, Batch]]:
    """Yield a mask and a smaller batch for each set of rows within a factor of two in length.

    A probe draws its rows at random, so one long row would otherwise pad all the others.
    """
    inputs, targets = batch
    lengths = (targets != PAD).sum(dim=1)
    length_classes = (lengths / _SHORT_SEQUENCE).log2().ceil().clamp(min=0)
    for length_class in length_classes.unique():
        is_chosen = length_classes == length_class
        yield is_chosen, (trim_padding(inputs[is_chosen]), trim_padding(targets[is_chosen]))
