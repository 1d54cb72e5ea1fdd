"""Finds, saves, seeds and restores random generators."""

import random
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from gradgap._isolation.search import GENERATORS, LIBRARIES, package_of
from gradgap._trees import ARRAYS, SCALARS

# The search for generators stops at these. A longer container holds data, not transforms.
_MOST_OBJECTS = 20_000
_LONGEST_CONTAINER = 100


class Generators:
    """The saved state of the global generators, and of those that the user's objects own.

    Args:
        owned: generators of Python, NumPy or torch.
        devices: the devices whose global generators are saved, besides the CPU's.
    """

    def __init__(self, owned: Iterable[Any], devices: Iterable[torch.device] = ()) -> None:
        self._devices = [device for device in devices if device.type != "cpu"]
        self._owned: dict[int, Any] = {}
        self._last_seed: int | None = None
        self._restorers: list[Callable[[], object]] = [
            partial(random.setstate, random.getstate()),
            partial(np.random.set_state, np.random.get_state(legacy=False)),
            _restorer(torch.default_generator),
        ]
        for device in self._devices:
            self._restorers.append(partial(_set_device_state, device, _device_state(device)))
        self.add(owned)

    def add(self, owned: Iterable[Any]) -> None:
        """Save more generators. If the others have been seeded, these are seeded too."""
        for generator in owned:
            is_known = id(generator) in self._owned or generator is torch.default_generator
            if is_known or isinstance(generator, random.SystemRandom):  # which has no state
                continue
            self._owned[id(generator)] = generator
            self._restorers.append(_restorer(generator))
            if self._last_seed is not None:
                _seed_one(generator, self._last_seed + len(self._owned))

    def seed(self, seed: int) -> None:
        """Seed the global generators, which makes dropout and most transforms repeatable."""
        random.seed(seed)
        np.random.seed(seed % 2**32)
        # Not torch.manual_seed, which also seeds devices whose state we have not saved.
        torch.default_generator.manual_seed(seed)
        for device in self._devices:
            fresh = torch.Generator(device).manual_seed(seed)
            _set_device_state(device, fresh if device.type == "cuda" else fresh.get_state())

    def seed_all(self, seed: int) -> None:
        """Seed the global generators, and each owned one with a seed of its own."""
        self.seed(seed)
        self._last_seed = seed
        for own_seed, generator in enumerate(self._owned.values(), start=seed + 1):
            _seed_one(generator, own_seed)

    def restore(self) -> None:
        for restore in reversed(self._restorers):
            restore()


def _restorer(generator: Any) -> Callable[[], object]:
    """Return a function that puts the generator back as it is now."""
    if isinstance(generator, random.Random):
        return partial(generator.setstate, generator.getstate())
    if isinstance(generator, np.random.Generator):
        return partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    if isinstance(generator, np.random.RandomState):
        return partial(generator.set_state, generator.get_state(legacy=False))
    return partial(generator.set_state, generator.get_state())


def _seed_one(generator: Any, seed: int) -> None:
    if isinstance(generator, random.Random):
        generator.seed(seed)
    elif isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    else:
        bit_generator = getattr(generator, "bit_generator", None) or generator._bit_generator
        bit_generator.state = type(bit_generator)(seed).state


def _device_state(device: torch.device) -> Any:
    if device.type == "cuda":
        return torch.cuda.default_generators[device.index].graphsafe_get_state()
    return torch.get_device_module(device).get_rng_state(device)


def _set_device_state(device: torch.device, state: Any) -> None:
    if device.type == "cuda":
        # This swaps the state. Overwriting it would make cuDNN reseed training's RNN dropout.
        torch.cuda.default_generators[device.index].graphsafe_set_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)


def owned_generators(*roots: Any) -> list[Any]:
    """Return the generators that some datasets, modules or functions can reach, nearest first.

    Unlike ``StateSearch``, this looks inside any library's objects, which is too slow to do at
    each probe.
    """
    found = []
    waiting = deque(roots)
    seen: set[int] = set()
    while waiting and len(seen) < _MOST_OBJECTS:
        value = waiting.popleft()
        if isinstance(value, (*SCALARS, *ARRAYS, types.ModuleType)) or id(value) in seen:
            continue
        seen.add(id(value))
        if not isinstance(value, GENERATORS):
            waiting.extend(_held_by(value))
            waiting.extend(_reached_by_code(value))
        elif not isinstance(value, random.SystemRandom):
            found.append(value)
    return found


def _held_by(value: Any) -> list[Any]:
    """Return the values that a container, a function or an object refers to directly."""
    if type(value) in (list, tuple) or isinstance(value, dict):
        # Not a dict's own values(), which may load each entry.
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
    if isinstance(value, type):
        return []
    attributes = getattr(value, "__dict__", {}).values()
    # An empty container cannot lead anywhere, and each module has a dozen.
    return [item for item in attributes if type(item) not in (dict, OrderedDict, set) or item]


def _reached_by_code(value: Any) -> list[Any]:
    """Return an object's class, a class's members, or the globals that a function names."""
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if not isinstance(value, type | types.FunctionType):
        return [type(value)]
    if package_of(value) in LIBRARIES:
        return []
    if isinstance(value, type):
        return [*vars(value).values(), *value.__bases__]
    names = list(value.__code__.co_names)
    for constant in value.__code__.co_consts:
        if isinstance(constant, types.CodeType):  # a comprehension, or a function inside this one
            names += constant.co_names
    return [value.__globals__.get(name) for name in names]
