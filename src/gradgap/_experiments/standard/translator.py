"""Sequence to sequence."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn
from torch.nn.functional import pad

from gradgap._experiments.corpus import END, START, UNKNOWN, Batch, Rows
from gradgap._experiments.models.sequences import AttentionLSTM
from gradgap._experiments.objectives import SEQUENCES, LossFn
from gradgap._experiments.standard.learner import Budget
from gradgap._experiments.standard.material import Translations
from gradgap._experiments.standard.tokens import Tokens, vocabulary
from gradgap._results.errors import WRONG_SEQUENCES, WRONG_TOKENS

MOST_TOKENS = 8000
"""In each side's vocabulary. Rarer tokens are unknown to the model."""

_MOST_LOGITS = 2**25
_POOL = 8
"""So many batches' rows are sorted by length together, which spares most of the padding."""


def budget(rows: int) -> Budget:
    steps = int(np.clip(20 * rows / 32, 300, 2000))
    return Budget("an LSTM with attention", steps, 32, probes=5, repeats=1)


class Translator:
    def __init__(self, data: Translations, train: Rows) -> None:
        self._data, self._train = data, train
        self._source, self._target = (_fitted(side, train) for side in (data.source, data.target))
        self.loss_fn: LossFn = SEQUENCES.loss_fn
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

    def epoch(self, batch_size: int, rng: np.random.Generator) -> Iterator[Rows]:
        rows, size = rng.permutation(self._train), _POOL * batch_size
        for start in range(0, len(rows), size):
            pool = rows[start : start + size]
            pool = pool[self._data.target.lengths[pool].argsort(kind="stable")]
            batches = np.array_split(pool, -(-len(pool) // batch_size))
            yield from (batches[k] for k in rng.permutation(len(batches)))

    def scores(self, model: nn.Module, rows: Rows) -> dict[str, torch.Tensor]:
        batch = self.batch(rows)
        wrong, counted = SEQUENCES.marks(model, batch)
        wrong |= batch[1][:, 1:] == UNKNOWN  # to say "unknown" is not to give the token
        return {
            WRONG_SEQUENCES: wrong.any(dim=1),
            WRONG_TOKENS: wrong.sum(dim=1) / counted.sum(dim=1),
        }


def _fitted(side: Tokens, train: Rows) -> NDArray[np.int64]:
    return vocabulary(side.counts(train), first=UNKNOWN + 1, most=MOST_TOKENS, unknown=UNKNOWN)
