"""What a model is trained for and scored on: a label per factor, or a whole sequence."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn.functional import cross_entropy

import gradgap
from gradgap._training.corpus import PAD

_Batch = Sequence[torch.Tensor]
LossFn = Callable[[nn.Module, _Batch], "torch.Tensor | gradgap.Sum"]


def mean(loss: "torch.Tensor | gradgap.Sum") -> torch.Tensor:
    return loss.total / loss.count if isinstance(loss, gradgap.Sum) else loss


@dataclass(frozen=True)
class Objective:
    loss_fn: LossFn
    marks: Callable[[nn.Module, _Batch], tuple[torch.Tensor, torch.Tensor]]
    """Rows × labels or tokens, twice: which are predicted wrongly, and which count."""

    def summed_loss(self, model: nn.Module, batch: _Batch) -> tuple[float, float]:
        """The batch's total loss, and the examples or tokens that it is over."""
        loss = self.loss_fn(model, batch)
        if isinstance(loss, gradgap.Sum):
            return float(loss.total), float(loss.count)
        return float(loss) * len(batch[0]), len(batch[0])

    @torch.no_grad()
    def accuracy(self, model: nn.Module, batches: Iterable[_Batch]) -> tuple[float, float]:
        """The share of rows that are wholly right, and of labels or tokens that are right."""
        rows = right_rows = labels = wrong_labels = 0
        for batch in batches:
            wrong, counted = self.marks(model, batch)
            rows, right_rows = rows + len(wrong), right_rows + int((~wrong.any(dim=1)).sum())
            labels, wrong_labels = labels + int(counted.sum()), wrong_labels + int(wrong.sum())
        return right_rows / rows, 1 - wrong_labels / labels


def _factor_loss(model: nn.Module, batch: _Batch) -> torch.Tensor:
    inputs, *labels = batch
    pairs = zip(model(inputs), labels, strict=True)
    return torch.stack([cross_entropy(logits, label) for logits, label in pairs]).sum()


def _precise_factor_loss(model: nn.Module, batch: _Batch) -> torch.Tensor:
    """Near a loss of 1e-6, float32 rounds away much of 1 − softmax, which is the gradient."""
    inputs, *labels = batch
    pairs = zip(model(inputs), labels, strict=True)
    # On the host, since not every device has float64.
    losses = [cross_entropy(logits.cpu().double(), label.cpu()) for logits, label in pairs]
    return torch.stack(losses).sum()


def _factor_marks(model: nn.Module, batch: _Batch) -> tuple[torch.Tensor, torch.Tensor]:
    inputs, *labels = batch
    pairs = zip(model(inputs), labels, strict=True)
    wrong = torch.stack([logits.argmax(dim=1) != label for logits, label in pairs], dim=1)
    return wrong, torch.ones_like(wrong)


def _token_loss(model: nn.Module, batch: _Batch) -> "gradgap.Sum":
    source, target = batch
    logits, following = model(source, target[:, :-1]), target[:, 1:]
    total = cross_entropy(
        logits.flatten(0, 1), following.flatten(), ignore_index=PAD, reduction="sum"
    )
    return gradgap.Sum(total, (following != PAD).sum())


def _token_marks(model: nn.Module, batch: _Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """Greedy decoding gives the target if and only if each token is the top one after those
    before it. So one pass over the true target tells an exact match, without decoding."""
    source, target = batch
    counted = target[:, 1:] != PAD
    return (model(source, target[:, :-1]).argmax(dim=2) != target[:, 1:]) & counted, counted


FACTORS = Objective(_factor_loss, _factor_marks)
PRECISE_FACTORS = Objective(_precise_factor_loss, _factor_marks)
SEQUENCES = Objective(_token_loss, _token_marks)
