"""The calls that one batch makes, and the axis along which each input holds the rows."""

from collections.abc import Hashable

import numpy as np
from torch import nn

from gradgap._remedies.structure.inputs import Inputs

Shapes = dict[Hashable, tuple[int, ...]]
Layout = list[tuple[nn.Module, Shapes]]
"""Each call in turn. A size of −1 stands for the number of rows."""


def shapes(inputs: Inputs) -> Shapes:
    """A plain number counts as a shape: it may be the batch's size, or its longest length."""
    numbers = {p: v.item() for p, v in inputs.items() if isinstance(v, np.ndarray) and not v.ndim}
    return {(p, numbers[p]) if p in numbers else p: tuple(v.shape) for p, v in inputs.items()}


def find_layout(two: Layout, three: Layout) -> Layout | None:
    """From one row twice over and thrice over. An axis that grows from 2 to 3 holds the rows.

    ``None`` if anything else differs, as when rows and positions are folded into one axis.
    """
    layout: Layout = []
    for (module, small), (_, large) in zip(two, three, strict=False):
        found = {}
        for place, shape in small.items():
            sizes = zip(shape, large.get(place, ()), strict=False)
            found[place] = tuple(-1 if pair == (2, 3) else pair[0] for pair in sizes)
            if found[place].count(-1) > 1:
                return None
        layout.append((module, found))
    return layout if sized(layout, 2) == two and sized(layout, 3) == three else None


def sized(layout: Layout, rows: int) -> Layout:
    return [
        (module, {p: tuple(rows if n < 0 else n for n in shape) for p, shape in found.items()})
        for module, found in layout
    ]
