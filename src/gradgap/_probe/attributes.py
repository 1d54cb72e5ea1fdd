"""The attributes of the user's objects, saved and put back."""

import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch.utils.data import BatchSampler, Dataset, Sampler

_CONTAINERS = (dict, OrderedDict, defaultdict, list, deque, set)

# A longer container is data and not state, and copying it at each probe would be felt.
_LONGEST = 100_000


class Attributes:
    """What each object's attributes are bound to, and what its own lists, dicts and sets hold."""

    def __init__(self, objects: Iterable[Any], containers: Iterable[Any] = ()) -> None:
        tops = [vars(value) for value in objects if hasattr(value, "__dict__")]
        held = [v for top in tops for v in top.values() if type(v) in _CONTAINERS]
        self._saved = [(c, c.copy()) for c in (*tops, *held, *containers) if len(c) <= _LONGEST]

    def restore(self) -> None:
        # Dicts and lists are never empty on the way: another thread may be reading them.
        for container, contents in self._saved:
            if isinstance(container, dict):
                for key in container.keys() - contents.keys():
                    del container[key]
                container.update(contents)
                if any(map(operator.is_not, container, contents)):  # the order has changed
                    for key in contents:
                        container[key] = container.pop(key)
            elif isinstance(container, list):
                container[:] = contents
            else:
                container.clear()
                (container.update if isinstance(container, set) else container.extend)(contents)


def holds_graph(objects: Iterable[Any]) -> bool:
    """Whether an attribute, or an entry of a list or dict that is one, is part of a graph."""
    values = [value for holder in objects for value in vars(holder).values()]
    for held in [v for v in values if type(v) in _CONTAINERS and len(v) <= _LONGEST]:
        values += held.values() if isinstance(held, dict) else held
    return any(isinstance(value, Tensor) and value.grad_fn is not None for value in values)


def with_wrapped(*sources: Any) -> list[Any]:
    """Datasets, loaders or samplers, and those that they wrap.

    Reading one can change it. Above all it may open a file on first use, so that each worker gets
    its own; left open by us, that file and its position would be shared by all workers.
    """
    found: dict[int, Any] = {}
    queue = list(sources)
    while queue:
        source = queue.pop()
        if id(source) in found:
            continue
        found[id(source)] = source
        for name, value in getattr(source, "__dict__", {}).items():
            items = value if type(value) in (list, tuple) and len(value) <= 1000 else [value]
            named = name.strip("_") in ("dataset", "datasets", "sampler", "batch_sampler")
            queue += [
                item
                for item in items
                if (named or isinstance(item, Dataset | Sampler | BatchSampler))
                and not isinstance(item, type)
            ]
    return list(found.values())
