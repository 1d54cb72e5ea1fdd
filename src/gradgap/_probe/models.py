"""Which models can be probed, and what their owners should know."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DataParallel, DistributedDataParallel

from gradgap._errors import GradgapError


def probed_module(model: Any) -> nn.Module:
    """The module to probe. A backward pass through a parallel wrapper would disturb training."""
    if not isinstance(model, nn.Module):
        raise GradgapError(
            f"model is a {type(model).__name__}. Pass a torch.nn.Module first, then loss_fn."
        )
    inner = getattr(model, "_orig_mod", model)  # torch.compile's wrapper
    module: nn.Module = (
        inner.module if isinstance(inner, DistributedDataParallel | DataParallel) else model
    )
    kinds = {type(part).__name__ for part in [*module.modules(), *module.parameters()]}
    if kinds & {"DTensor", "FullyShardedDataParallel", "DeepSpeedEngine"}:
        raise GradgapError(
            "The model is sharded over processes or run by DeepSpeed, and gradgap cannot read its "
            "gradients. Load a checkpoint into the plain model, and call gradgap.measure on that."
        )
    if any(parameter.is_meta for parameter in module.parameters()):
        raise GradgapError(
            "The model has parameters on the meta device, which hold no values. Load them first."
        )
    return module


def trainable(model: nn.Module) -> list[nn.Parameter]:
    """The parameters that count now. Tied ones are listed once."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not parameters:
        raise GradgapError(
            "The model has no trainable parameter, so it has no gradient. "
            "Unfreeze the part that you train, with requires_grad_(True)."
        )
    return parameters


def model_notes(model: nn.Module, mode: str) -> list[str]:
    norms = [m for m in model.modules() if getattr(m, "running_mean", None) is not None]
    frozen = model.training and not any(norm.training for norm in norms)
    if mode != "eval" or not norms or frozen:
        return []
    return [
        "The model has BatchNorm and is probed in eval mode. That gradient can be unrelated to "
        'the one that training follows, above all early on. Compare with mode="train".'
    ]


def merged_notes(model: nn.Module, unused: Iterable[torch.Tensor]) -> list[str]:
    """Some LoRA layers merge their adapters into the weights on eval(), and then skip them."""
    skipped = set(map(id, unused))
    for name, module in model.named_modules():
        switches = not module.training and type(module).train is not nn.Module.train
        if switches and any(id(p) in skipped for p in module.parameters(recurse=False)):
            return [
                f"Trainable parameters of {name or 'the model'} got no gradient, and count as "
                "zero. If your call of eval() merged or bypassed them, call model.train() before "
                "gradgap probes."
            ]
    return []
