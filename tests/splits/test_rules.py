"""The rules that need no search: random, given, named and cyclic."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from gradgap import GradgapError, splits

DATA = {"colour": ["red", "red", "blue"] * 10, "size": [1, 2, 1] * 10}


@pytest.mark.filterwarnings("ignore:The rule chose")
def test_random_gives_every_choice_of_uneven_clusters_the_same_chance():
    ids = np.repeat(np.arange(4), [1, 2, 10, 40])
    data = pd.DataFrame(index=ids)
    counts = np.zeros((4, 4))
    for seed in range(600):
        split = splits.random(data, clusters=ids, seed=seed)
        (held,), (control,) = set(ids[split.held_out]), set(ids[split.control])
        counts[held, control] += 1
    assert chisquare(counts[~np.eye(4, dtype=bool)]).pvalue > 0.001


def test_a_share_that_clusters_do_not_allow_is_noted(checked_split):
    split = checked_split(splits.random, pd.DataFrame(index=range(30)), clusters=[0, 1, 2] * 10)
    assert "33.3% of the rows to hold out, not 20%" in split.notes[0]


def test_random_needs_a_cluster_for_each_part():
    with pytest.raises(GradgapError, match="only 2 clusters"):
        splits.random(pd.DataFrame(index=range(30)), clusters=[0, 1] * 15)


def test_given_moves_no_row_and_warns_of_shared_clusters(checked_split):
    held = np.arange(100) >= 75
    ids = np.arange(100) // 10
    split = checked_split(splits.given, pd.DataFrame(index=ids), held, factors=(), clusters=ids)
    assert split.held_out.tolist() == list(range(75, 100))
    assert len(split.left_out) == 0
    assert not set(ids[split.train]) & set(ids[split.control])
    assert "share 1 cluster with the other rows" in split.notes[0]
    assert (split.atom_divergence, split.compound_divergence) == (None, None)
    assert split.combinations == ()


@pytest.mark.parametrize(
    ("held_out", "message"),
    [
        ([2, 3], "2 values for 4 rows"),
        (["train", "test"] * 2, "'train' at position 0"),
        (pd.array([True, None, False, False]), "at position 1"),
        ([0, 1, 2, 3], "2 at position 2"),
        ([False] * 4, "No usable row is held out"),
        ([True] * 4, "none is left for training"),
        ([1, 1, 1, 0], "Only one row is not held out"),
    ],
)
def test_given_refuses_what_is_not_a_split(held_out, message):
    with pytest.raises(GradgapError, match=message):
        splits.given({"a": [1] * 4}, held_out)


def test_exactly_the_rows_that_match_any_dict_are_held_out(grid):
    data = grid(3, 3, 2)
    a, b, c = data.T
    split = splits.named(data, [{0: 1, 1: 2}, {2: 0, 0: 0, 1: 0}, {1: 2, 0: 1}, {0: 2, 1: 1}])
    expected = ((a == 1) & (b == 2)) | ((a == 2) & (b == 1)) | (a + b + c == 0)
    assert np.array_equal(split.held_out, np.flatnonzero(expected))
    assert len(split.combinations) == 5


def test_a_splits_combinations_name_the_same_rows_again(grid):
    data = grid(4, 5)
    split = splits.automatic(data)
    assert np.array_equal(splits.named(data, split.combinations).held_out, split.held_out)


@pytest.mark.parametrize(
    ("hold_out", "message"),
    [
        ({"color": "red"}, "'color' is not one of the factors. Did you mean 'colour'"),
        ({"colour": "Red"}, "level 'Red' of the factor 'colour'. Did you mean 'red'"),
        ({"size": "1"}, r"level '1' of the factor 'size'. Did you mean 1\?"),
        ([{"size": 1, "colour": "red"}, {"size": 2, "colour": "blue"}], "has size=2, colour=blue"),
        ({"size": [1, 2]}, "one level of 'size'"),
        ([{"size": 1}, {"size": 2}], "none is left for training"),
        ({}, "none may be empty"),
        ([], "none may be empty"),
        ("colour=red", "must be a dict"),
    ],
)
def test_a_wrong_combination_is_named(hold_out, message):
    with pytest.raises(GradgapError, match=message):
        splits.named(DATA, hold_out)


@pytest.mark.parametrize(("levels", "share", "k"), [(10, None, 5), (5, None, 3), (10, 0.2, 8)])
def test_a_square_grid_gets_the_papers_rule(grid, levels, share, k):
    data = np.random.default_rng(0).permutation(grid(levels, levels))
    expected = np.flatnonzero((data[:, 1] - data[:, 0]) % levels >= k)
    assert np.array_equal(splits.cyclic(data, share=share).held_out, expected)


@settings(max_examples=60)
@given(st.lists(st.integers(2, 9), min_size=2, max_size=3), st.none() | st.floats(0.01, 0.99))
def test_every_level_of_a_full_grid_stays_seen(grid, checked_split, shape, share):
    data = grid(*shape, each=1)
    split = checked_split(splits.cyclic, data, share=share, control_share=0)
    assert [len(set(column)) for column in data[split.train].T] == shape
    if share is None:
        assert len(split.held_out) / len(data) == (max(shape) // 2) / max(shape)


def test_categories_keep_their_order_and_other_levels_are_sorted(grid):
    data = grid(3, 3)
    names = ["low", "mid", "high"]
    labels = np.array(names)[data[:, 0]]
    ordered = splits.cyclic((pd.Categorical(labels, ["unused", *names]), data[:, 1]))
    assert ordered.combinations[0] == {0: "low", 1: 2}
    assert splits.cyclic((labels, data[:, 1])).combinations[0] == {0: "high", 1: 2}


def test_a_grid_that_misses_the_rule_is_refused():
    with pytest.raises(GradgapError, match="holds out none of the combinations"):
        splits.cyclic(([0, 1] * 5, [0, 1] * 5))
