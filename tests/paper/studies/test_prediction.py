"""The study of predictors: its data, what it measures, and its statistics."""

import copy
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from torch.nn.functional import cross_entropy

from gradgap import GradgapError
from gradgap._paper.experiments.models.branches import shape_and_colour
from gradgap._paper.studies.prediction import STUDY, correlations, grid
from gradgap._paper.studies.prediction.analysis import HARD_SUBSET, STAGES, analyse, predictors
from gradgap._paper.studies.prediction.grid import (
    MODELS,
    Setting,
    UncolouredData,
    train_and_measure,
)

TINY = Setting(shares=1, steps=10, batch_size=16, rows=64, samples=64)


@pytest.fixture
def images():
    grey = np.random.default_rng(0).uniform(-0.4, 0.4, (2000, 3, 3)).astype(np.float32)
    grey[:, 0, 0] = -0.5
    return UncolouredData(np.arange(2000) % 10, grey)


@pytest.fixture
def labels():
    return UncolouredData(np.arange(2000) % 10, None)


def fake_seed(drop, cosine, loss_gap, verdict=lambda place: "systematic"):
    """Make up one seed's results. Model "a" has the first half of the runs, and "b" the rest."""
    runs = []
    for place, values in enumerate(zip(drop, cosine, loss_gap, strict=True)):
        probe = {
            "cosine": values[1],
            "control_cosine": 1.0,
            "resolved": [values[1] is not None, True],
            "loss_gap": values[2],
            "accuracy_gap": 0.0,
            "verdict": verdict(place),
            "fired": ["loss"] * (verdict(place) == "systematic"),
        }
        model = "ab"[2 * place // len(drop)]
        run = {"data": "d", "model": model, "seen": 0.5, "drop": values[0]}
        runs.append(run | {stage: dict(probe) for stage in STAGES})
    return {"runs": runs}


@pytest.mark.parametrize("seen", [3, 9])
def test_held_out_pairs_are_the_ones_that_training_and_the_control_lack(images, seen):
    parts = images.split(seen, 2000, np.random.default_rng(0))
    offsets = {name: set(((c - y) % 10).tolist()) for name, (_, y, c) in parts.items()}
    assert offsets["train"] == offsets["control"] == set(range(seen))
    assert offsets["held_out"] == set(range(seen, 10))


def test_branches_get_back_each_image_once_and_a_colour_that_ignores_it(images):
    parts = images.split(5, 2000, np.random.default_rng(0))
    inputs, _, colours = (torch.cat(column) for column in zip(*parts.values(), strict=True))
    shapes, tints = shape_and_colour(inputs)
    expected = np.sort(2 * images.grey.reshape(2000, -1), axis=0)
    np.testing.assert_allclose(np.sort(shapes.numpy(), axis=0), expected, atol=1e-6)
    assert len(tints.unique(dim=0)) == len(torch.cat([tints, colours[:, None]], 1).unique(dim=0))


def test_a_run_records_what_a_plain_loop_with_plain_autograd_finds(images):
    parts = images.split(3, 256, np.random.default_rng(0))
    setting = replace(TINY, steps=50, rows=256, samples=128, learning_rate=0.01)
    model = MODELS["shallow"](parts["train"][0].shape[1:])
    reference = copy.deepcopy(model)
    found = train_and_measure(model, parts, setting, np.random.default_rng(1))

    def loss(x, y, c):
        return cross_entropy(reference(x)[0], y) + cross_entropy(reference(x)[1], c)

    def accuracy(x, y, c):
        return float(
            ((reference(x)[0].argmax(1) == y) & (reference(x)[1].argmax(1) == c)).float().mean()
        )

    def cosine(name):
        g, h = (
            torch.cat(
                [p.flatten() for p in torch.autograd.grad(loss(*data), reference.parameters())]
            )
            for data in (parts["train"], parts[name])
        )
        return float(g @ h / g.norm() / h.norm())

    def drop():
        return accuracy(*parts["control"]) - accuracy(*parts["held_out"])

    optimizer = torch.optim.Adam(reference.parameters(), lr=0.01)
    for step, rows in enumerate(np.random.default_rng(1).integers(128, size=(50, 16))):
        if stage := {0: "start", 5: "early", 25: "halfway"}.get(step):
            expected = {
                "cosine": cosine("held_out"),
                "control_cosine": cosine("control"),
                "loss_gap": (loss(*parts["held_out"]) - loss(*parts["control"])).item(),
                "accuracy_gap": drop(),
            }
            assert {n: found[stage][n] for n in expected} == pytest.approx(expected, abs=1e-3)
        optimizer.zero_grad()
        loss(*(column[rows] for column in parts["train"])).backward()
        optimizer.step()
    assert found["drop"] == pytest.approx(drop(), abs=1e-4)
    assert found["drop"] > 0.05


def test_every_model_runs_on_images_and_labels_and_ends_in_a_table_and_a_figure(
    images, labels, monkeypatch
):
    monkeypatch.setattr(correlations, "_RESAMPLES", 20)
    done = []
    seed = STUDY.run(TINY, 0, {"images": images, "labels": labels}, done.append)
    assert len({(run["data"], run["model"]) for run in seed["runs"]}) == len(done) == 10
    assert done[-1] == 1
    seeds = [json.loads(json.dumps(seed, allow_nan=False))]
    found = STUDY.findings(seeds)
    json.dumps(found.numbers, allow_nan=False)
    assert {len(row) for row in found.table} == {6}
    figure = STUDY.draw(seeds)
    assert [sum(len(line.get_xdata()) for line in axes.lines) for axes in figure.axes] == [10] * 4


def test_a_seed_decides_its_runs(labels, monkeypatch):
    monkeypatch.setattr(grid, "MODELS", {"linear": MODELS["linear"]})
    first, again, other = (STUDY.run(TINY, s, {"labels": labels}, bool) for s in (0, 0, 1))
    assert first == again != other


def test_the_data_sets_are_small_images_in_range_and_labels(fashion_dir):
    data = STUDY.load(fashion_dir)
    assert data["one-hot"].grey is None
    for name, shape in {"digits": (1797, 8, 8), "fashion": (70_000, 7, 7)}.items():
        grey = data[name].grey
        assert (grey.shape, grey.dtype) == (shape, np.float32)
        assert (grey.min(), grey.max()) == pytest.approx((-0.5, 0.5), abs=0.01)


def test_rank_correlations_equal_scipys_and_those_of_residuals():
    x, y, z = np.random.default_rng(0).integers(6, size=(3, 4, 30)).astype(float)
    x = x + z
    y = y + z
    plain = correlations.spearman(x, y)
    partial = correlations.partial_spearman(x, y, z)
    for row in range(4):
        assert plain[row] == pytest.approx(stats.spearmanr(x[row], y[row]).statistic)
        a, b, c = (stats.rankdata(side[row]) for side in (x, y, z))
        left = [side - np.polyval(np.polyfit(c, side, 1), c) for side in (a, b)]
        assert partial[row] == pytest.approx(stats.pearsonr(*left).statistic)


def test_the_interval_of_the_lead_is_scipys_bootstrap_and_repeated_seeds_do_not_narrow_it():
    drop, a, b = np.random.default_rng(0).normal(size=(3, 40))
    seed = fake_seed(drop, -drop - a, drop + 2 * b)

    def lead(drop, cosine, loss_gap, axis=-1):
        drop, cosine, loss_gap = (stats.rankdata(x, axis=axis) for x in (drop, cosine, loss_gap))
        of_cosine = stats.pearsonr(cosine, drop, axis=axis).statistic
        return of_cosine - stats.pearsonr(loss_gap, drop, axis=axis).statistic

    data = drop, drop + a, drop + 2 * b
    expected = stats.bootstrap(
        data, lead, paired=True, method="percentile", n_resamples=1000, rng=0
    )
    found = analyse([seed])["looks"]["early"]
    assert found["lead"] == pytest.approx([lead(*data)])
    assert found["interval"] == pytest.approx(list(expected.confidence_interval), abs=0.05)
    assert analyse([seed, seed])["looks"]["early"]["interval"] == pytest.approx(found["interval"])


def test_an_effect_between_models_is_not_taken_for_one_within_them():
    drop = np.arange(8.0)
    found = analyse([fake_seed(drop, -np.array([3.0, 2, 1, 0, 7, 6, 5, 4]), drop)])
    assert found["looks"]["early"]["cosine"][0] > 0.5
    assert found["within"]["model: a"]["cosine"] == found["within"]["model: b"]["cosine"] == [-1]


def test_the_hard_runs_leave_out_branches_and_one_hot_labels():
    seed = fake_seed([0, 0, 1, 2, 3, 4], [1, 1, 0.1, 0.2, 0.3, 0.4], [9, 9, 1, 2, 4, 3])
    for run, model in zip(seed["runs"], ["branches", *"abcde"], strict=True):
        run["model"] = model
    seed["runs"][1]["data"] = "one-hot"
    found = analyse([seed])
    assert found["within"][HARD_SUBSET]["cosine"] == [-1]
    assert found["partial_hard"]["values"] == pytest.approx([-1])


@pytest.mark.parametrize(("sign", "word"), [(-1, "better"), (1, "worse")])
def test_the_remark_follows_the_result_either_way(sign, word):
    drop = np.arange(10.0)
    remarks = STUDY.findings([fake_seed(drop, sign * drop, sign * drop)]).remarks
    assert f"ranks the runs {word} than" in remarks[1]
    assert "neither" in STUDY.findings([fake_seed(drop, -drop, drop)]).remarks[1]


def test_a_cosine_without_a_value_is_counted_and_gets_the_median():
    seeds = [fake_seed([0.1, 0.2, 0.3, 0.4], [0.9, 0.8, 0.1, None], [1, 2, 3, 4])]
    assert predictors(seeds, "early")["cosine"][0] == pytest.approx([0.1, 0.2, 0.9, 0.2])
    found = analyse(seeds)
    assert found["unresolved"]["early"]["cosine"] == {"unresolved": 1, "undefined": 1}
    assert found["looks"]["early"]["cosine"][0] < found["resolved_only"]["cosine"][0] == 1


def test_verdicts_are_counted_on_both_sides_of_two_points():
    drop = [-0.1, 0.0, 0.019, 0.02, 0.5, 0.9, 0.9, 0.9]
    seed = fake_seed(drop, drop, drop, lambda n: "not_detected" if n in (0, 3) else "systematic")
    remark = STUDY.findings([seed]).remarks[-1]
    assert "systematic in 2 of the 3 runs" in remark
    assert "not detected in 1 of the 5 others" in remark


def test_runs_that_never_differ_give_no_correlation():
    seed = fake_seed([0.0] * 4, [None] * 4, [1, 2, 3, 4])
    found = STUDY.findings([seed])
    assert {cell for row in found.table[1:] for cell in row[1:]} == {"undefined"}
    assert "cannot be compared" in found.remarks[1]
    assert "undefined" in STUDY.draw([seed]).axes[0].get_title()


@pytest.mark.parametrize(
    "change", [{"shares": 8}, {"steps": 9}, {"rows": 31}, {"learning_rate": 0}]
)
def test_a_setting_that_cannot_run_is_refused_by_name(change):
    with pytest.raises(GradgapError, match=f"^{next(iter(change))} is"):
        replace(TINY, **change)


def test_a_run_that_diverges_says_to_lower_the_rate(labels):
    with pytest.warns(match="not finite"), pytest.raises(GradgapError, match="lower learning_rate"):
        STUDY.run(replace(TINY, learning_rate=1e30), 0, {"labels": labels}, bool)
