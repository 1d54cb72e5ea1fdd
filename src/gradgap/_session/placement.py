"""Puts a batch on the devices where the user's function expects it.

As a rule that is the model's device. But a training loop may leave some tensors on the host, such
as the lengths for ``pack_padded_sequence``, or leave all moving to ``loss_fn``. We cannot see the
loop, so if the function refuses a batch, we try it with its tensors in other places.
"""

import traceback
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, count, islice
from typing import Any, TypeVar

import torch
from torch import Tensor

from gradgap._devices import HOST, is_movable, is_out_of_memory, is_too_wide
from gradgap._errors import GradgapError
from gradgap._trees import leaves, map_leaves

_Result = TypeVar("_Result")

_SINGLE_PRECISION = {torch.float64: torch.float32, torch.complex128: torch.complex64}

# Enough for every choice among 7 tensors, or for any two of 15.
_MOST_TRIED = 128


@dataclass(frozen=True)
class _Moves:
    """Which of a batch's tensors go to the device.

    All go, except for float64 tensors if the device has no such type. The ``exceptions`` are
    treated the other way: they stay, or go as float32. Each is a position among the batch's leaves,
    or a kind of tensor. If ``exceptions`` is ``None``, nothing is moved.
    """

    exceptions: frozenset[Hashable] | None = frozenset()

    def apply(self, batch: Any, device: torch.device) -> Any:
        exceptions = self.exceptions
        if exceptions is None:
            return batch
        positions = count()

        def placed(leaf: Any) -> Any:
            is_exception = not exceptions.isdisjoint([next(positions), _kind(leaf)])
            if is_too_wide(leaf, device):
                if is_exception:
                    return leaf.to(_SINGLE_PRECISION[leaf.dtype]).to(device)
            elif is_movable(leaf) and not is_exception:
                return leaf.to(device)
            return leaf

        return map_leaves(placed, batch)


class Placement:
    """Calls ``loss_fn`` or ``metric`` on batches, and remembers where it wanted their tensors."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._moves = _Moves()

    def call(self, function: Callable[[Any], _Result], read: Callable[[], Any]) -> _Result:
        """Return ``function(batch)``. It may be called several times; only the last call counts.

        ``read()`` gives the batch as the data set has it: a new copy, the same each time.
        """
        errors: list[Exception] = []
        try:
            for moves in self._candidates(read):
                if errors:
                    _release_tensors(errors[-1])
                batch = read()
                try:
                    batch = moves.apply(batch, self._device)
                    result = function(batch)
                except Exception as error:
                    if is_out_of_memory(error) or _is_our_refusal(error):
                        raise
                    errors.append(error)
                else:
                    self._moves = moves
                    return result
            # A fault of the function's own shows only once the tensors are in the right places.
            raise next((e for e in errors if not _is_about_devices(e, self._device)), errors[0])
        finally:
            errors.clear()  # they refer to this frame, and would keep its batch and result alive

    def _candidates(self, read: Callable[[], Any]) -> Iterator[_Moves]:
        """Yield the moves that worked last, and then the others, fewest exceptions first."""
        yield self._moves
        positions, kinds = _possible_exceptions(read(), self._device)
        if not positions:  # the batch lies on the device already
            return
        others = [_Moves(), _Moves(None)]
        # Kinds serve a batch with a list of tensors per row, which has too many positions.
        for choices in (positions, kinds):
            others += map(_Moves, islice(_subsets(choices), _MOST_TRIED))
        yield from (moves for moves in others if moves != self._moves)


def _possible_exceptions(batch: Any, device: torch.device) -> tuple[list[Hashable], list[Hashable]]:
    """Return the positions of the leaves to move, and their kinds if any two are of one kind."""
    kind_at = {
        position: _kind(leaf)
        for position, leaf in enumerate(leaves(batch))
        if is_movable(leaf) and getattr(leaf, "device", HOST) != device
    }
    # Lengths and indices are the likeliest to stay on the host, and have few dimensions.
    positions: list[Hashable] = [*sorted(kind_at, key=lambda position: kind_at[position][1])]
    kinds: list[Hashable] = [*dict.fromkeys(kind_at.values())]
    if len(kinds) == len(positions):
        return positions, []
    return positions, kinds


def _subsets(choices: Sequence[Hashable]) -> Iterator[frozenset[Hashable]]:
    for size in range(1, len(choices) + 1):
        yield from map(frozenset, combinations(choices, size))


def _kind(leaf: Any) -> tuple[Any, int]:
    if isinstance(leaf, Tensor):
        return leaf.dtype, leaf.ndim
    return type(leaf), 0


def _is_our_refusal(error: Exception) -> bool:
    """Return whether one of our guards raised the error, and not to pass on one of the user's."""
    return isinstance(error, GradgapError) and error.__cause__ is None


def _is_about_devices(error: Exception, device: torch.device) -> bool:
    return any(word in str(error).lower() for word in ("device", "cpu", device.type))


def _release_tensors(error: BaseException) -> None:
    """Free the failed pass's activations, which the traceback holds as local variables."""
    traceback.clear_frames(error.__traceback__)
    if error.__cause__ is not None:
        _release_tensors(error.__cause__)
