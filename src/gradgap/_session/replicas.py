"""Ranks can share a probe only if they hold the same model, data and loss."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch.nn.parameter import is_lazy

from gradgap._datasets.rows import Rows, reading
from gradgap._devices import Placement, has_float64
from gradgap._distributed.ranks import Ranks
from gradgap._distributed.shards import Shards, is_sharded
from gradgap._evidence import TRAIN
from gradgap._isolation.isolation import Isolated
from gradgap._session.loss import LossFn, read_loss
from gradgap._session.transfers import on_host
from gradgap._trees import SCALARS, is_flat_list, leaves

_ROWS = 8

# Entries summed at a time, since a sum in float64 first copies them to that type.
_ENTRIES = 2**22

# Another processor may round a transform differently.
_TOLERANCE = 1e-5


def model_mark(shards: Shards) -> int:
    """Depends on the parameters' shapes, on which are trained, and on unsharded values."""
    parameters = [p for p in shards.parameters() if not is_lazy(p)]
    layout = [(p.shape, p.dtype, p.requires_grad) for p in parameters]
    values = _checksums(p for p in parameters if not is_sharded(p))
    # Rounded, since another processor adds in another order.
    return zlib.crc32(repr((layout, [f"{float(value):.8e}" for value in values])).encode())


def marks(
    model: Isolated, data: Mapping[str, Rows], loss_fn: LossFn | None, seed: int, batch_size: int
) -> dict[str, list[float] | None]:
    """A few numbers that depend on some rows of each data set, and on the loss of a few.

    ``None`` where they differ from one reading to the next, whatever the seed.
    """
    placement = Placement(model.device)

    def batches(name: str) -> list[tuple[Any, int]]:
        model.generators.seed_all(seed)
        places = np.linspace(0, len(data[name]) - 1, _ROWS).astype(np.intp)
        with reading(name):
            return [
                (part.batch(own), len(own)) for part, own in data[name].batches(places, batch_size)
            ]

    def rows(name: str) -> list[float]:
        return [_mark(leaf) for batch, _ in batches(name) for leaf in leaves(batch)]

    def loss(loss_fn: LossFn) -> list[float] | None:
        _, count = batches(TRAIN)[0]
        try:
            result = placement.call(partial(loss_fn, model.model), lambda: batches(TRAIN)[0][0])
            value = read_loss(result, count).value
        except Exception:  # the probe will say what is wrong
            return None
        return [value.item()] if value.isfinite() else None

    twice: dict[str, Sequence[list[float] | None]]
    twice = {f"rows in {name}": [rows(name), rows(name)] for name in data}
    if loss_fn is not None:
        twice["losses"] = [loss(loss_fn), loss(loss_fn)]
    return {name: found[0] if alike(found) else None for name, found in twice.items()}


def alike(marks: Sequence[list[float] | None]) -> bool:
    known = [found for found in marks if found is not None]
    return all(
        len(first) == len(second) and np.allclose(first, second, _TOLERANCE, 0, equal_nan=True)
        for first, second in pairwise(known)
    )


def _checksums(tensors: Iterable[torch.Tensor]) -> list[str]:
    """As text, so that a NaN equals itself."""
    pieces = (_real(tensor.detach()).reshape(-1).split(_ENTRIES) for tensor in tensors)
    sums = [torch.stack([_sum(part) for part in parts]).sum() for parts in pieces]
    return [repr(found.item()) for found in on_host(sums)]


def _sum(values: torch.Tensor) -> torch.Tensor:
    return (values if has_float64(values.device) else values.cpu()).sum(dtype=torch.float64)


def mirror(ranks: Ranks, copies: Mapping[str, torch.Tensor]) -> None:
    """Give these tensors the first rank's values, which are those that a checkpoint would hold.

    Each rank has its own BatchNorm statistics, until DDP's next forward pass overwrites them.
    """
    if ranks.size == 1:
        return
    copies = {name: tensor for name, tensor in copies.items() if not tensor.is_quantized}
    layouts = [f"{name} {tensor.dtype} {tensor.shape}" for name, tensor in copies.items()]
    gathered = ranks.all_gather(dict(zip(layouts, _checksums(copies.values()), strict=True)))
    for layout, tensor in sorted(zip(layouts, copies.values(), strict=True), key=lambda e: e[0]):
        sums = {rank.get(layout) for rank in gathered}
        # One whose shape differs between ranks is a cache.
        if len(sums) > 1 and None not in sums:
            values = tensor.detach().cpu().contiguous()
            ranks.broadcast(values)
            tensor.data.copy_(values)


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _mark(leaf: Any) -> float:
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf":
        leaf = torch.from_numpy(leaf.astype(np.float64))
    if isinstance(leaf, torch.Tensor) and not leaf.is_nested:
        values = _real(leaf.detach().cpu().to_dense()).double().flatten().abs()
        return float(values @ torch.arange(len(values), device="cpu").double().cos().add(2))
    known = isinstance(leaf, SCALARS) or is_flat_list(leaf)
    return zlib.crc32(repr(leaf if known else type(leaf)).encode(errors="replace"))
