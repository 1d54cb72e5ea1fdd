"""BatchNorm under ``mode="auto"``: the statistics come from training rows that ride along.

With running averages, the gradient is not the one that training follows. With a batch's own
statistics, a shift in the inputs is normalised away. So a batch of training rows runs first, and
the measured batch is normalised by its statistics, through which the gradient also flows.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.instancenorm import _InstanceNorm


class Norms:
    """Keeps track of which of a model's normalisation layers training runs on batch statistics."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._step: int | None = None
        self._counters: dict[nn.Module, int] = {}
        self._live: set[nn.Module] | None = None

    def live(self, step: int, set_to_train: Callable[[], set[nn.Module]]) -> list[nn.Module]:
        """Those that are not frozen. ``set_to_train()`` gives what ``model.train()`` would set."""
        layers = [module for module in self._model.modules() if is_norm(module)]
        if not layers:
            return []
        counters = _counters(layers)
        if any(module.training for module in (self._model, *layers)):
            self._live = {layer for layer in layers if layer.training}
        elif self._step not in (None, step) and counters.keys() == self._counters.keys():
            # The model is in eval mode for now, but its counters show what training did.
            kept = {layer for layer in self._live or () if layer not in counters}
            self._live = kept | {n for n, count in counters.items() if count != self._counters[n]}
        elif self._live is None:
            self._live = {layer for layer in set_to_train() if not _has_frozen_weights(layer)}
        self._step, self._counters = step, counters
        # Without running averages, a layer uses its batch's statistics in any mode.
        return [n for n in layers if n in self._live or n.running_mean is None]


def is_norm(module: nn.Module) -> bool:
    if isinstance(module, _BatchNorm):
        return True
    return getattr(module, "running_mean", None) is not None and hasattr(module, "momentum")


def _has_frozen_weights(layer: nn.Module) -> bool:
    trained = [parameter.requires_grad for parameter in layer.parameters()]
    return bool(trained) and not any(trained)


def _counters(layers: Iterable[nn.Module]) -> dict[nn.Module, int]:
    found = {n: getattr(n, "num_batches_tracked", None) for n in layers if _rides(n)}
    counters = {layer: counter for layer, counter in found.items() if counter is not None}
    if not counters:
        return {}
    device = next(iter(counters.values())).device
    values = torch.stack([counter.to(device) for counter in counters.values()]).tolist()
    return dict(zip(counters, values, strict=True))


def _rides(layer: nn.Module) -> bool:
    """Whether its statistics can be replaced. A scripted or hand-written layer's cannot."""
    return isinstance(layer, _BatchNorm)


def hidden_shift_notes(layers: Iterable[nn.Module]) -> list[str]:
    closed = [n for n in layers if not _rides(n) and not isinstance(n, _InstanceNorm)]
    if not closed:
        return []
    return [
        f"{type(closed[0]).__name__} normalises by each batch's own statistics, as in training, "
        "since gradgap cannot give it those of the training data. So a shift in the inputs shows "
        "in the losses and the drop, but less in the cosine. Use torch.nn's BatchNorm, unscripted."
    ]


class _Moments(NamedTuple):
    mean: Tensor
    variance: Tensor


class _Call(NamedTuple):
    """A call of a layer, to be repeated if activation checkpointing runs it again."""

    shape: torch.Size
    mark: Tensor
    moments: _Moments | None
    """``None`` for the rows that ride along, which use their own."""


