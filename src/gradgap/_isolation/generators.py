"""Random generators: found, saved, seeded and put back."""

import random
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from gradgap._isolation.generator_kinds import GENERATORS, reseed, restorer
from gradgap._isolation.search import LIBRARIES, package_of
from gradgap._trees import ARRAYS, SCALARS

# The search for generators stops at these. A longer container holds data, not transforms.
_MOST_OBJECTS = 20_000
_LONGEST_CONTAINER = 100


class Generators:
    """The present state of the global generators, and of some that the user's objects own."""

    def __init__(self, owned: Iterable[Any], devices: Iterable[torch.device] = ()) -> None:
        self._devices = [device for device in devices if device.type != "cpu"]
        self._owned: dict[int, Any] = {}
        self._seed: int | None = None
        self._restores: list[Callable[[], object]] = [
            partial(random.setstate, random.getstate()),
            partial(np.random.set_state, np.random.get_state(legacy=False)),
            restorer(torch.default_generator),
        ]
        self._restores += [partial(_put, device, _state(device)) for device in self._devices]
        self.add(owned)

    def add(self, owned: Iterable[Any]) -> None:
        """Save these as well. If the others have been seeded, so are they."""
        for generator in owned:
            known = id(generator) in self._owned or generator is torch.default_generator
            if known or isinstance(generator, random.SystemRandom):
                continue
            self._owned[id(generator)] = generator
            self._restores.append(restorer(generator))
            if self._seed is not None:
                reseed(generator, self._seed + len(self._owned))

    def seed(self, seed: int) -> None:
        """Make dropout and random transforms repeatable."""
        random.seed(seed)
        np.random.seed(seed % 2**32)
        # Not torch.manual_seed, which also seeds devices whose state we have not saved.
        torch.default_generator.manual_seed(seed)
        for device in self._devices:
            fresh = torch.Generator(device).manual_seed(seed)
            _put(device, fresh if device.type == "cuda" else fresh.get_state())

    def seed_all(self, seed: int) -> None:
        """The owned generators as well."""
        self.seed(seed)
        self._seed = seed
        for own_seed, generator in enumerate(self._owned.values(), start=seed + 1):
            reseed(generator, own_seed)

    def restore(self) -> None:
        for restore in reversed(self._restores):
            restore()


def _state(device: torch.device) -> Any:
    if device.type == "cuda":
        return torch.cuda.default_generators[device.index].graphsafe_get_state()
    return torch.get_device_module(device).get_rng_state(device)


def _put(device: torch.device, state: Any) -> None:
    if device.type == "cuda":
        # Swapped and not set: setting would make cuDNN seed its RNN dropout anew, in training.
        torch.cuda.default_generators[device.index].graphsafe_set_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)


def owned_generators(*roots: Any) -> list[Any]:
    """The generators that a dataset, a module or a function can reach, nearest first.

    It looks inside any library's objects, which takes too long to do at each probe.
    """
    found, queue = [], deque(roots)
    seen: set[int] = set()
    while queue and len(seen) < _MOST_OBJECTS:
        value = queue.popleft()
        if isinstance(value, (*SCALARS, *ARRAYS, types.ModuleType)) or id(value) in seen:
            continue
        seen.add(id(value))
        if not isinstance(value, GENERATORS):
            queue.extend(_held(value))
            queue.extend(_named(value))
        elif not isinstance(value, random.SystemRandom):
            found.append(value)
    return found


def _held(value: Any) -> list[Any]:
    if type(value) in (list, tuple) or isinstance(value, dict):
        # Not its own values(), which may load each entry.
        items = dict.values(value) if isinstance(value, dict) else value
        return list(items) if len(items) <= _LONGEST_CONTAINER else []
    if isinstance(value, types.MethodType | types.BuiltinMethodType):
        return [value.__self__]
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, types.FunctionType):
        held = list(value.__defaults__ or ())
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # a variable that has no value yet
                held.append(cell.cell_contents)
        return held
    attributes = () if isinstance(value, type) else getattr(value, "__dict__", {}).values()
    # An empty container cannot lead anywhere, and each module has a dozen.
    return [item for item in attributes if type(item) not in (dict, OrderedDict, set) or item]


def _named(value: Any) -> list[Any]:
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if not isinstance(value, type | types.FunctionType):
        return [type(value)]
    if package_of(value) in LIBRARIES:
        return []
    if isinstance(value, type):
        return [*vars(value).values(), *value.__bases__]
    code = value.__code__
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return [value.__globals__.get(name) for part in (code, *inner) for name in part.co_names]
