"""How far the runs are, and how long the rest will take: bars on a terminal, else lines."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from time import monotonic
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

from gradgap._report.text import printable

_SECONDS_BETWEEN_LINES = 30


def say(text: str) -> None:
    _say(Console(stderr=True), text)


class Display:
    """``costs`` gives each run's share of the whole work, in any unit."""

    def __init__(self, costs: Mapping[str, float], clock: Callable[[], float] = monotonic) -> None:
        self._costs, self._clock = dict(costs), clock
        self._runs, self._ended = len(costs), 0
        self._shares: dict[str, float] = {}
        self._started: dict[str, float] = {}
        self._first: float | None = None
        self._last_line = clock()
        self._console = Console(stderr=True)
        self._bars = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[left]}"),
            console=self._console,
            redirect_stdout=False,
            transient=True,
            refresh_per_second=2,
            disable=not self._console.is_terminal,
        )
        self._all = self._bars.add_task(self._count(), total=1, left="")
        self._own: dict[str, TaskID] = {}

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def advance(self, key: str, share: float) -> None:
        now = self._clock()
        if share == 0 or key not in self._started:
            self._started[key] = now
        if key not in self._own:
            self._own[key] = self._bars.add_task(key, total=1, left="")
        self._first = now if self._first is None else self._first
        self._shares[key] = share
        left = _left(now - self._started[key], share)
        self._bars.update(self._own[key], completed=share, left=left)
        overall = self._update_overall()
        if self._bars.disable and now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self.say(f"{key}: {share:.0%}, {left}. {overall}")

    def end(self, key: str, *, failure: str | None = None) -> None:
        self._ended += 1
        if key in self._own:
            self._bars.remove_task(self._own.pop(key))
        if failure is None:
            self._shares[key] = 1
            took = _duration(self._clock() - self._started.get(key, self._clock()))
            self.say(f"{key} is done, in {took}. {self._update_overall()}")
        else:
            self._costs[key] *= self._shares.get(key, 0)  # the rest of it will cost nothing
            self._shares[key] = 1
            self.say(f"{key} failed: {failure} {self._update_overall()}")

    def say(self, text: str) -> None:
        self._last_line = self._clock()
        _say(self._console, text)

    def _update_overall(self) -> str:
        done = sum(self._costs[key] * share for key, share in self._shares.items())
        share = done / (sum(self._costs.values()) or 1)
        left = _left(0 if self._first is None else self._clock() - self._first, share)
        self._bars.update(self._all, description=self._count(), completed=share, left=left)
        return f"{self._count()}." if self._ended == self._runs else f"{self._count()}, {left}."

    def _count(self) -> str:
        return f"{self._ended} of {self._runs} runs"


def _say(console: Console, text: str) -> None:
    console.print(printable(text), markup=False, highlight=False, emoji=False, soft_wrap=True)


def _left(spent: float, share: float) -> str:
    if not share or not spent:
        return "time left not yet known"
    return f"about {_duration(spent * (1 - share) / share)} left"


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, 1e10))))
