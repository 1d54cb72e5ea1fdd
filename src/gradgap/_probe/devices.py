"""Puts a batch where the user's function expects it."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from gradgap._probe.trees import map_leaves

_Result = TypeVar("_Result")


class Placement:
    """Calls ``loss_fn`` or ``metric`` on batches that lie on the model's device."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def call(self, function: Callable[[Any], _Result], read: Callable[[], Any]) -> _Result:
        """``read()`` gives the batch as the data set has it: a new copy, the same each time."""
        return function(to_device(read(), self._device))


def to_device(tree: Any, device: torch.device) -> Any:
    def moved(leaf: Any) -> Any:
        return leaf.to(device) if callable(getattr(leaf, "to", None)) else leaf

    return map_leaves(moved, tree)
