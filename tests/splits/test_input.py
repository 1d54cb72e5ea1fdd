import os
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import csr_array

from gradgap import GradgapError, splits
from gradgap.splits import _sequences

A = [0, 1, 2] * 60
B = [0, 0, 0, 1, 1, 1, 2, 2, 2] * 20
RULES = [splits.automatic, splits.cyclic, splits.random, splits.max_divergence]


def parts(split):
    return [p.tolist() for p in (split.train, split.control, split.held_out, split.left_out)]


@pytest.mark.parametrize(
    "form",
    [
        tuple,
        np.array,
        lambda labels: np.array(labels, ">i4"),
        lambda labels: pd.Series(labels, index=range(len(labels), 0, -1)),
        lambda labels: pd.array(labels, "Int64"),
        lambda labels: pd.Categorical(labels, range(-5, 1000)),
        torch.tensor,
        lambda labels: torch.tensor(labels, dtype=torch.float32, requires_grad=True),
        lambda labels: list(torch.tensor(labels)),
    ],
)
def test_every_form_of_labels_and_of_clusters_gives_the_same_split(form):
    ids = [(row % 9) * 100 + row // 18 for row in range(180)]
    expected = splits.automatic((A, B), clusters=ids)
    split = splits.automatic((form(A), form(B)), clusters=form(ids))
    assert parts(split) == parts(expected)
    assert split.combinations == expected.combinations


def test_every_form_of_table_gives_the_same_split():
    expected = parts(splits.automatic((A, B)))
    table = pd.DataFrame({"other": np.arange(180.0), "a": A, "b": B}, index=[7] * 180)
    assert parts(splits.automatic(table, factors=["a", "b"])) == expected
    assert parts(splits.automatic(table, factors=table.columns[1:])) == expected
    for data in {"a": A, "b": B}, [A, B], np.array([A, B]).T, torch.tensor([A, B]).T:
        assert parts(splits.automatic(data)) == expected


def test_a_dicts_cluster_column_is_not_a_factor():
    split = splits.cyclic({"a": A, "id": range(180), "b": B}, clusters="id")
    assert list(split.combinations[0]) == ["a", "b"]


@pytest.mark.parametrize("rule", [splits.automatic, splits.random, splits.max_divergence])
def test_the_seed_decides_the_split_and_the_order_of_factors_does_not(rule, checked_split):
    first = checked_split(rule, {"a": A, "b": B}, seed=1)
    assert parts(checked_split(rule, {"b": B, "a": A}, seed=1)) == parts(first)
    assert parts(checked_split(rule, {"a": A, "b": B}, seed=2)) != parts(first)


def test_global_random_state_is_untouched(checked_split):
    before = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    for rule in RULES:
        checked_split(rule, (A, B))
    assert before == (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        np.random.get_state()[2],
    )


def test_another_process_without_torch_gets_the_same_splits():
    code = """
from gradgap import splits
rows = [(a, b) for a in "abcd" for b in "wxyz"] * 10
a, b = zip(*rows)
text = splits.Sequences([" ".join(row) for row in rows])
result = [
    splits.automatic({"a": a, "b": b}, factors={"a", "b"}).control.tolist(),
    splits.max_divergence(text, share=0.25).control.tolist(),
]
"""
    names = {}
    exec(code, names)
    other = subprocess.run(
        [sys.executable, "-c", code + "import sys; print(result, 'torch' in sys.modules)"],
        env=os.environ | {"PYTHONHASHSEED": "12345"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert other.stdout == f"{names['result']} False\n"


@pytest.mark.parametrize("rule", RULES)
def test_rows_with_a_missing_factor_are_left_out_and_counted(rule, checked_split):
    a = [None, np.nan, "only here", *A]
    b = np.ma.array([0, 0, 0, *B], mask=np.arange(183) == 2)
    split = checked_split(rule, (a, b))
    assert split.left_out.tolist() == [0, 1, 2]
    assert split.notes[0] == "Left out 3 rows with a missing factor."
    assert np.array_equal(split.held_out - 3, checked_split(rule, (A, B)).held_out)
    assert "only here" not in str(split)


def test_a_missing_sequence_is_left_out_and_an_empty_one_is_not(checked_split):
    data = splits.Sequences(["", None, "a", *["a b"] * 9], pd.Series(["x", "x", None, *["x"] * 9]))
    assert checked_split(splits.random, data).left_out.tolist() == [1, 2]


def test_rows_of_token_ids_may_be_arrays_or_tensors():
    ids = [[1, 2, 3], [3, 2, 1]]
    for rows in np.array(ids), list(torch.tensor(ids)), [list(row) for row in torch.tensor(ids)]:
        found = splits.divergence(splits.Sequences(rows), splits.Sequences(ids))
        assert found == splits.Divergence(0, 0)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (A, {}, "This list is none of them"),
        (csr_array(np.eye(3)), {}, "none of them"),
        (([], []), {}, "no rows"),
        (([None], [1]), {}, "Every row lacks a factor"),
        ((A, B[1:]), {}, "0 has 180, 1 has 179"),
        ((A, iter(B)), {}, "The factor 1 must be a list or an array"),
        ((A, np.zeros((180, 2))), {}, r"has the shape \(180, 2\)"),
        ((A, [[b] for b in B]), {}, "one plain value per row"),
        ((A, torch.zeros(180).bfloat16()), {}, "cannot be read as an array"),
        ({"colour": A}, {"factors": ["Color"]}, "no column 'Color'. Did you mean 'colour'"),
        ({"a": A}, {"factors": ["a", "a"]}, "named twice"),
        ({"a": A}, {"factors": [["a"]]}, "no column"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {"factors": "a"}, "Several columns"),
        ({"a": A}, {"clusters": "patient"}, "no column 'patient'. Choose from 'a'"),
        ({"a": A}, {"clusters": [1, 2]}, "2 cluster ids for 180 rows"),
        ([A] * 17, {}, "17 factors, and the limit is 16"),
        ({"id": range(10_001)}, {}, "'id' has 10,001 levels, and the limit is 10,000"),
        ((A, B), {"share": 20}, "share must be a number above 0 and below 1, such as 0.2, not 20"),
        ((A, B), {"share": float("nan")}, "not nan"),
        ((A, B), {"share": "0.2"}, "not '0.2'"),
        ((A, B), {"control_share": 1}, "control share must be a number at least 0 and below 1"),
        ((A, B), {"seed": -1}, "seed must be a whole number"),
        ((A, B), {"seed": None}, "seed must be a whole number"),
        (splits.Sequences(["a", 1]), {}, "source at position 1 is 1"),
        (splits.Sequences(["a"], [[["b"]]]), {}, "target at position 0 .* flat list"),
        (splits.Sequences(["a"]), {"factors": ["a"]}, "Sequences have no factors"),
        (splits.Sequences(["a"]), {"clusters": "id"}, "Sequences have no columns"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(GradgapError, match=message):
        splits.random(data, **options)


def test_sequences_need_a_row_for_each_row():
    with pytest.raises(GradgapError, match="not of type str"):
        splits.Sequences("jump twice")
    with pytest.raises(GradgapError, match="source has 2 rows and the target has 1"):
        splits.Sequences(["a", "b"], ["c"])


def test_the_limit_on_tokens_is_exact_even_in_a_long_row(monkeypatch):
    data = splits.Sequences(["fourteen_chars " * 70_000, "a", "a"], [["x", "y"], "x", "x"])
    monkeypatch.setattr(_sequences, "MAX_TOKENS", 70_006)
    _sequences.encode_sequences(data)
    monkeypatch.setattr(_sequences, "MAX_TOKENS", 70_005)
    with pytest.raises(GradgapError, match="more than 70,005 tokens"):
        splits.random(data)


def test_a_series_in_another_order_than_its_table_is_refused():
    table = pd.DataFrame({"patient": np.arange(100) // 4})
    shuffled = table.sample(frac=1, random_state=0)
    with pytest.raises(GradgapError, match="another order"):
        splits.given(shuffled, table.patient > 20)
    with pytest.raises(GradgapError, match="another order"):
        splits.random(shuffled, clusters=table.patient)
    held_out = splits.given(shuffled, shuffled.patient > 20).held_out
    assert shuffled.patient.iloc[held_out].min() == 21
