"""The backward pass of one batch. It hands out gradients, and leaves ``.grad`` alone."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gradgap._devices import raise_if_out_of_memory, without_autocast
from gradgap._errors import GradgapError, describe
from gradgap._isolation import Isolated, near
from gradgap._session.consumers import gram
from gradgap._session.consumers.layout import Layout
from gradgap._session.consumers.stream import Gradients
from gradgap._session.loss import BatchLoss

# float16 gradients underflow unless the loss is scaled up. The first scale takes a loss of 1 or
# less to about 2¹⁵. On overflow the batch is run again, at a smaller scale.
_FLOAT16_EXPONENT = 15
_MOST_EXPONENT = 40
_LEAST_SCALE = 2.0**-15
_SCALE_DIVISOR = 8

# Smaller gradients are quicker to hand over together, at the end of the pass.
_LEAST_ENTRIES_STREAMED = 2**16


class Backward:
    """Differentiates the losses of one isolation. The first graph shows how that must be done."""

    def __init__(self, isolated: Isolated) -> None:
        self.layout = Layout(isolated.parameters)
        self.leaves = [isolated.gathering.leaf(parameter) for parameter in isolated.parameters]
        """What to differentiate by: the trainable parameters, or FSDP2's stand-ins for them."""
        self._isolated = isolated
        self._positions = {id(leaf): position for position, leaf in enumerate(self.leaves)}
        self._is_large = gram.is_large(self.layout)
        self._inspected = False
        self._has_float16 = False
        self._has_other_leaves = False
        self._keep_graph = False
        self._scale = 1.0

    def run(
        self, loss: BatchLoss, weight: float, receive: Callable[[Gradients, float], None]
    ) -> bool:
        """Call ``receive(gradients, factor)`` with the gradient of ``weight`` × the summed loss.

        A large model's gradient comes in several calls. Returns False, having handed over nothing,
        if a float16 gradient overflowed and the batch must be run again.
        """
        self._require_graph(loss.value)
        # Backward from the mean, as in training, since a backward pass may clip.
        mean = loss.mean()
        if not self._inspected:
            self._inspect(mean)
        scaled = mean * self._scale if self._has_float16 else mean
        factor = weight * loss.count / self._scale
        streamed: list[int] = []

        def stream(position: int, gradient: Tensor) -> None:
            streamed.append(position)
            receive({position: gradient}, factor)

        with without_autocast(self._isolated.device), ExitStack() as stack:
            # What has been handed over could not be taken back after an overflow.
            if self._is_large and not self._has_float16:
                stack.enter_context(_streaming(scaled, self._positions, stream))
            gradients = self._differentiate(scaled)
            if not gradients and not streamed:
                raise GradgapError(
                    "The loss does not depend on any trainable parameter of the model. loss_fn "
                    "must call the model that it is given, with no .detach() on the way to the "
                    "loss."
                )
            if self._has_float16 and self._scale > _LEAST_SCALE and _overflowed(mean, gradients):
                self._scale /= _SCALE_DIVISOR
                return False
            receive(gradients, factor)
        return True

    def _require_graph(self, loss: Tensor) -> None:
        if not loss.requires_grad:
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

    def _inspect(self, mean: Tensor) -> None:
        if any(self._isolated.gathering.leaf(leaf) is not leaf for leaf in _leaves(mean)):
            raise GradgapError(
                "loss_fn uses a shard of a parameter that it holds itself, so that part of the "
                "gradient is hidden from gradgap. Read it from the model that loss_fn is given."
            )
        self._inspected = True
        self._has_other_leaves = bool(self._other_leaves(mean))
        # In eval mode a model may cache a function of its weights, whose graph all batches share.
        self._keep_graph = _holds_graph(self._isolated.model)
        dtypes = {metadata.dtype for node in _nodes(mean) for metadata in node._input_metadata}
        self._has_float16 = torch.float16 in dtypes
        if self._has_float16:
            _, exponent = math.frexp(mean.item())
            self._scale = 2.0 ** min(_FLOAT16_EXPONENT - min(exponent, 0), _MOST_EXPONENT)

    def _other_leaves(self, loss: Tensor) -> list[Tensor]:
        """Return the leaves that are no parameters, such as a gradient cache's detached loss."""
        others = (leaf for leaf in _leaves(loss) if id(leaf) not in self._positions)
        return [leaf for leaf in others if not isinstance(leaf, nn.Parameter)]

    def _differentiate(self, loss: Tensor) -> Gradients:
        """Return what ``loss.backward()`` would leave in ``.grad``.

        A hook or a custom function may start a backward pass of its own. It runs only if the way
        to every leaf is taken, and its gradients arrive in ``.grad``, which isolation has cleared.
        """
        inputs = list(self.leaves)
        if self._has_other_leaves:
            inputs += self._other_leaves(loss)
        try:
            found = torch.autograd.grad(
                loss, inputs, allow_unused=True, retain_graph=self._keep_graph
            )
        except Exception as error:
            raise_if_out_of_memory(error)
            if isinstance(error, GradgapError):
                raise
            raise GradgapError(
                f"The backward pass raised {describe(error)}. loss_fn must return a loss that "
                "backward() accepts, and must not call backward() itself."
            ) from error
        gradients = {}
        for position, leaf in enumerate(self.leaves):
            gradient: Tensor | None = found[position]
            if leaf.grad is not None:
                gradient = leaf.grad if gradient is None else leaf.grad.to_dense() + gradient
                leaf.grad = None
            if gradient is not None:
                gradients[position] = gradient
        return gradients


