"""Shows how far the jobs are and how long the rest will take, on standard error."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from time import monotonic
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

from gradgap._report.text import printable

_SECONDS_BETWEEN_LINES = 30
_LONGEST_SECONDS = 1e10


def say(text: str) -> None:
    """Print a line on standard error. The text is never read as markup."""
    _print(Console(stderr=True), text)


class ProgressDisplay:
    """On a terminal, a bar for each running job and one for all. In a log, a line now and then.

    ``costs`` gives each job's expected time, by key and in any unit. The time left is estimated
    from the share of the total cost that is done.
    """

    def __init__(self, costs: Mapping[str, float], clock: Callable[[], float] = monotonic) -> None:
        self._costs = dict(costs)
        self._clock = clock
        self._shares = dict.fromkeys(costs, 0.0)
        self._ended = 0
        self._started_at: dict[str, float] = {}
        self._first_started_at: float | None = None
        self._last_line_at = clock()

        console = Console(stderr=True)
        self._bars = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[left]}"),
            console=console,
            redirect_stdout=False,
            transient=True,
            refresh_per_second=2,
            disable=not console.is_terminal,
        )
        self._overall_bar = self._bars.add_task(self._count(), total=1, left="")
        self._job_bars: dict[str, TaskID] = {}

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bars.disable:  # stopping would print an empty line in a log
            self._bars.stop()

    def advance(self, key: str, share: float) -> None:
        """Note that this share of the job is done. A share of 0 means that it starts afresh."""
        now = self._clock()
        if self._first_started_at is None:
            self._first_started_at = now
        if share == 0 or key not in self._started_at:
            self._started_at[key] = now
        if key not in self._job_bars:
            self._job_bars[key] = self._bars.add_task(key, total=1, left="")

        self._shares[key] = share
        left = _time_left(now - self._started_at[key], share)
        self._bars.update(self._job_bars[key], completed=share, left=left)
        overall = self._update_overall()
        if self._bars.disable and now - self._last_line_at >= _SECONDS_BETWEEN_LINES:
            self.say(f"{key}: {share:.0%}, {left}. {overall}")

    def finish(self, key: str) -> None:
        now = self._clock()
        seconds = now - self._started_at.get(key, now)
        self._end(key, f"{key} is done, in {_duration(seconds)}.")

    def fail(self, key: str, cause: str) -> None:
        self._costs[key] *= self._shares[key]  # the rest of it will take no time
        self._end(key, f"{key} failed: {cause}")

    def say(self, text: str) -> None:
        """Print a line above the bars."""
        self._last_line_at = self._clock()
        _print(self._bars.console, text)

    def _end(self, key: str, message: str) -> None:
        self._ended += 1
        self._shares[key] = 1
        if key in self._job_bars:
            self._bars.remove_task(self._job_bars.pop(key))
        self.say(f"{message} {self._update_overall()}")

    def _update_overall(self) -> str:
        """Update the bar for all jobs, and return what it shows as a sentence."""
        total = sum(self._costs.values())
        done = sum(self._costs[key] * share for key, share in self._shares.items())
        share = done / total if total else 0.0
        seconds_spent = 0.0
        if self._first_started_at is not None:
            seconds_spent = self._clock() - self._first_started_at
        left = _time_left(seconds_spent, share)
        self._bars.update(self._overall_bar, description=self._count(), completed=share, left=left)
        if self._ended == len(self._costs):
            return f"{self._count()}."
        return f"{self._count()}, {left}."

    def _count(self) -> str:
        return f"{self._ended} of {len(self._costs)} runs"


def _print(console: Console, text: str) -> None:
    console.print(printable(text), markup=False, highlight=False, emoji=False, soft_wrap=True)


def _time_left(seconds_spent: float, share: float) -> str:
    if not share or not seconds_spent:
        return "time left not yet known"
    return f"about {_duration(seconds_spent * (1 - share) / share)} left"


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, _LONGEST_SECONDS))))
