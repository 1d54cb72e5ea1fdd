"""Ranks can share a probe only if they hold the same model and the same data."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from gradgap._probe.generators import Generators
from gradgap._probe.ranks.team import Team
from gradgap._probe.rows import Rows, reading
from gradgap._probe.transfers import on_host
from gradgap._probe.trees import SCALARS, is_flat_list, leaves

_ROWS = 8

# Another processor may round a transform differently.
_TOLERANCE = 1e-5


def data_marks(
    data: Mapping[str, Rows], generators: Generators, seed: int
) -> dict[str, list[float] | None]:
    """Per data set, a few numbers that depend on the contents of some rows. Use in isolation.

    ``None`` if its rows differ from one reading to the next, whatever the seed.
    """

    def read(name: str, rows: Rows) -> list[float]:
        generators.seed_all(seed)
        places = np.linspace(0, len(rows) - 1, _ROWS).astype(np.intp)
        with reading(name):
            batches = [part.batch(own) for part, own in rows.batches(places, rows.batch_size or 64)]
        return [_mark(leaf) for leaf in leaves(batches)]

    twice = {name: [read(name, rows), read(name, rows)] for name, rows in data.items()}
    return {name: marks[0] if alike(marks) else None for name, marks in twice.items()}


def alike(marks: Sequence[list[float] | None]) -> bool:
    known = [found for found in marks if found is not None]
    return all(
        len(first) == len(second) and np.allclose(first, second, _TOLERANCE, 0, equal_nan=True)
        for first, second in pairwise(known)
    )


def checksums(tensors: Iterable[torch.Tensor]) -> list[str]:
    """As text, so that a NaN equals itself."""
    sums = [_real(tensor.detach()).sum(dtype=torch.float64) for tensor in tensors]
    return [repr(found.item()) for found in on_host(sums)]


def mirror(team: Team, copies: Mapping[str, torch.Tensor]) -> None:
    """Give these tensors the first rank's values, which are those that a checkpoint would hold.

    Each rank has its own BatchNorm statistics, until DDP's next forward pass overwrites them.
    """
    if team.size == 1:
        return
    copies = {name: tensor for name, tensor in copies.items() if not tensor.is_quantized}
    layouts = [f"{name} {tensor.dtype} {tensor.shape}" for name, tensor in copies.items()]
    ranks = team.exchange(dict(zip(layouts, checksums(copies.values()), strict=True)))
    for layout, tensor in sorted(zip(layouts, copies.values(), strict=True), key=lambda e: e[0]):
        sums = {rank.get(layout) for rank in ranks}
        # One whose shape differs between ranks is a cache.
        if len(sums) > 1 and None not in sums:
            values = tensor.detach().cpu().contiguous()
            team.broadcast(values)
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
