"""Generated tables in which the held-out rows have a known truth."""

import numpy as np
import pandas as pd

_COMBINATION = "site=s2,device=d1"

TRUTHS = {
    "neither": (_COMBINATION, "no_worse"),
    "noisier": (_COMBINATION, "did_not_help"),
    "interaction": (_COMBINATION, "helps"),
    "a site like the others": ("site=s2", "no_worse"),
    "another unit": ("site=s2", "helps"),
    "a later year": ("year>=2022", "no_worse"),
    "fewer positives": ("site=s2", "no_worse"),
    "fewer positives, and new": ("site=s2", "helps"),
}
"""Each thing that can be planted: the rows to hold out, and the finding that is right."""


def tasks_of(truth):
    if "positives" in truth:
        return ["classification"]
    return ["regression", "classification"]


def table(truth, task, seed, rows=6000, noise=0.5):
    """Generate a table with one of ``TRUTHS`` planted in its held-out rows.

    A row's score is a smooth function of four numbers, plus an effect per device and, where a
    combination is held out, per site. For a classification, the target is whether it is high.

    - "noisier" triples the noise, and "interaction" reverses the effect of x0.
    - "another unit" gives x0 times 10 plus 32.
    - "fewer positives" keeps a third of the positives, of 14%. "and new" reverses x0 too.
    """
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 4))
    site = rng.integers(4, size=rows)
    device = rng.integers(3, size=rows)
    is_combination = TRUTHS[truth][0] == _COMBINATION
    is_held_out = (site == 2) & ((device == 1) | (not is_combination))
    score = x[:, 0] - 0.7 * x[:, 1] + np.sin(2 * x[:, 2]) + 0.5 * x[:, 1] * x[:, 3]
    score += is_combination * rng.normal(scale=0.3, size=4)[site]
    score += rng.normal(scale=0.3, size=3)[device]
    if truth in ("interaction", "fewer positives, and new"):
        score -= 2 * x[:, 0] * is_held_out
    noise_per_row = np.where(is_held_out & (truth == "noisier"), 3 * noise, noise)
    score += noise_per_row * rng.normal(size=rows)
    if truth == "another unit":
        x[is_held_out, 0] = 10 * x[is_held_out, 0] + 32

    columns = {f"x{k}": x[:, k].round(4) for k in range(4)}
    columns |= {"site": [f"s{k}" for k in site], "device": [f"d{k}" for k in device]}
    if truth == "a later year":
        days = np.datetime64("2019-01-01") + rng.integers(4 * 365, size=rows)
        columns |= {
            "day": days.astype(str),
            "year": days.astype("datetime64[Y]").astype(int) + 1970,
        }
    is_positive = score > (np.quantile(score, 0.86) if "positives" in truth else 0)
    target = score.round(4) if task == "regression" else np.where(is_positive, "yes", "no")
    is_dropped = ("positives" in truth) & is_held_out & is_positive & (rng.random(rows) < 2 / 3)
    return pd.DataFrame(columns | {"y": target})[~is_dropped]
