"""A task, and what is heard of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gradgap._errors import GradgapError, describe


@dataclass(frozen=True)
class Task:
    """``work(load(), report)``, under a unique key. Both functions and their values must pickle.

    ``load`` reads the caller's disk. It is hashable, and equal loaders give the same data, which
    their tasks share and must not change. ``work`` calls ``report`` with the share that is done,
    as often as it likes. It may be started again after a crash, so it only returns its result.
    """

    key: str
    load: Callable[[], Any]
    work: Callable[[Any, Callable[[float], None]], Any]


@dataclass(frozen=True)
class Progress:
    """The share is 0 when the work starts, and again if it has to start over."""

    key: str
    share: float


@dataclass(frozen=True)
class Done:
    key: str
    result: Any


@dataclass(frozen=True)
class Failed:
    key: str
    cause: str


Event = Progress | Done | Failed
OnEvent = Callable[[Event], None]


def failure(key: str, error: BaseException) -> Failed:
    ours = isinstance(error, GradgapError)
    return Failed(key, " ".join(str(error).split()) if ours else describe(error))
