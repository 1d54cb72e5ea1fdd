"""Losses and accuracies for two kinds of target: one label per factor, or a token sequence."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn.functional import cross_entropy

import gradgap
from gradgap._training.sequences import PAD

Batch = Sequence[torch.Tensor]
"""The inputs and then the targets of some rows. Each tensor has one entry per row."""

LossFn = Callable[[nn.Module, Batch], "torch.Tensor | gradgap.Sum"]


def mean_loss(loss: "torch.Tensor | gradgap.Sum") -> torch.Tensor:
    """Return the mean loss, whether the loss function gave a mean or a ``Sum``."""
    if isinstance(loss, gradgap.Sum):
        return loss.total / loss.count
    return loss


@dataclass(frozen=True)
class Objective:
    """A loss to train on, together with the way to count a model's mistakes."""

    loss_fn: LossFn
    mistakes: Callable[[nn.Module, Batch], tuple[torch.Tensor, torch.Tensor]]
    """Returns two boolean tensors of shape (rows, labels or tokens): which predictions are wrong,
    and which positions count because they are not padding."""

    @torch.no_grad()
    def accuracy(self, model: nn.Module, batches: Iterable[Batch]) -> tuple[float, float]:
        """Return the share of rows without a mistake, and the share of right labels or tokens."""
        rows = right_rows = labels = wrong_labels = 0
        for batch in batches:
            wrong, counted = self.mistakes(model, batch)
            rows += len(wrong)
            right_rows += int((~wrong.any(dim=1)).sum())
            labels += int(counted.sum())
            wrong_labels += int(wrong.sum())
        return right_rows / rows, 1 - wrong_labels / labels


def _factor_loss(model: nn.Module, batch: Batch) -> torch.Tensor:
    inputs, *labels = batch
    pairs = zip(model(inputs), labels, strict=True)
    return torch.stack([cross_entropy(logits, label) for logits, label in pairs]).sum()


def _factor_mistakes(model: nn.Module, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    inputs, *labels = batch
    pairs = zip(model(inputs), labels, strict=True)
    wrong = torch.stack([logits.argmax(dim=1) != label for logits, label in pairs], dim=1)
    return wrong, torch.ones_like(wrong)


def _token_loss(model: nn.Module, batch: Batch) -> "gradgap.Sum":
    inputs, targets = batch
    logits = model(inputs, targets[:, :-1])
    next_tokens = targets[:, 1:]
    total = cross_entropy(
        logits.flatten(0, 1), next_tokens.flatten(), ignore_index=PAD, reduction="sum"
    )
    return gradgap.Sum(total, (next_tokens != PAD).sum())


def _token_mistakes(model: nn.Module, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    # Greedy decoding gives the target exactly when each target token is the most likely one after
    # those before it. So one teacher-forced pass decides an exact match, without decoding.
    inputs, targets = batch
    predicted = model(inputs, targets[:, :-1]).argmax(dim=2)
    next_tokens = targets[:, 1:]
    counted = next_tokens != PAD
    return (predicted != next_tokens) & counted, counted


FACTORS = Objective(_factor_loss, _factor_mistakes)
"""For a model that returns logits for each factor. The loss is the sum of their cross-entropies."""

SEQUENCES = Objective(_token_loss, _token_mistakes)
"""For a model that maps (inputs, target so far) to logits for each next token."""
