"""Saves and restores what containers hold. An object's attributes are the container ``vars``."""

import operator
from collections import OrderedDict
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from gradgap._isolation.search import (
    CONTAINERS,
    GENERATORS,
    LONGEST_SEARCHED,
    PLAIN_CONTAINERS,
    is_a,
    near,
)
from gradgap._isolation.variables import signal_flags

# Larger arrays are data and not state, and copying them at each probe would be slow.
MOST_COPIED_BYTES = 2**26


class SavedContents:
    """Shallow copies of some containers, and of the attributes of some objects."""

    def __init__(self, holders: Iterable[Any]) -> None:
        self._empty: list[Any] = []
        """The containers that were empty. Most are, and they need no copy."""
        self._filled: list[tuple[Any, Any]] = []
        """The other containers, each with a dict or a list of its contents."""
        for holder in holders:
            container = holder if issubclass(type(holder), CONTAINERS) else vars(holder)
            if type(container) in PLAIN_CONTAINERS and not container:
                self._empty.append(container)
            elif is_a(container, dict):
                self._filled.append((container, dict(container.items())))
            else:
                self._filled.append((container, list(container)))

    def swap_in_copies(self, is_wanted: Callable[[Any], bool]) -> None:
        """Put copies in place of some tensors and arrays, which ``total += loss`` writes into."""
        bytes_left = MOST_COPIED_BYTES
        for container, contents in self._filled:
            if not is_a(container, (dict, list)) or len(contents) > LONGEST_SEARCHED:
                continue
            # The base class's own method, since a subclass's would run the user's code.
            base: Any = dict if is_a(container, dict) else list
            entries = contents.items() if base is dict else enumerate(contents)
            for key, value in entries:
                if is_wanted(value) and value.nbytes <= bytes_left:
                    bytes_left -= value.nbytes
                    copy = value.copy() if type(value) is np.ndarray else value.clone()
                    base.__setitem__(container, key, copy)

    def restore(self) -> None:
        for container, contents in self._changed():
            _refill(container, contents)

    def rewind(self, skipped: Container[int]) -> None:
        """Restore the containers for the next batch, except for those with the ``skipped`` ids.

        A module or generator that was made on first use stays, or each batch would make it anew.
        """
        for container, contents in self._changed():
            if id(container) in skipped:
                continue
            if is_a(container, dict):
                contents = contents | _made_on_first_use(container, contents)
            _refill(container, contents)

    def _changed(self) -> Iterator[tuple[Any, Any]]:
        """Yield each container that has changed, with its saved contents."""
        for container in filter(None, self._empty):
            yield container, {} if is_a(container, dict) else []
        for container, contents in self._filled:
            is_same = _same_objects(container, contents)
            if is_same and type(contents) is dict:
                is_same = _same_objects(container.values(), contents.values())
            if not is_same:
                yield container, contents


class Attributes:
    """The present attributes of some objects, and the contents of the containers among those.

    Args:
        roots: the objects.
        depth: how many levels of the user's helper objects below them are saved too.
        skipped: objects that are left alone.
    """

    def __init__(
        self, roots: Iterable[Any], *, depth: int = 0, skipped: Iterable[Any] = ()
    ) -> None:
        self.contents = SavedContents(near(roots, depth=depth, skipped=skipped))

    def restore(self) -> None:
        self.contents.restore()


@contextmanager
def undone(attributes: Attributes) -> Iterator[None]:
    """Undo what the block does to these attributes, even by writing into a tensor or an array."""
    try:
        attributes.contents.swap_in_copies(is_untrained_array)
        yield
    finally:
        attributes.restore()


def is_untrained_array(value: Any) -> bool:
    """Return whether this is a NumPy array, or a plain dense tensor that no optimizer trains."""
    if type(value) is not torch.Tensor:
        return type(value) is np.ndarray
    is_trained = value.is_leaf and value.requires_grad
    return value.layout == torch.strided and not (is_trained or value.is_nested)


def _made_on_first_use(container: dict[Any, Any], saved: dict[Any, Any]) -> dict[Any, Any]:
    return {
        key: value
        for key, value in container.items()
        if is_a(value, (nn.Module, *GENERATORS)) and saved.get(key) is None
    }


def _same_objects(first: Any, second: Any) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _refill(container: Any, contents: Any) -> None:
    if is_a(container, dict):
        _refill_dict(container, contents)
    elif is_a(container, list):
        container[:] = contents
    elif is_a(container, set):
        container.clear()
        container.update(contents)
    else:
        container.clear()
        container.extend(contents)


def _refill_dict(container: dict[Any, Any], contents: dict[Any, Any]) -> None:
    """Restore a dict without ever emptying it, since another thread may be reading it."""
    raised_flags = {name: True for name in signal_flags() if dict.get(container, name) is True}
    contents = contents | raised_flags
    # The base class's own methods, since a subclass's would run the user's code.
    base: Any = OrderedDict if is_a(container, OrderedDict) else dict
    for key in container.keys() - contents.keys():
        base.__delitem__(container, key)
    for key, value in contents.items():
        base.__setitem__(container, key, value)
    if not _same_objects(container, contents):  # the order of the keys has changed
        for key in contents:
            base.__setitem__(container, key, base.pop(container, key))
