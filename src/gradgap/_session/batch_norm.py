"""BatchNorm under ``mode="auto"``: the statistics come from a reference batch of training rows.

With running averages, the gradient is not the one that training follows. With a batch's own
statistics, a shift in the inputs is normalised away. So a batch of training rows runs first, and
the measured batch is normalised by its statistics, through which the gradient also flows.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.instancenorm import _InstanceNorm

from gradgap._session.loss import LossFn


def is_norm(module: nn.Module) -> bool:
    """Return whether a module is a BatchNorm, or keeps running averages as one does."""
    if isinstance(module, _BatchNorm):
        return True
    return getattr(module, "running_mean", None) is not None and hasattr(module, "momentum")


def hidden_shift_notes(layers: Iterable[nn.Module]) -> list[str]:
    """Return a note if any of these layers cannot be given a reference batch's statistics."""
    for layer in layers:
        if not _takes_reference(layer) and not isinstance(layer, _InstanceNorm):
            return [
                f"{type(layer).__name__} normalises by each batch's own statistics, as in "
                "training, since gradgap cannot give it those of the training data. So a shift in "
                "the inputs shows in the losses and the drop, but less in the cosine. Use "
                "torch.nn's BatchNorm, unscripted."
            ]
    return []


def _takes_reference(layer: nn.Module) -> bool:
    """Return whether its statistics can be replaced. A scripted or hand-written layer's cannot."""
    return isinstance(layer, _BatchNorm)


class NormTracker:
    """Keeps track of which normalisation layers training runs on batch statistics."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._step: int | None = None
        self._batch_counts: dict[nn.Module, int] = {}
        self._unfrozen: set[nn.Module] | None = None

    @property
    def has_looked(self) -> bool:
        """Whether ``unfrozen`` has found any such layers, frozen or not."""
        return self._unfrozen is not None

    def unfrozen(self, step: int, set_by_train: Callable[[], set[nn.Module]]) -> list[nn.Module]:
        """Return those layers. ``set_by_train()`` gives the modules that ``model.train()`` sets."""
        layers = [module for module in self._model.modules() if is_norm(module)]
        if not layers:
            return []
        counts = _batch_counts(layers)
        has_trained = self._step not in (None, step)
        if any(module.training for module in (self._model, *layers)):
            self._unfrozen = {layer for layer in layers if layer.training}
        elif has_trained and counts.keys() == self._batch_counts.keys():
            # The model is in eval mode for now, but its counters show what training did.
            uncounted = {layer for layer in self._unfrozen or () if layer not in counts}
            moved = {layer for layer in counts if counts[layer] != self._batch_counts[layer]}
            self._unfrozen = uncounted | moved
        elif self._unfrozen is None:
            self._unfrozen = {layer for layer in set_by_train() if not _has_frozen_weights(layer)}
        self._step = step
        self._batch_counts = counts
        # Without running averages, a layer uses its batch's statistics in any mode.
        return [layer for layer in layers if layer in self._unfrozen or layer.running_mean is None]


def _has_frozen_weights(layer: nn.Module) -> bool:
    trained = [parameter.requires_grad for parameter in layer.parameters()]
    return bool(trained) and not any(trained)


def _batch_counts(layers: Iterable[nn.Module]) -> dict[nn.Module, int]:
    """Return how many batches each layer has trained on. The host waits for the device once."""
    counters = {}
    for layer in filter(_takes_reference, layers):
        counter = getattr(layer, "num_batches_tracked", None)
        if counter is not None:
            counters[layer] = counter
    if not counters:
        return {}
    device = next(iter(counters.values())).device
    values = torch.stack([counter.to(device) for counter in counters.values()]).tolist()
    return dict(zip(counters, values, strict=True))


class _Moments(NamedTuple):
    """A batch's mean and biased variance, per channel."""

    mean: Tensor
    variance: Tensor


class _LayerCall(NamedTuple):
    """A call of a layer, remembered in case activation checkpointing runs it again."""

    shape: torch.Size
    checksum: Tensor
    moments: _Moments | None
    """``None`` if the batch used its own, as the reference batch does."""


