"""Which of a cluster's workers can take a task."""

import asyncio
import sys
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from distributed import Client

from gradgap._errors import GradgapError, describe
from gradgap._version import __version__

CLUSTER_TOPIC = "all"  # Where the scheduler announces who joins and leaves.

_SECONDS_TO_ANSWER = 10  # After this, work starts without the workers that have not answered.


@dataclass(frozen=True)
class Roll:
    """Workers' addresses. One that is paused for lack of memory is alive but not ready."""

    alive: frozenset[str]
    ready: tuple[str, ...]
    paused: tuple[str, ...]


class Roster:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._suitable: dict[str, bool] = {}
        self._questions: dict[str, asyncio.Task[Any]] = {}
        self._left: set[str] = set()
        self._any_accepted = False
        self._said_waiting = False

    async def call(self) -> Roll:
        """Raises OSError if the scheduler is gone."""
        if self._client.status != "running" or self._client.scheduler is None:
            raise ConnectionError
        workers = (await self._client.scheduler.identity())["workers"]
        # A worker on a fixed port comes back under its old address, so it misses one roll call.
        left, self._left = self._left, set()
        alive = frozenset(workers.keys() - left)
        self._suitable = {each: fit for each, fit in self._suitable.items() if each in alive}
        await self._examine(alive)
        suitable = [each for each, fit in self._suitable.items() if fit]
        ready, paused = (
            tuple(each for each in suitable if workers[each]["status"] == status)
            for status in ("running", "paused")
        )
        return Roll(alive, ready, paused)

    def note_waiting(self, roll: Roll, waiting: bool) -> None:
        if waiting and not self._said_waiting:
            message = "The Dask cluster has no worker that can take a task. Waiting for one."
            if roll.paused:
                message += (
                    f" Paused for lack of memory: {', '.join(roll.paused)}. "
                    "Start workers with a higher --memory-limit."
                )
            say(message)
        self._said_waiting = waiting

    def close(self) -> None:
        for question in self._questions.values():
            question.cancel()

    async def _examine(self, alive: frozenset[str]) -> None:
        """Asks each new worker for its version. One that does not answer holds up no other."""
        for worker in self._questions.keys() - alive:
            self._questions.pop(worker).cancel()
        new = sorted(alive - self._suitable.keys() - self._questions.keys())
        self._questions |= {worker: asyncio.create_task(self._version(worker)) for worker in new}
        if new and not self._any_accepted:
            await asyncio.wait(self._questions.values(), timeout=_SECONDS_TO_ANSWER)
        for worker in [each for each, question in self._questions.items() if question.done()]:
            version = self._questions.pop(worker).result()
            if isinstance(version, OSError):  # Out of reach, and probably dead.
                continue
            self._suitable[worker] = version == __version__
            if version != __version__:
                if not self._any_accepted:
                    raise GradgapError(_complaint(worker, version))
                say(f"{_complaint(worker, version)} Going on without this worker.")
        self._any_accepted |= any(self._suitable.values())

    async def _version(self, worker: str) -> Any:
        try:
            # A function of the standard library, because the worker may be unable to import ours.
            answers = await self._client.run(
                resolve_name, "gradgap:__version__", workers=[worker], on_error="return"
            )
        except OSError as error:
            return error
        return answers.get(worker, ConnectionError())

    def hear(self, event: tuple[float, Any]) -> None:
        _, message = event
        if isinstance(message, dict) and message.get("action") == "remove-worker":
            self._left.add(message["worker"])


def _complaint(worker: str, version: str | Exception) -> str:
    if isinstance(version, Exception):
        cause = f"cannot import gradgap ({describe(version)})"
    else:
        cause = f"has gradgap {version}"
    return (
        f"The Dask worker {worker} {cause}. "
        f"Install gradgap {__version__} on every worker, and restart them."
    )


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
