"""Deals tasks out to workers, and again when a worker dies.

Left to itself, Dask fills every thread of a worker, prefers the worker that has the data, and
blames a death on every task queued there. So each worker is sent one task at a time.
"""

from __future__ import annotations  # Older Futures take no type argument.

import asyncio
import concurrent.futures
import pickle
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import uuid4

from distributed import Client, Future, KilledWorker

from gradgap._paper.jobs.cluster.remote import PROGRESS_TOPIC, execute
from gradgap._paper.jobs.cluster.roster import CLUSTER_TOPIC, Roll, Roster, say
from gradgap._paper.jobs.cluster.store import Store
from gradgap._paper.jobs.task import Done, Failed, OnEvent, Progress, Task, failure

_MOST_DEATHS = 3
_MOST_SETBACKS = 10  # Tries that came to nothing although their worker lived.
_SECONDS_BETWEEN_ROLL_CALLS = 0.25


@dataclass
class _Try:
    task: Task
    dask_key: str
    outcome: asyncio.Task[Done | Failed | None]
    started: bool = False
    share: float = 0.0


class Dispatcher:
    def __init__(self, client: Client, tasks: Sequence[Task], on_event: OnEvent) -> None:
        self._client = client
        self._on_event = on_event
        self._roster = Roster(client)
        self._store = Store(client, (task.load for task in tasks))
        self._waiting = deque(tasks)
        self._busy: dict[str, _Try] = {}
        self._deaths: Counter[str] = Counter()
        self._setbacks: Counter[str] = Counter()
        self._refusals: dict[str, dict[str, Failed]] = defaultdict(dict)
        """Per task, the workers on which it failed before it got anywhere."""
        self._blamed: set[str] = set()

    async def run(self) -> None:
        self._client.subscribe_topic(PROGRESS_TOPIC, self._hear)
        self._client.subscribe_topic(CLUSTER_TOPIC, self._roster.hear)
        try:
            while self._waiting or self._busy:
                await self._step()
        except OSError:
            for task in [*(each.task for each in self._busy.values()), *self._waiting]:
                self._on_event(Failed(task.key, "Lost the connection to the Dask scheduler."))
        finally:
            for each in self._busy.values():
                each.outcome.cancel()
            self._roster.close()
            if self._client.status == "running":
                self._client.unsubscribe_topic(PROGRESS_TOPIC)
                self._client.unsubscribe_topic(CLUSTER_TOPIC)
            await self._store.close()

    async def _step(self) -> None:
        ended = {worker: each for worker, each in self._busy.items() if each.outcome.done()}
        for worker, each in ended.items():
            if outcome := each.outcome.result():
                del self._busy[worker]
                if isinstance(outcome, Failed) and not each.share:
                    # The worker may lack a library or a device that another has.
                    self._refusals[each.task.key][worker] = outcome
                    self._waiting.appendleft(each.task)
                else:
                    self._end(each.task, outcome)
        # Only a later roll call can tell whether a try came to nothing because its worker died.
        roll = await self._roster.call()
        for worker, each in list(self._busy.items()):
            if each.outcome.done() and worker not in ended:
                continue
            stuck = worker not in roll.ready and not each.started
            if worker in ended or worker not in roll.alive or stuck:
                self._take_back(worker, died=worker not in roll.alive)
        self._deal(roll)
        self._roster.note_waiting(roll, bool(self._waiting) and not self._busy)
        if self._busy:
            await asyncio.wait(
                [each.outcome for each in self._busy.values()],
                timeout=_SECONDS_BETWEEN_ROLL_CALLS,
                return_when=asyncio.FIRST_COMPLETED,
            )
        elif self._waiting:
            await asyncio.sleep(_SECONDS_BETWEEN_ROLL_CALLS)

    def _deal(self, roll: Roll) -> None:
        for task in list(self._waiting):
            refusals = self._refusals[task.key]
            willing = [worker for worker in roll.ready if worker not in refusals]
            if refusals and not willing:
                self._waiting.remove(task)
                self._end(task, list(refusals.values())[-1])
            elif worker := next((each for each in willing if each not in self._busy), None):
                self._waiting.remove(task)
                dask_key = f"gradgap-{uuid4().hex}"
                outcome = asyncio.create_task(self._try(task, worker, dask_key))
                self._busy[worker] = _Try(task, dask_key, outcome)

    def _take_back(self, worker: str, *, died: bool) -> None:
        lost = self._busy.pop(worker)
        lost.outcome.cancel()
        task = lost.task
        (self._deaths if died else self._setbacks)[task.key] += 1
        if self._deaths[task.key] == _MOST_DEATHS:
            cause = f"{_MOST_DEATHS} Dask workers died while running it. Have they enough memory?"
            self._end(task, Failed(task.key, cause))
        elif self._setbacks[task.key] == _MOST_SETBACKS:
            cause = f"The cluster dropped it or its data {_MOST_SETBACKS} times. See Dask's logs."
            self._end(task, Failed(task.key, cause))
        elif died:
            # Last, so that the others are done before it can kill the rest of the cluster.
            self._waiting.append(task)
        else:
            self._waiting.appendleft(task)

    def _end(self, task: Task, outcome: Done | Failed) -> None:
        self._store.release(task.load)
        for worker, refusal in self._refusals.pop(task.key, {}).items():
            if isinstance(outcome, Done) and worker not in self._blamed:
                self._blamed.add(worker)
                say(f"Another worker had to take over from {worker}: {refusal.cause!r}")
        self._on_event(outcome)

    async def _try(self, task: Task, worker: str, dask_key: str) -> Done | Failed | None:
        """None if the cluster dropped the task or its data."""
        try:
            call = pickle.dumps(partial(execute, task.key, pickle.dumps(task.work)))
            data = await self._store.get(task.load, worker)
            if data is None or data.status != "finished":
                return None
            future = self._client.submit(_opener(), call, data, key=dask_key, workers=[worker])
            try:
                # Dask fetches several results in one request, which a cancellation would end.
                message = await asyncio.shield(_result(future))
            finally:
                future.release()
            outcome: Done | Failed | None = None if message is None else pickle.loads(message)
        except Exception as error:
            return failure(task.key, error)
        return outcome

    def _hear(self, event: tuple[float, tuple[str, float]]) -> None:
        _, (dask_key, share) = event
        for each in self._busy.values():
            if each.dask_key == dask_key:
                each.started, each.share = True, share
                self._on_event(Progress(each.task.key, share))


def _opener() -> Callable[[bytes, Any], Any]:
    """The scheduler unpickles what is submitted. A lambda goes by value, so it needs no gradgap."""
    return lambda call, parcel: pickle.loads(call)(parcel)


async def _result(future: Future[bytes | None]) -> bytes | None:
    try:
        message: bytes | None = await future
    except (concurrent.futures.CancelledError, KilledWorker, OSError):
        return None
    return message
