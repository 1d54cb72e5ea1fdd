"""The gradient of the summed loss over some rows, one batch at a time."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from gradgap._attributes import near
from gradgap._errors import GradgapError, describe
from gradgap._probe import graphs
from gradgap._probe.devices import Placement
from gradgap._probe.isolation import Isolated
from gradgap._probe.loss import Loss, LossFn, read_loss
from gradgap._probe.rows import Indices, Part, Rows, reading
from gradgap._probe.sums.blocks import Layout, Sums, block
from gradgap._probe.sums.chunk_sums import ChunkSums, is_large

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

    @classmethod
    def of(cls, loss: Loss, repeats: int = 1) -> "Tally":
        """``repeats`` is how often the batch holds each of its rows."""
        return cls(loss.value.item() * loss.factor / repeats, loss.count / repeats, loss.bare)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.loss + other.loss, self.count + other.count, self.bare or other.bare)


class Passes:
    """Forward and backward passes for one probe.

    ``summed`` says that a single number from ``loss_fn`` is the batch's sum and not its mean.
    """

    def __init__(self, isolated: Isolated, loss_fn: LossFn, *, seed: int, summed: bool) -> None:
        self._isolated, self._loss_fn, self._seed, self._summed = isolated, loss_fn, seed, summed
        self.model, self.parameters = isolated.model, isolated.parameters
        self.layout = Layout(self.parameters)
        self.leaves = [isolated.gathering.leaf(parameter) for parameter in self.parameters]
        """What to differentiate by."""
        self.places = {id(leaf): place for place, leaf in enumerate(self.leaves)}
        self._placement = Placement(isolated.device)
        self._half: bool | None = None
        """Whether the graph has a float16 gradient in it."""
        self._scale, self._keep_graph = 1.0, False

    def sums(self, owners: Sequence[int], **options: Any) -> ChunkSums:
        """Empty ones for this model. A sketch's map is new in each probe, so errors pool away."""
        devices = [leaf.device for leaf in self.leaves]
        return ChunkSums(self.layout, devices, owners, seed=self._seed, **options)

    def add(
        self,
        sums: Sums,
        index: int,
        name: str,
        data: Rows,
        rows: Indices,
        batch_size: int,
        key: int,
    ) -> Tally:
        """Add the gradient of these rows' summed loss to one of the sums."""
        tally = Tally()
        for part, own in data.batches(rows, batch_size):
            # BatchNorm refuses a lone row, and squeeze() misreads it. Twice the row has its mean.
            repeats = 2 if len(own) == 1 < batch_size else 1
            own, found = own.repeat(repeats), None
            while found is None:
                loss = self.loss(part, own, name, key)
                found = self._add_loss(sums, index, loss, repeats)
                del loss  # with it goes a graph that was kept
            tally += found
        return tally

    def _batch(self, part: Part, rows: Indices, name: str, key: int) -> Any:
        """Its dropout and transforms depend on ``key``, and not on the rank or earlier batches."""
        self._isolated.generators.seed_all(hash((self._seed, key, int(rows[0]))) % 2**62)
        with reading(name):
            return part.batch(rows)

    def loss(self, part: Part, rows: Indices, name: str, key: int) -> Loss:
        read = partial(self._batch, part, rows, name, key)
        try:
            with self._isolated.gathering.saving():
                result = self._placement.call(partial(self._loss_fn, self.model), read)
        except GradgapError:  # from one of our guards or callbacks
            raise
        except Exception as error:
            raise GradgapError(
                f"loss_fn raised {describe(error)} (on a batch of {len(rows)} from {name}). It is "
                f"called as loss_fn(model, batch); check it on such a batch.{self._mode_hint()}"
            ) from error
        loss = read_loss(result, len(rows))
        return Loss(loss.value, 1.0, loss.count, True) if loss.bare and self._summed else loss

    @contextmanager
    def without_autocast(self) -> Iterator[None]:
        """It is for forward passes, and would also cast what we work out ourselves."""
        with ExitStack() as stack:
            for device in {self._isolated.device.type, "cpu"}:
                if torch.is_autocast_enabled(device):
                    stack.enter_context(torch.autocast(device, enabled=False))
            yield

    def _add_loss(self, sums: Sums, index: int, loss: Loss, repeats: int) -> Tally | None:
        """``None`` if the batch must be run again, at a smaller scale."""
        if loss.count == 0:
            return Tally()
        if not loss.value.requires_grad:
            raise GradgapError(
                "The loss has no graph, so it has no gradient. Remove any torch.no_grad(), "
                ".detach() or .item() between the model and the loss."
            )
        # Backward from the mean, as in training, since a backward pass may clip.
        mean = loss.mean()
        if self._half is None:
            self._inspect(mean)
        scaled, weight = mean * self._scale, loss.count / repeats / self._scale
        taken: list[int] = []

        def take(place: int, gradient: torch.Tensor) -> None:
            taken.append(place)
            sums.add(index, [block(place, gradient)], weight)

        with self.without_autocast(), ExitStack() as stack:
            # What has been added could not be taken back after an overflow.
            if is_large(self.layout) and not self._half:
                stack.enter_context(graphs.drained(scaled, self.places, take))
            gradients = self._gradients(scaled)
            self._check(gradients, any_taken=bool(taken))
            if self._half and self._scale > _LEAST_SCALE and _overflowed(mean, gradients):
                self._scale /= _SHRINK
                return None
            blocks = [block(place, g) for place, g in enumerate(gradients) if g is not None]
            sums.add(index, blocks, weight)
        return Tally.of(loss, repeats)

    def _mode_hint(self) -> str:
        training = self._isolated.model.training
        return "" if training else ' If it needs train mode, pass mode="train".'

    def _inspect(self, mean: torch.Tensor) -> None:
        nodes = list(graphs.nodes(mean.grad_fn))
        reached = map(graphs.leaf_of, nodes)
        if any(self._isolated.gathering.leaf(p) is not p for p in reached if p is not None):
            raise GradgapError(
                "loss_fn uses a shard of a parameter that it holds itself, so that part of the "
                "gradient is hidden from gradgap. Read it from the model that loss_fn is given."
            )
        # In eval mode a model may cache a function of its weights, whose graph all batches share.
        self._keep_graph = _holds_graph(self._isolated.model)
        self._half = torch.float16 in graphs.dtypes(nodes)
        if self._half:
            _, power = math.frexp(mean.item())
            self._scale = 2.0 ** min(_HALF_POWER - min(power, 0), _MOST_POWER)

    def _gradients(self, loss: torch.Tensor) -> _Gradients:
        try:
            return torch.autograd.grad(
                loss, self.leaves, allow_unused=True, retain_graph=self._keep_graph
            )
        except GradgapError:
            raise
        except Exception as error:
            raise GradgapError(
                f"The backward pass raised {describe(error)}. loss_fn must return a loss that "
                f"backward() accepts, and must not call backward() itself.{self._mode_hint()}"
            ) from error

    def _check(self, gradients: _Gradients, *, any_taken: bool) -> None:
        if not any_taken and all(gradient is None for gradient in gradients):
            raise GradgapError(
                "The loss does not depend on any trainable parameter of the model. loss_fn must "
                "call the model that it is given, with no .detach() on the way to the loss."
            )
        if any(leaf.grad is not None for leaf in self.leaves):
            raise GradgapError(
                "loss_fn or the model ran a backward pass of its own, so part of the gradient is "
                "hidden from gradgap. Remove that call. For activation checkpointing, use "
                "torch.utils.checkpoint."
            )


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
