"""Holds one pass to the plain path, on the user's own model, loss and rows."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gradgap._evidence import TRAIN
from gradgap._probe.gradients import Passes, Tally
from gradgap._probe.onepass.joint import Joint
from gradgap._probe.onepass.rules import Unfit
from gradgap._probe.rows import Indices, Rows
from gradgap._probe.sums.blocks import Block, Layout, Product

CHUNKS, ROWS = 2, 3

# A gradient under this many rounding errors of the whole model's is noise, as a key's bias gives.
_NOISE = 10


@dataclass(frozen=True, eq=False)
class Proof:
    """Holds for batches that the model takes in the same way as the one that was tried."""

    outline: Any
    replayed: list[nn.Module]
    time_first: frozenset[int]
    row_bytes: float
    """The activations that one row leaves for the backward pass."""


class _Witness:
    """Each chunk's gradient of each parameter, times a random vector (Freivalds's check).

    Two matrices that differ give products that differ about as much, so neither need be kept.
    """

    def __init__(self, layout: Layout, seed: int) -> None:
        self._layout = layout
        self._vector = torch.from_numpy(np.random.default_rng(seed).normal(size=max(layout.widths)))
        self.products: dict[int, Tensor] = {}

    def add(self, index: int, blocks: Sequence[Block], weight: float) -> None:
        for place, values, rows in blocks:
            if values.numel():
                self._add(index, place, values @ self._like(values), rows, weight)

    def add_product(self, index: int, product: Product, weight: float) -> None:
        place, left, right = product
        self._add(
            index, place, (left.mT @ (right @ self._like(right))[..., None])[..., 0], 0, weight
        )

    def _like(self, values: Tensor) -> Tensor:
        return self._vector[: values.shape[2]].to(values)

    def _add(
        self, index: int, place: int, found: Tensor, rows: int | Tensor, weight: float
    ) -> None:
        if place not in self.products:
            height = self._layout.sizes[place] // self._layout.widths[place]
            self.products[place] = self._vector.new_zeros(CHUNKS, height)
        if not isinstance(rows, Tensor):
            rows = torch.arange(rows, rows + found.shape[1], device="cpu")
        sums = self.products[place][index : index + len(found)]
        sums.index_add_(1, rows.cpu(), found.cpu().double(), alpha=weight)


def prove(passes: Passes, train: Rows, seed: int) -> Proof:
    """Raises ``Unfit``, or whatever the user's code raises, unless both paths give the same."""
    data = Rows((max(train.parts, key=len),))
    rows = np.random.default_rng(seed).choice(len(data), CHUNKS * ROWS, replace=False)
    joint, found = _joint(passes, data, rows, seed, frozenset())
    plain = _Witness(passes.layout, seed)
    with _saved_bytes(passes.model) as saved:
        tallies = [
            passes.add(plain, index, TRAIN, data, own, ROWS, key=index + 1)
            for index, own in enumerate(np.split(rows, CHUNKS))
        ]
    rounding = max(torch.finfo(leaf.dtype).eps for leaf in passes.leaves)
    if not all(_same_tally(*pair, rounding) for pair in zip(tallies, joint.tallies, strict=True)):
        raise Unfit

    _, wrong = _compare(plain, found, rounding)
    time_first = frozenset(i for i, site in enumerate(joint.sites) if wrong & {*site.places})
    if time_first:
        joint, found = _joint(passes, data, rows, seed, time_first)
    right, wrong = _compare(plain, found, rounding)
    # A site whose gradient is zero, as half of a new adapter's is, has shown nothing yet.
    if wrong or not all(right & {*site.places} for site in joint.sites):
        raise Unfit
    return Proof(joint.outline, joint.replayed, time_first, sum(saved) / len(rows))


def _joint(
    passes: Passes, data: Rows, rows: Indices, seed: int, time_first: frozenset[int]
) -> tuple[Joint, _Witness]:
    batch, witness = passes.batch(data.parts[0], rows, TRAIN, 0), _Witness(passes.layout, seed)
    joint = Joint(passes, batch, TRAIN, chunks=CHUNKS, rows=ROWS, modules=passes.model.modules())
    joint.add(witness, 0, time_first)
    return joint, witness


def _same_tally(first: Tally, second: Tally, rounding: float) -> bool:
    pairs = (first.loss, second.loss), (first.count, second.count)
    return all(math.isclose(*pair, rel_tol=math.sqrt(rounding)) for pair in pairs)


def _compare(plain: _Witness, found: _Witness, rounding: float) -> tuple[set[int], set[int]]:
    """The places of the parameters that agree to half of their digits, and of those that differ."""
    if plain.products.keys() != found.products.keys():
        raise Unfit
    lengths = {place: float(product.norm()) for place, product in plain.products.items()}
    errors = {
        p: float((product - found.products[p]).norm()) for p, product in plain.products.items()
    }
    right = {p for p in errors if errors[p] < math.sqrt(rounding) * lengths[p]}
    noise = _NOISE * rounding * math.hypot(*lengths.values())
    return right, {p for p in errors.keys() - right if not errors[p] <= noise}


@contextmanager
def _saved_bytes(model: nn.Module) -> Iterator[list[int]]:
    """Yields a list that gets the size of each storage that a graph holds, weights aside."""
    weights = {p.untyped_storage().data_ptr() for p in model.parameters()}
    sizes: list[int] = []
    held: set[int] = set()

    def pack(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights and storage.data_ptr() not in held:
            held.add(storage.data_ptr())
            sizes.append(storage.nbytes())
        return tensor.detach()

    def unpack(tensor: Tensor) -> Tensor:
        held.clear()  # the backward pass frees this memory, and the next graph may get it again
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
        yield sizes