class Statistics:
    """Stands in for ``F.batch_norm`` in one batch's forward and backward pass."""

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        self._layers = list(layers)
        self._original = F.batch_norm
        self._live = {id(layer.running_mean) for layer in self._layers}
        self._recording = False
        self._recorded: dict[tuple[Hashable, int], list[_Moments]] = defaultdict(list)
        """Per layer and call of it, the moments from each pass of training rows."""
        self._turns: Counter[Hashable] = Counter()
        self._calls: dict[Hashable, list[_Call]] = defaultdict(list)
        self._kept: list[dict[Any, list[Any]]] = [self._recorded, self._calls]

    @property
    def needs_riders(self) -> bool:
        return any(map(_rides, self._layers))

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Use it only in isolation. Afterwards the model is in eval mode again, as it was."""
        others = [layer for layer in self._layers if not _rides(layer)]
        saved = [(buffer, buffer.clone()) for layer in others for buffer in layer.buffers()]
        try:
            F.batch_norm = self._batch_norm
            for layer in others:
                layer.training = True
            yield
        finally:
            F.batch_norm = self._original
            for layer in others:
                layer.training = False
            for buffer, values in saved:
                buffer.data.copy_(values)

    @contextmanager
    def forward(self, *, recording: bool) -> Iterator[None]:
        """Around each call of the model. ``recording`` is for the rows that ride along."""
        self._recording = recording
        self._turns.clear()
        before = [{key: [*own] for key, own in kept.items()} for kept in self._kept]
        try:
            yield
        except Exception:  # the batch may be tried again, with its tensors in other places
            for kept, old in zip(self._kept, before, strict=True):
                kept.clear()
                kept.update(old)
            raise

    def _batch_norm(
        self,
        input: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor:
        if id(running_mean) not in self._live or (training and running_mean is not None):
            settings = weight, bias, training, momentum, eps
            return self._original(input, running_mean, running_var, *settings)
        layer = input.shape[1] if running_mean is None else id(running_mean)
        wide = input.to(torch.promote_types(input.dtype, torch.float32))
        mark = wide.detach()[:, :4].sum()
        recomputing = torch._C._current_graph_task_id() != -1
        if recomputing:
            moments = self._as_before(layer, input.shape, mark)
        else:
            turn = self._turns[layer]
            self._turns[layer] += 1
            moments = None if self._recording else self._of_training_rows(layer, turn)
            self._calls[layer].append(_Call(input.shape, mark, moments))

        over = [0, *range(2, input.ndim)]
        mean = wide.mean(over, keepdim=True) if moments is None else moments.mean
        centred = wide - mean
        variance = (
            centred.square().mean(over, keepdim=True) if moments is None else moments.variance
        )
        if self._recording and not recomputing:
            self._recorded[layer, turn].append(_Moments(mean, variance))
        scale = (variance + eps).rsqrt()
        if weight is not None:
            scale = scale * weight.view_as(scale)
        if bias is None:
            return (centred * scale).to(input.dtype)
        return torch.addcmul(bias.view_as(scale), centred, scale).to(input.dtype)

    def _of_training_rows(self, layer: Hashable, turn: int) -> _Moments | None:
        """``None`` if they never reached this layer. A longer sequence reuses the last turn's."""
        while turn and (layer, turn) not in self._recorded:
            turn -= 1
        passes = self._recorded.get((layer, turn))
        if not passes or len(passes) == 1:
            return passes[0] if passes else None
        # The values are those of all passes. The gradient flows through the first alone.
        # Nothing here is saved for backward, so a checkpoint need not repeat it.
        with torch.no_grad():
            means, variances = map(torch.stack, zip(*passes, strict=True))
            mean = means.mean(dim=0)
            variance = (variances + (means - mean).square()).mean(dim=0)
        first = passes[0]
        return _Moments(
            first.mean + (mean - first.mean.detach()),
            first.variance + (variance - first.variance.detach()),
        )

    def _as_before(self, layer: Hashable, shape: torch.Size, mark: Tensor) -> _Moments | None:
        calls = [call for call in self._calls[layer] if call.shape == shape]
        return min(calls, key=lambda call: abs(float(call.mark - mark))).moments


@contextmanager
def without_batch_statistics() -> Iterator[None]:
    """Layers that have no running averages use a mean of 0 and a variance of 1.

    The check of the loss then sees whether the loss itself ties a batch's rows together.
    """
    original = F.batch_norm

    def batch_norm(input: Tensor, mean: Any, variance: Any, *args: Any, **options: Any) -> Tensor:
        if mean is not None or options:
            return original(input, mean, variance, *args, **options)
        weight, bias = args[:2]
        zeros = (input if weight is None else weight).new_zeros(input.shape[1])
        return original(input, zeros, zeros + 1, weight, bias)

    try:
        F.batch_norm = batch_norm  # type: ignore[assignment]
        yield
    finally:
        F.batch_norm = original
