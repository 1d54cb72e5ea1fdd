"""Runs work items on a Dask cluster, for ``--scheduler``.

Data and results travel through Dask, so the workers need none of this machine's files. Each item
is submitted to one idle worker. If all were submitted at once, Dask would queue them on the worker
that holds their data, and count that worker's death against every one of them.
"""

from __future__ import annotations  # Future takes no type argument in older versions of Dask

import pickle
import socket
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from threading import Lock
from typing import Any

import numpy as np
from distributed import Client, Future, KilledWorker, Status, get_worker
from distributed.comm.addressing import get_address_host_port, parse_address

from gradgap._errors import GradgapError, describe
from gradgap._paper.jobs.work import (
    MAX_ATTEMPTS,
    Done,
    Failed,
    OnEvent,
    Progress,
    WorkItem,
    execute,
    failure,
)
from gradgap._report.text import printable
from gradgap._version import __version__

_TIMEOUT_SECONDS = 10
_POLL_SECONDS = 0.1
_PROGRESS_TOPIC = "gradgap-progress"
_LOST = f"It lost its Dask worker or its data {MAX_ATTEMPTS} times, perhaps for lack of memory."

# An item seeds torch for its whole process, and other clients may share a worker's threads.
_ONE_AT_A_TIME = Lock()

_Packed = tuple[bytes, list[Any]]
"""A pickle, and the arrays of bytes that were left outside it."""


def run_on_cluster(items: Sequence[WorkItem], on_event: OnEvent, address: str) -> None:
    """Run the items on the cluster of the scheduler at ``address``, one per worker at a time."""
    try:
        _check_that_it_answers(address)
        client = Client(address, set_as_default=False, timeout=_TIMEOUT_SECONDS)
    except Exception as error:  # Dask raises many kinds, depending on what is wrong
        raise GradgapError(
            f"Cannot reach a Dask scheduler at {address!r} ({describe(error)}). Pass the address "
            "that `dask scheduler` prints after 'Scheduler at'. It looks like tcp://HOST:8786."
        ) from error
    try:
        _Dispatcher(client, items, on_event).run()
    finally:
        client.close()  # this cancels the running items and frees their data


def _check_that_it_answers(address: str) -> None:
    """Raise unless something answers at the address.

    Dask's client would retry a closed port until its timeout, and wait forever on a silent server.
    """
    host, port = get_address_host_port(address)
    with socket.create_connection((host, port), _TIMEOUT_SECONDS) as connection:
        if parse_address(address)[0] == "tcp":  # without TLS, a scheduler speaks first
            connection.recv(1)


