"""Each row's own loss, from a ``loss_fn`` that returns one number for a batch.

Running every row alone would take many times as long. So while ``loss_fn`` runs, we watch each
reduction to one number, such as ``cross_entropy`` or ``mean``, and keep the terms that it adds up.
From those follows what it would be for each row alone, and the graph tells how the loss depends on
it. The caller compares the outcome with some rows that really run alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gradgap._divisors import is_weight_penalty
from gradgap._evidence import Floats

Counting = Literal["terms", "mask"]
"""What a plain sum is later divided by: the number of its terms, or the sum of a mask."""

COUNTINGS: tuple[Counting, ...] = ("terms", "mask")

_MEANS = (torch.mean, Tensor.mean)
_SUMS = (torch.sum, Tensor.sum)
_WITH_LABELS = (F.cross_entropy, F.nll_loss)


@dataclass(frozen=True, eq=False)
class _Reduction:
    """One number that is a sum or mean of terms, with those terms added up per row."""

    result: Tensor
    totals: Tensor
    counts: Tensor | None
    """How much each row counts in it. ``None`` for a plain sum, which does not say."""


class ReductionWatcher(TorchFunctionMode):
    """Records the reductions that ``loss_fn`` makes on one batch of ``rows`` rows."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self._rows = rows
        self._reductions: list[_Reduction] = []
        self._mask_counts: Tensor | None = None

    def watching(self, loss_fn: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        """Wrap ``loss_fn``. Only its last call counts."""

        def run(model: Any, batch: Any) -> Any:
            self._reductions.clear()
            with self:
                return loss_fn(model, batch)

        return run

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        if type(result) is Tensor and result.ndim == 0 and args:
            if kwargs.get("reduction") in ("mean", "sum", "batchmean"):
                self._add_loss_function(result, function, args, kwargs)
            elif function in _MEANS or function in _SUMS:
                self._add_sum(result, args[0], is_mean=function in _MEANS)
        return result

    def row_losses(self, mean_loss: Tensor, counting: Counting) -> Floats | None:
        """Return the loss of each row alone, or ``None`` if no reduction was over the rows."""
        if not self._reductions or not mean_loss.requires_grad:
            return None
        results = [reduction.result for reduction in self._reductions]
        slopes = torch.autograd.grad(mean_loss, results, allow_unused=True, retain_graph=True)
        losses = torch.full((self._rows,), mean_loss.item(), dtype=torch.float64, device="cpu")
        for reduction, slope in zip(self._reductions, slopes, strict=True):
            if slope is None or not reduction.totals.any():
                continue
            counts = reduction.counts
            if counts is None and counting == "mask":
                counts = self._mask_counts
            if counts is None:
                counts = torch.ones_like(losses)
            ratios = (reduction.totals / counts) / (reduction.totals.sum() / counts.sum())
            losses += slope.item() * reduction.result.item() * (ratios - 1)
        found: Floats = losses.numpy()
        return found

    def _add_loss_function(
        self, result: Tensor, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        if not result.requires_grad:
            return
        with torch.no_grad():
            terms = function(*args, **kwargs | {"reduction": "none"})
        totals = self._per_row(terms)
        if totals is None:
            return
        counts = None
        if function in _WITH_LABELS and not args[1].is_floating_point():
            counts = self._per_row(_label_weights(args[1], kwargs))
        elif kwargs["reduction"] != "sum":
            counts = torch.ones_like(totals)
        self._reductions.append(_Reduction(result, totals, counts))

    def _add_sum(self, result: Tensor, terms: Tensor, *, is_mean: bool) -> None:
        totals = self._per_row(terms)
        if totals is None:
            return
        if not result.requires_grad:
            self._mask_counts = totals
        elif result.grad_fn is not None and not is_weight_penalty(result.grad_fn):
            counts = torch.ones_like(totals) if is_mean else None
            self._reductions.append(_Reduction(result, totals, counts))

    def _per_row(self, terms: Tensor) -> Tensor | None:
        """Add up each row's terms, on the host. A row's tokens may lie along the first axis."""
        is_plain = terms.layout == torch.strided and not (terms.is_nested or terms.is_complex())
        if not is_plain or terms.ndim == 0 or terms.numel() == 0 or len(terms) % self._rows:
            return None
        wide = torch.promote_types(terms.dtype, torch.float32)
        return terms.detach().reshape(self._rows, -1).sum(dim=1, dtype=wide).cpu().double()


def _label_weights(labels: Tensor, options: dict[str, Any]) -> Tensor:
    """Return how much each label counts in a cross entropy's mean."""
    is_counted: Tensor = labels != options.get("ignore_index", -100)
    if options.get("weight") is None:
        return is_counted
    weights: Tensor = options["weight"][(labels * is_counted).long()] * is_counted
    return weights
