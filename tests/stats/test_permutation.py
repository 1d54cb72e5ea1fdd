"""The permutation test, against brute force and on shifts that are known."""

import itertools

import numpy as np
import pytest
from scipy.stats import rankdata

from gradgap._evidence import Contrast
from gradgap._stats.permutation import layer_p_value, outcome

# Per labelling, which of the 16 chunks it calls held-out. The true labelling is first.
HELD_OUT = np.array(
    [[chunk in chosen for chunk in range(16)] for chosen in itertools.combinations(range(16), 8)]
)


def contrast(vectors, losses):
    return Contrast(vectors @ vectors.T, np.asarray(losses, dtype=float), rows=8)


def brute_force(probes):
    """The test as docs/research/methods.md states it, on the vectors themselves."""
    units = np.hstack([v / np.linalg.norm(v, axis=1, keepdims=True) for v, _ in probes])
    losses = sum(loss / np.abs(loss).mean() for _, loss in probes)
    first, second = HELD_OUT @ units, ~HELD_OUT @ units
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    direction = np.round((first * second).sum(axis=1) / norms, 12)
    loss = (~HELD_OUT @ losses - HELD_OUT @ losses) / 8
    best = np.minimum(rankdata(direction, "max"), rankdata(loss, "max"))
    return np.mean(best <= best[0])


@pytest.mark.parametrize(("seed", "count"), [(0, 1), (1, 1), (2, 3)])
def test_the_p_value_equals_brute_force(seed, count):
    rng = np.random.default_rng(seed)
    shift = np.repeat([0.3, 0], 8)
    probes = [
        (
            10.0**i * (rng.standard_normal((16, 5)) + shift[:, None]),
            10.0**i * (rng.random(16) + shift / 3),
        )
        for i in range(count)
    ]
    assert outcome([contrast(*probe) for probe in probes]).p_value == brute_force(probes)


@pytest.mark.parametrize(
    ("turn", "harder", "fired"),
    [
        (0, 0, ()),
        (2, 0, ("direction",)),
        (0, 2, ("loss",)),
        (2, 2, ("direction", "loss")),
        (0, -2, ()),
    ],
)
def test_each_statistic_finds_its_own_kind_of_shift(turn, harder, fired):
    rng = np.random.default_rng(3)
    vectors, losses = 1 + rng.standard_normal((16, 20)), 3 + rng.random(16)
    vectors[:8] -= turn
    losses[:8] += harder
    result = outcome([contrast(vectors, losses)])
    assert result.fired == fired
    assert (result.verdict == "systematic") == (result.p_value <= 0.05) == bool(fired)


@pytest.mark.parametrize("value", [0.0, 0.1])
def test_chunks_that_are_all_alike_are_ties(value):
    assert outcome([contrast(np.full((16, 3), value), np.full(16, value))]).p_value == 1


def test_a_layers_p_value_is_the_share_of_labellings_whose_sides_agree_no_more():
    chunks = np.random.default_rng(0).normal(size=(16, 3)) + np.repeat([0.5, 0], 8)[:, None]
    unit = chunks / np.linalg.norm(chunks, axis=1, keepdims=True)
    sides = HELD_OUT @ unit
    products = (sides * (unit.sum(axis=0) - sides)).sum(axis=1)
    expected = np.mean(products <= products[0] + 1e-9)
    assert layer_p_value([chunks @ chunks.T]) == pytest.approx(expected)


def test_one_side_of_zero_gradients_has_a_cosine_of_zero_which_is_extreme_here():
    vectors = np.vstack([np.zeros((8, 3)), np.ones((8, 3))])
    assert outcome([contrast(vectors, np.ones(16))]).p_value == 2 / 12870


def test_probes_that_share_rows_raise_no_more_false_alarms_than_one():
    rng, alarms = np.random.default_rng(4), []
    for _ in range(300):
        vectors, losses = 0.3 + rng.standard_normal((16, 10)), rng.exponential(size=16)
        probes = [contrast(vectors + 0.3 * rng.standard_normal((16, 10)), losses) for _ in range(5)]
        alarms.append(outcome(probes).verdict == "systematic")
    assert 0.02 <= np.mean(alarms) <= 0.08
