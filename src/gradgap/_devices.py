"""Puts a batch where the user's function expects it.

As a rule that is the model's device. But a training loop may leave some tensors on the host, such
as the lengths for ``pack_padded_sequence``, or leave all moving to ``loss_fn``. We cannot see the
loop, so if the function refuses a batch, we try it in other places.
"""

import math
import traceback
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain, combinations, count, islice
from typing import Any, TypeVar

import torch
from torch import Tensor

from gradgap._errors import GradgapError, OutOfMemory, describe
from gradgap._trees import leaves, map_leaves

_Result = TypeVar("_Result")

HOST = torch.device("cpu")

_NARROWER = {torch.float64: torch.float32, torch.complex128: torch.complex64}

# Enough for every choice among 7 tensors, or for any two of 15.
_MOST_TRIED = 128


@dataclass(frozen=True)
class _Plan:
    """Which of a batch's tensors go to the device.

    All do, except for float64 ones if the device has no such type. The ``exceptions`` are treated
    the other way: they stay, or go as float32. Each is a position among the batch's leaves, or a
    kind of tensor. With ``None``, nothing is moved.
    """

    exceptions: frozenset[Hashable] | None = frozenset()

    def apply(self, batch: Any, device: torch.device) -> Any:
        if (exceptions := self.exceptions) is None:
            return batch
        positions = count()

        def placed(leaf: Any) -> Any:
            excepted = not exceptions.isdisjoint([next(positions), _kind(leaf)])
            if _too_wide(leaf, device):
                return leaf.to(_NARROWER[leaf.dtype]).to(device) if excepted else leaf
            return leaf.to(device) if _movable(leaf) and not excepted else leaf

        return map_leaves(placed, batch)


class Placement:
    """Calls ``loss_fn`` or ``metric`` on batches, and remembers where it wanted their tensors."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._plan = _Plan()

    def call(self, function: Callable[[Any], _Result], read: Callable[[], Any]) -> _Result:
        """``read()`` gives the batch as the data set has it: a new copy, the same each time.

        ``function`` may be called several times, and only the last call counts.
        """
        errors: list[Exception] = []
        try:
            for plan in self._plans(read):
                if errors:
                    _release_tensors(errors[-1])
                batch = read()
                try:
                    result = function(batch := plan.apply(batch, self._device))
                except Exception as error:
                    if is_out_of_memory(error) or _is_our_refusal(error):
                        raise
                    errors.append(error)
                else:
                    self._plan = plan
                    return result
            # A fault of the function's own shows only once the tensors are in the right places.
            raise next((e for e in errors if not _is_about_devices(e, self._device)), errors[0])
        finally:
            errors.clear()  # they refer to this frame, and would keep its batch and result alive

    def _plans(self, read: Callable[[], Any]) -> Iterator[_Plan]:
        """The last one that worked, and then the others, with the fewest exceptions first."""
        yield self._plan
        positions, kinds = _choices(read(), self._device)
        if not positions:  # the batch lies on the device already
            return
        plans = [_Plan(), _Plan(None)]
        # Kinds serve a batch with a list of tensors per row, which has too many positions.
        for choices in (positions, kinds):
            plans += map(_Plan, islice(_subsets(choices), _MOST_TRIED))
        yield from (plan for plan in plans if plan != self._plan)


def to_device(tree: Any, device: torch.device) -> Any:
    """Move all that the device can hold."""
    return _Plan().apply(tree, device)


def has_float64(device: torch.device) -> bool:
    """Apple's GPUs have none, nor do some of Intel's."""
    if device == HOST:
        return True
    try:
        torch.ones(1, dtype=torch.float64, device=device)
    except (TypeError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        return False
    return True


def spare_bytes(device: torch.device) -> float:
    """What our sums may take there: half of its free memory, if it says how much that is."""
    module = getattr(torch, device.type, None)
    if module is None or not hasattr(module, "mem_get_info"):
        return math.inf
    try:
        free, _ = module.mem_get_info(device)
        cached = module.memory_reserved(device) - module.memory_allocated(device)
    except (AttributeError, RuntimeError):  # some of Intel's GPUs cannot say
        return math.inf
    return float(free + cached) / 2


@contextmanager
def without_autocast(device: torch.device) -> Iterator[None]:
    """Autocast is for forward passes, and would also cast what we work out ourselves."""
    with ExitStack() as stack:
        for kind in {device.type, "cpu"}:
            if torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        yield


def is_out_of_memory(error: BaseException) -> bool:
    """Whether this error, or its cause, says that a device is full."""
    # Apple's GPUs, and some of CUDA's libraries, raise a plain RuntimeError.
    said = isinstance(error, RuntimeError) and "out of memory" in str(error).lower()
    if said or isinstance(error, torch.OutOfMemoryError):
        return True
    return error.__cause__ is not None and is_out_of_memory(error.__cause__)


def raise_if_out_of_memory(error: BaseException) -> None:
    """Raise ``OutOfMemory`` if that is what this error, or its cause, comes to."""
    if isinstance(error, OutOfMemory):
        raise error
    if is_out_of_memory(error):
        raise OutOfMemory(
            f"The device ran out of memory, even with the smallest batches: {describe(error)} "
            "Measure a checkpoint on a device with more room."
        ) from error


def _choices(batch: Any, device: torch.device) -> tuple[list[Hashable], list[Hashable]]:
    """The positions that could be exceptions, and their kinds if any two are of one kind."""
    found = {
        position: _kind(leaf)
        for position, leaf in enumerate(leaves(batch))
        if _movable(leaf) and getattr(leaf, "device", HOST) != device
    }
    # Lengths and indices are the likeliest to stay, and have few dimensions.
    positions: list[Hashable] = [*sorted(found, key=lambda position: found[position][1])]
    kinds: list[Hashable] = [*dict.fromkeys(found.values())]
    return positions, kinds if len(kinds) < len(positions) else []


def _subsets(choices: Sequence[Hashable]) -> Iterator[frozenset[Hashable]]:
    by_size = (combinations(choices, size) for size in range(1, len(choices) + 1))
    return map(frozenset, chain.from_iterable(by_size))


def _kind(leaf: Any) -> tuple[Any, int]:
    return (leaf.dtype, leaf.ndim) if isinstance(leaf, Tensor) else (type(leaf), 0)


def _movable(leaf: Any) -> bool:
    return callable(getattr(leaf, "to", None))


def _too_wide(leaf: Any, device: torch.device) -> bool:
    return isinstance(leaf, Tensor) and leaf.dtype in _NARROWER and not has_float64(device)


def _is_our_refusal(error: Exception) -> bool:
    """One of our guards raised it, and not to pass on an error of the user's."""
    return isinstance(error, GradgapError) and error.__cause__ is None


def _is_about_devices(error: Exception, device: torch.device) -> bool:
    return any(word in str(error).lower() for word in ("device", "cpu", device.type))


def _release_tensors(error: BaseException) -> None:
    """A traceback holds the local variables of the failed pass, and so its activations."""
    traceback.clear_frames(error.__traceback__)
    if error.__cause__ is not None:
        _release_tensors(error.__cause__)
