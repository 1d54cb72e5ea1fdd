import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradgap import GradgapError, splits


@pytest.mark.parametrize(("levels", "share", "k"), [(10, None, 5), (5, None, 3), (10, 0.2, 8)])
def test_a_square_grid_gets_the_papers_rule(grid, levels, share, k):
    data = np.random.default_rng(0).permutation(grid(levels, levels))
    expected = np.flatnonzero((data[:, 1] - data[:, 0]) % levels >= k)
    assert np.array_equal(splits.cyclic(data, share=share).held_out, expected)


@settings(max_examples=60)
@given(st.lists(st.integers(2, 9), min_size=2, max_size=3), st.none() | st.floats(0.01, 0.99))
def test_every_level_of_a_full_grid_stays_seen(grid, noted, shape, share):
    data = grid(*shape, each=1)
    split = noted(splits.cyclic, data, share=share, control_share=0)
    assert [len(set(column)) for column in data[split.train].T] == shape
    if share is None:
        assert len(split.held_out) / len(data) == (max(shape) // 2) / max(shape)


def test_categories_keep_their_order_and_other_levels_are_sorted(grid):
    data, names = grid(3, 3), ["low", "mid", "high"]
    labels = np.array(names)[data[:, 0]]
    ordered = splits.cyclic((pd.Categorical(labels, ["unused", *names]), data[:, 1]))
    assert ordered.combinations[0] == {0: "low", 1: 2}
    assert splits.cyclic((labels, data[:, 1])).combinations[0] == {0: "high", 1: 2}


def test_a_grid_that_misses_the_rule_is_refused():
    with pytest.raises(GradgapError, match="holds out none of the combinations"):
        splits.cyclic(([0, 1] * 5, [0, 1] * 5))
