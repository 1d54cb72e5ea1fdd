"""Runs tasks in local processes.

Each process has a pipe of its own, so its death can neither hold a lock nor cut a message that
another one needs. The standard library's pool fails every task when one process dies.
"""

import multiprocessing
import os
import pickle
import signal
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from threading import Thread

from gradgap._paper.jobs.attempt import attempt
from gradgap._paper.jobs.task import Event, Failed, OnEvent, Progress, Task, failure


def run_in_processes(tasks: Sequence[Task], on_event: OnEvent, jobs: int) -> None:
    waiting = deque(tasks)
    workers: list[_Worker] = []
    try:
        while waiting or workers:
            while waiting and len(workers) < jobs:
                with _interrupts_held():
                    workers.append(_Worker())
            for worker in workers:
                while waiting and worker.key is None:
                    if refusal := worker.give(waiting.popleft()):
                        on_event(refusal)
            for worker in [each for each in workers if each.key is None]:
                worker.stop()
                workers.remove(worker)
            if workers:
                # With a timeout, because a dead worker's own children may keep its pipe open.
                wait([worker.pipe for worker in workers], timeout=1)
            for worker in list(workers):
                if event := worker.poll():
                    on_event(event)
                if worker.pipe.closed:
                    workers.remove(worker)
    finally:
        for worker in workers:
            worker.stop()


class _Worker:
    """The parent's end of a process that works on one task at a time."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.key: str | None = None
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,))
        with theirs:
            self._process.start()

    def give(self, task: Task) -> Failed | None:
        try:
            message = pickle.dumps(task)
        except Exception as error:
            return failure(task.key, error)
        self.key = task.key
        with suppress(OSError):  # The process is dead, which poll() reports.
            self.pipe.send((task.key, message))
        return None

    def poll(self) -> Event | None:
        assert self.key is not None
        alive = self._process.is_alive()
        try:
            if alive and not self.pipe.poll():
                return None
            message = self.pipe.recv_bytes() if self.pipe.poll() else None
        except (EOFError, OSError):
            message = None
        if message is None:
            self._process.join(timeout=10)  # Its pipe closes before its exit code is known.
            self.stop()
            return Failed(self.key, _cause_of_death(self._process.exitcode))
        try:
            event: Event = pickle.loads(message)
        except Exception as error:
            event = failure(self.key, error)
        if not isinstance(event, Progress):
            self.key = None
        return event

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()


def _cause_of_death(code: int | None) -> str:
    if code == -9:
        return "Its process was killed, perhaps for lack of memory. If so, use fewer --jobs."
    if code is not None and code < 0:
        return f"Its process died of signal {-code} ({signal.strsignal(-code)})."
    return f"Its process ended with exit code {code}."


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A process started in here never sees Ctrl-C, not even during its imports."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # Starting it lifts the mask.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)  # The parent's standard output is for results.
    sys.stdout = sys.stderr
    Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            key, message = pipe.recv()
            try:
                outcome = pickle.dumps(attempt(pickle.loads(message), pipe.send))
            except Exception as error:
                outcome = pickle.dumps(failure(key, error))
            pipe.send_bytes(outcome)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
