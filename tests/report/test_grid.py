from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gradgap._report.grid import MOST_COLUMNS, MOST_ROWS, grid


@given(st.lists(st.sampled_from([1, 2, 5, 30, 90]), min_size=1, max_size=3), st.integers(0, 99))
def test_each_cell_has_its_own_counts_and_the_rest_are_owned_up_to(sizes, seed):
    rng = np.random.default_rng(seed)
    labels = {
        f"f{k}": ([f"{k}.{level}" for level in range(size)], rng.integers(size, size=300))
        for k, size in enumerate(sizes)
    }
    seen, held_out, _ = np.split(rng.permutation(300), [200, 280])
    counts = [
        Counter(frozenset(names[codes[row]] for names, codes in labels.values()) for row in rows)
        for rows in (seen, held_out)
    ]
    found = grid(labels, seen, held_out)
    shown = 0
    for levels, cells in found.rows:
        for column, cell in zip(found.columns, cells, strict=True):
            key = frozenset([*levels, column] if found.across else levels)
            assert cell == (counts[0][key], counts[1][key])
            shown += any(cell)
    assert shown + found.omitted == len(counts[0] + counts[1])
    assert len(found.rows) <= MOST_ROWS
    assert len(found.columns) <= MOST_COLUMNS


def test_a_crowded_grid_keeps_what_is_held_out():
    levels = [f"{level:03}" for level in range(100)]
    labels = {"a": (["x", "y"], np.arange(200) % 2), "b": (levels, np.arange(200) // 2)}
    found = grid(labels, np.arange(199), np.array([199]))
    assert (found.across, found.rows[-1]) == ("a", (("099",), ((1, 0), (0, 1))))
