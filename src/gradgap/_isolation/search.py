"""Finds the state that some objects and functions can reach. It runs none of the user's code.

A search follows attributes, the contents of containers, and the variables that functions use. Each
value has a level: the number of objects that were entered on the way to it. The count restarts at
each callable, dataset and object of the user's, so it limits only how deep a search goes into the
objects of libraries.
"""

import argparse
import random
import sys
import types
import weakref
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import BatchSampler, DataLoader, Dataset, Sampler

from gradgap._isolation.variables import (
    CachedFunction,
    Variable,
    closure_values,
    is_user_module,
    used_by,
)
from gradgap._trees import slot_names

_CLOSED_PACKAGES = {
    *sys.stdlib_module_names,
    "accelerate",
    "lightning",
    "lightning_fabric",
    "numpy",
    "pandas",
    "pyarrow",
    "pytorch_lightning",
    "torch",
}
"""Packages whose objects a search does not enter, apart from modules, data and a few others.

Their attributes must agree with state that Python cannot see, so restoring them could break them.
"""

LIBRARIES = {*_CLOSED_PACKAGES, "gradgap", "transformers", "peft", "torchmetrics"}
"""Packages whose code refers to no state of the user's, and would only use up ``_BUDGET``."""

GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)
"""The kinds of random generator that can be saved and seeded."""

CONTAINERS = (dict, list, deque, set)
PLAIN_CONTAINERS = {dict, OrderedDict, list, set}

_STATELESS = {bool, int, float, str, bytes, type(None), object}
_DATA = (Dataset, DataLoader, Sampler)
_CODE = (types.FunctionType, partial, type)
_CACHED_FUNCTION = type(cache(len))
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_BACKGROUND = {"threading", "_thread", "queue", "_queue", "multiprocessing", "socket", "asyncio"}

# A longer container holds data and not state, and copying it at each probe would be slow.
LONGEST_SEARCHED = 1000
_LONGEST_SAVED = 100_000

# One search enters at most this many helper objects and items of containers.
_BUDGET = 20_000

# An installed library's helper objects are entered down to this level, as in weight.state.scale.
_DEEPEST_LIBRARY_LEVEL = 2


@dataclass(frozen=True, eq=False)
class Found:
    """The state that one search has found, nearest first."""

    holders: list[Any] = field(default_factory=list)
    """Containers, and objects with attributes. The modules and tensors are among them."""
    modules: list[nn.Module] = field(default_factory=list)
    tensors: list[torch.Tensor] = field(default_factory=list)
    arrays: list[Any] = field(default_factory=list)
    generators: list[Any] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    cached_functions: list[CachedFunction] = field(default_factory=list)


class _Queue:
    """The values that a search has yet to visit, with their levels. Each is visited once."""

    def __init__(self, roots: Iterable[Any], seen: dict[int, Any]) -> None:
        self.budget = _BUDGET
        self._seen = seen
        self._waiting: deque[tuple[Any, int]] = deque()
        self.add(roots, level=0)

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        while self._waiting:
            value, level = self._waiting.popleft()
            if id(value) not in self._seen:
                self._seen[id(value)] = value  # kept alive, so that its id is not used again
                yield value, level

    def add(self, values: Iterable[Any], level: int) -> None:
        self._waiting.extend([(value, level) for value in values if type(value) not in _STATELESS])

    def add_items(self, container: Any, level: int) -> None:
        """Add what a container or a tuple holds, if it is short and the budget lasts."""
        if _is_lazy_mapping(container) or len(container) > LONGEST_SEARCHED or self.budget <= 0:
            return
        before = len(self._waiting)
        self.add(list(container.values() if is_a(container, dict) else container), level)
        self.budget -= len(self._waiting) - before


