"""What the rules share: clusters, the control and the result."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from gradgap import GradgapError, GradgapWarning, splits

CORNER = partial(splits.named, hold_out={0: 0, 1: 0})
LEVEL = st.sampled_from([0, 1, 2, 0, 1, 2, None])


@settings(max_examples=60)
@given(
    st.sampled_from(
        [splits.automatic, splits.cyclic, splits.random, splits.max_divergence, CORNER]
    ),
    st.lists(st.tuples(LEVEL, LEVEL, st.none() | st.integers(0, 8)), min_size=4, max_size=30),
    st.sampled_from([0, 0.2, 0.9]),
)
def test_any_table_gets_a_clear_error_or_a_split_that_keeps_clusters_apart(
    noted, rule, rows, control_share
):
    a, b, ids = zip(*rows, strict=True)
    try:
        split = noted(rule, (a, b), clusters=ids, control_share=control_share)
    except GradgapError:
        return
    parts = split.train, split.control, split.held_out
    clusters = [{ids[row] for row in part} - {None} for part in parts]
    assert sum(map(len, clusters)) == len(set().union(*clusters))
    assert bool(len(split.control)) == bool(control_share)
    train, control, held = ({(a[row], b[row]) for row in part} for part in parts)
    assert [(c[0], c[1]) for c in split.combinations] == sorted(held - train - control)
    assert rule is splits.random or not held & (train | control)


def test_when_every_patient_has_every_combination_half_go_to_each_side(grid, noted):
    data = grid(2, 2, 100, each=1)
    split = noted(CORNER, data, factors=[0, 1], clusters=2)
    assert [len(p) for p in (split.train, split.control, split.held_out)] == [120, 30, 50]
    assert split.notes[0].startswith("Left out 200 rows to keep clusters apart: 100 clusters had")


def test_one_mixed_cluster_goes_to_either_side_and_costs_only_its_own_rows(grid, noted):
    data, ids = grid(2, 2), np.arange(40)
    ids[[0, 38]] = 39
    lost = {tuple(noted(CORNER, data, clusters=ids, seed=seed).left_out) for seed in range(12)}
    assert lost == {(0,), (38, 39)}


def test_a_row_without_a_cluster_id_is_a_cluster_of_its_own(noted):
    split = noted(splits.random, pd.DataFrame({"id": [None] * 50}), clusters="id")
    assert (len(split.train), len(split.control), len(split.held_out)) == (32, 8, 10)
    assert "missing in 50 rows" in split.notes[0]


@pytest.mark.filterwarnings("ignore:The rule chose")
def test_random_gives_every_choice_of_uneven_clusters_the_same_chance():
    ids = np.repeat(np.arange(4), [1, 2, 10, 40])
    data, counts = pd.DataFrame(index=ids), np.zeros((4, 4))
    for seed in range(600):
        split = splits.random(data, clusters=ids, seed=seed)
        (held,), (control,) = set(ids[split.held_out]), set(ids[split.control])
        counts[held, control] += 1
    assert chisquare(counts[~np.eye(4, dtype=bool)]).pvalue > 0.001


def test_the_control_is_uniform_over_rows_and_is_not_stratified(grid):
    data = grid(2, 2)
    controls = [CORNER(data, seed=seed).control for seed in range(200)]
    assert chisquare(np.bincount(np.concatenate(controls))[10:]).pvalue > 0.001
    assert np.var([np.sum(control < 20) for control in controls]) == pytest.approx(1.1, rel=0.3)


def test_a_share_that_clusters_do_not_allow_is_noted(noted):
    split = noted(splits.random, pd.DataFrame(index=range(30)), clusters=[0, 1, 2] * 10)
    assert "33.3% of the rows to hold out, not 20%" in split.notes[0]


def test_random_needs_a_cluster_for_each_part():
    with pytest.raises(GradgapError, match="only 2 clusters"):
        splits.random(pd.DataFrame(index=range(30)), clusters=[0, 1] * 15)


def test_given_moves_no_row_and_warns_of_shared_clusters(noted):
    held, ids = np.arange(100) >= 75, np.arange(100) // 10
    split = noted(splits.given, pd.DataFrame(index=ids), held, factors=(), clusters=ids)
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


def test_a_level_that_only_the_control_has_counts_as_unseen(noted):
    split = noted(splits.given, {"a": list("abc")}, [True, False, False])
    lost = "abc"[split.control[0]]
    assert split.notes == (f"Training never sees 2 levels of the factor 'a': 'a', '{lost}'.",)


def test_unseen_tokens_are_summarised_and_the_warning_points_at_the_caller():
    data = splits.Sequences(["a b"] * 5 + ["a c d e f g h i"], ["X"] * 6)
    with pytest.warns(GradgapWarning) as caught:
        splits.given(data, [False] * 5 + [True])
    (warning,) = caught
    assert warning.filename == __file__
    assert str(warning.message) == (
        "Training never sees 7 of the 9 distinct source tokens: 'c', 'd', 'e', 'f', 'g' and 2 more."
    )


def test_the_dict_is_strict_json_whatever_the_levels(noted):
    data = {
        "day": np.array(["2020-01-01", "2021-01-01"] * 5, "M8[ns]"),
        "dose": np.array([np.inf, 1] * 5),
        3: np.array([7, 8] * 5, np.uint8),
    }
    found = json.loads(json.dumps(noted(splits.named, data, {3: 7}).to_dict(), allow_nan=False))
    assert found["combinations"] == [{"day": "2020-01-01 00:00:00", "dose": "inf", "3": 7}]
    rows = [found[f"{part}_rows"] for part in ("train", "control", "held_out", "left_out")]
    assert (found["rule"], rows) == ("named", [4, 1, 5, 0])


def test_names_cannot_control_the_terminal_or_flood_it(noted):
    hostile = "\x1b[2J\n[red]" + "x" * 10_000
    split = noted(splits.named, {hostile: [hostile, "b"] * 5}, {hostile: hostile})
    text = str(split)
    assert "\x1b" not in text + "".join(split.notes)
    assert r"\x1b[2J\n[red]" in text
    assert len(text) < 1000
    assert "held-out             5 (50.0%)" in text
    assert "compound divergence  undefined" in text
