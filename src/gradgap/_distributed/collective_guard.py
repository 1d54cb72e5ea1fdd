"""Keeps the user's model and loss from calling collectives during a probe.

In a probe, each rank runs different batches, or none. A collective would wait for ever, or be
matched with one of training's.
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

_COLLECTIVE_NAME = re.compile(
    "_?(all|broadcast|reduce|gather|scatter|send|recv|(monitored_)?barrier)"
)

_ALLOWED = ContextVar("collectives_allowed", default=False)


class CollectiveGuard:
    """Patches ``torch.distributed``, so that a collective raises an error and does not hang.

    Between ``forbid`` and ``restore``, a DDP wrapper also runs as the plain module inside it.
    """

    def __init__(self) -> None:
        self._ddp_forward = DistributedDataParallel.forward
        self._collectives: dict[str, Any] = {}
        if world_size() > 1:
            for name, method in vars(dist.ProcessGroup).items():
                if _COLLECTIVE_NAME.match(name):
                    self._collectives[name] = method

    def forbid(self) -> None:
        """Make collectives raise, in this thread and in backward passes."""
        for name, method in self._collectives.items():
            setattr(dist.ProcessGroup, name, _guarded(name, method, threading.get_ident()))
        # Set on the class, since loss_fn may call any wrapper: the model's, or a second model's.
        DistributedDataParallel.forward = _forward_without_ddp  # type: ignore[method-assign,assignment]

    def restore(self) -> None:
        """Undo ``forbid``."""
        for name, method in self._collectives.items():
            setattr(dist.ProcessGroup, name, method)
        DistributedDataParallel.forward = self._ddp_forward  # type: ignore[method-assign]


@contextmanager
def collectives_allowed() -> Iterator[None]:
    """Lift the guard for a collective of gradgap's own, which all ranks have agreed to call."""
    token = _ALLOWED.set(True)
    try:
        yield
    finally:
        _ALLOWED.reset(token)


def disable_sync_batch_norm(modules: Iterable[nn.Module]) -> None:
    """Make each SyncBatchNorm among the modules use only its own rank's batch.

    This only sets an attribute of each module, which the caller must restore.
    """
    for module in modules:
        if isinstance(module, nn.SyncBatchNorm):
            vars(module)["forward"] = partial(_BatchNorm.forward, module)


def _forward_without_ddp(wrapper: DistributedDataParallel, *args: Any, **kwargs: Any) -> Any:
    return wrapper.module(*args, **kwargs)


def _guarded(name: str, method: Callable[..., Any], probe_thread: int) -> Callable[..., Any]:
    def guarded(group: Any, *args: Any, **kwargs: Any) -> Any:
        # Another thread may be saving a checkpoint. But a GPU's backward pass has its own thread.
        in_backward = torch._C._current_graph_task_id() != -1
        in_probe = in_backward or threading.get_ident() == probe_thread
        if not in_probe or _ALLOWED.get() or group.size() == 1:
            return method(group, *args, **kwargs)
        raise GradgapError(
            f"loss_fn or the model communicates with other ranks ({name.strip('_')}), but in a "
            "probe each rank has batches of its own. Pass a loss_fn that uses only its own batch. "
            "If the model is split over ranks, load a checkpoint into the plain model, and call "
            "gradgap.measure on that."
        )

    return guarded
