"""A piece of work, the events that report on it, and how it is run in any one process."""

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import Any

from gradgap._errors import GradgapError, describe
from gradgap._report.progress import without_probe_progress

MAX_ATTEMPTS = 3
"""An item whose worker dies this often is given up, since it is probably the cause."""

_SECONDS_BETWEEN_REPORTS = 0.25


@dataclass(frozen=True)
class WorkItem:
    """The call ``work(load(), on_progress)``. Both functions and their results must pickle."""

    key: str
    """A name that no other item has."""
    load: Callable[[], Any]
    """Reads the data from the user's disk. Items whose ``load`` is equal share their data."""
    work: Callable[[Any, Callable[[float], None]], Any]
    """Returns the result, and calls ``on_progress`` with the share that is done. It has no other
    effect, because it may be started again after a crash."""


@dataclass(frozen=True)
class Progress:
    """The share of an item that is done. It is 0 each time that the work starts."""

    key: str
    share: float


@dataclass(frozen=True)
class Done:
    """An item has ended with this result."""

    key: str
    result: Any


@dataclass(frozen=True)
class Failed:
    """An item has ended without a result. ``cause`` is one line for the user."""

    key: str
    cause: str


Event = Progress | Done | Failed
OnEvent = Callable[[Event], None]


def execute(item: WorkItem, on_event: Callable[[Progress], None]) -> Done | Failed:
    """Run the item in this process, and pass its progress on a few times a second."""
    next_report_at = 0.0

    def on_progress(share: float) -> None:
        nonlocal next_report_at
        if monotonic() >= next_report_at:
            on_event(Progress(item.key, float(share)))
            next_report_at = monotonic() + _SECONDS_BETWEEN_REPORTS

    on_event(Progress(item.key, 0.0))
    try:
        with without_probe_progress():
            return Done(item.key, item.work(item.load(), on_progress))
    except Exception as error:
        return failure(item.key, error)


def failure(key: str, error: BaseException) -> Failed:
    """Turn an item's exception into the event that reports it."""
    if isinstance(error, GradgapError):
        return Failed(key, " ".join(str(error).split()))
    return Failed(key, describe(error))