class StateSearch:
    """A series of searches, each of which finds only what no earlier one has."""

    def __init__(self) -> None:
        self.containers_in_variables: set[int] = set()
        """The ids of the containers that a function reaches by a global or closure variable."""
        self.iterators: list[Any] = []
        """The iterators that were met outside the data. They cannot be saved."""
        self._seen: dict[int, Any] = {}

    def skip(self, values: Iterable[Any]) -> None:
        """Keep later searches out of these values."""
        self._seen.update({id(value): value for value in values})

    def unskip(self, values: Iterable[Any]) -> None:
        """Let the next search enter these values."""
        for value in values:
            self._seen.pop(id(value), None)

    def has_seen(self, value: Any) -> bool:
        return id(value) in self._seen

    def find(self, roots: Iterable[Any], *, enter_data: bool = False) -> Found:
        """Find all that calling or reading the roots may change.

        Datasets, loaders and samplers are entered only with ``enter_data``.
        """
        found = Found()
        queue = _Queue(roots, self._seen)
        for value, level in queue:
            kind = type(value)
            if kind in PLAIN_CONTAINERS and not value:  # first, since each module has a dozen
                found.holders.append(value)
            elif issubclass(kind, (*CONTAINERS, tuple)):
                if _can_be_saved(value):
                    found.holders.append(value)
                queue.add_items(value, level)
            elif issubclass(kind, torch.Tensor):
                found.tensors.append(value)
                found.holders.append(value)
                queue.add(vars(value).values(), level=1)
            elif issubclass(kind, np.ndarray):
                found.arrays.append(value)
            elif issubclass(kind, GENERATORS):
                found.generators.append(value)
            elif kind is Variable:
                found.variables.append(value)
            elif kind is CachedFunction:
                found.cached_functions.append(value)
            else:
                self._visit_object(value, level, queue, found, enter_data)
        found.modules.extend(h for h in found.holders if issubclass(type(h), nn.Module))
        return found

    def _visit_object(
        self, value: Any, level: int, queue: _Queue, found: Found, enter_data: bool
    ) -> None:
        targets = self._leads_to(value)
        if targets is not None:
            # Code may refer to any state of the user's, so the level restarts. What a bound method
            # or another wrapper leads to keeps the wrapper's level.
            queue.add(targets, level=1 if is_a(value, _CODE) else level)
        elif _should_enter(value, level, queue, enter_data):
            if _has_attributes(value):
                found.holders.append(value)
            queue.add(_members(value), level=1 if _restarts_levels(value) else level + 1)
        elif hasattr(type(value), "__next__") and not enter_data:
            self.iterators.append(value)
        else:
            self.unskip([value])  # a later search may enter it

    def _leads_to(self, value: Any) -> list[Any] | None:
        """Return what a function, class or wrapper leads to, or ``None`` for any other object."""
        if is_a(value, nn.Module):
            return None
        if is_a(value, types.FunctionType):
            return self._function_leads_to(value)
        if is_a(value, type):
            return _class_leads_to(value) if _is_users(value) else []
        if is_a(value, types.MethodType):
            return [value.__self__, value.__func__]
        if is_a(value, partial):
            return [value.func, *value.args, *value.keywords.values()]
        if is_a(value, (staticmethod, classmethod)):
            return [value.__func__]
        if is_a(value, _CACHED_FUNCTION) and _is_users(value):
            return [CachedFunction(value), value.__wrapped__]
        if is_a(value, weakref.ref):
            return [value()]
        if is_a(value, torch.optim.Optimizer):  # its state is saved only if it takes a step
            return [*vars(value).get("param_groups", ()), vars(value).get("optimizer")]
        if _is_ours(value) and not is_a(value, Dataset):
            # What gradgap learns in a probe must last. Its callables wrap those of the user.
            if callable(value) and _has_attributes(value):
                return [inner for inner in vars(value).values() if callable(inner)]
            return []
        return None

    def _function_leads_to(self, function: types.FunctionType) -> list[Any]:
        module = str(function.__globals__.get("__name__"))
        is_users = is_user_module(module)
        if not is_users and module.partition(".")[0] in LIBRARIES:
            # It may be a decorator around a function of the user's.
            return [value for value in closure_values(function) if callable(value)]
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        # An installed package's globals are its registries and caches, which must stay as they are.
        used = list(used_by(function, with_globals=is_users))
        self.containers_in_variables.update(id(value) for value in used if is_a(value, CONTAINERS))
        return [vars(function), *defaults, *used]


def _should_enter(value: Any, level: int, queue: _Queue, enter_data: bool) -> bool:
    """Return whether an object's attributes are to be saved and searched."""
    if is_a(value, nn.Module):
        return "_modules" in vars(value)  # or else its __init__ has not run yet
    if is_a(value, types.ModuleType):
        return False
    if is_a(value, _DATA):
        return enter_data
    queue.budget -= 1
    if is_a(value, (*_NAMESPACES, LRScheduler)):
        return True
    is_users = _is_users(type(value))
    if package_of(type(value)) in _CLOSED_PACKAGES and not is_users:
        return False
    if level == 0:
        return True
    if _has_attributes(value) and not callable(value):
        if _works_in_background(value):
            return False
        # Restoring a reader's attributes would not restore its position in the file. But outside
        # the data, a user's object is taken only to log to its file, and so can be restored.
        if _holds_file(value) and (enter_data or not is_users):
            return False
    return queue.budget > 0 and (_restarts_levels(value) or level <= _DEEPEST_LIBRARY_LEVEL)


