"""Progress displays. They write to standard error, so that standard output holds results alone.

Rich is imported only once there is something to draw.
"""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from time import monotonic
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_OF_SILENCE = 2
_SECONDS_BETWEEN_DRAWINGS = 0.2
_SECONDS_BETWEEN_LINES = 30

_probes_show_progress = ContextVar("probes_show_progress", default=True)


def progress_bars(*, lasting: bool = True) -> "Progress":
    """Return the progress bars of a command.

    Unless they are ``lasting``, they vanish when they end and never reach a log file.
    """
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=console,
        redirect_stdout=False,
        transient=not lasting,
        disable=not (lasting or console.is_terminal),
    )


@contextmanager
def probe_progress(title: str) -> Iterator[Callable[[int, int], None]]:
    """Show how far a probe is, if it turns out to be slow.

    It yields ``advance(done_rows, total_rows)``, where the total may grow between calls. After two
    seconds, a terminal or a notebook gets a bar, which is erased at the end. A log file gets a
    line, at most every 30 seconds.

    This runs inside the user's training loop, beside the trainer's own bar. So it does not use
    Rich's live display, which starts a thread, hides the cursor and takes over the streams.
    """
    display = _ProbeDisplay()

    def advance(done: int, total: int) -> None:
        if display.is_due():
            display.show(title, done / max(total, 1), f"{done:,} of {total:,} rows")

    try:
        yield advance
    finally:
        display.erase()


@contextmanager
def task_progress(title: str) -> Iterator[Callable[[str, float], None]]:
    """Show a task of many parts as ``probe_progress`` would. Yields ``show(activity, share)``."""
    display = _ProbeDisplay()

    def show(activity: str, share: float) -> None:
        if display.is_due():
            display.show(f"{title}: {activity}", share, f"{share:.0%}")

    try:
        yield show
    finally:
        display.erase()


@contextmanager
def without_probe_progress() -> Iterator[None]:
    """Keep the probes in this block silent, for a command that shows its own progress."""
    token = _probes_show_progress.set(False)
    try:
        yield
    finally:
        _probes_show_progress.reset(token)


class _ProbeDisplay:
    """One line on standard error, which is drawn over and over once the work proves slow."""

    last_line_at = -math.inf
    """Shared by all probes, so that many of a few seconds each do not flood a log."""

    def __init__(self) -> None:
        self._started_at = monotonic()
        self._next_drawing_at = self._started_at + _SECONDS_OF_SILENCE
        self._drawn_columns = 0

    def is_due(self) -> bool:
        return monotonic() >= self._next_drawing_at and _probes_show_progress.get()

    def show(self, title: str, share: float, amount: str) -> None:
        now = monotonic()
        self._next_drawing_at = now + _SECONDS_BETWEEN_DRAWINGS
        status = _with_time_left(amount, share, now - self._started_at)
        # The stream may be closed, missing, or any object of the user's. Training goes on.
        with suppress(Exception):
            if _can_redraw(sys.stderr):
                self._draw_bar(title, share, status)
            elif now - _ProbeDisplay.last_line_at >= _SECONDS_BETWEEN_LINES:
                _ProbeDisplay.last_line_at = now
                _write(f"{title}: {status}\n")

    def erase(self) -> None:
        if self._drawn_columns:
            with suppress(Exception):
                _write("\r" + " " * self._drawn_columns + "\r")

    def _draw_bar(self, title: str, share: float, status: str) -> None:
        from gradgap._report.terminal import progress_line

        line = progress_line(sys.stderr, title, share, status)
        self._drawn_columns = len(line)
        _write("\r" + line)


def _with_time_left(amount: str, share: float, seconds_spent: float) -> str:
    if not 0 < share < 1:
        return amount
    seconds_left = round(seconds_spent * (1 - share) / share, 3)
    return f"{amount}, {timedelta(seconds=math.ceil(seconds_left))} left"


def _can_redraw(stream: TextIO) -> bool:
    """Whether a carriage return goes back to the start of the line."""
    # A live display of Rich, such as Lightning's, has taken the stream, and passes on whole lines.
    if hasattr(stream, "rich_proxied_file"):
        return False
    in_notebook = type(stream).__module__.startswith("ipykernel.")
    return in_notebook or stream.isatty()


def _write(text: str) -> None:
    sys.stderr.write(text)
    sys.stderr.flush()
