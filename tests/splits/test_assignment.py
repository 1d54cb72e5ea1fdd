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
    checked_split, rule, rows, control_share
):
    a, b, ids = zip(*rows, strict=True)
    try:
        split = checked_split(rule, (a, b), clusters=ids, control_share=control_share)
    except GradgapError:
        return
    parts = split.train, split.control, split.held_out
    clusters = [{ids[row] for row in part} - {None} for part in parts]
    assert sum(map(len, clusters)) == len(set().union(*clusters))
    assert bool(len(split.control)) == bool(control_share)
    train, control, held = ({(a[row], b[row]) for row in part} for part in parts)
    assert [(c[0], c[1]) for c in split.combinations] == sorted(held - train - control)
    assert rule is splits.random or not held & (train | control)


def test_when_every_patient_has_every_combination_half_go_to_each_side(grid, checked_split):
    data = grid(2, 2, 100, each=1)
    split = checked_split(CORNER, data, factors=[0, 1], clusters=2)
    assert [len(p) for p in (split.train, split.control, split.held_out)] == [120, 30, 50]
    assert split.notes[0].startswith("Left out 200 rows to keep clusters apart: 100 clusters had")


def test_one_mixed_cluster_goes_to_either_side_and_costs_only_its_own_rows(grid, checked_split):
    data = grid(2, 2)
    ids = np.arange(40)
    ids[[0, 38]] = 39
    lost = {
        tuple(checked_split(CORNER, data, clusters=ids, seed=seed).left_out) for seed in range(12)
    }
    assert lost == {(0,), (38, 39)}


def test_a_row_without_a_cluster_id_is_a_cluster_of_its_own(checked_split):
    split = checked_split(splits.random, pd.DataFrame({"id": [None] * 50}), clusters="id")
    assert (len(split.train), len(split.control), len(split.held_out)) == (32, 8, 10)
    assert "missing in 50 rows" in split.notes[0]


def test_the_control_is_uniform_over_rows_and_is_not_stratified(grid):
    data = grid(2, 2)
    controls = [CORNER(data, seed=seed).control for seed in range(200)]
    assert chisquare(np.bincount(np.concatenate(controls))[10:]).pvalue > 0.001
    assert np.var([np.sum(control < 20) for control in controls]) == pytest.approx(1.1, rel=0.3)


def test_a_level_that_only_the_control_has_counts_as_unseen(checked_split):
    split = checked_split(splits.given, {"a": list("abc")}, [True, False, False])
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


def test_the_dict_is_strict_json_whatever_the_levels(checked_split):
    data = {
        "day": np.array(["2020-01-01", "2021-01-01"] * 5, "M8[ns]"),
        "dose": np.array([np.inf, 1] * 5),
        3: np.array([7, 8] * 5, np.uint8),
    }
    found = json.loads(
        json.dumps(checked_split(splits.named, data, {3: 7}).to_dict(), allow_nan=False)
    )
    assert found["combinations"] == [{"day": "2020-01-01 00:00:00", "dose": "inf", "3": 7}]
    rows = [found[f"{part}_rows"] for part in ("train", "control", "held_out", "left_out")]
    assert (found["rule"], rows) == ("named", [4, 1, 5, 0])


def test_names_cannot_control_the_terminal_or_flood_it(checked_split):
    hostile = "\x1b[2J\n[red]" + "x" * 10_000
    split = checked_split(splits.named, {hostile: [hostile, "b"] * 5}, {hostile: hostile})
    text = str(split)
    assert "\x1b" not in text + "".join(split.notes)
    assert r"\x1b[2J\n[red]" in text
    assert len(text) < 1000
    assert "held-out             5 (50.0%)" in text
    assert "compound divergence  undefined" in text
