"""The optimizer of a twin: the user's class and settings where it can be copied, at our rate."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from gradgap._clipping import Clipped
from gradgap._errors import GradgapError
from gradgap._probe import unwrapped_optimizer

# The first needs the loss again and again, and the second needs sparse gradients.
_UNSUITED = (torch.optim.LBFGS, torch.optim.SparseAdam)


class OptimizerMaker:
    """Makes a fresh optimizer for each twin. The user's is only read, and its state is not used.

    One of PyTorch's own classes is copied. Any other may keep its settings anywhere, so Adam
    stands in for it, as it does where there is none. Groups keep the ratios of their rates.
    """

    def __init__(self, given: Any, model: nn.Module) -> None:
        self._clipping = given if isinstance(given, Clipped) else Clipped(given)
        self._kind: type[Any] = torch.optim.Adam
        self._groups: list[dict[str, Any]] = [{"params": list(model.parameters()), "lr": 0}]
        self._copies_settings = False
        optimizer = unwrapped_optimizer(self._clipping.optimizer)
        if optimizer is not None:
            self._read(optimizer, model)
        self.peak_rate = max(map(_peak_rate, self._groups))
        """The greatest rate that the user's training has had, or 0 if that is not known."""

    @property
    def name(self) -> str:
        return self._kind.__name__

    @property
    def usual_rate(self) -> float:
        """``peak_rate``, if the twins' optimizer is of the class that it was meant for. Else 0."""
        return self.peak_rate if self._copies_settings else 0.0

    def make(self, originals: Sequence[nn.Parameter], copies: Sequence[nn.Parameter]) -> Optimizer:
        """Return an optimizer of those ``copies`` whose originals the user's optimizer holds."""
        copy_of = {id(original): copy for original, copy in zip(originals, copies, strict=True)}
        groups = []
        for group in self._groups:
            parameters = [copy_of[id(p)] for p in group["params"] if id(p) in copy_of]
            share = _peak_rate(group) / self.peak_rate if self.peak_rate else 1.0
            if parameters:
                groups.append(self._settings(group) | {"params": parameters, "rate_share": share})
        optimizer: Optimizer = self._kind(groups)
        if self._clipping.norm or self._clipping.value:
            optimizer.register_step_pre_hook(lambda *_: self._clip(copies))
        return optimizer

    def _read(self, optimizer: Any, model: nn.Module) -> None:
        if not hasattr(optimizer, "param_groups"):
            raise GradgapError(
                f"optimizer is a {type(optimizer).__name__}. Pass the optimizer that trained the "
                "model, or leave it out."
            )
        self._groups = list(optimizer.param_groups)
        held = {id(parameter) for group in self._groups for parameter in group["params"]}
        if not any(id(p) in held and p.requires_grad for p in model.parameters()):
            raise GradgapError(
                "The optimizer holds none of the model's trainable parameters. "
                "Pass the optimizer that trained this model, or leave optimizer out."
            )
        kind = type(optimizer)
        if kind.__module__.startswith("torch.optim.") and kind not in _UNSUITED:
            self._kind = kind
            self._copies_settings = True

    def _settings(self, group: dict[str, Any]) -> dict[str, Any]:
        if not self._copies_settings:
            return {}
        names = inspect.signature(self._kind).parameters.keys() - {"params", "lr", "capturable"}
        return {name: group[name] for name in names if name in group}

    def _clip(self, parameters: Sequence[nn.Parameter]) -> None:
        if self._clipping.norm:
            nn.utils.clip_grad_norm_(parameters, self._clipping.norm)
        if self._clipping.value:
            nn.utils.clip_grad_value_(parameters, self._clipping.value)


def set_rate(optimizer: Optimizer, rate: float) -> None:
    """Set the rate of the fastest group, and the others' in proportion."""
    for group in optimizer.param_groups:
        group["lr"] = rate * group.get("rate_share", 1.0)


def _peak_rate(group: dict[str, Any]) -> float:
    """At the end of a schedule the rate is 0, but PyTorch's schedulers leave these behind."""
    return max(float(group.get(name) or 0) for name in ("lr", "initial_lr", "max_lr"))
