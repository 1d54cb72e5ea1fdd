"""Which models can be probed, and what their owners should know."""

from collections import Counter
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.nn.parallel import DataParallel, DistributedDataParallel
from torch.nn.parameter import is_lazy

from gradgap._distributed.ranks import Ranks
from gradgap._distributed.shards import Shards, unsupported
from gradgap._errors import LAZY, GradgapError, NotReady

_CALLS: WeakKeyDictionary[nn.Module, Counter[str]] = WeakKeyDictionary()


class Wrapped:
    """The module to probe. A backward pass through a parallel wrapper would disturb training."""

    def __init__(self, given: Any) -> None:
        if not isinstance(given, nn.Module):
            raise GradgapError(
                f"model is a {type(given).__name__}. Pass a torch.nn.Module first, then loss_fn."
            )
        inner = getattr(given, "_orig_mod", given)  # torch.compile's wrapper
        parallel = isinstance(inner, DistributedDataParallel | DataParallel)
        self.model: nn.Module = inner.module if parallel else given  # type: ignore[assignment]
        self._ddp = inner if isinstance(inner, DistributedDataParallel) else None
        self._shards = Shards(self.model)
        self._shards.refuse_unknown()
        if self._ddp is not None and self._ddp.mixed_precision is not None:
            raise unsupported(
                "is cast by DistributedDataParallel's mixed_precision", "Use autocast"
            )
        if any(parameter.is_meta for parameter in self.model.parameters()):
            raise GradgapError(
                "The model has parameters on the meta device, which hold no values. "
                "Load them first."
            )

    def ranks(self, call: str) -> Ranks:
        if self._shards.units:
            return Ranks(self._shards.ranks(), sharded=True)
        if self._ddp is not None and torch.distributed.is_initialized():
            calls = _CALLS.setdefault(self._ddp, Counter())
            calls[call] += 1
            ranks = torch.distributed.get_process_group_ranks(self._ddp.process_group)
            return Ranks(ranks, number=calls[call])
        return Ranks()


def ranks_of(model: Any, call: str) -> Ranks:
    """The ranks that make this call on this model. Refuses a model that cannot be probed."""
    ranks = Wrapped(model).ranks(call)
    ranks.connect(call)
    return ranks


def unsharded(given: Any, caller: str) -> nn.Module:
    """The module inside any parallel wrapper, for work that one process does alone."""
    model = Wrapped(given).model
    if Shards(model).units:
        raise GradgapError(
            f"The model is sharded by FSDP2, and {caller} runs in one process. "
            "Load a checkpoint into the plain model, and pass that."
        )
    if next(model.parameters(), None) is None:
        raise GradgapError(
            f"The model has no parameters, so {caller} has nothing to work on. "
            "If it is quantized, pass the model that it was made from."
        )
    return model


def trainable(shards: Shards) -> list[nn.Parameter]:
    """The parameters that count now. Tied ones are listed once."""
    parameters = [parameter for parameter in shards.parameters() if parameter.requires_grad]
    if not parameters:
        raise GradgapError(
            "The model has no trainable parameter, so it has no gradient. "
            "Unfreeze the part that you train, with requires_grad_(True)."
        )
    if all(map(is_lazy, parameters)):
        raise NotReady(LAZY)
    return [parameter for parameter in parameters if not is_lazy(parameter)]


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
