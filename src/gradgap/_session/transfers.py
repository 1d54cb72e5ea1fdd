"""Many tensors from an accelerator to the host in few copies, since each copy waits for it."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from gradgap._devices import is_out_of_memory, without_autocast

_MOST_BYTES = 2**26


def on_host(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    """The same values in the same order. Those that are on the host already are not copied."""
    bundle: list[Tensor] = []
    size = 0
    for tensor in tensors:
        bundled = not tensor.is_cpu and tensor.layout == torch.strided
        if bundle and not (bundled and _fits(tensor, bundle[0], size)):
            yield from _moved(bundle)
            bundle, size = [], 0
        if bundled:
            bundle.append(tensor)
            size += tensor.nbytes
        else:
            yield tensor.cpu()
    if bundle:
        yield from _moved(bundle)


def _fits(tensor: Tensor, first: Tensor, size: int) -> bool:
    alike = (tensor.device, tensor.dtype) == (first.device, first.dtype)
    return alike and size + tensor.nbytes <= _MOST_BYTES


def _moved(bundle: list[Tensor]) -> list[Tensor]:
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