class ReferenceNorm:
    """Stands in for ``F.batch_norm`` during one measured batch's forward and backward pass."""

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        self._layers = list(layers)
        self._original = F.batch_norm
        self._running_means = {id(layer.running_mean) for layer in self._layers}
        self._recording = False
        self._recorded: dict[tuple[Hashable, int], list[_Moments]] = defaultdict(list)
        """Per layer and use of it, the moments from each pass of reference rows."""
        self._uses: Counter[Hashable] = Counter()
        self._calls: dict[Hashable, list[_LayerCall]] = defaultdict(list)

    @property
    def needs_reference(self) -> bool:
        return any(map(_takes_reference, self._layers))

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Replace ``F.batch_norm`` in an isolated model. Other layers use their own statistics."""
        others = [layer for layer in self._layers if not _takes_reference(layer)]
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

    def recording(self, loss_fn: LossFn) -> LossFn:
        """Wrap ``loss_fn`` for a reference batch, whose statistics are recorded."""
        return partial(self._run, loss_fn, True)

    def applying(self, loss_fn: LossFn) -> LossFn:
        """Wrap ``loss_fn`` for the measured batch, which gets the recorded statistics."""
        return partial(self._run, loss_fn, False)

    def _run(self, loss_fn: LossFn, recording: bool, model: Any, batch: Any) -> Any:
        self._recording = recording
        self._uses.clear()
        recorded = {key: list(moments) for key, moments in self._recorded.items()}
        calls = {key: list(calls) for key, calls in self._calls.items()}
        try:
            return loss_fn(model, batch)
        except Exception:  # the batch may be tried again, with its tensors in other places
            self._recorded = defaultdict(list, recorded)
            self._calls = defaultdict(list, calls)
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
        is_ours = id(running_mean) in self._running_means
        if not is_ours or (training and running_mean is not None):
            settings = weight, bias, training, momentum, eps
            return self._original(input, running_mean, running_var, *settings)

        layer = input.shape[1] if running_mean is None else id(running_mean)
        dtype = torch.promote_types(input.dtype, torch.float32)
        checksum = input.detach()[:, :4].sum(dtype=dtype)
        use = self._uses[layer]
        recomputing = torch._C._current_graph_task_id() != -1
        moments = None
        if recomputing:
            moments = self._moments_of_first_run(layer, input.shape, checksum)
        else:
            if not self._recording:
                moments = self._reference_moments(layer, use)
            self._uses[layer] += 1
            self._calls[layer].append(_LayerCall(input.shape, checksum, moments))

        weight = None if weight is None else weight.to(dtype)
        bias = None if bias is None else bias.to(dtype)
        if moments is not None:
            return self._with_given_moments(input, moments, weight, bias, eps)
        output, moments = self._with_own_moments(input, weight, bias, eps, dtype)
        if self._recording and not recomputing:
            self._recorded[layer, use].append(moments)
        return output

    def _with_own_moments(
        self,
        input: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        eps: float,
        dtype: torch.dtype,
    ) -> tuple[Tensor, _Moments]:
        """Normalise as in training, and return the batch's moments as functions of the input."""
        channels = input.shape[1]
        mean = input.new_zeros(channels, dtype=dtype)
        unbiased = input.new_zeros(channels, dtype=dtype)
        # With a momentum of 1, the running averages become this batch's own moments.
        output = self._original(input, mean, unbiased, weight, bias, True, 1.0, eps)
        variance = unbiased * (1 - channels / input.numel())
        return output, _Moments(*_AttachMoments.apply(input, mean, variance))  # type: ignore[no-untyped-call]

    def _with_given_moments(
        self,
        input: Tensor,
        moments: _Moments,
        weight: Tensor | None,
        bias: Tensor | None,
        eps: float,
    ) -> Tensor:
        """Return ``(input - mean) / sqrt(variance + eps) * weight + bias``, by the fused kernel.

        The kernel has no gradient by its running averages. So it gets the moments as constants,
        and their gradients flow through a weight and a bias that are functions of them.
        """
        inverse_deviation = (moments.variance + eps).rsqrt()
        scale = inverse_deviation if weight is None else inverse_deviation * weight
        fixed_mean = moments.mean.detach()
        kernel_weight = scale / inverse_deviation.detach()
        kernel_bias = (fixed_mean - moments.mean) * scale
        if bias is not None:
            kernel_bias = kernel_bias + bias
        fixed_variance = moments.variance.detach()
        return self._original(
            input, fixed_mean, fixed_variance, kernel_weight, kernel_bias, False, 0.0, eps
        )

    def _reference_moments(self, layer: Hashable, use: int) -> _Moments | None:
        """Return ``None`` if no reference row reached the layer. Further uses get the last's."""
        while use and (layer, use) not in self._recorded:
            use -= 1
        passes = self._recorded.get((layer, use))
        if not passes:
            return None
        first = passes[0]
        if len(passes) == 1:
            return first
        # The values are those of all passes. The gradient flows through the first alone.
        # Nothing here is saved for backward, so a checkpoint need not repeat it.
        with torch.no_grad():
            means, variances = map(torch.stack, zip(*passes, strict=True))
            mean = means.mean(dim=0)
            variance = (variances + (means - mean).square()).mean(dim=0)
        return _Moments(
            first.mean + (mean - first.mean.detach()),
            first.variance + (variance - first.variance.detach()),
        )

    def _moments_of_first_run(
        self, layer: Hashable, shape: torch.Size, checksum: Tensor
    ) -> _Moments | None:
        """Find the call that activation checkpointing is repeating, by its input."""
        calls = [call for call in self._calls[layer] if call.shape == shape]
        return min(calls, key=lambda call: abs(float(call.checksum - checksum))).moments


class _AttachMoments(torch.autograd.Function):
    """Makes a mean and a variance, which are known already, differentiable by their input."""

    @staticmethod
    def forward(context: Any, input: Tensor, mean: Tensor, variance: Tensor) -> Any:
        mean = mean.clone()
        context.save_for_backward(input, mean)
        return mean, variance.clone()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        by_mean, by_variance = gradients
        input, mean = context.saved_tensors
        count = input.numel() // len(mean)
        # d mean / dx = 1 / count, and d variance / dx = 2 (x − mean) / count.
        slope = by_variance * (2 / count)
        offset = by_mean / count - slope * mean
        per_channel = [-1] + [1] * (input.ndim - 2)
        return torch.addcmul(offset.view(per_channel), input, slope.view(per_channel)), None, None


@contextmanager
def without_batch_statistics() -> Iterator[None]:
    """Make the layers that have no running averages use a mean of 0 and a variance of 1.

    The check of the loss then sees whether the loss itself ties a batch's rows together.
    """
    original = F.batch_norm

    def batch_norm(input: Tensor, mean: Any, variance: Any, *args: Any, **options: Any) -> Tensor:
        if mean is not None or options:
            return original(input, mean, variance, *args, **options)
        weight, bias = args[:2]
        like = input if weight is None else weight
        zeros = like.new_zeros(input.shape[1])
        return original(input, zeros, zeros + 1, weight, bias)

    try:
        F.batch_norm = batch_norm  # type: ignore[assignment]
        yield
    finally:
        F.batch_norm = original
