"""Sequence to sequence."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn
from torch.nn.functional import pad

import gradgap
from gradgap._check.models.learner import Budget
from gradgap._check.models.material import Translations
from gradgap._check.models.tokens import Tokens, vocabulary
from gradgap._datasets.rows import Indices
from gradgap._results.errors import WRONG_SEQUENCES, WRONG_TOKENS
from gradgap._training.objectives import SEQUENCES, Batch, LossFn
from gradgap._training.sequences import END, PAD, START, UNKNOWN, AttentionLSTM, trim_padding

MOST_TOKENS = 8000
"""In each side's vocabulary. Rarer tokens are unknown to the model."""

_MOST_LOGITS = 2**25
_SHORT = 96
"""Tokens. Up to here, padding costs less than another pass."""
_POOL = 8
"""So many batches' rows are sorted by length together, which spares most of the padding."""


def budget(rows: int) -> Budget:
    steps = int(np.clip(20 * rows / 32, 300, 2000))
    return Budget("an LSTM with attention", steps, 32, probes=5, repeats=1, spanning=64)


class Translator:
    def __init__(self, data: Translations, train: Indices) -> None:
        self._data, self._train = data, train
        self._source, self._target = (_fitted(side, train) for side in (data.source, data.target))
        self.loss_fn: LossFn = _loss
        logits = int(data.target.lengths.max() + 1) * int(self._target.max() + 1)
        self.widest_batch = min(64, _MOST_LOGITS // logits)

    def batch(self, rows: ArrayLike) -> Batch:
        chosen = np.asarray(rows)
        target = self._data.target.padded(chosen, self._target, spare=1)
        target[np.arange(len(chosen)), self._data.target.lengths[chosen]] = END
        return self._data.source.padded(chosen, self._source), pad(target, (1, 0), value=START)

    def model(self) -> nn.Module:
        return AttentionLSTM(int(self._source.max()) + 1, int(self._target.max()) + 1, layers=1)

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        def clip(*_: object) -> None:
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)

        optimizer = torch.optim.Adam(model.parameters(), lr=7e-3, fused=True)
        optimizer.register_step_pre_hook(clip)
        return optimizer

    def epoch(self, batch_size: int, rng: np.random.Generator) -> Iterator[Indices]:
        rows, size = rng.permutation(self._train), _POOL * batch_size
        for start in range(0, len(rows), size):
            pool = rows[start : start + size]
            pool = pool[self._data.target.lengths[pool].argsort(kind="stable")]
            batches = np.array_split(pool, -(-len(pool) // batch_size))
            yield from (batches[k] for k in rng.permutation(len(batches)))

    def scores(self, model: nn.Module, rows: Indices) -> dict[str, torch.Tensor]:
        wrong, lengths = torch.zeros(len(rows)), torch.zeros(len(rows))
        for chosen, group in _by_length(self.batch(rows)):
            marks, counted = SEQUENCES.mistakes(model, group)
            marks |= group[1][:, 1:] == UNKNOWN  # to say "unknown" is not to give the token
            wrong[chosen], lengths[chosen] = marks.sum(dim=1).float(), counted.sum(dim=1).float()
        return {WRONG_SEQUENCES: wrong > 0, WRONG_TOKENS: wrong / lengths}


def _loss(model: nn.Module, batch: Sequence[torch.Tensor]) -> "gradgap.Sum":
    sums: list[Any] = [SEQUENCES.loss_fn(model, group) for _, group in _by_length(batch)]
    total = torch.stack([each.total for each in sums]).sum()
    return gradgap.Sum(total, sum(each.count for each in sums))


def _by_length(batch: Sequence[torch.Tensor]) -> Iterator[tuple[torch.Tensor, Batch]]:
    """Rows of like length. A probe draws at random, so one long row would pad all the others."""
    lengths = (batch[1] != PAD).sum(dim=1)
    doublings = (lengths / _SHORT).log2().ceil().clamp(min=0)
    for doubling in doublings.unique():
        chosen = doublings == doubling
        yield chosen, tuple(trim_padding(side[chosen]) for side in batch)


def _fitted(side: Tokens, train: Indices) -> NDArray[np.int64]:
    return vocabulary(side.counts(train), first=UNKNOWN + 1, most=MOST_TOKENS, unknown=UNKNOWN)
