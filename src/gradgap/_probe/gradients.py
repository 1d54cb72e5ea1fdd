"""The gradient of the summed loss over some rows, one batch at a time."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from gradgap._errors import GradgapError, describe
from gradgap._probe.loss import Loss, LossFn, read_loss
from gradgap._probe.models import trainable
from gradgap._probe.rows import Indices, Rows, reading
from gradgap._probe.trees import to_device
from gradgap._probe.vectors import Vectors

_Gradients = Sequence[torch.Tensor | None]

# float16 gradients underflow unless the loss is scaled up. On overflow, the next scale is tried.
_HALF_SCALES = (2.0**15, 2.0**12, 2.0**9, 2.0**6, 2.0**3, 1.0)


@dataclass(frozen=True)
class Tally:
    """A summed loss, and how many examples or tokens it is over."""

    loss: float = 0.0
    count: float = 0.0
    bare: bool = False

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.loss + other.loss, self.count + other.count, self.bare or other.bare)


class Passes:
    """Forward and backward passes for one probe. Use inside ``isolated``.

    ``summed`` says that a single number from ``loss_fn`` is the batch's sum and not its mean.
    """

    def __init__(self, model: nn.Module, loss_fn: LossFn, *, summed: bool = False) -> None:
        self._model, self._loss_fn, self._summed = model, loss_fn, summed
        self.parameters = trainable(model)
        self.unused = set(range(len(self.parameters)))
        """The places of the parameters that have had no gradient so far."""
        self._device = next(model.parameters()).device
        self._scales: list[float] = []

    def add(
        self, vectors: Vectors, index: int, name: str, data: Rows, rows: Indices, batch_size: int
    ) -> Tally:
        """Add the gradient of these rows' summed loss to one of the vectors."""
        tally = Tally()
        for part, own in data.batches(rows, batch_size):
            # BatchNorm refuses a lone row, and squeeze() misreads it. Twice the row has its mean.
            repeats = 2 if len(own) == 1 < batch_size else 1
            with reading(name):
                batch = to_device(part.batch(own.repeat(repeats)), self._device)
            loss = self._forward(batch, len(own) * repeats, name)
            if loss.count == 0:
                continue
            factor = 1.0 if loss.bare and self._summed else loss.factor
            # Backward from the mean, as in training, since a backward pass may clip.
            gradients, scale = self._backward(loss.value, factor / loss.count)
            vectors.add(index, gradients, loss.count / repeats / scale)
            tally += Tally(loss.value.item() * factor / repeats, loss.count / repeats, loss.bare)
            self.unused = {i for i in self.unused if gradients[i] is None}
        return tally

    def _forward(self, batch: Any, rows: int, name: str) -> Loss:
        try:
            result = self._loss_fn(self._model, batch)
        except Exception as error:
            raise GradgapError(
                f"loss_fn raised {describe(error)} (on a batch of {rows} from {name}). It is "
                f"called as loss_fn(model, batch); check it on such a batch.{self._mode_hint()}"
            ) from error
        return read_loss(result, rows)

    def _mode_hint(self) -> str:
        return "" if self._model.training else ' If it needs train mode, pass mode="train".'

    def _backward(self, value: torch.Tensor, to_mean: float) -> tuple[_Gradients, float]:
        """The gradients of the batch's mean loss, times the scale that is also returned."""
        if not value.requires_grad:
            raise GradgapError(
                "The loss has no graph, so it has no gradient. Remove any torch.no_grad(), "
                ".detach() or .item() between the model and the loss."
            )
        if not self._scales:
            self._scales = list(_HALF_SCALES) if _uses_float16(value) else [1.0]
        mean = value.to(torch.promote_types(value.dtype, torch.float32)) * to_mean
        while True:
            scale, last = self._scales[0], len(self._scales) == 1
            gradients = self._gradients(mean * scale, keep_graph=not last)
            if last or all(g is None or g.to_dense().isfinite().all() for g in gradients):
                return gradients, scale
            del self._scales[0]

    def _gradients(self, loss: torch.Tensor, *, keep_graph: bool) -> _Gradients:
        try:
            with ExitStack() as stack:
                if torch.is_autocast_enabled(self._device.type):
                    stack.enter_context(torch.autocast(self._device.type, enabled=False))
                gradients = torch.autograd.grad(
                    loss, self.parameters, allow_unused=True, retain_graph=keep_graph
                )
        except Exception as error:
            raise GradgapError(
                f"The backward pass raised {describe(error)}. loss_fn must return a loss that "
                f"backward() accepts, and must not call backward() itself.{self._mode_hint()}"
            ) from error
        if all(gradient is None for gradient in gradients):
            raise GradgapError(
                "The loss does not depend on any trainable parameter of the model. loss_fn must "
                "call the model that it is given, with no .detach() on the way to the loss."
            )
        if any(parameter.grad is not None for parameter in self.parameters):
            raise GradgapError(
                "loss_fn or the model ran a backward pass of its own, so part of the gradient is "
                "hidden from gradgap. Remove that call. For activation checkpointing, use "
                "torch.utils.checkpoint."
            )
        return gradients


def _uses_float16(loss: torch.Tensor) -> bool:
    """Whether any gradient on the way back from the loss is a float16 tensor."""
    nodes, seen = [loss.grad_fn], set()
    while nodes:
        node = nodes.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if any(metadata.dtype == torch.float16 for metadata in node._input_metadata):
            return True
        nodes += [child for child, _ in node.next_functions]
    return False
