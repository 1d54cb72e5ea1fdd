"""Levels as the nodes of a graph, in which each combination links its own.

Where the seen combinations are not connected, even an additive model cannot tell which factor
causes the difference between the pieces.
"""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from gradgap.splits._factors import Factors
from gradgap.splits._labels import Integers


def pieces(grid: Factors, combinations: Integers) -> int:
    return int(connected_components(_links(grid, combinations), directed=False)[0])


def backbone(grid: Factors, preferred: Integers) -> Integers:
    """A few combinations that connect all that can be connected, earlier ones first."""
    places: Integers = minimum_spanning_tree(_links(grid, preferred)).data.astype(np.intp) - 1
    return preferred[places]


def _links(grid: Factors, combinations: Integers) -> csr_array:
    """Each link's weight is the place, counted from 1, of the first combination that makes it."""
    # A factor with one level would connect everything.
    hub, *others = (name for name in grid.codes if len(grid.levels[name]) > 1)
    centre, nodes = grid.codes[hub][combinations], len(grid.levels[hub])
    links = []
    for name in others:
        codes, width = grid.codes[name][combinations], len(grid.levels[name])
        first = np.flatnonzero(~pd.Index(centre * width + codes).duplicated())
        links.append((first + 1.0, centre[first], nodes + codes[first]))
        nodes += width
    weights, starts, ends = map(np.concatenate, zip(*links, strict=True))
    return csr_array((weights, (starts, ends)), (nodes, nodes))
