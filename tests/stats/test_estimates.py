"""Estimates and intervals, on populations of per-row gradients whose exact values are known."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

from gradgap._evidence import Sample
from gradgap._stats import estimates, products
from gradgap._stats.intervals import T_95, Linearized, Range, Uncertainty

from samples import draw, evidence_of


def populations(rng, signal, rows=(2000, 400), width=30):
    means = signal * rng.standard_normal((2, width))
    means[1] += means[0]
    return {
        name: mean + rng.standard_normal((size, width))
        for name, mean, size in zip(("train", "held_out"), means, rows, strict=True)
    }


def exact(population):
    g, h = (rows.mean(axis=0) for rows in population.values())
    n, m = map(len, population.values())
    everything = n * g + m * h
    along_g, along_all = g @ h / (g @ g), h @ everything / abs(g @ everything)
    return g @ h / np.sqrt((g @ g) * (h @ h)), along_g, along_all, along_all - along_g


def fitted(draws):
    return [fits.held_out for fits in estimates.fit(draws)]


def estimates_of_each(draws):
    """Per draw, the cosine, the two UDDRs and their gap."""
    return [(fit.cosine(), *fit.efficiencies()) for fit in fitted(draws)]


def all_estimates(evidence):
    return estimates_of_each([evidence])[0]


def test_the_squared_norm_is_unbiased_over_all_possible_samples():
    rows = np.random.default_rng(0).standard_normal((11, 3))
    draws = []
    for chosen in itertools.combinations(range(11), 8):
        chunks = dict.fromkeys(("train", "held_out"), rows[list(chosen), None])
        draws.append(evidence_of(chunks, dict.fromkeys(chunks, 11)))
    debiased = np.mean([fit.gg * fit.unit for fit in fitted(draws)])
    plain = np.mean([products.plain(evidence, "held_out")[0] for evidence in draws])
    truth = rows.mean(axis=0) @ rows.mean(axis=0)
    assert debiased == pytest.approx(truth, rel=1e-12)
    assert plain > 1.2 * truth


@pytest.mark.parametrize("signal", [0.0, 0.1, 1.0])
def test_the_estimated_variances_are_near_the_real_ones(signal):
    """With no signal, a plain jackknife is over twice too large."""
    rng = np.random.default_rng(1)
    population = populations(rng, signal)
    fits = fitted([draw(population, 128, rng) for _ in range(500)])
    real = np.var([np.array([fit.gg, fit.gh, fit.hh]) * fit.unit for fit in fits], axis=0)
    variances = [np.diag(fit.uncertainty.covariance)[:3] * fit.unit**2 for fit in fits]
    estimated = np.mean(variances, axis=0)
    assert (estimated / real).min() > 0.85
    assert (estimated / real).max() < 1.8


@pytest.mark.parametrize(("signal", "size"), [(1.0, 16), (0.25, 128), (0.2, 384)])
def test_resolved_intervals_cover_and_are_not_needlessly_wide(signal, size):
    rng = np.random.default_rng(2)
    population = populations(rng, signal)
    found = estimates_of_each([draw(population, size, rng) for _ in range(300)])
    for truth, column in zip(exact(population), zip(*found, strict=True), strict=True):
        resolved = [estimate for estimate in column if estimate.resolved]
        assert len(resolved) > 200
        assert np.mean([e.low <= truth <= e.high for e in resolved]) >= 0.92
        error = np.sqrt(np.mean([(e.value - truth) ** 2 for e in resolved]))
        assert np.median([e.high - e.low for e in resolved]) < 7 * error


def test_noise_is_not_resolved_and_the_suggested_samples_do():
    rng = np.random.default_rng(3)
    population = populations(rng, 0.08, rows=(8000, 8000))
    found = estimates_of_each([draw(population, 64, rng) for _ in range(40)])
    ranges = [(-1, 1), (-np.inf, np.inf), (-np.inf, np.inf), (0, np.inf)]
    for place, whole in enumerate(ranges):
        open_ones = [row[place] for row in found if not row[place].resolved]
        assert len(open_ones) > 20
        assert {(e.low, e.high) for e in open_ones} == {whole}
        again = estimates_of_each([draw(population, e.samples_needed, rng) for e in open_ones[:20]])
        assert np.mean([row[place].resolved for row in again]) > 0.75


def test_an_estimate_clipped_to_its_range_keeps_a_width():
    rng = np.random.default_rng(4)
    rows = 0.5 + rng.standard_normal((4000, 30))
    found = estimates_of_each([draw({"train": rows, "held_out": rows}, 64, rng) for _ in range(60)])
    assert any(cosine.value == 1 for cosine, *_ in found)
    assert any(gap.value == 0 for *_, gap in found)
    for cosine, *_, gap in found:
        assert -1 <= cosine.low < cosine.high <= 1
        assert 0 <= gap.low < gap.high


@pytest.mark.parametrize("scale", [1e-120, 1e120])
def test_the_size_of_the_gradients_does_not_matter(scale):
    rng = np.random.default_rng(5)
    evidence = draw(populations(rng, 1.0), 64, rng)
    scaled = replace(evidence, gram=evidence.gram * scale**2)
    for before, after in zip(all_estimates(evidence), all_estimates(scaled), strict=True):
        assert vars(after) == pytest.approx(vars(before))


@pytest.mark.parametrize("name", ["train", "held_out"])
def test_a_sample_of_zero_gradients_is_not_taken_for_certainty(name):
    rng = np.random.default_rng(6)
    population = populations(rng, 1.0) | {name: np.zeros((2000, 30))}
    assert not any(estimate.resolved for estimate in all_estimates(draw(population, 64, rng)))


def with_tokens_in_one_chunk(evidence):
    only_first = np.eye(8)[0]
    kept = np.concatenate([np.ones(8), only_first])
    held_out = replace(evidence.samples["held_out"], counts=5 * only_first)
    return replace(
        evidence,
        gram=evidence.gram * np.outer(kept, kept),
        samples={**evidence.samples, "held_out": held_out},
    )


def test_tokens_in_one_chunk_alone_give_no_error_bar():
    rng = np.random.default_rng(7)
    evidence = with_tokens_in_one_chunk(draw(populations(rng, 1.0), 64, rng))
    assert not any(estimate.resolved for estimate in all_estimates(evidence))


def test_evidence_that_is_fitted_together_gets_exactly_what_it_gets_alone():
    rng = np.random.default_rng(8)
    population = populations(rng, 1.0)
    draws = [
        draw(population, 64, rng),
        with_tokens_in_one_chunk(draw(population, 64, rng)),
        draw(populations(rng, 1e30, rows=(64, 64)), 64, rng),
        draw(population | {"train": np.zeros((2000, 30))}, 16, rng),
        replace(draw(population, 128, rng), sketch=256),
    ]
    together = estimates_of_each(draws)
    assert together == [all_estimates(evidence) for evidence in draws]
    assert [cosine.resolved for cosine, *_ in together] == [True, False, True, False, True]


def test_fiellers_interval_ends_where_a_t_test_starts_to_reject():
    assert pytest.approx(stats.t.ppf(0.975, 7), rel=1e-12) == T_95
    matrix, (first, second) = np.array([[0.3, 0.05], [0.05, 0.1]]), np.eye(2)
    uncertainty = Uncertainty(matrix, [Sample(100, *[np.ones(8)] * 3)])
    found = uncertainty.ratio(
        Linearized(3.0, first), Linearized(2.0, second), Range(-np.inf, np.inf)
    )

    def excess(ratio):
        weights = np.array([1, -ratio])
        return abs(3 - 2 * ratio) / np.sqrt(weights @ matrix @ weights) - T_95

    ends = optimize.brentq(excess, -50, 1.5), optimize.brentq(excess, 1.5, 50)
    assert (found.value, found.low, found.high) == pytest.approx((1.5, *ends))
