"""The backward pass of one batch's loss, added to a running sum."""

import math
from collections.abc import Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from gradgap._devices import raise_if_out_of_memory, without_autocast
from gradgap._errors import GradgapError, describe
from gradgap._isolation import near
from gradgap._isolation.isolation import Isolated
from gradgap._session import graphs
from gradgap._session.loss import Loss
from gradgap._session.sums.blocks import Layout, Sums, block
from gradgap._session.sums.chunk_sums import is_large

_Gradients = Sequence[Tensor | None]

# float16 gradients underflow unless the loss is scaled up. The first scale takes a loss of 1 or
# less to about 2¹⁵. On overflow the batch is run again, at a smaller scale.
_HALF_POWER, _MOST_POWER, _LEAST_SCALE, _SHRINK = 15, 40, 2.0**-15, 8


class Backward:
    """Differentiates the losses of one probe. The first graph shows how that must be done."""

    def __init__(self, isolated: Isolated, layout: Layout) -> None:
        self._isolated, self._large = isolated, is_large(layout)
        self.leaves = [isolated.gathering.leaf(parameter) for parameter in isolated.parameters]
        """What to differentiate by."""
        self.places = {id(leaf): place for place, leaf in enumerate(self.leaves)}
        self._half: bool | None = None
        """Whether the graph has a float16 gradient in it."""
        self._scale, self._keep_graph, self._has_inputs = 1.0, False, False

    def add(self, sums: Sums, index: int, loss: Loss, weight: float) -> bool:
        """Add the gradient of the summed loss. False if it must run again, at a smaller scale."""
        if not loss.value.requires_grad:
            raise GradgapError(
                "The loss has no graph, so it has no gradient. Remove any torch.no_grad(), "
                ".detach() or .item() between the model and the loss."
            )
        if any(leaf.grad is not None for leaf in self.leaves):
            raise GradgapError(
                "loss_fn or the model ran a backward pass of its own, so part of the gradient is "
                "hidden from gradgap. Remove that call. For activation checkpointing, use "
                "torch.utils.checkpoint."
            )
        # Backward from the mean, as in training, since a backward pass may clip.
        mean = loss.mean()
        if self._half is None:
            self._inspect(mean)
        scaled = mean * self._scale
        weight *= loss.count / self._scale
        taken: list[int] = []

        def take(place: int, gradient: Tensor) -> None:
            taken.append(place)
            sums.add(index, [block(place, gradient)], weight)

        with without_autocast(self._isolated.device), ExitStack() as stack:
            # What has been added could not be taken back after an overflow.
            if self._large and not self._half:
                stack.enter_context(graphs.drained(scaled, self.places, take))
            gradients = self._gradients(scaled)
            if not taken and all(gradient is None for gradient in gradients):
                raise GradgapError(
                    "The loss does not depend on any trainable parameter of the model. loss_fn "
                    "must call the model that it is given, with no .detach() on the way to the "
                    "loss."
                )
            if self._half and self._scale > _LEAST_SCALE and _overflowed(mean, gradients):
                self._scale /= _SHRINK
                return False
            blocks = [block(place, g) for place, g in enumerate(gradients) if g is not None]
            sums.add(index, blocks, weight)
        return True

    def _inspect(self, mean: Tensor) -> None:
        nodes = list(graphs.nodes(mean.grad_fn))
        reached = [leaf for leaf in map(graphs.leaf_of, nodes) if leaf is not None]
        if any(self._isolated.gathering.leaf(leaf) is not leaf for leaf in reached):
            raise GradgapError(
                "loss_fn uses a shard of a parameter that it holds itself, so that part of the "
                "gradient is hidden from gradgap. Read it from the model that loss_fn is given."
            )
        self._has_inputs = bool(self._inputs(mean))
        # In eval mode a model may cache a function of its weights, whose graph all batches share.
        self._keep_graph = _holds_graph(self._isolated.model)
        self._half = torch.float16 in graphs.dtypes(nodes)
        if self._half:
            _, power = math.frexp(mean.item())
            self._scale = 2.0 ** min(_HALF_POWER - min(power, 0), _MOST_POWER)

    def _inputs(self, loss: Tensor) -> list[Tensor]:
        """The graph's leaves that are no parameters, such as a gradient cache's detached loss."""
        leaves = map(graphs.leaf_of, graphs.nodes(loss.grad_fn))
        others = [leaf for leaf in leaves if leaf is not None and id(leaf) not in self.places]
        return [leaf for leaf in others if not isinstance(leaf, nn.Parameter)]

    def _gradients(self, loss: Tensor) -> _Gradients:
        """What ``loss.backward()`` would leave in ``.grad``.

        A hook or a custom function may start a backward pass of its own. It runs only if the way
        to every leaf is taken, and its gradients arrive in ``.grad``, which isolation has cleared.
        """
        inputs = self._inputs(loss) if self._has_inputs else []
        try:
            found = torch.autograd.grad(
                loss, [*self.leaves, *inputs], allow_unused=True, retain_graph=self._keep_graph
            )
        except Exception as error:
            raise_if_out_of_memory(error)
            if isinstance(error, GradgapError):
                raise
            raise GradgapError(
                f"The backward pass raised {describe(error)}. loss_fn must return a loss that "
                "backward() accepts, and must not call backward() itself."
            ) from error
        gradients: list[Tensor | None] = list(found[: len(self.leaves)])
        for place, leaf in enumerate(self.leaves):
            if (inner := leaf.grad) is not None:
                outer = gradients[place]
                gradients[place] = inner if outer is None else inner.to_dense() + outer
                leaf.grad = None
        return gradients


def _holds_graph(model: nn.Module) -> bool:
    for holder in near(model.modules()):
        held = holder if isinstance(holder, dict | list) else getattr(holder, "__dict__", ())
        values = held.values() if isinstance(held, dict) else held
        if any(torch.is_tensor(value) and value.grad_fn is not None for value in values):
            return True
    return False


def _overflowed(loss: Tensor, gradients: _Gradients) -> bool:
    """Whether a finite loss has a gradient that is not. The host waits for the device once."""
    values = (g._values() if g.is_sparse else g.to_dense() for g in gradients if g is not None)
    finite = torch.stack([value.isfinite().all().to(loss.device) for value in values]).all()
    return bool(loss.isfinite() & ~finite)
