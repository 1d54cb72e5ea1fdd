"""The blind spot of a model in which one ``nn.Linear`` is all that trains."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gradgap._datasets import Indices
from gradgap._errors import GradgapError
from gradgap._evidence import TRAIN, Floats
from gradgap._session import Batch, Gradients, GradientStream, Selection, Session
from gradgap.implicit_bias._inputs import noise
from gradgap.implicit_bias._row_space import RowSpace, triangle


def lone_linear_layer(model: nn.Module) -> nn.Linear | None:
    holders = [m for m in model.modules() if any(p.requires_grad for p in m.parameters(False))]
    if len(holders) == 1 and type(layer := holders[0]) is nn.Linear:
        return layer if layer.weight.requires_grad and not layer.weight.is_complex() else None
    return None


def linear_shares(
    session: Session, layer: nn.Linear, rows: Mapping[str, Indices], seed: int
) -> tuple[dict[str, float | None], int] | None:
    """Each share, and the dimension of the span for one output.

    ``None`` if the loss reaches the weights other than through the layer, as a penalty does.
    """
    data = session.data
    inputs = _Inputs(session, layer)
    training_rows = Selection(TRAIN, replace(data[TRAIN], weights=None), rows[TRAIN])
    for batch, _ in training_rows.batches(session.memory.batch_size, seed):
        if not inputs.add(batch):
            return None
    if not any(map(len, inputs.blocks)):
        return None
    space, shares = RowSpace(np.vstack(inputs.blocks), inputs.noise), {}
    for key, name in enumerate(data):
        if name != TRAIN:
            selection = Selection(name, data[name], rows[name], key)
            total, _ = session.gradients([selection], partial(_Gradient, layer), seed=seed)
            if not np.isfinite(total.values).all():
                raise not_finite(name)
            shares[name] = _share(space, total.values)
    return shares, len(space.spectrum()[0])


def not_finite(name: str) -> GradgapError:
    return GradgapError(f"The gradient on {name} is not finite. Look for NaN in it or the model.")


def _share(space: RowSpace, gradient: Floats) -> float | None:
    if not gradient.any():
        return None
    gradient = gradient / np.abs(gradient).max()
    share = float((space.outside(gradient.T) ** 2).sum() / (gradient**2).sum())
    return min(share, 1.0) if share > space.floor else 0.0


def _trains_bias(layer: nn.Linear) -> bool:
    return layer.bias is not None and layer.bias.requires_grad


class _Inputs:
    """Rows with the same span and singular values as the layer's inputs that the loss depends on.

    Padding and rows of weight 0 get no gradient. Nor, for now, do rows that are fitted exactly or
    lie past a hinge. To tell these apart, the layer's outputs are replaced by random ones.
    """

    def __init__(self, session: Session, layer: nn.Linear) -> None:
        self._session, self._layer, self._ones = session, layer, int(_trains_bias(layer))
        self.blocks: list[Floats] = []
        self.noise = 0.0

    def add(self, batch: Batch) -> bool:
        """Whether the loss reaches the weights through the layer alone."""
        found = [self._with_random_outputs(batch, sign) for sign in (1, -1)]
        if found[0] is None or found[1] is None:
            return False
        for (given, used), (_, used_too) in zip(found[0], found[1], strict=True):
            kept = given[used | used_too].double().numpy()
            if not np.isfinite(kept).all():
                raise not_finite(TRAIN)
            self.blocks.append(np.hstack([kept, np.ones((len(kept), self._ones))]))
        if sum(map(len, self.blocks)) > max(3 * self._layer.in_features, 1024):
            self.blocks = [triangle(np.vstack(self.blocks))]
        return True

    def _with_random_outputs(self, batch: Batch, sign: int) -> list[tuple[Tensor, Tensor]] | None:
        """Per call of the layer: its input vectors, and which of them got a gradient."""
        inputs, outputs = list[Tensor](), list[Tensor]()

        def replaced(_: nn.Module, args: Any, options: dict[str, Any], output: Tensor) -> Tensor:
            given = (args[0] if args else options["input"]).detach().to_dense()
            self.noise = max(self.noise, noise(given.dtype), noise(output.dtype))
            inputs.append(given.reshape(-1, given.shape[-1]).to("cpu", copy=True))
            outputs.append((sign * torch.randn_like(output)).requires_grad_())
            return outputs[-1].clone()

        with self._layer.register_forward_hook(replaced, with_kwargs=True):
            loss = self._session.batch_loss(batch)
        if not loss.count:
            return []
        if not loss.value.requires_grad:
            return None
        trained = [p for p in self._layer.parameters() if p.requires_grad]
        slopes = torch.autograd.grad(loss.value, [*outputs, *trained], allow_unused=True)
        if any(slope is not None for slope in slopes[len(outputs) :]):
            return None
        return [
            (given, slope.any(dim=-1).flatten().cpu())
            for given, slope in zip(inputs, slopes, strict=False)
            if slope is not None
        ]


class _Gradient:
    """A consumer that sums in float64, as outputs × inputs, with the bias as the last column."""

    def __init__(self, layer: nn.Linear, _: GradientStream) -> None:
        self._inputs = layer.in_features
        self.values = np.zeros((layer.out_features, layer.in_features + _trains_bias(layer)))

    def add(self, index: int, rows: Indices, gradients: Gradients, weight: float) -> None:
        for gradient in gradients.values():
            values = weight * gradient.to_dense().cpu().double().numpy()
            if values.ndim == 2:
                self.values[:, : self._inputs] += values
            else:
                self.values[:, -1] += values

    def finish(self) -> None:
        pass
