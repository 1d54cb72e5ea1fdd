"""Runs work items in local processes, for ``--jobs``.

When one process of a ``ProcessPoolExecutor`` dies, the pool fails all of its work. So each process
gets a pool to itself, and a process that runs out of memory disturbs no other.
"""

import multiprocessing
import os
import signal
import sys
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from threading import Thread

from gradgap._paper.jobs.work import (
    MAX_ATTEMPTS,
    Done,
    Event,
    Failed,
    OnEvent,
    WorkItem,
    execute,
    failure,
)

_DIED = f"Its process died {MAX_ATTEMPTS} times, perhaps for lack of memory. Try fewer --jobs."

_pipe_to_parent: Connection
"""Set in worker processes only."""


def run_in_processes(items: Sequence[WorkItem], on_event: OnEvent, jobs: int) -> None:
    """Run the items in at most ``jobs`` processes. An item whose process dies is started again."""
    waiting = deque(items)
    workers: list[_Worker] = []
    deaths: Counter[str] = Counter()
    try:
        while waiting or workers:
            while waiting and len(workers) < jobs:
                workers.append(_Worker(waiting.popleft()))
            wait([worker.pipe for worker in workers], timeout=0.5)
            for worker in list(workers):
                try:
                    event = worker.next_event()
                except BrokenExecutor:
                    worker.close()
                    workers.remove(worker)
                    deaths[worker.item.key] += 1
                    if deaths[worker.item.key] < MAX_ATTEMPTS:
                        # It goes last, when fewer others may be competing for memory.
                        waiting.append(worker.item)
                    else:
                        on_event(Failed(worker.item.key, _DIED))
                    continue
                if event is not None:
                    on_event(event)
                if isinstance(event, Done) and waiting:
                    worker.start(waiting.popleft())
                elif isinstance(event, Done | Failed):
                    worker.close()
                    workers.remove(worker)
    finally:
        for worker in workers:
            worker.close()


class _Worker:
    """A pool of one process, and a pipe on which that process sends its events."""

    def __init__(self, first_item: WorkItem) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, workers_end = context.Pipe()
        self._pool = ProcessPoolExecutor(1, context, _set_up_process, (workers_end,))
        # Once the process holds the only copy of its end, its death closes the pipe.
        with workers_end:
            self.start(first_item)

    def start(self, item: WorkItem) -> None:
        self.item = item
        with suppress(BrokenExecutor):  # next_event reports that the process has died
            self._future = self._pool.submit(_execute_and_send, item)

    def next_event(self) -> Event | None:
        """Return the next event, if one is ready. Raise ``BrokenExecutor`` if the process died."""
        try:
            if self.pipe.poll():
                event: Event = self.pipe.recv()
                return event
        except (EOFError, OSError):
            raise BrokenExecutor from None
        error = self._future.exception() if self._future.done() else None
        if isinstance(error, BrokenExecutor):
            raise error
        if error is not None:  # the item or its result cannot be pickled
            return failure(self.item.key, error)
        return None

    def close(self) -> None:
        self.pipe.close()  # this ends the process, even in the middle of an item
        self._pool.shutdown()


def _set_up_process(pipe: Connection) -> None:
    global _pipe_to_parent
    _pipe_to_parent = pipe
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    os.dup2(2, 1)  # the command's standard output is for results alone
    sys.stdout = sys.stderr
    Thread(target=_exit_when_pipe_closes, daemon=True).start()


def _exit_when_pipe_closes() -> None:
    # The parent never sends anything, so the pipe is ready only when the parent closes it or dies.
    wait([_pipe_to_parent])
    os._exit(1)


def _execute_and_send(item: WorkItem) -> None:
    # The result takes the pipe too: the pool would wait forever for one that a kill cut short.
    _pipe_to_parent.send(execute(item, _pipe_to_parent.send))
