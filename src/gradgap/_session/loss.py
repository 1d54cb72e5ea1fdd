"""What ``loss_fn`` may return, read as a total and a count."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from gradgap._divisors import SUMMED, constant_factors, divisors
from gradgap._errors import GradgapError

LossFn = Callable[[Any, Any], Any]

_FORMS = "It must return the batch's mean loss, one loss per example, or gradgap.Sum(total, count)."
_SUMMED = (
    "loss_fn returns the sum over its batch, not the mean, and is read as a sum. "
    "Return the mean, or gradgap.Sum(total, count), to say what you intend."
)


@dataclass(frozen=True, eq=False)
class Sum:
    """A loss with what its mean is over, such as tokens, where gradgap cannot read that itself.

    Args:
        total: the loss, summed over the batch.
        count: what the mean would divide it by.

    >>> logits, tokens = torch.zeros(3, 5), torch.tensor([4, 1, -100])
    >>> total = torch.nn.functional.cross_entropy(logits, tokens, reduction="sum")
    >>> loss = Sum(total, (tokens != -100).sum())
    """

    total: torch.Tensor
    count: torch.Tensor | float


@dataclass(frozen=True, eq=False)
class Loss:
    """The loss of a batch is ``value * factor``, summed over ``count`` examples or tokens."""

    value: torch.Tensor
    factor: float
    count: float
    bare: bool = False
    """Whether ``loss_fn`` gave one number, and so left us to assume that it is a mean."""

    def mean(self) -> torch.Tensor:
        wide = torch.promote_types(self.value.dtype, torch.float32)
        return self.value.to(wide) * (self.factor / self.count)


@dataclass(frozen=True)
class LossKind:
    """How the single numbers that ``loss_fn`` returns for several batches add up."""

    summed: bool = False
    """Whether each is a sum over its batch, and not a mean."""
    by_rows: bool = False
    """Whether batches are weighted by their rows, whatever their losses were divided by."""
    coupled: bool = False
    """Whether a batch's rows affect each other, so that only training's own batches will do."""
    train_only: bool = False
    """Whether the model gives the loss only in train mode, as detectors do."""

    @property
    def notes(self) -> list[str]:
        return [_SUMMED] if self.summed else []


class Counting:
    """Says what a single number from ``loss_fn`` is a mean over: tokens, class weights or rows.

    Batches add up to the data set's loss only if each is weighted by that.
    """

    def __init__(self, kind: LossKind) -> None:
        self._kind = kind
        self.mixed = False
        """Whether the loss adds up means over different things, so that no one count is right."""
        self._proportions: list[float] = []

    def read(self, loss: Loss, rows: int) -> Loss:
        if not loss.bare:
            recount = self._kind.by_rows and loss.count
            return Loss(loss.value, rows / loss.count, rows) if recount else loss
        if self._kind.summed:
            return Loss(loss.value, 1.0, loss.count, bare=True)
        counts = _counts(loss.value)
        if not counts or not math.isfinite(sum(counts)):
            return loss
        if self._kind.by_rows:
            # A mean over no tokens is NaN, and says nothing.
            return loss if max(counts) or loss.value.isfinite() else Loss(loss.value, 0, 0, True)
        if max(counts):
            self._compare(counts, tolerance=1e-5 if loss.value.element_size() > 2 else 1e-2)
        count = min(counts)
        # A batch with nothing to count often divides by 1, or by a tiny number, to stay finite.
        if count <= 1 < loss.count and loss.value == 0:
            count = 0
        return Loss(loss.value, count, count, bare=True)

    def _compare(self, counts: list[float], tolerance: float) -> None:
        """One count can serve for all terms only if theirs keep in step from batch to batch."""
        proportions = sorted({count / max(counts) for count in counts})
        self._proportions = first = self._proportions or proportions
        for ours, others in ((proportions, first), (first, proportions)):
            for proportion in ours:
                known = any(math.isclose(proportion, other, rel_tol=tolerance) for other in others)
                self.mixed |= not (known and proportion)


def _counts(loss: torch.Tensor) -> list[float]:
    """What each term that can be read is a mean over."""
    terms = divisors(loss)
    if terms == [SUMMED] and (factors := constant_factors(loss)) and all(factors):
        return [1 / math.prod(factors)]  # as in total * (1 / count)
    return [abs(term) for term in terms if not isinstance(term, str)]


def read_loss(result: Any, rows: int) -> Loss:
    if isinstance(result, Sum):
        return Loss(_total(result), 1.0, _count(result))
    if isinstance(result, tuple):
        raise GradgapError(
            f"loss_fn returned a tuple, which might be (loss, accuracy) or (total, count). {_FORMS}"
        )
    if not isinstance(result, torch.Tensor):
        kind = "None" if result is None else f"a {type(result).__name__}"
        hint = "Did you call .item()?" if isinstance(result, float) else "Return the loss tensor."
        raise GradgapError(f"loss_fn returned {kind}, not a tensor. {_FORMS} {hint}")
    _require_real(result)
    if result.numel() == 1:
        return Loss(result.reshape(()), rows, rows, bare=True)
    if result.numel() == rows and result.shape[0] == rows:
        wide = torch.promote_types(result.dtype, torch.float32)
        return Loss(result.sum(dtype=wide), 1.0, rows)
    raise GradgapError(
        f"loss_fn returned a tensor of shape {tuple(result.shape)} for {rows} examples. {_FORMS} "
        "Did you return the logits, or a loss per token?"
    )


def _total(result: Sum) -> torch.Tensor:
    total = result.total
    if not isinstance(total, torch.Tensor) or total.numel() != 1:
        found = f"shape {tuple(total.shape)}" if isinstance(total, torch.Tensor) else "no graph"
        raise GradgapError(
            f"The total in gradgap.Sum has {found}. Pass the batch's summed loss, as a tensor "
            "that holds one number."
        )
    _require_real(total)
    return total.reshape(())


def _count(result: Sum) -> float:
    count: Any = result.count
    if isinstance(count, torch.Tensor) and count.numel() == 1:
        count = count.item()
    if not isinstance(count, numbers.Real) or not 0 <= float(count) < math.inf:
        found = f"has shape {tuple(count.shape)}" if hasattr(count, "dim") else f"is {count!r}"
        raise GradgapError(
            f"The count in gradgap.Sum {found}. Pass one number, 0 or more: what the batch's "
            "mean loss would be divided by."
        )
    return float(count)


def _require_real(loss: torch.Tensor) -> None:
    if not loss.is_floating_point():
        raise GradgapError(
            f"loss_fn returned a tensor of {loss.dtype}. Return a real floating-point loss."
        )


def require_function(loss_fn: object) -> None:
    if not callable(loss_fn):
        raise GradgapError(
            f"loss_fn is a {type(loss_fn).__name__}. Pass a function loss_fn(model, batch)."
        )