class _Dispatcher:
    """Hands waiting items to idle workers, and collects their outcomes."""

    def __init__(self, client: Client, items: Sequence[WorkItem], on_event: OnEvent) -> None:
        self._client = client
        self._on_event = on_event
        self._waiting = list(items)
        self._running: dict[str, tuple[WorkItem, Future[Any]]] = {}  # by the worker's address
        self._data: dict[Callable[[], Any], Future[Any]] = {}  # by the items' load function
        self._losses: Counter[str] = Counter()
        self._early_failures: defaultdict[str, dict[str, Failed]] = defaultdict(dict)
        """For each item, the workers on which it failed before its first step."""
        self._progress: SimpleQueue[tuple[float, tuple[str, float]]] = SimpleQueue()
        self._said: set[str] = set()

    def run(self) -> None:
        self._client.subscribe_topic(_PROGRESS_TOPIC, self._progress.put)
        while self._waiting or self._running:
            workers = self._worker_statuses()
            if workers is None:
                for item in self._unfinished():
                    self._on_event(Failed(item.key, "Lost the connection to the Dask scheduler."))
                return
            self._submit_waiting(workers)
            time.sleep(_POLL_SECONDS)
            self._pass_on_progress()
            self._collect(workers)

    def _worker_statuses(self) -> dict[str, str] | None:
        """Return each worker's status, such as "running", or None if the scheduler is lost."""
        if self._client.status != "running" or self._client.scheduler is None:
            return None
        try:
            workers = self._client.sync(self._client.scheduler.identity)["workers"]
        except (OSError, RuntimeError):
            return None
        return {address: worker["status"] for address, worker in workers.items()}

    def _submit_waiting(self, workers: Mapping[str, str]) -> None:
        ready = [address for address, status in workers.items() if status == "running"]
        for address, status in workers.items():
            if status == "paused":
                self._say_once(
                    f"The Dask worker {address} is paused for lack of memory. "
                    "Start it again with a higher --memory-limit."
                )
        if not ready and not self._running:
            self._say_once("The Dask cluster has no worker that can take a task. Waiting for one.")
        for item in list(self._waiting):
            failures = self._early_failures[item.key]
            untried = [worker for worker in ready if worker not in failures]
            idle = [worker for worker in untried if worker not in self._running]
            if idle:
                self._waiting.remove(item)
                self._submit(item, idle[0])
            elif failures and not untried:
                self._waiting.remove(item)
                self._finish(list(failures.values())[-1])

    def _submit(self, item: WorkItem, worker: str) -> None:
        # Dask pickles a nested function by value, so the scheduler needs no gradgap.
        def call(function: bytes, data: _Packed) -> Any:
            return pickle.loads(function)(data)

        try:
            function = pickle.dumps(partial(_execute_on_worker, __version__, item.key, item.work))
            data = self._data.get(item.load)
            if data is None or data.status != "finished":
                # Dask copies it from this worker to the others that come to need it.
                [data] = self._client.scatter([_pack(item.load())], workers=[worker], hash=False)
                self._data[item.load] = data
            future = self._client.submit(call, function, data, workers=[worker], pure=False)
        except Exception as error:  # a worker that dies during the upload raises many kinds
            self._retry(item, failure(item.key, error))
        else:
            self._running[worker] = item, future

    def _pass_on_progress(self) -> None:
        keys = {future.key: item.key for item, future in self._running.values()}
        while not self._progress.empty():
            _, (dask_key, share) = self._progress.get()
            if dask_key in keys:
                self._on_event(Progress(keys[dask_key], share))

    def _collect(self, workers: Mapping[str, str]) -> None:
        """Finish or queue again each running item that has ended, or whose worker is gone."""
        for worker, (item, future) in list(self._running.items()):
            if worker in workers and not future.done():
                continue
            del self._running[worker]
            outcome, has_stepped = _outcome_of(future, item.key, worker)
            future.release()
            if outcome is None:
                self._retry(item, Failed(item.key, _LOST))
            elif isinstance(outcome, Failed) and not has_stepped:
                # This worker may lack a library or a device that another one has.
                self._early_failures[item.key][worker] = outcome
                self._waiting.insert(0, item)
            else:
                self._finish(outcome)

    def _retry(self, item: WorkItem, if_given_up: Failed) -> None:
        """Queue an item whose worker or data was lost, unless that has happened too often."""
        self._losses[item.key] += 1
        if self._losses[item.key] == MAX_ATTEMPTS:
            self._finish(if_given_up)
        else:
            # It goes last, so that the others are done before it can kill more workers.
            self._waiting.append(item)

    def _finish(self, outcome: Done | Failed) -> None:
        if isinstance(outcome, Done):
            for worker, failed in self._early_failures[outcome.key].items():
                self._say_once(f"Another worker had to take over from {worker}: {failed.cause}")
        needed = {item.load for item in self._unfinished()}
        for load in self._data.keys() - needed:
            self._data.pop(load).release()
        self._on_event(outcome)

    def _unfinished(self) -> list[WorkItem]:
        return [item for item, _ in self._running.values()] + self._waiting

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            print(printable(message), file=sys.stderr, flush=True)


def _outcome_of(future: Future[Any], key: str, worker: str) -> tuple[Done | Failed | None, bool]:
    """Return the item's outcome, or None if it was lost, and whether it got to its first step."""
    if future.status == "error" and not isinstance(future.exception(), KilledWorker):
        cause = (
            f"The Dask worker {worker} cannot run it ({describe(future.exception())}). "
            f"Install gradgap {__version__} on every worker, and restart them."
        )
        return Failed(key, cause), False
    if future.status == "finished":
        # If the worker dies just now, Dask would wait forever to compute the result again.
        with suppress(CancelledError, OSError):
            outcome, has_stepped = future.result(timeout=6 * _TIMEOUT_SECONDS)
            return outcome, has_stepped
    return None, False


def _pack(data: Any) -> _Packed:
    """Pickle the data, but leave arrays of bytes, such as gigabytes of images, outside uncopied.

    Other arrays go inside, because Dask would deliver them at addresses that are not aligned.
    """
    outside = []

    def goes_inside(buffer: pickle.PickleBuffer) -> bool:
        if memoryview(buffer).itemsize > 1:
            return True
        outside.append(np.frombuffer(buffer.raw(), np.uint8))
        return False

    return pickle.dumps(data, protocol=5, buffer_callback=goes_inside), outside


def _execute_on_worker(
    version: str, key: str, work: Callable[..., Any], data: _Packed
) -> tuple[Done | Failed, bool]:
    """Return the item's outcome, and whether it got as far as its first step."""
    if version != __version__:
        raise ImportError(f"it has gradgap {__version__}")
    worker = get_worker()
    dask_key = worker.get_current_task()
    has_stepped = False

    def send_progress(progress: Progress) -> None:
        nonlocal has_stepped
        # Dask cannot stop a thread. It only marks the task as cancelled, so the work stops itself.
        task = worker.state.tasks.get(dask_key)
        is_closing = worker.status in (Status.closing, Status.closed)
        if is_closing or task is None or task.state == "cancelled":
            raise CancelledError
        has_stepped = has_stepped or progress.share > 0
        worker.log_event(_PROGRESS_TOPIC, (dask_key, progress.share))

    pickled, arrays = data
    item = WorkItem(key, partial(pickle.loads, pickled, buffers=arrays), work)
    with _ONE_AT_A_TIME:
        outcome = execute(item, send_progress)
    return outcome, has_stepped
