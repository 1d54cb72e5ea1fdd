"""The studies of implicit bias, each against an oracle that shares no code with it."""

import json
from itertools import product

import numpy as np
import pytest
import torch
from scipy import sparse, stats
from sklearn.linear_model import LogisticRegression

from gradgap._paper.studies.bias import blind_spot, bounds, learners, max_margin, min_norm
from gradgap._paper.studies.bias.learners import PROBABILITIES, ROWS, BoundAndGap


def run_seeds(module, setting, count=2):
    """Run a study for some seeds, and return their results as they read back from JSON."""
    found = []
    for seed in range(100, 100 + count):
        torch.manual_seed(seed)
        numbers = module.run(setting, seed, None, lambda _share: None)
        found.append(json.loads(json.dumps(numbers, allow_nan=False)))
    return found


@pytest.fixture
def rng():
    return np.random.default_rng(100)


def test_every_fit_is_exact_and_each_is_what_its_name_says(rng):
    x = rng.normal(size=(10, 20))
    y = rng.normal(size=10)
    fits = min_norm.exact_fits(x, y, rng)
    for weights in fits.values():
        assert x @ weights == pytest.approx(y, abs=1e-9)
    assert fits["zero"] == pytest.approx(np.linalg.pinv(x) @ y, abs=1e-9)
    assert min(fits, key=lambda name: np.linalg.norm(fits[name])) == "zero"
    assert min(fits, key=lambda name: np.abs(fits[name]).sum()) == "least_l1"
    assert np.count_nonzero(fits["basic"]) == np.count_nonzero(fits["least_l1"]) == 10


def test_the_convergence_is_that_of_a_problem_worked_by_hand():
    # Singular values 2 and 1: the first step settles one weight, and the other's error is 0.75ᵗ.
    found = min_norm.measure_convergence(
        np.array([[2.0, 0, 0], [0, 1, 0]]), np.array([20, 1]), with_curve=True
    )
    assert (found["rate"], found["predicted_rate"]) == pytest.approx((0.75, 0.75))
    assert (found["steps"], found["allowed_steps"]) == (65, 73)
    assert found["curve"][:3] == [[0, 10.05], [1, 0.75], [2, 0.5625]]


def test_the_min_norm_fit_wins_unless_the_truth_is_sparse():
    numbers = min_norm.findings(run_seeds(min_norm, min_norm.Setting(repeats=3))).numbers
    for truth, best in (("dense", "zero"), ("sparse", "least_l1")):
        assert min(numbers[truth], key=lambda name: numbers[truth][name]["test"]) == best
    # Half of the truth lies outside the rows' span, and the noise counts twice.
    assert numbers["dense"]["zero"]["test"] == pytest.approx(0.52, abs=0.08)
    assert numbers["in_time"] == numbers["descents"] == 6
    assert numbers["from_pinv"] < 1e-8


def test_the_shortfall_is_from_the_widest_margin_of_any_angle():
    seeds = run_seeds(max_margin, max_margin.Setting(steps=2000), count=1)
    plane = seeds[0]["problems"][0]
    signed = np.array(plane["x"]) * np.array(plane["y"])[:, None]
    angles = np.linspace(0, 2 * np.pi, 100_000)
    widest = (signed @ [np.cos(angles), np.sin(angles)]).min(axis=0).max()
    plain, normalised, *_ = max_margin.findings(seeds).numbers["turns"]
    for descent in (plain, normalised):
        last = np.array(plane[descent["descent"]]["path"][-1])
        margin = (signed @ last).min() / np.linalg.norm(last)
        assert descent["shortfalls"][-1] == pytest.approx(1 - margin / widest, abs=1e-3)
    assert normalised["shortfalls"][-1] < plain["shortfalls"][-1] / 3


def test_the_rows_and_losses_meet_the_assumptions_of_the_bounds(rng):
    assert PROBABILITIES.sum() == pytest.approx(1)
    assert np.linalg.norm(ROWS, axis=1).max() == pytest.approx(1)
    direction = rng.normal(size=6)
    direction /= np.linalg.norm(direction)
    losses = learners.losses(9 * direction, direction)
    for name in ("uniform", "pac_bayes", "information"):
        assert 0 <= losses[name].min() < losses[name].max() <= 1
    # Longer weights are brought back into the class.
    assert losses["uniform"] == pytest.approx(np.clip(1 - 4 * ROWS @ direction, 0, 1))


def test_logistic_regression_finds_the_minimum_that_scikit_learn_does(rng):
    places = rng.choice(len(ROWS), 60, p=PROBABILITIES)
    labels = np.resize([1, -1], 60)
    oracle = LogisticRegression(C=1 / (2 * learners.ALPHA * 60), fit_intercept=False, tol=1e-10)
    oracle.fit(ROWS[places] * labels[:, None], labels)
    found = learners.logistic_regression(np.bincount(places, minlength=len(ROWS)) / 60)
    assert found == pytest.approx(oracle.coef_[0], abs=1e-5)


