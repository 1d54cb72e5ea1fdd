"""A connection between the ranks that training does not use.

Whatever goes wrong on it, the collectives of training stay in order. It is gloo on any device,
since what it carries lies in the host's memory.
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

WORK = 3600.0
"""Seconds to wait for a rank that is at work. One that has died is noticed at once."""

_LENGTH, _SHORT = 8, 256
_GLANCE = timedelta(seconds=0.5)


class Cut(Exception):
    """A rank has gone, or did not answer in time."""


class Line:
    def __init__(self, store: Any, place: int, size: int, patience: float) -> None:
        self.place, self.size, self._store = place, size, store
        self._group: Any = None
        try:
            self._group = dist.ProcessGroupGloo(store, place, size, timedelta(seconds=patience))
        except (RuntimeError, AttributeError) as error:  # the latter if torch has no gloo
            raise Cut(describe(error)) from None
        _LINES.add(self)

    def close(self) -> None:
        """The other ranks get a ``Cut`` from whatever they wait for."""
        # Closing does not tell them if forked loader workers hold copies of the sockets.
        with suppress(RuntimeError):  # the job has ended
            self._store.set("closed", "")
        self._group = None

    def all_gather(self, value: Any, patience: float = WORK) -> list[Any]:
        """Each rank's value, through JSON. Short ones take a single exchange."""
        text = json.dumps(value).encode()
        frame = len(text).to_bytes(_LENGTH) + text
        frames = self._frames(frame, _SHORT, patience)
        ends = [_LENGTH + int.from_bytes(frame[:_LENGTH]) for frame in frames]
        if max(ends) > _SHORT:
            frames = self._frames(frame, max(ends), patience)
        return [json.loads(frame[_LENGTH:end]) for frame, end in zip(frames, ends, strict=True)]

    def broadcast(self, tensor: torch.Tensor, source: int) -> None:
        options = dist.BroadcastOptions()
        options.rootRank = source
        self._wait(lambda group: group.broadcast([tensor], _timed(options, WORK)))

    def add_up(self, tensor: torch.Tensor) -> None:
        self._wait(lambda group: group.allreduce([tensor], _timed(dist.AllreduceOptions(), WORK)))

    def all_to_all(
        self, into: torch.Tensor, sizes_in: list[int], out: torch.Tensor, sizes_out: list[int]
    ) -> None:
        options = _timed(dist.AllToAllOptions(), WORK)
        self._wait(lambda group: group.alltoall_base(into, out, sizes_in, sizes_out, options))

    def _frames(self, frame: bytes, width: int, patience: float) -> list[bytes]:
        own = tensor_of(frame[:width].ljust(width))
        every = [torch.empty_like(own) for _ in range(self.size)]
        options = _timed(torch._C._distributed_c10d.AllgatherOptions(), patience)
        self._wait(lambda group: group.allgather([every], [own], options))
        return [tensor.numpy().tobytes() for tensor in every]

    def _wait(self, start: Callable[[Any], Any]) -> None:
        work = None
        try:
            work = start(self._group)
            while not work.is_completed():
                with suppress(RuntimeError):  # not yet, or an error that is raised again below
                    work.wait(_GLANCE)
                if not work.is_completed() and self._store.check(["closed"]):
                    raise Cut("it has left")
            work.wait()
            return
        except RuntimeError as error:
            cause = describe(error)
        finally:
            if work is not None and not work.is_completed():
                _never_free(work, self._group)
            del work
        # Outside the handler, whose traceback would keep the connection open.
        raise Cut(cause)


_LINES: weakref.WeakSet[Line] = weakref.WeakSet()


def _never_free(*things: Any) -> None:
    """Freeing a group waits for its threads: for ever, if they are blocked or were not forked."""
    for thing in things:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _never_free(*(line._group for line in _LINES)))


def tensor_of(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def _timed(options: Any, seconds: float) -> Any:
    options.timeout = timedelta(seconds=seconds)
    return options
