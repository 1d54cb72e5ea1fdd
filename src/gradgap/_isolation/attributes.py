"""The attributes of the user's objects, saved and put back."""

import operator
from collections import OrderedDict
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from gradgap._isolation.generator_kinds import GENERATORS
from gradgap._isolation.search import CONTAINERS, LONGEST_SEARCHED, PLAIN, is_a, near
from gradgap._isolation.variables import Memo, Variable, signal_flags

# Past this size, arrays are data and not state, and copying them at each probe would be felt.
MOST_BYTES = 2**26


class Saved:
    """What the objects that a search found have as attributes, and what its containers hold.

    ``restore`` may be called any number of times.
    """

    def __init__(self, found: Iterable[Any]) -> None:
        self.found = list(found)
        """Generators, and the values of tensors and arrays, are not saved."""
        self._variables: list[Variable | Memo] = []
        self._empty: list[Any] = []
        self._saved: list[tuple[Any, Any]] = []
        for value in self.found:
            if type(value) in PLAIN and not value:
                self._empty.append(value)
            elif is_a(value, (Variable, Memo)):
                self._variables.append(value)
            elif not is_a(value, (*GENERATORS, np.ndarray)):
                held = value if is_a(value, CONTAINERS) else vars(value)
                self._saved.append((held, dict(held.items()) if is_a(held, dict) else list(held)))

    def shield(self, only: Callable[[Any], bool] = lambda _: True) -> None:
        """Put copies in place of arrays, since ``self.total += loss`` writes into one."""
        room = MOST_BYTES
        for container, contents in self._saved:
            if not is_a(container, (dict, list)) or len(contents) > LONGEST_SEARCHED:
                continue
            for key, value in contents.items() if is_a(container, dict) else enumerate(contents):
                if _is_state(value) and only(value) and value.nbytes <= room:
                    room -= value.nbytes
                    copy = value.copy() if type(value) is np.ndarray else value.clone()
                    (dict if is_a(container, dict) else list).__setitem__(container, key, copy)

    def restore(self) -> None:
        for variable in self._variables:
            variable.restore()
        for container, contents in self._changed():
            _refill(container, contents)

    def rewind(self, skipped: Container[int]) -> None:
        """Restore objects for the next batch, except for the containers with these ids.

        A module or generator that was made on first use stays, or each batch would make it anew.
        """
        for variable in self._variables:
            if isinstance(variable, Variable) and variable.is_attribute:
                variable.restore()
        for container, contents in self._changed():
            if id(container) in skipped:
                continue
            if is_a(container, dict):
                made = {k: v for k, v in container.items() if is_a(v, (nn.Module, *GENERATORS))}
                contents = contents | {k: v for k, v in made.items() if contents.get(k) is None}
            _refill(container, contents)

    def _changed(self) -> Iterator[tuple[Any, Any]]:
        for container in filter(None, self._empty):
            yield container, {} if is_a(container, dict) else []
        for container, contents in self._saved:
            same = _same(container, contents)
            if same and is_a(container, dict):
                same = _same(container.values(), contents.values())
            if not same:
                yield container, contents


class Attributes(Saved):
    """The roots' attributes, and those of ``depth`` levels of the user's helper objects."""

    def __init__(
        self, roots: Iterable[Any], *, depth: int = 0, skipped: Iterable[Any] = ()
    ) -> None:
        super().__init__(near(roots, depth=depth, skipped=skipped))


@contextmanager
def undone(attributes: Saved) -> Iterator[list[Any]]:
    """Shield, and restore afterwards. Yields what was found."""
    try:
        attributes.shield()
        yield attributes.found
    finally:
        attributes.restore()


def _is_state(value: Any) -> bool:
    if type(value) is not torch.Tensor:
        return type(value) is np.ndarray
    trained = value.is_leaf and value.requires_grad
    return value.layout == torch.strided and not (trained or value.is_nested)


def _same(first: Any, second: Any) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _refill(container: Any, contents: Any) -> None:
    if is_a(container, dict):
        _refill_dict(container, contents)
    elif is_a(container, list):
        container[:] = contents
    else:
        container.clear()
        (container.update if is_a(container, set) else container.extend)(contents)


def _refill_dict(container: dict[Any, Any], contents: dict[Any, Any]) -> None:
    """Never empty on the way: another thread may be reading it."""
    contents = contents | {n: True for n in signal_flags() if dict.get(container, n) is True}
    plain: Any = OrderedDict if is_a(container, OrderedDict) else dict
    for key in container.keys() - contents.keys():
        plain.__delitem__(container, key)
    for key, value in contents.items():
        plain.__setitem__(container, key, value)
    if not _same(container, contents):  # the order has changed
        for key in contents:
            plain.__setitem__(container, key, plain.pop(container, key))
