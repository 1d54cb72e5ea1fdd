"""Trained role codes made into a few symbols, which words share.

The loss alone cannot do that: a word that is only ever seen alone fits nearly any role. So roles
merge where that makes training commands alike, which lowers the entropy of what the syntax reads.
"""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gradgap._datasets.rows import Indices
from gradgap._training.sequences import PAD

_TRIED_ROWS = 512
_MOST_LOST = 0.01
"""Of the exact match on those rows."""


def roles_of(codes: torch.Tensor) -> NDArray[np.intp]:
    """For each word, the first word that has exactly its code.

    >>> roles_of(torch.tensor([[0.0], [2.0], [1.0], [2.0]])).tolist()
    [0, 1, 2, 1]
    """
    first: NDArray[np.intp] = (codes[:, None] == codes).all(dim=2).numpy().argmax(axis=1)
    return first


def rows_as_scalars(sequences: NDArray[Any]) -> NDArray[np.void]:
    """Each row as one value, which NumPy sorts many times faster than it does rows."""
    rows = np.ascontiguousarray(sequences)
    return rows.view(f"V{rows.itemsize * rows.shape[1]}").ravel()


@torch.no_grad()
def merge_roles(
    codes: torch.Tensor,
    commands: NDArray[Any],
    exact_match: Callable[[Indices], float],
    rng: np.random.Generator,
) -> None:
    """Overwrite one role's code with another's, for as long as some such merge does no harm.

    ``exact_match`` scores some of the training ``commands``, with the codes as they then are.
    """
    refused: set[tuple[int, int]] = set()
    while True:
        roles = roles_of(codes)
        sequences = roles[commands].astype(commands.dtype)
        for kept, dropped in _merges(sequences, refused):
            changed = np.flatnonzero((sequences == dropped).any(axis=1))
            tried = rng.permutation(changed)[:_TRIED_ROWS]
            before, earlier = exact_match(tried), codes.clone()
            codes[torch.from_numpy(roles == dropped)] = earlier[kept]
            if exact_match(tried) >= before - _MOST_LOST:
                break
            codes.copy_(earlier)
            refused.add((kept, dropped))
        else:
            return


def _merges(sequences: NDArray[Any], refused: set[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Those that leave the fewest different sequences come first, and the commoner role stays."""
    roles, counts = np.unique(sequences[sequences != PAD], return_counts=True)
    different = sequences[np.unique(rows_as_scalars(sequences), return_index=True)[1]]
    left = {
        (kept, dropped): len(
            np.unique(rows_as_scalars(np.where(different == dropped, kept, different)))
        )
        for kept, dropped in combinations(roles[np.argsort(-counts, kind="stable")].tolist(), 2)
        if (kept, dropped) not in refused
    }
    return (pair for pair in sorted(left, key=left.__getitem__) if left[pair] < len(different))
