"""Merges the role embeddings of a trained ``Substitution`` model into a few that words share.

Training alone cannot do that, because a word that is only ever seen alone fits nearly any role.
Two roles are merged if that makes some training commands identical and costs no accuracy. This
lowers the entropy of what the syntax network reads.
"""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gradgap._datasets import Indices
from gradgap._training.sequences import PAD

_TEST_ROWS = 512
"""The most rows on which a merge is tested."""
_TOLERANCE = 0.01
"""How much exact match a merge may lose on those rows."""


def roles_of(codes: torch.Tensor) -> NDArray[np.intp]:
    """Number each word's role, by the first word that has exactly the same embedding.

    >>> roles_of(torch.tensor([[0.0], [2.0], [1.0], [2.0]])).tolist()
    [0, 1, 2, 1]
    """
    is_same = (codes[:, None] == codes).all(dim=2)
    first: NDArray[np.intp] = is_same.numpy().argmax(axis=1)
    return first


def rows_as_scalars(sequences: NDArray[Any]) -> NDArray[np.void]:
    """View each row as one value, which NumPy sorts many times faster than it sorts rows."""
    rows = np.ascontiguousarray(sequences)
    return rows.view(f"V{rows.itemsize * rows.shape[1]}").ravel()


@torch.no_grad()
def merge_roles(
    codes: torch.Tensor,
    commands: NDArray[Any],
    exact_match: Callable[[Indices], float],
    rng: np.random.Generator,
) -> None:
    """Overwrite one role's embedding with another's, for as long as some such merge does no harm.

    Args:
        codes: the role embedding of each word. It is changed in place.
        commands: the token ids of the training commands.
        exact_match: scores the given rows of ``commands``, with the embeddings as they then are.
        rng: draws the rows on which a merge is tested.
    """
    refused: set[tuple[int, int]] = set()
    has_merged = True
    while has_merged:
        has_merged = False
        roles = roles_of(codes)
        sequences = roles[commands].astype(commands.dtype)
        for kept, dropped in _useful_merges(sequences, refused):
            affected = np.flatnonzero((sequences == dropped).any(axis=1))
            test_rows = rng.permutation(affected)[:_TEST_ROWS]
            score_before = exact_match(test_rows)
            codes_before = codes.clone()
            codes[torch.from_numpy(roles == dropped)] = codes_before[kept]
            if exact_match(test_rows) >= score_before - _TOLERANCE:
                has_merged = True
                break
            codes.copy_(codes_before)
            refused.add((kept, dropped))


def _useful_merges(sequences: NDArray[Any], refused: set[tuple[int, int]]) -> list[tuple[int, int]]:
    """List the pairs (role kept, role dropped) that would leave fewer distinct sequences.

    The pair that leaves the fewest comes first. Of each pair, the more common role is kept.
    """
    roles, counts = np.unique(sequences[sequences != PAD], return_counts=True)
    commonest_first = roles[np.argsort(-counts, kind="stable")].tolist()
    _, first_rows = np.unique(rows_as_scalars(sequences), return_index=True)
    distinct = sequences[first_rows]

    remaining = {}
    for kept, dropped in combinations(commonest_first, 2):
        if (kept, dropped) in refused:
            continue
        merged = np.where(distinct == dropped, kept, distinct)
        count = len(np.unique(rows_as_scalars(merged)))
        if count < len(distinct):
            remaining[kept, dropped] = count
    return sorted(remaining, key=remaining.__getitem__)
