"""Reads what ``loss_fn`` and ``metric`` return."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from gradgap._divisors import SUMMED, constant_factors, divisors
from gradgap._errors import GradgapError, NotFinite
from gradgap._evidence import Floats

LossFn = Callable[[Any, Any], Any]
Metric = Callable[[Any, Any], Any]

_LOSS_FORMS = (
    "It must return the batch's mean loss, one loss per example, or gradgap.Sum(total, count)."
)
_METRIC_FORM = (
    "It must return one number per row, where higher is better, such as "
    "model(batch[0]).argmax(1) == batch[1]."
)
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


@dataclass(frozen=True)
class LossTotal:
    """A summed loss, and how many examples or tokens it is over."""

    loss: float = 0.0
    count: float = 0.0
    scalar: bool = False
    """Whether ``loss_fn`` gave one number for a batch, so that the count was worked out by us."""

    @property
    def mean(self) -> float:
        return self.loss / self.count if self.count else math.nan

    def __add__(self, other: "LossTotal") -> "LossTotal":
        scalar = self.scalar or other.scalar
        return LossTotal(self.loss + other.loss, self.count + other.count, scalar)

    def __mul__(self, weight: float) -> "LossTotal":
        return LossTotal(weight * self.loss, weight * self.count, self.scalar)


@dataclass(frozen=True, eq=False)
class BatchLoss:
    """One batch's loss with its graph. ``value * factor`` is a sum over ``count`` things."""

    value: torch.Tensor
    factor: float
    count: float
    scalar: bool = False
    """Whether ``loss_fn`` gave one number, which does not say what it is a mean over."""
    per_row: torch.Tensor | None = None
    """Each row's loss, if ``loss_fn`` gave those."""

    def mean(self) -> torch.Tensor:
        """Return the mean loss, in float32 or better."""
        value = self.value.to(torch.promote_types(self.value.dtype, torch.float32))
        if self.factor == self.count:
            return value
        return value * (self.factor / self.count)

    def total(self, weight: float) -> LossTotal:
        """Return the summed loss and its count as plain numbers, both times ``weight``."""
        if self.count == 0:
            return LossTotal()
        return LossTotal(self.value.item() * self.factor * weight, self.count * weight, self.scalar)


@dataclass(frozen=True)
class LossKind:
    """How the single numbers that ``loss_fn`` returns for several batches add up.

    What sort of function the loss is, such as a cross entropy, is its ``LossForm``.
    """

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


class LossReader:
    """Works out what a single number from ``loss_fn`` is a mean over: tokens, weights or rows.

    Batches add up to the data set's loss only if each is weighted by that count.
    """

    def __init__(self, kind: LossKind) -> None:
        self.kind = kind
        self.mixed = False
        """Whether the loss adds up means over different things, so that no one count is right."""
        self._first_proportions: list[float] = []

    def counted(self, loss: BatchLoss, rows: int) -> BatchLoss:
        """Return the loss of a batch of ``rows`` rows, with the count that it must be given."""
        if not loss.scalar:
            if self.kind.by_rows and loss.count:
                return replace(loss, factor=rows / loss.count, count=rows)
            return loss
        if self.kind.summed:
            return replace(loss, factor=1.0)
        counts = _counts_of_terms(loss.value)
        if not counts or not math.isfinite(sum(counts)):
            return loss
        if self.kind.by_rows:
            if max(counts) or loss.value.isfinite():
                return loss
            return replace(loss, factor=0, count=0)  # a mean over no tokens is NaN
        if max(counts):
            self._compare(counts, tolerance=1e-5 if loss.value.element_size() > 2 else 1e-2)
        count = min(counts)
        # A batch with nothing to count often divides by 1, or by a tiny number, to stay finite.
        if count <= 1 < loss.count and loss.value == 0:
            count = 0
        return BatchLoss(loss.value, count, count, scalar=True)

    def _compare(self, counts: list[float], tolerance: float) -> None:
        """Set ``mixed`` unless the terms' counts keep their proportions from batch to batch."""
        proportions = sorted({count / max(counts) for count in counts})
        if not self._first_proportions:
            self._first_proportions = proportions
        first = self._first_proportions
        for ours, others in ((proportions, first), (first, proportions)):
            for proportion in ours:
                known = any(math.isclose(proportion, other, rel_tol=tolerance) for other in others)
                if proportion == 0 or not known:
                    self.mixed = True