def _members(value: Any) -> list[Any]:
    """Return an object's class and what the object holds."""
    members: list[Any] = [type(value)]
    if _has_attributes(value):
        members += vars(value).values()
    if is_a(value, nn.Module):  # these are followed even when the budget is spent
        members += value._modules.values()
        members += value._parameters.values()
        members += value._buffers.values()
    elif hasattr(type(value), "__slots__"):
        slots = [Variable(value, name) for name in slot_names(type(value))]
        members += slots
        members += [slot.value for slot in slots]
    return members


def _class_leads_to(kind: type) -> list[Any]:
    """Return a class's bases and members, and a ``Variable`` for each plain class attribute."""
    members: list[Any] = list(kind.__bases__)
    variables = []
    for name, member in list(vars(kind).items()):
        if callable(member):
            members.append(member)
        elif not name.startswith("__"):
            members.append(member)
            variables.append(Variable(kind, name))
    return members + variables


def near(roots: Iterable[Any], *, depth: int = 0, skipped: Iterable[Any] = ()) -> Iterator[Any]:
    """Yield the roots, their containers, and ``depth`` levels of helper objects, nearest first.

    This is a shallow search, which enters no function, tensor, or module but the roots.
    """
    queue = _Queue(roots, seen={id(value): value for value in skipped})
    for value, level in queue:
        if type(value) in PLAIN_CONTAINERS and not value:
            yield value
        elif is_a(value, (*CONTAINERS, tuple)):
            if _can_be_saved(value):
                yield value
            queue.add_items(value, level)
        elif level > depth or is_a(value, (torch.Tensor, np.ndarray, *GENERATORS)):
            continue
        elif _has_attributes(value) and (level == 0 or _is_helper(value)):
            yield value
            queue.add(vars(value).values(), level + 1)


def with_wrapped(*roots: Any) -> list[Any]:
    """Return these datasets, loaders or samplers, and all those that they wrap.

    Reading one can change it. Above all it may open a file on first use, so that each worker gets
    its own. If we left that file open, all workers would share it and its position.
    """
    found: dict[int, Any] = {}
    waiting = list(roots)
    while waiting:
        current = waiting.pop()
        if id(current) in found:
            continue
        found[id(current)] = current
        for name, value in getattr(current, "__dict__", {}).items():
            is_short_list = type(value) in (list, tuple) and len(value) <= LONGEST_SEARCHED
            items = value if is_short_list else [value]
            if name.strip("_") not in ("dataset", "datasets", "sampler", "batch_sampler"):
                items = [i for i in items if isinstance(i, (Dataset, Sampler, BatchSampler))]
            waiting += [item for item in items if not isinstance(item, type)]
    return list(found.values())


def is_a(value: Any, kinds: Any) -> bool:
    """Like ``isinstance``, which however asks a lazy proxy for its class, and so wakes it."""
    return issubclass(type(value), kinds)


def package_of(definition: Any) -> str:
    """Return the name of the top-level package in which a class or function is defined."""
    return str(getattr(definition, "__module__", "")).partition(".")[0]


def _has_attributes(value: Any) -> bool:
    if type(value).__dictoffset__ == 0 or is_a(value, types.ModuleType):
        return False
    return type(vars(value)) is dict


def _can_be_saved(container: Any) -> bool:
    if is_a(container, tuple) or _is_lazy_mapping(container):
        return False
    return len(container) <= _LONGEST_SAVED


def _is_lazy_mapping(value: Any) -> bool:
    """Return whether reading this dict may run code, such as importing whatever is read."""
    return is_a(value, dict) and type(value).values not in (dict.values, OrderedDict.values)


def _is_users(definition: Any) -> bool:
    """Return whether the user wrote this class or function."""
    return is_user_module(str(definition.__module__))


def _is_ours(value: Any) -> bool:
    return any(package_of(kind) == "gradgap" for kind in type(value).__mro__)


def _restarts_levels(value: Any) -> bool:
    """Return whether an object is a callable, data or the user's, and not a library's helper."""
    return callable(value) or is_a(value, _DATA) or _is_users(type(value))


def _is_helper(value: Any) -> bool:
    """Return whether ``near`` enters this object: a plain one that keeps settings or counts."""
    if is_a(value, _NAMESPACES):
        return True
    if is_a(value, (nn.Module, torch.optim.Optimizer, *_DATA)):
        return False
    if _works_in_background(value) or _holds_file(value):
        return False
    return package_of(type(value)) not in LIBRARIES


def _works_in_background(value: Any) -> bool:
    """Return whether another thread or process may change this object. Such changes must stand."""
    return any(package_of(type(item)) in _BACKGROUND for item in list(vars(value).values()))


def _holds_file(value: Any) -> bool:
    return any(package_of(type(item)) == "_io" for item in list(vars(value).values()))
