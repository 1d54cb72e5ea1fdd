"""The gradient of the summed loss over some rows, one batch at a time."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch

from gradgap._attributes import near
from gradgap._errors import GradgapError, describe
from gradgap._probe.isolation import Isolated
from gradgap._probe.loss import Loss, LossFn, read_loss
from gradgap._probe.rows import Indices, Part, Rows, reading
from gradgap._probe.trees import to_device
from gradgap._probe.vectors import Vectors

_Gradients = Sequence[torch.Tensor | None]

# float16 gradients underflow unless the loss is scaled up. The first scale takes a loss of 1 or
# less to about 2¹⁵. On overflow the batch is run again, at a smaller scale.
_HALF_POWER, _MOST_POWER, _LEAST_SCALE, _SHRINK = 15, 40, 2.0**-15, 8


@dataclass(frozen=True)
class Tally:
    """A summed loss, and how many examples or tokens it is over."""

    loss: float = 0.0
    count: float = 0.0
    bare: bool = False

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.loss + other.loss, self.count + other.count, self.bare or other.bare)


class Passes:
    """Forward and backward passes for one probe.

    ``summed`` says that a single number from ``loss_fn`` is the batch's sum and not its mean.
    """

    def __init__(self, isolated: Isolated, loss_fn: LossFn, *, seed: int, summed: bool) -> None:
        self._isolated, self._loss_fn, self._seed, self._summed = isolated, loss_fn, seed, summed
        self.parameters = isolated.parameters
        self._leaves = [isolated.gathering.leaf(parameter) for parameter in self.parameters]
        self._half: bool | None = None
        """Whether the graph has a float16 gradient in it."""
        self._scale, self._keep_graph = 1.0, False

    def add(
        self, vectors: Vectors, index: int, name: str, data: Rows, rows: Indices, batch_size: int
    ) -> Tally:
        """Add the gradient of these rows' summed loss to one of the vectors."""
        tally = Tally()
        for part, own in data.batches(rows, batch_size):
            # BatchNorm refuses a lone row, and squeeze() misreads it. Twice the row has its mean.
            repeats = 2 if len(own) == 1 < batch_size else 1
            # A batch's dropout and transforms do not depend on the rank, or on earlier batches.
            seed = hash((self._seed, index, int(own[0]))) % 2**62
            found = None
            while found is None:
                found = self._add_loss(
                    vectors, index, self._forward(part, own.repeat(repeats), name, seed), repeats
                )
            tally += found
        return tally

    def _add_loss(self, vectors: Vectors, index: int, loss: Loss, repeats: int) -> Tally | None:
        """``None`` if the batch must be run again, at a smaller scale."""
        if loss.count == 0:
            return Tally()
        factor = 1.0 if loss.bare and self._summed else loss.factor
        # Backward from the mean, as in training, since a backward pass may clip.
        gradients = self._backward(loss.value, factor / loss.count)
        if gradients is None:
            return None
        vectors.add(index, gradients, loss.count / repeats / self._scale)
        return Tally(loss.value.item() * factor / repeats, loss.count / repeats, loss.bare)

    def _forward(self, part: Part, rows: Indices, name: str, seed: int) -> Loss:
        self._isolated.generators.seed_all(seed)
        with reading(name):
            batch = to_device(part.batch(rows), self._isolated.device)
        try:
            with self._isolated.gathering.saving():
                result = self._loss_fn(self._isolated.model, batch)
        except GradgapError:  # from one of our guards or callbacks
            raise
        except Exception as error:
            raise GradgapError(
                f"loss_fn raised {describe(error)} (on a batch of {len(rows)} from {name}). It is "
                f"called as loss_fn(model, batch); check it on such a batch.{self._mode_hint()}"
            ) from error
        return read_loss(result, len(rows))

    def _mode_hint(self) -> str:
        training = self._isolated.model.training
        return "" if training else ' If it needs train mode, pass mode="train".'

    def _backward(self, value: torch.Tensor, to_mean: float) -> _Gradients | None:
        """The gradients of the batch's mean loss, times the scale. ``None`` on overflow."""
        if not value.requires_grad:
            raise GradgapError(
                "The loss has no graph, so it has no gradient. Remove any torch.no_grad(), "
                ".detach() or .item() between the model and the loss."
            )
        mean = value.to(torch.promote_types(value.dtype, torch.float32)) * to_mean
        if self._half is None:
            self._inspect(mean)
        gradients = self._gradients(mean * self._scale)
        if self._half and self._scale > _LEAST_SCALE and _overflowed(mean, gradients):
            self._scale /= _SHRINK
            return None
        return gradients

    def _inspect(self, mean: torch.Tensor) -> None:
        nodes = list(_graph(mean))
        reached = (getattr(node, "variable", None) for node in nodes)
        if any(self._isolated.gathering.leaf(p) is not p for p in reached if p is not None):
            raise GradgapError(
                "loss_fn uses a shard of a parameter that it holds itself, so that part of the "
                "gradient is hidden from gradgap. Read it from the model that loss_fn is given."
            )
        # In eval mode a model may cache a function of its weights, whose graph all batches share.
        self._keep_graph = _holds_graph(self._isolated.model)
        dtypes = {metadata.dtype for node in nodes for metadata in node._input_metadata}
        self._half = torch.float16 in dtypes
        if self._half:
            _, power = math.frexp(mean.item())
            self._scale = 2.0 ** min(_HALF_POWER - min(power, 0), _MOST_POWER)

    def _gradients(self, loss: torch.Tensor) -> _Gradients:
        device = self._isolated.device.type
        try:
            with ExitStack() as stack:
                if torch.is_autocast_enabled(device):
                    stack.enter_context(torch.autocast(device, enabled=False))
                gradients = torch.autograd.grad(
                    loss, self._leaves, allow_unused=True, retain_graph=self._keep_graph
                )
        except GradgapError:
            raise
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
        if any(leaf.grad is not None for leaf in self._leaves):
            raise GradgapError(
                "loss_fn or the model ran a backward pass of its own, so part of the gradient is "
                "hidden from gradgap. Remove that call. For activation checkpointing, use "
                "torch.utils.checkpoint."
            )
        return gradients


def _graph(loss: torch.Tensor) -> Iterator[Any]:
    """Every node on the way back from the loss."""
    nodes, seen = [loss.grad_fn], set()
    while nodes:
        node = nodes.pop()
        if node is not None and node not in seen:
            seen.add(node)
            nodes += [child for child, _ in node.next_functions]
            yield node


def _holds_graph(model: torch.nn.Module) -> bool:
    for holder in near(model.modules()):
        held = holder if isinstance(holder, dict | list) else getattr(holder, "__dict__", ())
        values = held.values() if isinstance(held, dict) else held
        if any(torch.is_tensor(value) and value.grad_fn is not None for value in values):
            return True
    return False


def _overflowed(loss: torch.Tensor, gradients: _Gradients) -> bool:
    """Whether a finite loss has a gradient that is not. The host waits for the device once."""
    values = (g._values() if g.is_sparse else g.to_dense() for g in gradients if g is not None)
    finite = torch.stack([value.isfinite().all().to(loss.device) for value in values]).all()
    return bool(loss.isfinite() & ~finite)
