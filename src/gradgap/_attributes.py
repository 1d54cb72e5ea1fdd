"""The attributes of the user's objects, saved and put back. The probe and the callbacks use it."""

import argparse
import inspect
import operator
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from gradgap._random import GENERATORS

LIBRARIES = {
    *sys.stdlib_module_names,
    *("torch", "numpy", "gradgap", "transformers", "peft", "accelerate", "torchmetrics"),
    *("lightning", "pytorch_lightning", "lightning_fabric"),
}
"""Packages whose insides hold no state of the user's, and would use up a search."""

_CONTAINERS = (dict, list, deque, set)
_PLAIN = {dict, OrderedDict, list, set}
_SCALARS = {bool, int, float, str, type(None)}
_FUNCTIONS = (types.MethodType, types.FunctionType, partial)
_NEVER_ENTERED = (type, types.ModuleType, torch.Tensor, Dataset, DataLoader, torch.optim.Optimizer)
_LIVE = {"threading", "_thread", "queue", "_queue", "multiprocessing", "socket", "_io", "asyncio"}

# Past these sizes it is data and not state, and copying it at each probe would be felt.
_LONGEST_SAVED, _LONGEST_SEARCHED, _MOST_NESTED, _MOST_BYTES = 100_000, 1000, 20_000, 2**26


class Attributes:
    """What the roots' attributes are bound to, and what their lists, dicts and sets hold.

    ``depth`` also takes in that many levels of helper objects, such as a meter on a module. Only
    those of the user's own classes count, unless ``widely``: then so do a library's objects, other
    models, and what functions close over. ``restore`` may be called any number of times.
    """

    def __init__(
        self,
        roots: Iterable[Any],
        *,
        depth: int = 0,
        widely: bool = False,
        skipped: Iterable[Any] = (),
    ) -> None:
        self.found = list(near(roots, depth=depth, widely=widely, skipped=skipped))
        """The objects, containers and generators that were reached. Generators are not saved."""
        self._empty = [value for value in self.found if type(value) in _PLAIN and not value]
        others = (value for value in self.found if type(value) not in _PLAIN or value)
        held = [v if _is(v, _CONTAINERS) else vars(v) for v in others if not _is(v, GENERATORS)]
        self._saved: list[tuple[Any, Any]] = [
            (c, dict(c.items()) if _is(c, dict) else list(c)) for c in held
        ]

    def shield(self, kept: Container[int] = ()) -> None:
        """Put copies in place of arrays, since ``self.total += loss`` writes into one.

        ``kept`` are the ids of those to leave.
        """
        room = _MOST_BYTES
        for container, contents in self._saved:
            if not _is(container, (dict, list)) or len(contents) > _LONGEST_SEARCHED:
                continue
            for key, value in contents.items() if _is(container, dict) else enumerate(contents):
                if _is_state(value) and id(value) not in kept and value.nbytes <= room:
                    room -= value.nbytes
                    copy = value.copy() if type(value) is np.ndarray else value.clone()
                    (dict if _is(container, dict) else list).__setitem__(container, key, copy)

    def restore(self) -> None:
        for container in filter(None, self._empty):
            container.clear()
        for container, contents in self._saved:
            if _is(container, dict):
                _refill(container, contents)
            elif _same(container, contents):
                continue
            elif _is(container, list):
                container[:] = contents
            else:
                container.clear()
                (container.update if _is(container, set) else container.extend)(contents)


@contextmanager
def undone(attributes: Attributes) -> Iterator[list[Any]]:
    """Shield, and restore afterwards. Yields what was found."""
    try:
        attributes.shield()
        yield attributes.found
    finally:
        attributes.restore()


def _is(value: Any, kinds: Any) -> bool:
    """Not ``isinstance``, which asks a lazy proxy for its class, and so wakes it."""
    return issubclass(type(value), kinds)


def _is_state(value: Any) -> bool:
    if type(value) is not torch.Tensor:
        return type(value) is np.ndarray
    trained = value.is_leaf and value.requires_grad
    return value.layout == torch.strided and not (trained or value.is_nested)


def _same(first: Any, second: Any) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _refill(container: dict[Any, Any], contents: dict[Any, Any]) -> None:
    """Never empty on the way: another thread may be reading it."""
    if _same(container, contents) and _same(container.values(), contents.values()):
        return
    plain: Any = OrderedDict if _is(container, OrderedDict) else dict
    for key in container.keys() - contents.keys():
        plain.__delitem__(container, key)
    for key, value in contents.items():
        plain.__setitem__(container, key, value)
    if not _same(container, contents):  # the order has changed
        for key in contents:
            plain.__setitem__(container, key, plain.pop(container, key))


def near(
    roots: Iterable[Any], *, depth: int = 0, widely: bool = False, skipped: Iterable[Any] = ()
) -> Iterator[Any]:
    """What ``Attributes`` would find, nearest first."""
    seen = {id(value): value for value in skipped}
    # Each entry has the levels of helper objects that it is down.
    queue, nested = deque((root, 0) for root in roots), 0
    while queue:
        value, level = queue.popleft()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        inside: Iterable[Any] = ()
        if type(value) in _PLAIN and not value:  # each module has a dozen of these
            yield value
            continue
        if _is(value, GENERATORS):
            yield value
        elif _is(value, dict) and type(value).values not in (dict.values, OrderedDict.values):
            continue  # a lazy mapping, such as one that imports whatever is read from it
        elif _is(value, (*_CONTAINERS, tuple)):
            if not _is(value, tuple) and len(value) <= _LONGEST_SAVED:
                yield value
            if len(value) <= _LONGEST_SEARCHED and nested < _MOST_NESTED:
                items = list(value.values() if _is(value, dict) else value)
                inside = [item for item in items if not _is(item, (int, float, str, torch.Tensor))]
                nested += len(inside)
        elif _is(value, _FUNCTIONS):
            inside, level = _used_by(value) if widely and level <= depth else (), level + 1
        elif _has_attributes(value) and (level == 0 or (level <= depth and _helps(value, widely))):
            yield value
            # A model's layers are all one level.
            inside, level = vars(value).values(), level + (not level or not _is(value, nn.Module))
        queue.extend([(item, level) for item in inside if type(item) not in _SCALARS])


def _has_attributes(value: Any) -> bool:
    return type(value).__dictoffset__ != 0 and type(vars(value)) is dict


def _helps(value: Any, widely: bool) -> bool:
    if _is(value, (types.SimpleNamespace, argparse.Namespace)):
        return True
    if _is(value, _NEVER_ENTERED) or (_is(value, nn.Module) and not widely):
        return False
    # One that works in the background may change in the meantime, and that must stand.
    if any(package_of(type(attribute)) in _LIVE for attribute in vars(value).values()):
        return False
    barred = {*sys.stdlib_module_names, "gradgap"} if widely else LIBRARIES
    return package_of(type(value)) not in barred


def package_of(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def _used_by(function: Any) -> list[Any]:
    if isinstance(function, partial):
        return [function.func, *function.args, *function.keywords.values()]
    owner = [function.__self__] if isinstance(function, types.MethodType) else []
    if package_of(function) not in LIBRARIES:
        with suppress(TypeError, ValueError):  # not Python code, or a variable with no value yet
            names = inspect.getclosurevars(function)
            return [*owner, *names.nonlocals.values(), *names.globals.values()]
    return owner