def test_the_randomised_loss_is_the_error_rate_of_drawn_weights(rng):
    weights = rng.normal(size=6)
    drawn = rng.normal(weights, learners.POSTERIOR_STD, size=(40_000, 6))
    wrong = (drawn @ ROWS[::100].T < 0).mean(axis=0)
    assert learners.losses(weights, weights)["pac_bayes"][::100] == pytest.approx(wrong, abs=0.012)


def test_the_complexity_is_just_above_the_exact_one_of_the_scaled_scores(rng):
    places = rng.choice(len(ROWS), 12, p=PROBABILITIES)
    sums = np.array(list(product([-1, 1], repeat=12))) @ ROWS[places]
    exact = np.linalg.norm(sums, axis=1).mean() / (learners.MARGIN * 12)
    assert (
        exact
        < learners.rademacher_complexity(np.bincount(places, minlength=len(ROWS)) / 12, 12)
        < 1.1 * exact
    )


@pytest.mark.parametrize(("n", "slack"), [(2, 1.5), (30, 1.001)])
def test_the_information_is_at_least_the_integrated_one(n, slack):
    # Features are independent and alike. Each is -2, -1, 1 or 2 times a unit.
    chances = np.polynomial.polynomial.polypow([0.1, 0.2, 0, 0.4, 0.3], n)
    means = np.arange(-2 * n, 2 * n + 1) / (2 * np.sqrt(6) * n)
    grid, step = np.linspace(-1, 1, 2001, retstep=True)
    density = stats.norm.pdf(grid[:, None], means, learners.NOISE_STD) @ chances
    exact = 6 * (
        -(density * np.log(density)).sum() * step - stats.norm(0, learners.NOISE_STD).entropy()
    )
    assert exact < learners.mutual_information(n) < slack * exact


def test_seeds_pool_as_their_trials_would(rng):
    gaps = rng.normal(size=(3, 20))
    summaries = [
        {"n": 8, **bounds.summarise_trials([BoundAndGap(0.5, gap) for gap in own])} for own in gaps
    ]
    expected = {"n": 8, "trials": 60, "held": (gaps <= 0.5).sum(), "bound": 0.5}
    expected |= {"gap": gaps.mean(), "error": stats.sem(gaps.ravel()), "largest_gap": gaps.max()}
    assert bounds.pool_seeds(summaries) == pytest.approx(expected)


def test_each_bound_lies_above_a_gap_that_is_really_there():
    seeds = run_seeds(bounds, bounds.Setting(repeats=50, sizes=(30, 10_000)))
    for name, (small, large) in bounds.findings(seeds).numbers.items():
        assert 4 * small["error"] < small["gap"] < small["bound"], name
        assert large["gap"] < large["bound"] < 0.5, name


def test_a_bound_that_fails_is_reported(monkeypatch):
    monkeypatch.setattr(learners.implicit_bias, "pac_bayes_bound", lambda *_, **__: 0.0)
    monkeypatch.setattr(learners.implicit_bias, "stability_bound", lambda **_: 0.0)
    remarks = bounds.findings(run_seeds(bounds, bounds.Setting(repeats=20, sizes=(100,)))).remarks
    assert ["0 of 1" in remark for remark in remarks[:4]] == [False, True, True, False]


@pytest.mark.parametrize("parts", blind_spot.PART_COUNTS)
def test_the_blind_pairs_are_those_between_the_parts_of_the_graph(parts, rng):
    seen = blind_spot.draw_seen_pairs(parts, rng)
    first, second = np.array(seen).T
    graph = sparse.coo_matrix((np.ones(len(seen)), (first, 12 + second)), shape=(24, 24))
    count, part_of = sparse.csgraph.connected_components(graph, directed=False)
    assert (count, len(set(seen))) == (parts, 30)
    torch.manual_seed(100)
    found = blind_spot.train_on_pairs(seen, 1500)
    between = np.array([part_of[p // 12] != part_of[12 + p % 12] for p in found["places"]])
    assert found["shares"] == pytest.approx(between * parts / 24, rel=1e-3)
    assert (np.array(found["errors"]) > blind_spot.MAX_ERROR).tolist() == between.tolist()
    assert (found["blind_spot"] > 0) == (parts > 1)


def test_descent_that_stops_early_fails_on_pairs_that_are_not_named():
    seeds = run_seeds(blind_spot, blind_spot.Setting(repeats=1, steps=5), count=1)
    whole = blind_spot.findings(seeds).numbers["all"]
    assert (whole["named"], whole["others_failed"]) == (72 + 96 + 108, 114 + 42 + 18 + 6)


@pytest.mark.parametrize(
    ("module", "least"),
    [
        (min_norm, {"repeats": 1, "rows": 5, "noise": 0}),
        (max_margin, {"steps": 1, "rows": 2}),
        (bounds, {"repeats": 1, "sizes": (8,)}),
        (blind_spot, {"repeats": 1, "steps": 1}),
    ],
)
def test_the_least_setting_gives_a_table_and_a_figure(module, least):
    seeds = run_seeds(module, module.Setting(**least), count=1)
    assert len({len(row) for row in module.findings(seeds).table}) == 1
    assert module.draw(seeds).axes
