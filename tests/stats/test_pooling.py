"""Pooling several probes, and the windows of a run's curves."""

import numpy as np
import pytest

from gradgap._stats import estimates, windows
from gradgap._stats.pooling import pool

from samples import evidence_of

ROWS = {"train": 1000, "held_out": 500}


def probes(count, rng):
    """Chunks of per-row gradients, whose size changes a hundredfold between probes."""
    return [
        {name: 100 ** rng.random() * (0.3 + rng.standard_normal((8, 4, 6))) for name in ROWS}
        for _ in range(count)
    ]


def test_pooling_equals_one_probe_of_the_scaled_gradients_laid_end_to_end():
    drawn = probes(10, np.random.default_rng(0))

    def scaled(chunks):
        return chunks / np.sqrt((chunks.sum(axis=1) ** 2).sum(axis=1).mean())

    joined = {name: np.concatenate([scaled(p[name]) for p in drawn], axis=2) for name in ROWS}
    expected = estimates.cosines(evidence_of(joined, ROWS))[0]
    pooled = estimates.cosines(pool([evidence_of(p, ROWS) for p in drawn]))[0]
    assert expected.resolved
    assert vars(pooled) == pytest.approx(vars(expected))


@pytest.mark.parametrize(("count", "width"), [(1, 1), (2, 1), (9, 3), (60, 10), (1000, 50)])
def test_windows_run_from_the_first_probe_to_the_last_ones(count, width):
    evidence = [evidence_of(p, ROWS) for p in probes(count, np.random.default_rng(1))]
    found = windows(range(0, 5 * count, 5), evidence)
    steps = [window.step for window in found]
    assert steps == sorted(set(steps))
    assert len(steps) <= 250
    assert (found[0].step, found[0].cosine.value) == (
        0,
        pytest.approx(estimates.cosines(evidence[0])[0].value),
    )
    assert (found[-1].probes, found[-1].step) == (width, 5 * (count - (width + 1) / 2))
    assert found[-1].cosine == estimates.cosines(pool(evidence[-width:]))[0]
