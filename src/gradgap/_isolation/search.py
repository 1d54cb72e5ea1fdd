"""Finds the state that some objects and functions can reach. It runs none of the user's code."""

import argparse
import sys
import types
import weakref
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import DataLoader, Dataset, Sampler

from gradgap._isolation.generator_kinds import GENERATORS
from gradgap._isolation.variables import Memo, Variable, enclosed, is_users, used_by

_CLOSED = {
    *sys.stdlib_module_names,
    *("torch", "numpy", "pandas", "pyarrow", "accelerate"),
    *("lightning", "pytorch_lightning", "lightning_fabric"),
}
"""Packages whose objects keep in step with state that we cannot see, and so cannot put back."""

LIBRARIES = {*_CLOSED, "gradgap", "transformers", "peft", "torchmetrics"}
"""Packages whose code names no state of the user's, and would use up a search."""

CONTAINERS = (dict, list, deque, set)
PLAIN = {dict, OrderedDict, list, set}
_SCALARS = {bool, int, float, str, bytes, type(None), object}
_DATA = (Dataset, DataLoader, Sampler)
_CODE = (types.FunctionType, partial, type)
_MEMOISED = type(cache(len))
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_LIVE = {"threading", "_thread", "queue", "_queue", "multiprocessing", "socket", "asyncio"}

# Past these sizes it is data and not state, and copying it at each probe would be felt.
LONGEST_SEARCHED, _LONGEST_SAVED, _MOST_NESTED = 1000, 100_000, 20_000

# The levels of an installed library's helper objects that are entered, as in weight.state.scale.
_LIBRARY_LEVELS = 2


def near(roots: Iterable[Any], *, depth: int = 0, skipped: Iterable[Any] = ()) -> Iterator[Any]:
    """The roots, their containers, and ``depth`` levels of helper objects, nearest first."""
    return Search(skipped).near(roots, depth)


class Search:
    """Each search yields only what no earlier one has: objects, containers and generators."""

    def __init__(self, skipped: Iterable[Any] = ()) -> None:
        self.seen = {id(value): value for value in skipped}
        self.in_variables: set[int] = set()
        """The ids of the containers that a function holds in a variable, and no object."""
        self.iterators: list[Any] = []
        """Those outside the data. They cannot be saved."""
        self._room = _MOST_NESTED

    def forget(self, values: Iterable[Any]) -> None:
        """Let the next search enter these."""
        for value in values:
            self.seen.pop(id(value), None)

    def near(self, roots: Iterable[Any], depth: int) -> Iterator[Any]:
        queue = self._start(roots)
        for value, level in self._unseen(queue):
            if is_a(value, GENERATORS):
                yield value
            elif is_a(value, (*CONTAINERS, tuple)):
                yield from self._container(value, level, queue)
            elif is_a(value, torch.Tensor):
                continue
            elif has_attributes(value) and (not level or (level <= depth and _is_helper(value))):
                yield value
                _extend(queue, vars(value).values(), level + 1)

    def reachable(self, roots: Iterable[Any], *, data: bool = False) -> Iterator[Any]:
        """All that calling or reading the roots may change, through their code as well.

        It also yields tensors, arrays and each ``Variable``. ``data`` enters data sets and loaders.
        """
        queue = self._start(roots)
        for value, level in self._unseen(queue):
            empty = type(value) in PLAIN and not value  # each module has a dozen of these
            if empty or is_a(value, (*GENERATORS, np.ndarray, Variable, Memo)):
                yield value
            elif is_a(value, (*CONTAINERS, tuple)):
                yield from self._container(value, level, queue)
            elif is_a(value, torch.Tensor):
                yield value
                _extend(queue, vars(value).values(), 1)
            elif (behind := self._behind(value)) is not None:
                # A method's object counts as the method does. A variable may hold anything.
                _extend(queue, behind, 1 if is_a(value, _CODE) else level)
            elif self._enters(value, level, data):
                if has_attributes(value):
                    yield value
                _extend(queue, _inside(value), 1 if _is_main(value) else level + 1)
            elif hasattr(type(value), "__next__") and not data:
                self.iterators.append(value)
            else:
                del self.seen[id(value)]  # a later search may enter it

    def _start(self, roots: Iterable[Any]) -> deque[tuple[Any, int]]:
        """A queue. Each entry has the levels of helper objects that it is down."""
        self._room = _MOST_NESTED
        return deque((root, 0) for root in roots if type(root) not in _SCALARS)

    def _unseen(self, queue: deque[tuple[Any, int]]) -> Iterator[tuple[Any, int]]:
        while queue:
            value, level = queue.popleft()
            if id(value) not in self.seen:
                self.seen[id(value)] = value
                yield value, level

    def _container(self, value: Any, level: int, queue: deque[tuple[Any, int]]) -> Iterator[Any]:
        if is_a(value, dict) and type(value).values not in (dict.values, OrderedDict.values):
            return  # a lazy mapping, such as one that imports whatever is read from it
        if not is_a(value, tuple) and len(value) <= _LONGEST_SAVED:
            yield value
        if len(value) <= LONGEST_SEARCHED and self._room > 0:
            before = len(queue)
            _extend(queue, list(value.values() if is_a(value, dict) else value), level)
            self._room -= len(queue) - before

    def _behind(self, value: Any) -> list[Any] | None:
        """What a function, a class or the like leads to. ``None`` for any other object."""
        if is_a(value, types.FunctionType):
            return self._behind_function(value)
        if is_a(value, type):
            return _behind_class(value) if is_users(str(value.__module__)) else []
        if is_a(value, types.MethodType):
            return [value.__self__, value.__func__]
        if is_a(value, partial):
            return [value.func, *value.args, *value.keywords.values()]
        if is_a(value, (staticmethod, classmethod)):
            return [value.__func__]
        if is_a(value, _MEMOISED) and is_users(str(value.__module__)):
            return [Memo(value), value.__wrapped__]
        if is_a(value, weakref.ref):
            return [value()]
        if is_a(value, torch.optim.Optimizer):  # its state is saved only if it takes a step
            return [*vars(value).get("param_groups", ()), vars(value).get("optimizer")]
        if _is_ours(value) and not is_a(value, (nn.Module, Dataset)):
            # What gradgap learns in a probe must last. Its callables wrap those of the user.
            wraps = callable(value) and has_attributes(value)
            return [v for v in vars(value).values() if callable(v)] if wraps else []
        return None

    def _behind_function(self, function: types.FunctionType) -> list[Any]:
        module = str(function.__globals__.get("__name__"))
        if not is_users(module) and module.partition(".")[0] in LIBRARIES:  # perhaps a decorator
            return [value for value in enclosed(function) if callable(value)]
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        # An installed package's globals are its registries and caches, which must stay as they are.
        used = list(used_by(function, with_globals=is_users(module)))
        self.in_variables.update(id(value) for value in used if is_a(value, CONTAINERS))
        return [vars(function), *defaults, *used]

    def _enters(self, value: Any, level: int, data: bool) -> bool:
        if is_a(value, nn.Module):
            return "_modules" in vars(value)
        if is_a(value, types.ModuleType):
            return False
        if is_a(value, _DATA):
            return data
        self._room -= 1
        if is_a(value, (*_NAMESPACES, LRScheduler)):
            return True
        if package_of(type(value)) in _CLOSED and not is_users(str(type(value).__module__)):
            return False
        if level == 0:
            return True
        # A reader's attributes must keep in step with its file. The user's loop may log to one.
        files = data or not is_users(str(type(value).__module__))
        if has_attributes(value) and not callable(value) and _is_live(value, files=files):
            return False
        return self._room > 0 and (_is_main(value) or level <= _LIBRARY_LEVELS)


