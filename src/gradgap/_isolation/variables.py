"""Finds the global and closure variables that a function uses, by reading its bytecode."""

import dis
import signal
import sys
import sysconfig
import types
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

_UNSET = object()
_LOADS = {"LOAD_GLOBAL", "LOAD_DEREF"}
_STORES = {"STORE_GLOBAL", "STORE_DEREF"}
_ADDING_METHODS = {"append", "add", "extend"}
_LOG_TYPES = {int, float, list, set, dict, Counter, defaultdict}
_STOP_SIGNALS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
    if hasattr(signal, name)
]
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class Variable:
    """The saved value of one name: a global, a closure variable, a slot or a class attribute.

    Args:
        owner: a dict of globals, a closure's cell, an object with slots, or a class.
    """

    def __init__(self, owner: Any, name: str) -> None:
        self._owner = owner
        self._name = name
        self.is_attribute = type(owner) not in (dict, types.CellType)
        self.value = self._read()

    def restore(self) -> None:
        now = self._read()
        if now is self.value or (now is True and self._name in signal_flags()):
            return
        owner = self._owner
        # The base class's own methods, since a frozen dataclass's would refuse.
        base: Any = type if isinstance(owner, type) else object
        if type(owner) is dict and self.value is _UNSET:
            del owner[self._name]
        elif type(owner) is dict:
            owner[self._name] = self.value
        elif self.value is _UNSET:
            base.__delattr__(owner, self._name)
        else:
            base.__setattr__(owner, self._name, self.value)

    def _read(self) -> Any:
        if type(self._owner) is dict:
            return self._owner.get(self._name, _UNSET)
        if isinstance(self._owner, type):
            return vars(self._owner).get(self._name, _UNSET)
        with suppress(AttributeError, ValueError):  # an empty slot or cell
            return object.__getattribute__(self._owner, self._name)
        return _UNSET


class CachedFunction:
    """A function under ``functools.cache``. If its cache was empty, ``restore`` empties it."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._was_empty = function.cache_info().currsize == 0

    def restore(self) -> None:
        if self._was_empty:
            self._function.cache_clear()


@dataclass(frozen=True)
class _NameUse:
    """How some code uses global and closure variables."""

    loaded: tuple[str, ...]
    """The variables that it loads, in the order of their first use."""
    read: frozenset[str]
    """The variables that it does more with than add to them."""
    assigned: frozenset[str]
    """The variables and attributes that it assigns."""


def used_by(function: types.FunctionType, *, with_globals: bool) -> Iterator[Any]:
    """Yield the values that a function reads, and a ``Variable`` for each that it also assigns.

    A number or plain container that it only adds to, as in ``losses.append(loss)``, is left out.
    That is its output, like what it prints, and no loss depends on it.
    """
    code = function.__code__
    use = _name_use(code)
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    for name in use.loaded:
        if name in cells:
            variable = Variable(cells[name], "cell_contents")
        elif with_globals:
            variable = Variable(function.__globals__, name)
        else:
            continue
        value = variable.value
        if name not in use.read and type(value) in _LOG_TYPES:
            continue
        yield value
        if name in use.assigned:
            yield variable
        if type(value) is types.ModuleType and is_user_module(value.__name__):
            # As in "import state" and then "state.step += 1".
            for attribute in code.co_names:
                yield vars(value).get(attribute)
                if attribute in use.assigned:
                    yield Variable(vars(value), attribute)


def closure_values(function: types.FunctionType) -> list[Any]:
    """Return the values that a function closes over."""
    return [Variable(cell, "cell_contents").value for cell in function.__closure__ or ()]


def signal_flags() -> set[str]:
    """Return the names that signal handlers assign. A request to stop must outlast the probe."""
    names: set[str] = set()
    for number in _STOP_SIGNALS:
        code = getattr(signal.getsignal(number), "__code__", None)
        if isinstance(code, types.CodeType):
            names |= _name_use(code).assigned
    return names


@cache
def is_user_module(name: str) -> bool:
    """Return whether the Python module of this name is the user's own code, and not installed."""
    package = name.partition(".")[0]
    if package == "__main__":
        return True
    if package == "gradgap":
        return False
    file = _file_of(name) or _file_of(package)
    if file is None:
        return package not in sys.stdlib_module_names
    is_installed = "site-packages" in file or "dist-packages" in file
    return not (is_installed or file.startswith(_STANDARD_LIBRARY))


def _file_of(module_name: str) -> str | None:
    # Not getattr(module, "__file__"), which would make a lazy module load.
    file = getattr(sys.modules.get(module_name), "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else None


@lru_cache(maxsize=4096)
def _name_use(code: types.CodeType) -> _NameUse:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    stored_at = {step.positions for step in steps if step.opname in _STORES}
    loaded = []
    read = set()
    assigned = set()
    for index, step in enumerate(steps):
        if step.opname in _LOADS:
            loaded.append(step.argval)
            # In "total += x", the name is loaded and stored at one position in the source.
            only_adds = step.positions in stored_at or _adds_to_it(steps[index + 1 : index + 3])
            if not only_adds:
                read.add(step.argval)
        elif step.opname in _STORES or step.opname == "STORE_ATTR":
            assigned.add(step.argval)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):  # a comprehension, or a function inside this one
            inner = _name_use(constant)
            loaded += inner.loaded
            read |= inner.read
            assigned |= inner.assigned
    not_local = [name for name in dict.fromkeys(loaded) if name not in code.co_cellvars]
    return _NameUse(tuple(not_local), frozenset(read), frozenset(assigned))


def _adds_to_it(following: Sequence[dis.Instruction]) -> bool:
    """Return whether the value just loaded is used as in ``x.append(…)`` or ``x[0] += …``."""
    first, last = following[0], following[-1]
    if first.opname in ("LOAD_METHOD", "LOAD_ATTR"):
        return first.argval in _ADDING_METHODS
    return last.opname == "STORE_SUBSCR" or (last.opname == "COPY" and last.arg == 2)
