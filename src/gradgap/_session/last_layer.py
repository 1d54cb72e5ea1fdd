"""A model's last layer, and what each row looks like there: its features and its gradient."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.conv import _ConvNd

from gradgap._devices import without_autocast
from gradgap._divisors import inputs_of
from gradgap._trees import leaves

Vectors = NDArray[np.float32]
"""A short vector per row."""

GRADIENT_WIDTH = 64
_MOST_FEATURES = 128


@dataclass(frozen=True, eq=False)
class LayerCall:
    """One call of a layer in a forward pass."""

    layer: nn.Module
    input: Tensor | None
    output: Tensor
    node: Any
    """The output's node in the graph. Unlike the tensor's own, no later operation changes it."""


def layers_of(model: nn.Module) -> list[nn.Module]:
    """Return the innermost modules that have parameters, frozen or not."""
    layers = []
    for module in model.modules():
        children = {name for name, _ in module.named_children()} - {"parametrizations"}
        has_parameters = next(module.parameters(), None) is not None
        if has_parameters and not children and not isinstance(module, torch.jit.ScriptModule):
            layers.append(module)
    return layers


@contextmanager
def recorded_calls(layers: Sequence[nn.Module]) -> Iterator[list[LayerCall]]:
    """Yield a list that gains each call of these layers whose output has a graph."""
    calls = []

    def record(layer: nn.Module, arguments: Any, result: Any) -> None:
        output = _first_float_tensor(result)
        if output is not None and output.grad_fn is not None:
            calls.append(LayerCall(layer, _first_float_tensor(arguments), output, output.grad_fn))

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(record))
        yield calls


def nearest_layers(loss: Tensor, calls: Sequence[LayerCall]) -> list[nn.Module]:
    """Return the layers whose output reaches the loss through no other. Each head is one."""
    layer_at = {call.node: call.layer for call in calls}
    found = set()
    waiting: list[Any] = [loss.grad_fn]
    seen = set()
    while waiting:
        node = waiting.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if node in layer_at:
            found.add(layer_at[node])
        else:
            waiting += inputs_of(node)
    return [layer for layer in dict.fromkeys(layer_at.values()) if layer in found]


def row_vectors(
    loss: Tensor, calls: Sequence[LayerCall], rows: int, seed: int
) -> tuple[Vectors, Vectors] | None:
    """Return the features and the projected gradients of a batch's rows, from one pass.

    A layer's gradient is a sum over positions of its input times its output's gradient. Projecting
    each of the two factors projects their product, which then need never be formed. Returns
    ``None`` if the layers do not have the rows along their first axis.
    """
    calls = [call for call in calls if call.input is not None]
    if not calls:
        return None
    features: dict[nn.Module, Tensor] = {}
    gradients = torch.zeros(rows, GRADIENT_WIDTH, device="cpu")
    with without_autocast(loss.device):
        outputs = [call.output for call in calls]
        slopes = torch.autograd.grad(loss, outputs, materialize_grads=True)
        for call, slope in zip(calls, slopes, strict=True):
            assert call.input is not None
            inputs = _by_position(call.input.detach(), call.layer, rows)
            by_output = _by_position(slope, call.layer, rows)
            if inputs is None or by_output is None:
                return None
            if inputs.shape[1] != by_output.shape[1]:  # as after a convolution with a stride
                inputs = inputs.mean(dim=1, keepdim=True)
                by_output = by_output.sum(dim=1, keepdim=True)
            features.setdefault(call.layer, _pooled(inputs, by_output, seed))
            key = list(features).index(call.layer)
            left = _projected(inputs, GRADIENT_WIDTH, (seed, key, 0))
            right = _projected(by_output, GRADIENT_WIDTH, (seed, key, 1))
            gradients += (left * right).sum(dim=1).cpu()
    return torch.cat(list(features.values()), dim=1).numpy(), gradients.numpy()


def _first_float_tensor(tree: Any) -> Tensor | None:
    for leaf in leaves(tree):
        if torch.is_tensor(leaf) and leaf.is_floating_point():
            return leaf if leaf.layout == torch.strided and not leaf.is_nested else None
    return None


def _by_position(values: Tensor, layer: nn.Module, rows: int) -> Tensor | None:
    """Return the values as rows × positions × channels, in float32."""
    if values.ndim < 2 or values.numel() == 0 or len(values) % rows:
        return None
    if isinstance(layer, _ConvNd | _BatchNorm | nn.GroupNorm):
        values = values.movedim(1, -1)
    return values.float().reshape(rows, -1, values.shape[-1])


def _pooled(inputs: Tensor, by_output: Tensor, seed: int) -> Tensor:
    """Average the inputs over the positions that the loss depends on, which leaves out padding."""
    counts = by_output.any(dim=2, keepdim=True)
    counts |= ~counts.any(dim=1, keepdim=True)
    means = (inputs * counts).sum(dim=1) / counts.sum(dim=1)
    if means.shape[1] > _MOST_FEATURES:
        means = _projected(means, _MOST_FEATURES, (seed,))
    return means.cpu()


def _projected(values: Tensor, width: int, key: tuple[int, ...]) -> Tensor:
    return values @ _random_map(values.shape[-1], width, key).to(values.device)


@lru_cache(maxsize=8)
def _random_map(channels: int, width: int, key: tuple[int, ...]) -> Tensor:
    entries = np.random.default_rng(key).standard_normal((channels, width), dtype=np.float32)
    return torch.from_numpy(entries / np.float32(np.sqrt(width)))