def is_a(value: Any, kinds: Any) -> bool:
    """Not ``isinstance``, which asks a lazy proxy for its class, and so wakes it."""
    return issubclass(type(value), kinds)


def has_attributes(value: Any) -> bool:
    if type(value).__dictoffset__ == 0 or is_a(value, types.ModuleType):
        return False
    return type(vars(value)) is dict


def package_of(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def _extend(queue: deque[tuple[Any, int]], values: Iterable[Any], level: int) -> None:
    queue.extend([(value, level) for value in values if type(value) not in _SCALARS])


def _inside(value: Any) -> list[Any]:
    found = [type(value), *(vars(value).values() if has_attributes(value) else ())]
    if is_a(value, nn.Module):  # these count, however much has been found
        found += [*value._modules.values(), *value._parameters.values(), *value._buffers.values()]
    elif hasattr(type(value), "__slots__"):
        members = [item for kind in type(value).__mro__ for item in vars(kind).items()]
        slots = [Variable(value, n) for n, m in members if is_a(m, types.MemberDescriptorType)]
        found += [*slots, *(slot.value for slot in slots)]
    return found


def _behind_class(kind: type) -> list[Any]:
    members = vars(kind)
    plain = [name for name, value in members.items() if not (name[:2] == "__" or callable(value))]
    values = [value for name, value in members.items() if name[:2] != "__" or callable(value)]
    return [*kind.__bases__, *values, *(Variable(kind, name) for name in plain)]


def _is_main(value: Any) -> bool:
    """Whether it is more than a helper inside some library."""
    return callable(value) or is_a(value, _DATA) or is_users(str(type(value).__module__))


def _is_ours(value: Any) -> bool:
    return any(package_of(kind) == "gradgap" for kind in type(value).__mro__)


def _is_live(value: Any, *, files: bool = True) -> bool:
    """One that works in the background may change during a probe, and that must stand."""
    packages = {package_of(type(attribute)) for attribute in vars(value).values()}
    return bool(packages & _LIVE) or (files and "_io" in packages)


def _is_helper(value: Any) -> bool:
    if is_a(value, _NAMESPACES):
        return True
    if is_a(value, (nn.Module, torch.optim.Optimizer, *_DATA)) or _is_live(value):
        return False
    return package_of(type(value)) not in LIBRARIES
