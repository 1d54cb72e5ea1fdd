"""Holds one pass to the plain path, on the user's own model, loss and rows."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gradgap._probe.gradients import Passes, Tally
from gradgap._probe.onepass.joint import Joint
from gradgap._probe.onepass.rules import Unfit
from gradgap._probe.rows import Rows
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
    """The activations of one row."""


class _Witness:
    """Each chunk's gradient of each parameter, times a random vector (Freivalds's check).

    Two matrices that differ give products that differ about as much, so neither need be kept.
    """

    def __init__(self, layout: Layout, vector: Tensor) -> None:
        self._layout, self._vector = layout, vector
        self.products: dict[int, Tensor] = {}

    def add(self, index: int, blocks: Sequence[Block], weight: float) -> None:
        for place, values, rows in blocks:
            if values.numel():
                self._add(index, place, values @ self._like(values), rows, weight)

    def add_product(self, index: int, product: Product, weight: float) -> None:
        place, left, right = product
        terms = right @ self._like(right)
        self._add(index, place, torch.einsum("ctr,ct->cr", left, terms), 0, weight)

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


def prove(passes: Passes, data: Rows, name: str, seed: int) -> Proof:
    """Raises ``Unfit``, or whatever the user's code raises, unless both paths give the same."""
    part = max(data.parts, key=len)
    generator = np.random.default_rng(seed)
    chunks = generator.choice(len(part), (CHUNKS, ROWS), replace=False)
    vector = torch.from_numpy(generator.normal(size=max(passes.layout.widths)))

    def in_one_pass(time_first: frozenset[int]) -> tuple[Joint, list[_Witness]]:
        batches = [passes.batch(part, rows, name, key) for key, rows in enumerate(chunks)]
        joint = Joint(passes, batches, ROWS, name, passes.model.modules())
        witnesses = [_Witness(passes.layout, vector) for _ in joint.sites]
        joint.add(witnesses, 0, time_first)
        return joint, witnesses

    joint, found = in_one_pass(frozenset())
    plain = _Witness(passes.layout, vector)
    with _saved_bytes(passes.model) as saved:
        tallies = [
            passes.add(plain, key, name, Rows((part,)), rows, ROWS, key)
            for key, rows in enumerate(chunks)
        ]
    rounding = max(torch.finfo(leaf.dtype).eps for leaf in passes.leaves)
    if not all(_same_tally(*pair, rounding) for pair in zip(tallies, joint.tallies, strict=True)):
        raise Unfit

    wrong, shown = _compare(plain, found, rounding)
    time_first = frozenset(i for i, site in enumerate(joint.sites) if wrong & {*site.places})
    if time_first:
        joint, found = in_one_pass(time_first)
        wrong, shown = _compare(plain, found, rounding)
    if wrong or not shown:
        raise Unfit
    # A frozen layer saves nothing, but holds its input, its output and a temporary.
    row_bytes = (sum(saved) + 3 * joint.tape.largest) / chunks.size
    return Proof(joint.outline, joint.tape.replayed, time_first, row_bytes)


def _same_tally(first: Tally, second: Tally, rounding: float) -> bool:
    pairs = (first.loss, second.loss), (first.count, second.count)
    return all(math.isclose(*pair, rel_tol=math.sqrt(rounding)) for pair in pairs)


def _compare(plain: _Witness, sites: list[_Witness], rounding: float) -> tuple[set[int], bool]:
    """The places of the parameters that differ in the first half of their digits.

    Also whether each site's own part agrees that far. One whose gradient is zero, as half of a new
    adapter's is, or a term's that is not switched on yet, has shown nothing.
    """
    if plain.products.keys() != {place for site in sites for place in site.products}:
        raise Unfit
    left = {place: product.clone() for place, product in plain.products.items()}
    for site in sites:
        for place, product in site.products.items():
            left[place] -= product
    errors = {place: float(difference.norm()) for place, difference in left.items()}

    def agreeing(witness: _Witness) -> set[int]:
        lengths = witness.products.items()
        return {p for p, found in lengths if errors[p] < math.sqrt(rounding) * float(found.norm())}

    noise = _NOISE * rounding * math.hypot(*(float(p.norm()) for p in plain.products.values()))
    wrong = {place for place in errors.keys() - agreeing(plain) if not errors[place] <= noise}
    return wrong, all(map(agreeing, sites))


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
