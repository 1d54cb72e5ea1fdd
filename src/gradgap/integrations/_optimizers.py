"""The settings of a trainer's optimizers, which a training step may change on the side."""

from collections.abc import Iterable
from typing import Any

from torch.optim.lr_scheduler import LRScheduler

from gradgap._isolation import Attributes


def settings_of(optimizers: Iterable[Any], schedulers: Iterable[Any]) -> Attributes:
    """The rates in each group of parameters, and each scheduler's count."""
    groups = [group for optimizer in optimizers for group in getattr(optimizer, "param_groups", ())]
    found = [scheduler for scheduler in schedulers if scheduler is not None]
    for scheduler in found:  # which grows, by those that each one chains or wraps
        for value in vars(scheduler).values():
            inner = value if isinstance(value, list | tuple) else [value]
            found += [item for item in inner if isinstance(item, LRScheduler) and item not in found]
    return Attributes([*groups, *found])
