"""Keeps the model and the loss from talking to other ranks during a probe.

Each rank runs batches of its own, or none. A collective would wait for ever, or be answered by one
of training's.
"""

import re
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch.distributed as dist
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

from gradgap._errors import GradgapError

_COLLECTIVE = re.compile("_?(all|broadcast|reduce|gather|scatter|send|recv|(monitored_)?barrier)")


def silence(modules: Iterable[nn.Module]) -> None:
    """Give the modules that would communicate a forward pass that does not.

    Only attributes are set, which the caller restores.
    """
    for module in modules:
        if isinstance(module, DistributedDataParallel):
            vars(module)["forward"] = module.module
        elif isinstance(module, nn.SyncBatchNorm):
            vars(module)["forward"] = partial(_BatchNorm.forward, module)


class Collectives:
    """The methods behind ``torch.distributed``'s collectives, which ``forbid`` replaces."""

    def __init__(self) -> None:
        several = dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1
        methods = vars(dist.ProcessGroup) if several else {}
        self._methods = {name: methods[name] for name in methods if _COLLECTIVE.match(name)}

    def forbid(self) -> None:
        for name, method in self._methods.items():
            setattr(dist.ProcessGroup, name, _refusing(name, method, threading.get_ident()))

    def restore(self) -> None:
        for name, method in self._methods.items():
            setattr(dist.ProcessGroup, name, method)


def _refusing(name: str, method: Callable[..., Any], thread: int) -> Callable[..., Any]:
    def guarded(group: Any, *args: Any, **options: Any) -> Any:
        # Another thread may be saving a checkpoint.
        if threading.get_ident() != thread or group.size() == 1:
            return method(group, *args, **options)
        raise GradgapError(
            f"loss_fn or the model communicates with other ranks ({name.strip('_')}), but in a "
            "probe each rank has batches of its own. Pass a loss_fn that uses only its own batch. "
            "If the model is split over ranks, load a checkpoint into the plain model, and call "
            "gradgap.measure on that."
        )

    return guarded
