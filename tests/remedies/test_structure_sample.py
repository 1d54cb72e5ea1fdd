"""Where a sample cannot tell seen inputs from unseen ones, more is drawn or nothing is claimed."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.spatial.distance import pdist
from torch import nn

import gradgap
from gradgap._remedies.structure import check as structure_check
from gradgap._remedies.structure.sketch import ArgumentSketch


def combinations(levels, factors=2, *, train=12_000, held_out_parity=1):
    """Every level is trained on, but only in combinations whose sum is even."""

    def rows(count, parity):
        drawn = torch.randint(levels, (count, factors))
        drawn[:, 0] += (parity - drawn.sum(1)) % 2 * (1 - 2 * (drawn[:, 0] % 2))
        return drawn

    return {
        "train": rows(train, 0),
        "held_out": rows(500, held_out_parity),
        "control": rows(500, 0),
    }


def check(model, data, inputs=lambda rows: rows, **options):
    def loss_fn(model, rows):
        return model(inputs(rows))

    return gradgap.check_structure(model, loss_fn, **data, batch_size=1024, **options)


def check_one_hot(levels, data, **options):
    model = nn.Linear(levels * data["train"].shape[1], 2)
    return check(model, data, lambda rows: F.one_hot(rows, levels).flatten(1).float(), **options)


def embedded(levels, width, *head):
    return nn.Sequential(nn.Embedding(levels, width), nn.Flatten(), *head)


def test_more_training_rows_are_drawn_and_show_that_the_pairs_are_new():
    found = check_one_hot(100, combinations(100))
    assert (found.meets, found.breaking) == (False, ("",))
    assert found.rows == {"train": 12_000, "held_out": 500, "control": 500}


def test_a_given_sample_size_is_kept_and_is_no_pass():
    found = check_one_hot(100, combinations(100), samples=2048)
    assert (found.meets, found.unjudged, found.rows["train"]) == (False, ("",), 2048)
    assert found.modules[""].ratio == pytest.approx(1, abs=0.01)
    assert found.modules[""].seen is None
    assert "raise samples" in " ".join(str(found).split())


@pytest.mark.parametrize(("levels", "factors"), [(300, 2), (1000, 2), (200, 3), (10, 8), (2, 18)])
def test_new_combinations_are_no_pass_where_training_has_too_few_of_the_old(levels, factors):
    found = check_one_hot(levels, combinations(levels, factors))
    assert (found.meets, found.unjudged) == (False, ("",))


def test_a_joint_layer_on_embeddings_is_no_pass_and_the_embeddings_are():
    found = check(embedded(3000, 16, nn.Linear(32, 2)), combinations(3000))
    assert (found.meets, found.unjudged) == (False, ("2",))
    assert found.modules["0"].seen


@pytest.mark.parametrize(("cells", "jitter"), [(50, 1), (400, 0)])
def test_a_fine_checkerboard_of_numbers_is_no_pass(cells, jitter):
    data = {name: r + jitter * torch.rand(r.shape) for name, r in combinations(cells).items()}
    assert not check(nn.Linear(2, 1), data).meets


def test_numbers_in_so_many_dimensions_that_all_lie_far_apart_are_not_judged():
    data = {name: torch.randn(300, 100) for name in ("train", "held_out", "control")}
    for name, rows in data.items():
        rows[:, 0] = rows[:, 0].abs() * (-1 if name == "held_out" else 1) * rows[:, 1].sign()
    found = check(nn.Linear(100, 1), data)
    assert found.unjudged == ("",)
    assert "even the control lies far" in found.modules[""].note


def test_a_large_minority_of_unseen_rows_is_no_pass():
    data = combinations(10, train=1000)
    data["held_out"][150:] = data["train"][:350]
    found = check_one_hot(10, data)
    assert found.unjudged == ("",)
    assert "30% of the held-out rows" in found.modules[""].note


def test_a_ratio_within_sampling_error_of_the_limit_is_no_pass():
    data = combinations(10, train=1000)
    data["held_out"] = torch.cat([data["held_out"][:7], data["control"][:8]])
    found = check_one_hot(10, data)
    assert (found.meets, found.modules[""].note) == (False, "within sampling error of the limit")


def test_a_raised_ratio_passes_only_once_no_training_row_is_left():
    data = {name: torch.randn(1500, 12) for name in ("train", "held_out", "control")}
    data["held_out"] *= 1.18
    assert "may raise the ratio" in check(nn.Linear(12, 1), data, samples=1000).modules[""].note
    assert check(nn.Linear(12, 1), data).meets


@pytest.mark.parametrize("levels", [30, 300])
def test_combinations_that_repeat_as_often_as_the_controls_pass(levels):
    assert check_one_hot(levels, combinations(levels, held_out_parity=0)).meets


def test_a_model_that_keeps_the_factors_apart_passes_with_more_levels_than_the_first_sample():
    assert check(embedded(8000, 2), combinations(8000, train=30_000)).meets


def test_a_clear_break_draws_no_more_and_a_large_model_fewer(monkeypatch):
    assert check_one_hot(10, combinations(10)).rows["train"] == 2048
    monkeypatch.setattr(structure_check, "_MOST_TRAINING_POINTS", 20_000)
    # A row gives four inputs: one to the model, two to the embedding and one to Flatten.
    assert check(embedded(10, 2), combinations(10)).rows["train"] == 5000


def test_the_projection_keeps_all_one_hot_levels_apart():
    squares = pdist(ArgumentSketch(0).of_numbers(np.eye(1000, dtype=np.float32)), "sqeuclidean")
    assert squares.mean() == pytest.approx(2, rel=0.01)
    assert squares.min() >= 0.5
