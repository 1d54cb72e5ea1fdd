"""The places in a loss's graph where weights meet rows, and the chunks' gradients there."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import GradientEdge

from gradgap._probe import graphs
from gradgap._probe.onepass.rules import RULES, Factors, Gradient, Lookups, Split, Unfit
from gradgap._probe.sums.blocks import Block, Product, Sums, block

# These move values by what the data holds. One batch cannot show that they keep rows in order.
_MOVING = re.compile("Index|Gather|Scatter|Sort|Topk|MaskedSelect|Take|Pack|Put|Unique")


@dataclass(frozen=True, eq=False)
class Weight:
    """What one edge of a node leads to: a parameter, or something made from parameters alone."""

    edge: GradientEdge
    leaves: dict[int, Tensor]
    """By place."""

    def add(self, sums: Sums, index: int, gradient: Gradient, weight: float) -> None:
        node, place = self.edge.node, next(iter(self.leaves))
        turned = (
            node.name() == "TBackward0" and graphs.leaf_of(node.next_functions[0][0]) is not None
        )
        if turned and isinstance(gradient, Factors):
            sums.add_product(index, Product(place, gradient.right, gradient.left), weight)
        elif graphs.leaf_of(node) is None:
            for chunk in range(len(gradient if isinstance(gradient, Tensor) else gradient[0])):
                sums.add(index + chunk, self._blocks(self._dense(gradient, chunk)), weight)
        elif isinstance(gradient, Factors):
            sums.add_product(index, Product(place, *gradient), weight)
        elif isinstance(gradient, Lookups):
            for chunk, (rows, values) in enumerate(zip(*gradient, strict=True)):
                sums.add(index + chunk, [Block(place, values[None], rows)], weight)
        else:
            ordered = gradient.permute(0, 1, 3, 4, 2) if gradient.ndim == 5 else gradient
            rows = gradient.shape[1] if gradient.ndim > 1 else 1
            sums.add(index, [Block(place, ordered.reshape(len(gradient), rows, -1))], weight)

    def _dense(self, gradient: Gradient, chunk: int) -> Tensor:
        shape = self.edge.node._input_metadata[self.edge.output_nr].shape
        if isinstance(gradient, Lookups):
            values = gradient.values[chunk]
            return values.new_zeros(shape).index_add_(0, gradient.rows[chunk], values)
        if not isinstance(gradient, Factors):
            return gradient[chunk]
        product = gradient.left[chunk].T @ gradient.right[chunk]
        if len(shape) == 4:
            return product.view(shape[0], *shape[2:], shape[1]).permute(0, 3, 1, 2)
        return product

    def _blocks(self, gradient: Tensor) -> list[Block]:
        """Take one chunk's gradient the rest of the way, as through a weight norm."""
        leaves = list(self.leaves.values())
        found = torch.autograd.grad([self.edge], leaves, [gradient], retain_graph=True)
        return [block(place, part) for place, part in zip(self.leaves, found, strict=True)]


@dataclass(frozen=True, eq=False)
class Site:
    node: Any
    weights: dict[int, Weight]
    """By the node's edge."""

    @property
    def places(self) -> tuple[int, ...]:
        return tuple(place for weight in self.weights.values() for place in weight.leaves)

    def add(
        self, sums: Sums, index: int, split: Split, weight: float, outputs: Sequence[Tensor | None]
    ) -> None:
        """``outputs`` are the gradients of the node's outputs."""
        if outputs[0] is not None:
            found = RULES[self.node.name()].gradients(self.node, outputs[0], split, self.weights)
            for edge, gradient in found:
                self.weights[edge].add(sums, index, gradient, weight)


def find_sites(loss: Tensor, places: Mapping[int, int]) -> tuple[list[Site], set[Any]]:
    """The sites, and all nodes that work on rows.

    Raises ``Unfit`` unless every use of a trainable parameter is at a site.
    ``places`` numbers the parameters, by id.
    """
    sites, waiting, seen, under_weights = [], [loss.grad_fn], set(), set()
    while waiting:
        node: Any = waiting.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        name = node.name()
        if id(graphs.leaf_of(node)) in places or _may_move_rows(node, name):
            raise Unfit
        shared = RULES[name].edges(node) if name in RULES else ()
        weights = {}
        for edge, (child, output) in enumerate(node.next_functions):
            if edge not in shared:
                waiting.append(child)
            elif child is not None:
                under = list(graphs.nodes(child))
                under_weights.update(under)
                found = [leaf for leaf in map(graphs.leaf_of, under) if id(leaf) in places]
                leaves = {places[id(leaf)]: leaf for leaf in found if leaf is not None}
                if any(leaf._backward_hooks for leaf in leaves.values()):
                    raise Unfit  # the forward pass has put it there, for the batch's gradient
                if leaves:
                    weights[edge] = Weight(GradientEdge(child, output), leaves)
        if weights:
            sites.append(Site(node, weights))
    # In fewer bits, rounding would hide too much from the comparison with the plain path.
    precise = graphs.dtypes(seen | under_weights) <= {torch.float32, torch.float64}
    if not (sites and precise and seen.isdisjoint(under_weights)):
        raise Unfit
    return sites, seen


def _may_move_rows(node: Any, name: str) -> bool:
    if name == "GatherBackward0":  # as in picking each row's label from its logits
        last = len(node._input_metadata[0].shape) - 1
        return not last or node._saved_dim not in (last, -1, 2**64 - 1)
    return isinstance(node, BackwardCFunction) or _MOVING.search(name) is not None
