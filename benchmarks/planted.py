"""Generated tables in which one combination of two factors has a known truth."""

import numpy as np
import pandas as pd

TRUTHS = {"neither": "no_worse", "noisier": "did_not_help", "interaction": "helps"}
"""Each effect that can be planted, and the finding that ``check`` should report for it."""

HELD_OUT = {"site": "s2", "device": "d1"}


def table(truth, task, seed, rows=6000, noise=0.5):
    """Generate a table with one of ``TRUTHS`` planted in the combination ``HELD_OUT``.

    A row's score is a smooth function of four numbers, plus an effect per level of each factor.
    "noisier" triples the noise in the held-out combination. "interaction" reverses the effect of
    x0 there. For a classification, the target is whether the score is above 0.
    """
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 4))
    site = rng.integers(4, size=rows)
    device = rng.integers(3, size=rows)
    is_held_out = (site == 2) & (device == 1)
    score = x[:, 0] - 0.7 * x[:, 1] + np.sin(2 * x[:, 2]) + 0.5 * x[:, 1] * x[:, 3]
    score += rng.normal(scale=0.3, size=4)[site] + rng.normal(scale=0.3, size=3)[device]
    if truth == "interaction":
        score -= 2 * x[:, 0] * is_held_out
    noise_per_row = np.where(is_held_out & (truth == "noisier"), 3 * noise, noise)
    score += noise_per_row * rng.normal(size=rows)
    columns = {f"x{k}": x[:, k].round(4) for k in range(4)}
    columns |= {"site": [f"s{k}" for k in site], "device": [f"d{k}" for k in device]}
    target = score.round(4) if task == "regression" else np.where(score > 0, "yes", "no")
    return pd.DataFrame(columns | {"y": target})
