"""Compares the ranks' copies of a model, a loss and data. Only equal ones can share a probe."""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.nn.parameter import is_lazy

from gradgap._datasets import Indices, Part, reading
from gradgap._devices import copy_to_host, has_float64
from gradgap._distributed import Ranks, Shards, is_sharded
from gradgap._errors import GradgapError
from gradgap._evidence import TRAIN
from gradgap._isolation import Isolated
from gradgap._session.loss import read_loss
from gradgap._session.models import trainable_parameters
from gradgap._session.selection import Batch
from gradgap._trees import SCALARS, is_flat_list, leaves

if TYPE_CHECKING:
    from gradgap._session.session import Session

_Fingerprint = list[float] | None
"""A few numbers that depend on what is compared. ``None`` if it cannot be compared."""

_COMPARED_ROWS = 8

# Entries summed at a time, since a sum in float64 first copies them to that type.
_ENTRIES = 2**22

# Another processor may round a transform differently.
_TOLERANCE = 1e-5


def find_difference(session: "Session", seed: int) -> str | None:
    """Return what the ranks hold differently, such as ``"models"``, or ``None`` if nothing."""
    ranks = session.ranks
    shards = Shards(session.model)
    if len(set(ranks.all_gather(model_checksum(shards)))) > 1:
        return "models"
    try:
        trainable_parameters(shards)
    except GradgapError:  # the probe will say so
        return None
    fingerprints = {}
    with session.isolated("eval") as isolated:
        for name in session.data:
            of_rows = partial(_rows_fingerprint, session, isolated, name, seed)
            fingerprints[f"rows in {name}"] = _if_repeatable(of_rows)
        # Under FSDP2 the ranks cannot have mistaken each other's calls, so the loss is not run.
        if not ranks.sharded:
            fingerprints["losses"] = _if_repeatable(partial(_loss_fingerprint, session, seed))
    for name, fingerprint in fingerprints.items():
        if not _are_alike(ranks.all_gather(fingerprint)):
            return name
    return None


def model_checksum(shards: Shards) -> int:
    """Return a number that depends on the parameters' shapes, flags and unsharded values."""
    parameters = [parameter for parameter in shards.parameters() if not is_lazy(parameter)]
    layout = [(p.shape, p.dtype, p.requires_grad) for p in parameters]
    sums = _checksums(parameter for parameter in parameters if not is_sharded(parameter))
    # Rounded, since another processor adds in another order.
    rounded = [f"{float(value):.8e}" for value in sums]
    return zlib.crc32(repr((layout, rounded)).encode())


def copy_from_first_rank(ranks: Ranks, copies: Mapping[str, torch.Tensor]) -> None:
    """Give an isolated model's tensors the first rank's values, which a checkpoint would hold.

    Each rank has its own BatchNorm statistics, until DDP's next forward pass overwrites them.
    """
    if ranks.size == 1:
        return
    tensors = {
        f"{name} {tensor.dtype} {tensor.shape}": tensor
        for name, tensor in copies.items()
        if not tensor.is_quantized
    }
    by_rank = ranks.all_gather(dict(zip(tensors, _checksums(tensors.values()), strict=True)))
    for description in sorted(tensors):
        sums = {checksums.get(description) for checksums in by_rank}
        # A tensor whose shape differs between ranks is a cache.
        if len(sums) > 1 and None not in sums:
            values = tensors[description].detach().cpu().contiguous()
            ranks.broadcast(values)
            tensors[description].data.copy_(values)


def _compared_batches(session: "Session", name: str) -> Iterable[tuple[Part, Indices]]:
    data = session.data[name]
    rows = np.linspace(0, len(data) - 1, _COMPARED_ROWS).astype(np.intp)
    return data.batches(rows, session.memory.batch_size)


def _rows_fingerprint(session: "Session", isolated: Isolated, name: str, seed: int) -> _Fingerprint:
    isolated.generators.seed_all(seed)
    with reading(name):
        batches = [part.batch(rows) for part, rows in _compared_batches(session, name)]
    return [_leaf_checksum(leaf) for batch in batches for leaf in leaves(batch)]


def _loss_fingerprint(session: "Session", seed: int) -> _Fingerprint:
    part, rows = next(iter(_compared_batches(session, TRAIN)))
    try:
        result = session.call(session.loss_fn, Batch(TRAIN, part, rows, seed))
        value = read_loss(result, len(rows)).value
    except Exception:  # the probe will say what is wrong
        return None
    return [value.item()] if value.isfinite() else None


def _if_repeatable(take: Callable[[], _Fingerprint]) -> _Fingerprint:
    """Take a fingerprint twice. If the two differ in spite of the seed, it proves nothing."""
    first = take()
    return first if _are_alike([first, take()]) else None


def _are_alike(fingerprints: Sequence[_Fingerprint]) -> bool:
    known = [found for found in fingerprints if found is not None]
    return all(
        len(first) == len(second) and np.allclose(first, second, _TOLERANCE, 0, equal_nan=True)
        for first, second in pairwise(known)
    )


def _checksums(tensors: Iterable[torch.Tensor]) -> list[str]:
    """Return each tensor's sum, as text, so that a NaN equals itself."""
    sums = []
    for tensor in tensors:
        parts = _real(tensor.detach()).reshape(-1).split(_ENTRIES)
        sums.append(torch.stack([_sum_in_float64(part) for part in parts]).sum())
    return [repr(found.item()) for found in copy_to_host(sums)]


def _sum_in_float64(values: torch.Tensor) -> torch.Tensor:
    if not has_float64(values.device):
        values = values.cpu()
    return values.sum(dtype=torch.float64)


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _leaf_checksum(leaf: Any) -> float:
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf":
        leaf = torch.from_numpy(leaf.astype(np.float64))
    if isinstance(leaf, torch.Tensor) and not leaf.is_nested:
        values = _real(leaf.detach().cpu().to_dense()).double().flatten().abs()
        # Uneven weights, so that the order of the values counts.
        weights = torch.arange(len(values), device="cpu").double().cos().add(2)
        return float(values @ weights)
    if not (isinstance(leaf, SCALARS) or is_flat_list(leaf)):
        leaf = type(leaf)
    return zlib.crc32(repr(leaf).encode(errors="replace"))
