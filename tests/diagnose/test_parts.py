"""The halves, the draws of the twins' rows, and the rules on metadata."""

import base64
import io

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import gradgap
from gradgap._datasets import as_rows
from gradgap._diagnose import draws, examples
from gradgap._diagnose.halves import Halves
from gradgap._diagnose.rules import RuleSearch


@settings(max_examples=25)
@given(st.lists(st.integers(8, 40), min_size=1, max_size=4), st.integers(1, 3), st.integers(0, 99))
def test_halves_keep_clusters_whole_and_groups_even(sizes, cluster_size, seed):
    groups = {}
    for number, size in enumerate(sizes):
        ids = 1000 * number + np.arange(size * cluster_size) // cluster_size
        groups[number] = gradgap.Clustered(torch.zeros(len(ids)), ids)
    data = as_rows(groups, "held_out", 0)
    halves = Halves.of("held_out", data, seed)
    assert sorted(halves.rows) == list(range(len(data)))
    first, second = (
        {data.clusters[row] for row in half} for half in (halves.finding, halves.confirming)
    )
    assert not first & second
    for number, size in enumerate(sizes):
        assert sum(cluster // 1000 == number for cluster in first) in (size // 2, (size + 1) // 2)


def test_a_redrawn_row_follows_the_new_weights_and_changes_no_more_often_than_it_must():
    generator = np.random.default_rng(0)
    old, new = np.array([1.0, 1, 2, 4]), np.array([0.0, 3, 2, 3])
    drawn = draws.draw_steps(torch.zeros(4), old, steps=1000, size=40, generator=generator)
    again = draws.redrawn(drawn, old, new, generator)
    assert np.bincount(again.ravel()) / again.size == pytest.approx(new / 8, abs=0.01)
    assert 0 not in again
    assert (again != drawn).mean() == pytest.approx(abs(new - old).sum() / 16, abs=0.01)


COLUMNS = {
    "text": (pd.Series(["a", "b", None, "c"] * 100), "x = b"),
    "category": (pd.Series([3, 7, 9, 9] * 100, dtype="category"), "x = 7"),
    "boolean": (pd.Series([False, True, False, None] * 100, dtype="boolean"), "x = True"),
    "missing": (pd.Series([1.5, np.nan, 2.5, 3.5] * 100), "x is missing"),
    "whole numbers": (pd.Series([1, 2, 3, None] * 100, dtype="Int64"), "x = 2"),
    "lists": (pd.Series([[1], [2], [3], [4]] * 100), "x = [2]"),
    "dates": (
        pd.Series(pd.to_datetime(["2024-01-01", "2025-06-01", "2023-01-01", None] * 100)),
        "x = 2025-06-01",
    ),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_rule_can_use_any_kind_of_column(kind):
    column, expected = COLUMNS[kind]
    target = np.arange(400) % 4 == 1
    rule = RuleSearch(pd.DataFrame({"x": column}), np.arange(400)).best(1.0 * target, target | True)
    assert str(rule) == expected
    assert rule.holds().tolist() == target.tolist()


def test_a_rule_has_the_conditions_that_matter_and_no_others():
    generator = np.random.default_rng(0)
    table = pd.DataFrame({name: generator.integers(24, size=2000) for name in ("a", "hour", "b")})
    table["camera"] = generator.choice(["cam1", "cam2", "cam3"], 2000)
    planted = ((table["camera"] == "cam3") & (table["hour"] >= 12)).to_numpy()
    search, every_row = RuleSearch(table, np.arange(2000)), np.ones(2000, bool)
    errors = generator.random(2000) < np.where(planted, 0.9, 0.1)
    assert str(search.best(1.0 * errors, every_row)) == "hour >= 12 and camera = cam3"
    assert search.best(1.0 * (generator.random(2000) < 0.3), every_row) is None


@pytest.mark.parametrize(
    ("batch", "label", "text", "size"),
    [
        ((torch.rand(1, 3, 200, 100), torch.tensor([7])), "7", "", (48, 96)),
        ({"x": torch.randn(1, 8, 12, 1), "y": torch.tensor([0.25])}, "0.25", "", (12, 8)),
        ((["<b>good</b>"], torch.tensor([True])), "True", "<b>good</b>", None),
        ({"mask": torch.ones(1, 2).long(), "ids": torch.tensor([[104, 105]])}, "", "hi", None),
        ((torch.tensor([[0.5, 2.0]]), torch.tensor([1])), "1", "0.5, 2", None),
    ],
)
def test_a_row_is_shown_as_an_image_a_text_or_numbers(batch, label, text, size):
    *words, image = examples._describe(batch, lambda ids: "".join(map(chr, ids)))
    assert words == [label, text]
    assert (Image.open(io.BytesIO(base64.b64decode(image))).size if image else None) == size
