"""Random generators: found, saved, seeded and put back."""

import random
import types
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from gradgap._probe.trees import ARRAYS, SCALARS

_OWNED = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)

# The search for generators stops at these. A longer container holds data, not transforms.
_MOST_OBJECTS = 20_000
_LONGEST_CONTAINER = 100


class Generators:
    """The present state of the global generators, and of some that the user's objects own."""

    def __init__(self, owned: Iterable[Any], devices: Iterable[torch.device] = ()) -> None:
        self._devices = [device for device in devices if device.type != "cpu"]
        self._restores: list[Callable[[], object]] = [
            partial(random.setstate, random.getstate()),
            partial(np.random.set_state, np.random.get_state(legacy=False)),
            *map(_restorer, [torch.default_generator, *owned]),
        ]
        for device in self._devices:
            backend = torch.get_device_module(device)
            self._restores.append(
                partial(backend.set_rng_state, backend.get_rng_state(device), device)
            )

    def seed(self, seed: int) -> None:
        """Make dropout and random transforms repeatable."""
        random.seed(seed)
        np.random.seed(seed % 2**32)
        # Not torch.manual_seed, which also seeds devices whose state we have not saved.
        torch.default_generator.manual_seed(seed)
        for device in self._devices:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)

    def restore(self) -> None:
        for restore in self._restores:
            restore()


def owned_generators(*roots: Any) -> list[Any]:
    """The generators that a dataset, a module or a function can reach, nearest first."""
    found, queue = [], deque(roots)
    seen: set[int] = set()
    while queue and len(seen) < _MOST_OBJECTS:
        value = queue.popleft()
        if isinstance(value, (*SCALARS, *ARRAYS, type, types.ModuleType)) or id(value) in seen:
            continue
        seen.add(id(value))
        if not isinstance(value, _OWNED):
            queue.extend(_neighbours(value))
        elif not isinstance(value, random.SystemRandom):
            found.append(value)
    return found


def _neighbours(value: Any) -> list[Any]:
    if type(value) in (list, tuple) or isinstance(value, dict):
        items = value.values() if isinstance(value, dict) else value
        return list(items) if len(items) <= _LONGEST_CONTAINER else []
    if isinstance(value, types.MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, types.BuiltinMethodType):
        return [value.__self__]
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, types.FunctionType):
        near = [value.__globals__.get(name) for name in value.__code__.co_names]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # a variable that has no value yet
                near.append(cell.cell_contents)
        return [*near, *(value.__defaults__ or ())]
    methods = ("__getitem__", "__iter__", "__call__", "forward")
    attributes = getattr(value, "__dict__", {}).values()
    # An empty container cannot lead anywhere, and each module has a dozen.
    filled = [item for item in attributes if not isinstance(item, dict | set) or len(item)]
    functions = [getattr(type(value), method, None) for method in methods]
    return [*filled, *(f for f in functions if isinstance(f, types.FunctionType))]


def _restorer(generator: Any) -> Callable[[], object]:
    if isinstance(generator, random.Random):
        return partial(generator.setstate, generator.getstate())
    if isinstance(generator, np.random.Generator):
        return partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    if isinstance(generator, np.random.RandomState):
        return partial(generator.set_state, generator.get_state(legacy=False))
    return partial(generator.set_state, generator.get_state())