def _counts_of_terms(loss: torch.Tensor) -> list[float]:
    """Return what each term of the loss is a mean over, where the graph shows that."""
    terms = divisors(loss)
    if terms == [SUMMED]:
        factors = constant_factors(loss)
        if factors and all(factors):
            return [1 / math.prod(factors)]  # as in total * (1 / count)
    return [abs(term) for term in terms if not isinstance(term, str)]


def read_loss(result: Any, rows: int) -> BatchLoss:
    """Read what ``loss_fn`` returned for ``rows`` rows. One number is taken for their mean."""
    if isinstance(result, Sum):
        return BatchLoss(_total(result), 1.0, _count(result))
    if isinstance(result, tuple):
        raise GradgapError(
            "loss_fn returned a tuple, which might be (loss, accuracy) or (total, count). "
            + _LOSS_FORMS
        )
    if not isinstance(result, torch.Tensor):
        hint = "Did you call .item()?" if isinstance(result, float) else "Return the loss tensor."
        raise GradgapError(
            f"loss_fn returned {_type_in_words(result)}, not a tensor. {_LOSS_FORMS} {hint}"
        )
    _require_real(result)
    if result.numel() == 1:
        value = result.reshape(()) if result.ndim else result
        return BatchLoss(value, rows, rows, scalar=True)
    if result.numel() == rows and result.shape[0] == rows:
        wide = torch.promote_types(result.dtype, torch.float32)
        return BatchLoss(result.sum(dtype=wide), 1.0, rows, per_row=result.detach().flatten())
    raise GradgapError(
        f"loss_fn returned a tensor of shape {tuple(result.shape)} for {rows} examples. "
        f"{_LOSS_FORMS} Did you return the logits, or a loss per token?"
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


def require_finite(loss: float, name: str) -> None:
    """Raise ``NotFinite`` if the loss on the data set of this name is NaN or infinite."""
    if not math.isfinite(loss):
        raise NotFinite(f"The loss on {name} is {loss}, which is not finite.")


def metric_name(metric: object) -> str | None:
    """Return what results call the metric. Refuses what is not a function."""
    if metric is None:
        return None
    if not callable(metric):
        raise GradgapError(
            f"metric is a {type(metric).__name__}. Pass a function metric(model, batch). "
            + _METRIC_FORM
        )
    function = getattr(metric, "func", metric)  # of a functools.partial
    name = getattr(function, "__name__", type(metric).__name__)
    return name if name.isidentifier() else "metric"


def read_metric(result: Any, rows: int) -> Floats:
    """Read what ``metric`` returned for ``rows`` rows, as a number per row."""
    try:
        if isinstance(result, list | tuple):
            result = [float(value) for value in result]
        elif isinstance(result, torch.Tensor) and not result.is_complex():
            result = result.detach().cpu().double().numpy()
        values = np.asarray(result)
    except (TypeError, ValueError, RuntimeError):
        values = np.asarray(None)
    if values.dtype.kind not in "biuf":
        raise GradgapError(
            f"metric returned {_type_in_words(result)}, which holds no number per row. "
            + _METRIC_FORM
        )
    if values.size == 1 and rows != 1:
        raise GradgapError(
            f"metric returned one number for {rows} rows. {_METRIC_FORM} Leave out the mean."
        )
    if values.size != rows or (values.ndim and len(values) != rows):
        raise GradgapError(f"metric returned shape {values.shape} for {rows} rows. {_METRIC_FORM}")
    return values.astype(np.float64).reshape(rows)


def _type_in_words(value: object) -> str:
    return "None" if value is None else f"a {type(value).__name__}"
