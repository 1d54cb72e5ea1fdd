"""A gloo process group of gradgap's own, which training does not use.

Whatever goes wrong in this group, training's collectives stay in order. It is gloo on any device,
since all that it carries is in the host's memory.
"""

import ctypes
import json
import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from gradgap._errors import describe

# Seconds to wait for a rank that is still computing. One that has died is noticed at once.
_WORK_TIMEOUT = 3600.0
_POLL_INTERVAL = timedelta(seconds=0.5)

# A frame is the length of a JSON text, and then that text.
_LENGTH_BYTES = 8
_SHORT_FRAME_BYTES = 256

_CLOSED_KEY = "closed"


class ConnectionLost(Exception):
    """Another rank has left, or did not answer in time."""


class Connection:
    """A process group whose collectives raise ``ConnectionLost`` where they would hang.

    Args:
        store: a part of the job's store that no other connection uses.
        index: this rank's position in the group.
        size: the number of ranks in the group.
        timeout: the seconds to wait for the others to connect.
    """

    def __init__(self, store: Any, index: int, size: int, timeout: float) -> None:
        self.index = index
        self.size = size
        self._store = store
        self._group: Any = None
        try:
            self._group = dist.ProcessGroupGloo(store, index, size, timedelta(seconds=timeout))
        except (RuntimeError, AttributeError) as error:  # the latter if torch has no gloo
            raise ConnectionLost(describe(error)) from None
        _CONNECTIONS.add(self)

    def close(self) -> None:
        """Leave the group. Any collective that another rank waits in raises ``ConnectionLost``."""
        # Closing the sockets is not enough, since forked loader workers may hold copies of them.
        with suppress(RuntimeError):  # the job has ended
            self._store.set(_CLOSED_KEY, "")
        self._group = None

    def all_gather(self, value: Any, timeout: float = _WORK_TIMEOUT) -> list[Any]:
        """Return each rank's value, which must fit JSON. Short values take a single collective."""
        text = json.dumps(value).encode()
        own_frame = len(text).to_bytes(_LENGTH_BYTES) + text
        frames = self._all_gather_bytes(own_frame, _SHORT_FRAME_BYTES, timeout)
        ends = [_LENGTH_BYTES + int.from_bytes(frame[:_LENGTH_BYTES]) for frame in frames]
        if max(ends) > _SHORT_FRAME_BYTES:
            frames = self._all_gather_bytes(own_frame, max(ends), timeout)
        texts = [frame[_LENGTH_BYTES:end] for frame, end in zip(frames, ends, strict=True)]
        return [json.loads(text) for text in texts]

    def broadcast(self, tensor: torch.Tensor, source: int) -> None:
        options = _with_timeout(dist.BroadcastOptions())
        options.rootRank = source
        self._run(lambda group: group.broadcast([tensor], options))

    def all_reduce(self, tensor: torch.Tensor) -> None:
        options = _with_timeout(dist.AllreduceOptions())
        self._run(lambda group: group.allreduce([tensor], options))

    def all_to_all(
        self,
        received: torch.Tensor,
        received_sizes: list[int],
        sent: torch.Tensor,
        sent_sizes: list[int],
    ) -> None:
        options = _with_timeout(dist.AllToAllOptions())
        self._run(
            lambda group: group.alltoall_base(received, sent, received_sizes, sent_sizes, options)
        )

    def _all_gather_bytes(self, data: bytes, length: int, timeout: float) -> list[bytes]:
        """Return each rank's data, cut or padded to ``length``."""
        sent = byte_tensor(data[:length].ljust(length))
        received = [torch.empty_like(sent) for _ in range(self.size)]
        options = _with_timeout(torch._C._distributed_c10d.AllgatherOptions(), timeout)
        self._run(lambda group: group.allgather([received], [sent], options))
        return [tensor.numpy().tobytes() for tensor in received]

    def _run(self, start_collective: Callable[[Any], Any]) -> None:
        """Start a collective on the group, and wait until it ends or another rank leaves."""
        work = None
        try:
            work = start_collective(self._group)
            while not work.is_completed():
                with suppress(RuntimeError):  # not done yet, or an error that is raised again below
                    work.wait(_POLL_INTERVAL)
                if not work.is_completed() and self._store.check([_CLOSED_KEY]):
                    raise ConnectionLost("it has left")
            work.wait()
            return
        except RuntimeError as error:
            cause = describe(error)
        finally:
            if work is not None and not work.is_completed():
                _never_free(work)
                _never_free(self._group)
            del work
        # Raised outside the handler, whose traceback would keep the group's sockets open.
        raise ConnectionLost(cause)


def byte_tensor(data: bytes) -> torch.Tensor:
    """Return a writable copy of the bytes as a tensor."""
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def _with_timeout(options: Any, seconds: float = _WORK_TIMEOUT) -> Any:
    options.timeout = timedelta(seconds=seconds)
    return options


def _never_free(value: Any) -> None:
    """Leak an object on purpose.

    Freeing a process group joins its threads. That never ends if they are blocked in a collective,
    or if this process is a fork, which has none of them.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


_CONNECTIONS: weakref.WeakSet[Connection] = weakref.WeakSet()


def _keep_inherited_groups() -> None:
    for connection in _CONNECTIONS:
        _never_free(connection._group)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_inherited_groups)
