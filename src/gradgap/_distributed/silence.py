"""Keeps the model and the loss from talking to other ranks during a probe.

Each rank runs batches of its own, or none. A collective would wait for ever, or be answered by one
of training's.
"""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

from gradgap._distributed.ranks import world_size
from gradgap._errors import GradgapError

_COLLECTIVE = re.compile("_?(all|broadcast|reduce|gather|scatter|send|recv|(monitored_)?barrier)")


_PERMITTED = ContextVar("permitted", default=False)


@contextmanager
def permitted() -> Iterator[None]:
    """Around a collective of our own, which all ranks have agreed on."""
    token = _PERMITTED.set(True)
    try:
        yield
    finally:
        _PERMITTED.reset(token)


def disable_sync_batch_norm(modules: Iterable[nn.Module]) -> None:
    """Make SyncBatchNorm use its own batch. Only attributes are set, which the caller restores."""
    for module in modules:
        if isinstance(module, nn.SyncBatchNorm):
            vars(module)["forward"] = partial(_BatchNorm.forward, module)


class CollectiveGuard:
    """The methods through which ranks talk, which ``forbid`` replaces."""

    def __init__(self) -> None:
        methods = vars(dist.ProcessGroup) if world_size() > 1 else {}
        self._methods = {name: methods[name] for name in methods if _COLLECTIVE.match(name)}
        self._forward = DistributedDataParallel.forward

    def forbid(self) -> None:
        for name, method in self._methods.items():
            setattr(dist.ProcessGroup, name, _refusing(name, method, threading.get_ident()))
        # On the class, since loss_fn may call any wrapper: the model's, or a second model's.
        DistributedDataParallel.forward = _inner_forward  # type: ignore[method-assign,assignment]

    def restore(self) -> None:
        for name, method in self._methods.items():
            setattr(dist.ProcessGroup, name, method)
        DistributedDataParallel.forward = self._forward  # type: ignore[method-assign]


def _inner_forward(wrapper: DistributedDataParallel, *args: Any, **options: Any) -> Any:
    return wrapper.module(*args, **options)


def _refusing(name: str, method: Callable[..., Any], thread: int) -> Callable[..., Any]:
    def guarded(group: Any, *args: Any, **options: Any) -> Any:
        # Another thread may be saving a checkpoint. A GPU's backward pass has a thread of its own.
        ours = threading.get_ident() == thread or torch._C._current_graph_task_id() != -1
        if not ours or _PERMITTED.get() or group.size() == 1:
            return method(group, *args, **options)
        raise GradgapError(
            f"loss_fn or the model communicates with other ranks ({name.strip('_')}), but in a "
            "probe each rank has batches of its own. Pass a loss_fn that uses only its own batch. "
            "If the model is split over ranks, load a checkpoint into the plain model, and call "
            "gradgap.measure on that."
        )

    return guarded
