"""The blind spot of a model in which one ``nn.Linear`` is all that trains."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from gradgap._errors import GradgapError
from gradgap._evidence import TRAIN, Floats
from gradgap._probe.gradients import Passes
from gradgap._probe.rows import Indices, Rows
from gradgap._probe.sums.blocks import Block, Product
from gradgap.implicit_bias._row_space import RowSpace, triangle


def lone_linear_layer(model: nn.Module) -> nn.Linear | None:
    holders = [m for m in model.modules() if any(p.requires_grad for p in m.parameters(False))]
    if len(holders) == 1 and type(layer := holders[0]) is nn.Linear:
        return layer if layer.weight.requires_grad and not layer.weight.is_complex() else None
    return None


def linear_shares(
    passes: Passes,
    layer: nn.Linear,
    data: Mapping[str, Rows],
    rows: Mapping[str, Indices],
    batch_size: int,
) -> tuple[dict[str, float | None], int] | None:
    """Each share, and the dimension of the span for one output.

    ``None`` if the weights have a gradient that does not come through the layer's inputs, as
    from a penalty in the loss.
    """

    def gradient(name: str, own: Indices) -> Floats:
        total = _Gradient(passes, layer)
        passes.add(total, 0, name, data[name], own, batch_size, list(data).index(name))
        if not (np.isfinite(total.values).all() and inputs.finite):
            raise not_finite(name)
        return total.values

    inputs = _Inputs(layer)
    with layer.register_forward_pre_hook(inputs.add, with_kwargs=True):
        gradient(TRAIN, rows[TRAIN])
    if not inputs.blocks:
        return None
    rounding = torch.finfo(layer.weight.dtype).eps
    space = RowSpace(np.vstack(inputs.blocks), min(rounding, torch.finfo(torch.float32).eps))
    # One row's, since at a minimum the sum over all of them is nothing but rounding error.
    if (_share(space, gradient(TRAIN, rows[TRAIN][:1])) or 0) > max(rounding, 1e-6):
        return None
    shares = {name: _share(space, gradient(name, rows[name])) for name in data if name != TRAIN}
    return shares, len(space.spectrum()[0])


def not_finite(name: str) -> GradgapError:
    return GradgapError(f"The gradient on {name} is not finite. Look for NaN in it or the model.")


def _share(space: RowSpace, gradient: Floats) -> float | None:
    if not gradient.any():
        return None
    gradient = gradient / np.abs(gradient).max()
    share = float((space.outside(gradient.T) ** 2).sum() / (gradient**2).sum())
    return min(share, 1.0) if share > space.cutoff else 0.0


def _trains_bias(layer: nn.Linear) -> bool:
    return layer.bias is not None and layer.bias.requires_grad


class _Inputs:
    """Rows with the same span and singular values as all that the layer was given."""

    def __init__(self, layer: nn.Linear) -> None:
        self._ones = int(_trains_bias(layer))
        self._width = layer.in_features + self._ones
        self.blocks: list[Floats] = []
        self.finite = True

    def add(self, _layer: nn.Module, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        given = (args[0] if args else options["input"]).detach().to_dense().cpu()
        rows = given.reshape(-1, given.shape[-1]).double().numpy()
        self.finite &= bool(np.isfinite(rows).all())
        self.blocks.append(np.hstack([rows, np.ones((len(rows), self._ones))]))
        if sum(map(len, self.blocks)) > max(3 * self._width, 1024):
            self.blocks = [triangle(np.vstack(self.blocks))]


class _Gradient:
    """A sum in float64, as outputs × inputs, with the bias as the last column."""

    def __init__(self, passes: Passes, layer: nn.Linear) -> None:
        self._weight = passes.places[id(layer.weight)]
        self._inputs = layer.in_features
        self.values = np.zeros((layer.out_features, layer.in_features + _trains_bias(layer)))

    def add(self, index: int, blocks: Sequence[Block], weight: float) -> None:
        for block in blocks:
            columns = slice(self._inputs) if block.place == self._weight else slice(-1, None)
            self.values[:, columns] += weight * block.values[0].double().cpu().numpy()

    def add_product(self, index: int, product: Product, weight: float) -> None:
        self.add(index, [Block(product.place, product.left.mT @ product.right)], weight)
