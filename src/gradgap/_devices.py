"""What differs between devices: float64, free memory, autocast, and the cost of copies."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from gradgap._errors import OutOfMemory, describe
from gradgap._trees import map_leaves

HOST = torch.device("cpu")

_MOST_BYTES_PER_COPY = 2**26


def has_float64(device: torch.device) -> bool:
    """Return whether the device has float64. Apple's GPUs do not, nor do some of Intel's."""
    if device == HOST:
        return True
    try:
        torch.ones(1, dtype=torch.float64, device=device)
    except (TypeError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        return False
    return True


def is_movable(leaf: Any) -> bool:
    """Return whether a leaf of a batch has a ``to`` method, as tensors and graphs do."""
    return callable(getattr(leaf, "to", None))


def is_too_wide(leaf: Any, device: torch.device) -> bool:
    """Return whether a leaf of a batch is in double precision, and the device has none."""
    if not isinstance(leaf, Tensor) or leaf.dtype not in (torch.float64, torch.complex128):
        return False
    return not has_float64(device)


def to_device(tree: Any, device: torch.device) -> Any:
    """Move every leaf of a batch that the device can hold."""

    def moved(leaf: Any) -> Any:
        if is_movable(leaf) and not is_too_wide(leaf, device):
            return leaf.to(device)
        return leaf

    return map_leaves(moved, tree)


def spare_bytes(device: torch.device) -> float:
    """Return how much of the device we may fill: half of its free memory, if that is known."""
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
    """Switch the user's autocast off, so that it does not round our own arithmetic."""
    with ExitStack() as stack:
        for kind in {device.type, "cpu"}:
            if torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        yield


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether this error, or its cause, says that a device is full."""
    if isinstance(error, torch.OutOfMemoryError):
        return True
    # Apple's GPUs, and some of CUDA's libraries, raise a plain RuntimeError.
    if isinstance(error, RuntimeError) and "out of memory" in str(error).lower():
        return True
    return error.__cause__ is not None and is_out_of_memory(error.__cause__)


def raise_if_out_of_memory(error: BaseException) -> None:
    """Raise ``OutOfMemory`` if this error, or its cause, says that a device is full."""
    if isinstance(error, OutOfMemory):
        raise error
    if is_out_of_memory(error):
        raise OutOfMemory(
            f"The device ran out of memory, even with the smallest batches: {describe(error)} "
            "Measure a checkpoint on a device with more room."
        ) from error


def copy_to_host(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    """Yield the tensors on the host, in order. Those that are there already are not copied.

    Each copy waits for the device, so neighbouring tensors are joined and copied together.
    """
    bundle: list[Tensor] = []
    bundle_bytes = 0
    for tensor in tensors:
        can_join = not tensor.is_cpu and tensor.layout == torch.strided
        if bundle and not (can_join and _fits(tensor, bundle[0], bundle_bytes)):
            yield from _copy_together(bundle)
            bundle = []
            bundle_bytes = 0
        if can_join:
            bundle.append(tensor)
            bundle_bytes += tensor.nbytes
        else:
            yield tensor.cpu()
    if bundle:
        yield from _copy_together(bundle)


def _fits(tensor: Tensor, first: Tensor, bundle_bytes: int) -> bool:
    alike = (tensor.device, tensor.dtype) == (first.device, first.dtype)
    return alike and bundle_bytes + tensor.nbytes <= _MOST_BYTES_PER_COPY


def _copy_together(bundle: list[Tensor]) -> list[Tensor]:
    if len(bundle) == 1:
        return [bundle[0].cpu()]
    try:
        with without_autocast(bundle[0].device):
            flat = torch.cat([tensor.reshape(-1) for tensor in bundle]).cpu()
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return [tensor.cpu() for tensor in bundle]
    parts = flat.split([tensor.numel() for tensor in bundle])
    return [part.view(tensor.shape) for part, tensor in zip(parts, bundle, strict=True)]
