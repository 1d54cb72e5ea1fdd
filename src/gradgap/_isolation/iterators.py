"""Keeps a loss from using up an iterator that training reads, which could not be put back."""

import builtins
import copy
import itertools
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from gradgap._errors import GradgapError


class Iterators:
    """Stands in for ``next``, if there is any iterator to guard. ``restore`` may be repeated."""

    def __init__(self) -> None:
        self._next, self._thread = builtins.next, threading.get_ident()
        self._guarded: dict[int, Any] = {}
        self._copies: dict[int, Any] = {}

    def guard(self, iterators: Iterable[Any]) -> None:
        self._guarded.update((id(iterator), iterator) for iterator in iterators)
        if self._guarded:
            builtins.next = self._guarded_next

    def restore(self) -> None:
        builtins.next = self._next

    def _guarded_next(self, iterator: Any, *default: Any) -> Any:
        if id(iterator) in self._guarded and threading.get_ident() == self._thread:
            if id(iterator) not in self._copies:
                self._copies[id(iterator)] = _copy(iterator)
            iterator = self._copies[id(iterator)]
        return self._next(iterator, *default)


def _copy(iterator: Any) -> Any:
    """One that gives the same values, where that is possible without advancing it."""
    kind = type(iterator)
    if kind is itertools.count:
        with suppress(ValueError):  # it does not count in whole numbers
            return itertools.count(*map(int, repr(iterator)[len("count(") : -1].split(",")))
    if kind.__name__ in ("list_iterator", "tuple_iterator", "range_iterator"):
        return copy.copy(iterator)
    raise GradgapError(
        f"loss_fn, the metric or the model takes values from a {kind.__name__} with next(), so "
        "training would lose those that a probe takes. Give gradgap a loss_fn that draws them from "
        "the data set itself, such as dataset[torch.randint(len(dataset), (64,))]."
    )
