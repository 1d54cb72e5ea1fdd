"""Reading a loss's autograd graph, and taking gradients out of it as they are made."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

# Smaller gradients are quicker to add up together, at the end.
_LEAST_DRAINED = 2**16


def nodes(root: Any) -> Iterator[Any]:
    """Every node on the way back from this one."""
    waiting, seen = [root], set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [child for child, _ in node.next_functions]
            yield node


def leaf_of(node: Any) -> Tensor | None:
    return node.variable if type(node) is torch._C._functions.AccumulateGrad else None  # type: ignore[attr-defined]


def dtypes(graph: Iterable[Any]) -> set[torch.dtype]:
    """Those of all gradients in the graph."""
    return {metadata.dtype for node in graph for metadata in node._input_metadata}


@contextmanager
def drained(
    loss: Tensor, places: Mapping[int, int], take: Callable[[int, Tensor], None]
) -> Iterator[None]:
    """Around a backward pass: ``take`` gets each large gradient, which then goes no further.

    So the whole model's gradient is never held at once. A leaf with several uses comes in several
    parts. ``places`` numbers the leaves, by id. The hooks are on the graph, not on the parameters.
    """

    def hook(edges: dict[int, int], gradients: tuple[Tensor | None, ...], _: Any) -> Any:
        for edge, place in edges.items():
            if (gradient := gradients[edge]) is not None:
                take(place, gradient)
        return tuple(None if edge in edges else kept for edge, kept in enumerate(gradients))

    with ExitStack() as hooks:
        for node in nodes(loss.grad_fn):
            leaves = enumerate(leaf_of(child) for child, _ in node.next_functions)
            edges = {
                edge: places[id(leaf)]
                for edge, leaf in leaves
                if leaf is not None and id(leaf) in places and _drainable(leaf)
            }
            if edges:
                hooks.enter_context(node.register_hook(partial(hook, edges)))
        yield


def _drainable(leaf: Tensor) -> bool:
    # A hook that the forward pass has put on a parameter must get its whole gradient.
    return leaf.numel() >= _LEAST_DRAINED and not leaf._backward_hooks
