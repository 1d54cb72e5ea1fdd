"""The blind spot of a model in which one ``nn.Linear`` is all that trains.

The gradient of each output's weights is a mix of the layer's inputs. So the span of the training
gradients is that of the training inputs, whatever the weights are.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gradgap._datasets import Indices
from gradgap._errors import GradgapError
from gradgap._evidence import Floats
from gradgap._session import Batch, Gradients, GradientStream, Selection, Session
from gradgap.implicit_bias._reading import rounding_error
from gradgap.implicit_bias._row_space import RowSpace, compress_rows


def only_trained_layer(model: nn.Module) -> nn.Linear | None:
    """Return the model's real ``nn.Linear``, if that is the only module that trains."""
    trained = [
        module
        for module in model.modules()
        if any(parameter.requires_grad for parameter in module.parameters(recurse=False))
    ]
    if len(trained) != 1:
        return None
    (layer,) = trained
    if type(layer) is nn.Linear and layer.weight.requires_grad and not layer.weight.is_complex():
        return layer
    return None


def input_span(session: Session, layer: nn.Linear, rows: Selection, seed: int) -> RowSpace | None:
    """Return the span of those inputs of the layer that the loss on these rows depends on.

    The result is ``None`` if there are none, or if the loss also reaches the weights in another
    way than through the layer, as a penalty does.
    """
    inputs: list[Floats] = []
    rounding = 0.0
    unweighted = replace(rows, data=replace(rows.data, weights=None))
    for batch, _ in unweighted.batches(session.memory.batch_size, seed):
        # An input that is past a hinge with one sign of the outputs is not with the other.
        calls = _calls_with_random_outputs(session, layer, batch, sign=1)
        mirrored_calls = _calls_with_random_outputs(session, layer, batch, sign=-1)
        if calls is None or mirrored_calls is None:
            return None
        for call, mirrored in zip(calls, mirrored_calls, strict=True):
            used = call.inputs[call.has_gradient | mirrored.has_gradient].double().numpy()
            require_finite_gradient(used, rows.name)
            if _trains_bias(layer):
                used = np.column_stack([used, np.ones(len(used))])
            inputs.append(used)
            rounding = max(rounding, call.rounding)
        if sum(map(len, inputs)) > max(3 * layer.in_features, 1024):
            inputs = [compress_rows(np.vstack(inputs))]  # to bound the memory
    if not any(map(len, inputs)):
        return None
    return RowSpace(np.vstack(inputs), rounding)


def share_outside(
    span: RowSpace, session: Session, layer: nn.Linear, rows: Selection, seed: int
) -> float | None:
    """Return the share of the rows' gradient that is outside the span, or ``None`` if it is 0."""
    total, _ = session.gradients([rows], partial(_LayerGradient, layer), seed=seed)
    require_finite_gradient(total.matrix, rows.name)
    if not total.matrix.any():
        return None
    gradient = total.matrix / np.abs(total.matrix).max()  # so that no square underflows
    share = float((span.outside(gradient.T) ** 2).sum() / (gradient**2).sum())
    return min(share, 1.0) if share > span.negligible_share else 0.0


def require_finite_gradient(values: Floats, name: str) -> None:
    """Raise unless these values, which stand for the gradient on a data set, are all finite."""
    if not np.isfinite(values).all():
        raise GradgapError(
            f"The gradient on {name} is not finite. Look for NaN in it or the model."
        )


@dataclass(frozen=True)
class _LinearCall:
    """One call of the layer."""

    inputs: Tensor
    """Positions × features, on the host."""
    has_gradient: Tensor
    """For each position, whether the loss depends on its output."""
    rounding: float
    """The relative error of the types that the call was made in."""


def _calls_with_random_outputs(
    session: Session, layer: nn.Linear, batch: Batch, *, sign: int
) -> list[_LinearCall] | None:
    """Return a batch's calls of the layer, or ``None`` if the loss reaches its weights otherwise.

    Padding and rows of weight 0 never get a gradient. Rows that are fitted exactly get none only
    for now. To tell the two apart, the layer's outputs are replaced by random ones.
    """
    inputs: list[Tensor] = []
    outputs: list[Tensor] = []

    def replace_output(_: nn.Module, args: Any, kwargs: dict[str, Any], output: Tensor) -> Tensor:
        given = args[0] if args else kwargs["input"]
        given = given.detach().to_dense()
        inputs.append(given.reshape(-1, given.shape[-1]).to("cpu", copy=True))
        outputs.append((sign * torch.randn_like(output)).requires_grad_())
        return outputs[-1].clone()  # the model may overwrite it

    with layer.register_forward_hook(replace_output, with_kwargs=True):
        loss = session.batch_loss(batch)
    if not loss.count:
        return []
    if not loss.value.requires_grad:
        return None
    trained = [parameter for parameter in layer.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(loss.value, [*outputs, *trained], allow_unused=True)
    if any(gradient is not None for gradient in gradients[len(outputs) :]):
        return None
    calls = []
    for given, gradient in zip(inputs, gradients[: len(outputs)], strict=True):
        if gradient is not None:
            has_gradient = gradient.any(dim=-1).flatten().cpu()
            rounding = max(rounding_error(given.dtype), rounding_error(gradient.dtype))
            calls.append(_LinearCall(given, has_gradient, rounding))
    return calls


class _LayerGradient:
    """A consumer that adds up the layer's gradient in float64."""

    def __init__(self, layer: nn.Linear, _: GradientStream) -> None:
        self._features = layer.in_features
        self.matrix = np.zeros((layer.out_features, layer.in_features + _trains_bias(layer)))
        """Outputs × inputs, with the bias as one more column if it trains."""

    def add(self, index: int, rows: Indices, gradients: Gradients, weight: float) -> None:
        for gradient in gradients.values():
            values = weight * gradient.to_dense().cpu().double().numpy()
            if values.ndim == 2:
                self.matrix[:, : self._features] += values
            else:
                self.matrix[:, -1] += values

    def finish(self) -> None:
        pass


def _trains_bias(layer: nn.Linear) -> bool:
    return layer.bias is not None and layer.bias.requires_grad
