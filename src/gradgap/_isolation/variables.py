"""The variables that a function uses: its globals, and those that it closes over."""

import dis
import signal
import sys
import sysconfig
import types
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

_UNSET = object()
_LOADS = {"LOAD_GLOBAL", "LOAD_DEREF"}
_STORES = {"STORE_GLOBAL", "STORE_DEREF"}
_ADDING = {"append", "add", "extend"}
_RECORDS = {int, float, list, set, dict, Counter, defaultdict}
_STOPS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_SIGNALS = [getattr(signal, name) for name in _STOPS if hasattr(signal, name)]
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class Variable:
    """A name and its present value: a global, a cell's contents, a slot or a class attribute."""

    def __init__(self, owner: Any, name: str) -> None:
        self._owner, self.name = owner, name
        self.is_attribute = type(owner) not in (dict, types.CellType)
        self.value = self._read()

    def restore(self) -> None:
        now = self._read()
        if now is self.value or (now is True and self.name in signal_flags()):
            return
        owner = self._owner
        kind = type if isinstance(owner, type) else object  # which passes a frozen dataclass
        if type(owner) is dict and self.value is _UNSET:
            del owner[self.name]
        elif type(owner) is dict:
            owner[self.name] = self.value
        elif self.value is _UNSET:
            kind.__delattr__(owner, self.name)
        else:
            kind.__setattr__(owner, self.name, self.value)

    def _read(self) -> Any:
        if type(self._owner) is dict:
            return self._owner.get(self.name, _UNSET)
        if isinstance(self._owner, type):
            return vars(self._owner).get(self.name, _UNSET)
        with suppress(AttributeError, ValueError):  # an empty slot or cell
            return object.__getattribute__(self._owner, self.name)
        return _UNSET


class Memo:
    """A function under ``functools.cache``. If it has kept nothing so far, it is left that way."""

    def __init__(self, function: Any) -> None:
        self._function, self._was_empty = function, not function.cache_info().currsize

    def restore(self) -> None:
        if self._was_empty:
            self._function.cache_clear()


class _Names(NamedTuple):
    """How some code uses names."""

    used: tuple[str, ...]
    read: frozenset[str]
    """Those that it does more with than add to them."""
    assigned: frozenset[str]
    """Variables, and attributes too."""


def used_by(function: types.FunctionType, *, with_globals: bool) -> Iterator[Any]:
    """The values that a function reads, and a ``Variable`` for each name that it also assigns.

    A number or plain container that it only adds to, as in ``losses.append(loss)``, is left out.
    That is its output, like what it prints, and no loss depends on it.
    """
    code = function.__code__
    names = _names(code)
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    for name in names.used:
        if name in cells:
            variable = Variable(cells[name], "cell_contents")
        elif with_globals:
            variable = Variable(function.__globals__, name)
        else:
            continue
        value = variable.value
        if name not in names.read and type(value) in _RECORDS:
            continue
        yield value
        if name in names.assigned:
            yield variable
        if type(value) is types.ModuleType and is_users(value.__name__):  # as in state.step += 1
            yield from (vars(value).get(attribute) for attribute in code.co_names)
            yield from (Variable(vars(value), n) for n in code.co_names if n in names.assigned)


def enclosed(function: types.FunctionType) -> list[Any]:
    """The values that a function closes over."""
    return [Variable(cell, "cell_contents").value for cell in function.__closure__ or ()]


def signal_flags() -> set[str]:
    """The names that signal handlers set. A request to stop may come in a probe, and must last."""
    codes = [getattr(signal.getsignal(number), "__code__", None) for number in _SIGNALS]
    codes = [code for code in codes if isinstance(code, types.CodeType)]
    return {name for code in codes for name in _names(code).assigned}


@cache
def is_users(module: str) -> bool:
    """Whether the Python module of this name is the user's own code, and not an installed one."""
    package = module.partition(".")[0]
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    if package == "__main__":
        return True
    if package == "gradgap":
        return False
    if not isinstance(file, str):
        top = getattr(sys.modules.get(package), "__dict__", {}).get("__file__")
        return is_users(package) if isinstance(top, str) else package not in sys.stdlib_module_names
    installed = "site-packages" in file or "dist-packages" in file
    return not (installed or file.startswith(_STANDARD_LIBRARY))


@lru_cache(maxsize=4096)
def _names(code: types.CodeType) -> _Names:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    # In "total += x", the name is loaded and stored at one place in the source.
    stored_at = {step.positions for step in steps if step.opname in _STORES}
    used = [step.argval for step in steps if step.opname in _LOADS]
    read = {
        step.argval
        for place, step in enumerate(steps)
        if step.opname in _LOADS
        and not (step.positions in stored_at or _adds(steps[place + 1 : place + 3]))
    }
    assigned = {step.argval for step in steps if step.opname in (*_STORES, "STORE_ATTR")}
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):  # a comprehension, or a function inside this one
            inner = _names(constant)
            used += inner.used
            read |= inner.read
            assigned |= inner.assigned
    outer = tuple(name for name in dict.fromkeys(used) if name not in code.co_cellvars)
    return _Names(outer, frozenset(read), frozenset(assigned))


def _adds(following: Sequence[dis.Instruction]) -> bool:
    """Whether a value that was just loaded is used as in ``x.append(…)`` or ``x[0] += …``."""
    first, last = following[0], following[-1]
    if first.opname in ("LOAD_METHOD", "LOAD_ATTR"):
        return first.argval in _ADDING
    return last.opname == "STORE_SUBSCR" or (last.opname, last.arg) == ("COPY", 2)