@contextmanager
def _streaming(
    loss: Tensor, positions: Mapping[int, int], take: Callable[[int, Tensor], None]
) -> Iterator[None]:
    """During a backward pass, give each large gradient to ``take`` as it is made, and drop it.

    So the whole model's gradient is never held at once. A leaf with several uses comes in several
    parts. ``positions`` numbers the leaves, by id. The hooks are on the graph, not on parameters.
    """

    def hook(edges: dict[int, int], gradients: tuple[Tensor | None, ...], _: Any) -> Any:
        remaining = list(gradients)
        for edge, position in edges.items():
            gradient = remaining[edge]
            if gradient is not None:
                take(position, gradient)
            remaining[edge] = None
        return tuple(remaining)

    with ExitStack() as hooks:
        for node in _nodes(loss):
            edges = {}
            for edge, (child, _) in enumerate(node.next_functions):
                leaf = _leaf_of(child)
                if leaf is not None and id(leaf) in positions and _can_stream(leaf):
                    edges[edge] = positions[id(leaf)]
            if edges:
                hooks.enter_context(node.register_hook(partial(hook, edges)))
        yield


def _can_stream(leaf: Tensor) -> bool:
    # A hook that the forward pass has put on a parameter must get its whole gradient.
    return leaf.numel() >= _LEAST_ENTRIES_STREAMED and not leaf._backward_hooks


def _nodes(loss: Tensor) -> Iterator[Any]:
    """Yield every node of the loss's autograd graph."""
    waiting: list[Any] = [loss.grad_fn]
    seen = set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [child for child, _ in node.next_functions]
            yield node


def _leaves(loss: Tensor) -> list[Tensor]:
    return [leaf for leaf in map(_leaf_of, _nodes(loss)) if leaf is not None]


def _leaf_of(node: Any) -> Tensor | None:
    if type(node) is not torch._C._functions.AccumulateGrad:  # type: ignore[attr-defined]
        return None
    leaf: Tensor = node.variable
    return leaf


def _holds_graph(model: nn.Module) -> bool:
    """Return whether a module, or an object that it holds, keeps a tensor that has a graph."""
    for holder in near(model.modules()):
        held = holder
        if not isinstance(held, dict | list):
            held = getattr(holder, "__dict__", ())
        if isinstance(held, dict):
            held = held.values()
        if any(isinstance(value, Tensor) and value.grad_fn is not None for value in held):
            return True
    return False


def _overflowed(loss: Tensor, gradients: Gradients) -> bool:
    """Return whether a finite loss has a gradient that is not. The host waits only once."""
    finite = []
    for gradient in gradients.values():
        values = gradient._values() if gradient.is_sparse else gradient.to_dense()
        finite.append(values.isfinite().all().to(loss.device))
    return bool(loss.isfinite() & ~torch.stack(finite).all())
