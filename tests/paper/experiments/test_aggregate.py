"""Smoothing, scale and shares, on made-up runs whose answers can be worked out by hand."""

import math
from dataclasses import replace

import numpy as np
import pytest

from gradgap._paper.experiments.aggregate import by_experiment, paper_curve
from gradgap._paper.experiments.figures import figures
from gradgap._paper.experiments.recipes import BY_NAME
from gradgap._paper.experiments.summary import Summary


def run(values, *, name="fashion-fc", split="paper", seed=0, every=1, **fields):
    values = np.array(values, dtype=float)
    steps = every * np.arange(len(values), dtype=float)
    curves = {"step": steps, "uddr_train": -values, "uddr_all": values, "gap": 2 * values}
    curves |= dict.fromkeys(["case", "optimizer_condition", "optimizer_gap"], np.ones(len(values)))
    halves = {"held_out": 0.5, "control": 0.5}
    recipe = BY_NAME[name]
    setting = recipe.setting("paper", {"every": every})
    known = {"recipe": recipe, "split": split, "seed": seed, "setting": setting, "curves": curves}
    known |= dict.fromkeys(["accuracy", "label_accuracy", "cosines"], halves)
    made = Summary(
        **known, steps=int(steps[-1]), systematic=True, paths={}, failed_probes=0, notes=()
    )
    return replace(made, **fields)


def test_each_seed_is_averaged_over_fifty_steps_and_then_put_on_the_signed_log_scale():
    # Steps 0 to 50 average to e − 1 and to e³ − 1; steps 51 to 100 to −(e² − 1) and to 0.
    first = run([51 * (math.e - 1)] + [0] * 50 + [1 - math.e**2] * 50)
    second = run([math.e**3 - 1] * 51 + [5, -5] * 25 + [9] * 30)
    steps, mean, deviation = paper_curve([first, second], "uddr_all")
    assert steps.tolist() == [25, 75.5]
    assert mean == pytest.approx([2, -1])
    assert deviation == pytest.approx([1, 1])


def test_an_infinite_value_leaves_a_hole_and_no_warning():
    _, mean, _ = paper_curve([run([1, math.inf, -math.inf, 1, 1], every=25)], "uddr_all")
    assert np.isfinite(mean).tolist() == [False, True]


def test_the_random_splits_share_is_a_ratio_of_medians_at_the_steps_that_all_runs_probed():
    paper = [run([1, 2, 3, 4, 10, 999, 999], every=10, seed=seed) for seed in (0, 1)]
    random = run([1, 99, 1, 99, 1, 99, 2, 99, 2], every=5, split="random")
    (found,) = by_experiment([*paper, random])
    assert found.to_dict()["against_random"] == {
        "steps": 40,
        "probes": 5,
        "whole": {"paper": 6, "random": 2, "share": pytest.approx(1 / 3)},
        "late": {"paper": 20, "random": 4, "share": pytest.approx(1 / 5)},
    }


def test_runs_with_other_sample_sizes_are_not_compared():
    paper = run([1, 2, 3])
    random = run([1, 2, 3], split="random", setting=replace(paper.setting, samples=64))
    assert by_experiment([paper, random])[0].to_dict()["against_random"] is None


def test_seeds_are_averaged_and_one_unresolved_cosine_leaves_the_mean_open():
    other = {"accuracy": {"held_out": 0.1, "control": 0.9}, "systematic": False}
    other["cosines"] = {"held_out": None, "control": 1.0}
    (found,) = by_experiment([run([1, 2]), run([3, 9, 9], seed=1, **other)])
    paper = found.to_dict()["splits"]["paper"]
    assert paper["accuracy"] == pytest.approx({"held_out": 0.3, "control": 0.7})
    assert paper["cosine"] == {"held_out": None, "control": 0.75}
    assert (paper["systematic"], paper["steps"], paper["median_gap"]) == (1, 1, 6)


def test_each_experiment_is_drawn_in_its_figure_under_its_own_name():
    path = {"step": np.arange(2.0), "train": np.array([4.0, 1]), "held_out": np.array([4.0, 7])}
    twin = path | {"held_out": np.array([4.0, 1])}
    runs = [
        run([math.e - 1] * 101, paths={"model": path, "twin": twin}),
        run([1] * 3, name="fashion5x5-vit", every=10),
        run([1] * 3, name="fashion-cnn-sgd", split="random"),
        run([1] * 3, name="scan-simple-lstm"),
    ]
    drawn = dict(figures(by_experiment(runs)))
    assert {number: len(figure.axes) for number, figure in drawn.items()} == {1: 1, 4: 2, 7: 1}
    real, stand_in = drawn[4].axes
    assert stand_in.get_title() == "stand-in: Fashion-MNIST, 5 × 5\nViT"
    assert [axes.texts[0].get_text() for axes in drawn[4].axes] == ["1 seed", "1 seed; every=10"]
    lines = {line.get_label(): list(line.get_ydata()) for line in real.lines}
    assert lines["alternative gradient"] == pytest.approx([1, 1])
    assert lines["training gradient"] == pytest.approx([-1, -1])
    paths = {line.get_label(): line.get_xydata().tolist() for line in drawn[1].axes[0].lines}
    assert paths["trained on the training data"] == [[4, 4], [1, 7]]
    assert paths["its twin, trained on all the data"] == [[4, 4], [1, 1]]
