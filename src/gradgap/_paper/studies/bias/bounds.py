"""Do the four generalisation bounds lie above the true gap, at every sample size?

Each bound is compared with the gap of a learner that it covers. ``learners`` defines those.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure

from gradgap._paper.experiments import drawing
from gradgap._paper.studies.bias import learners
from gradgap._paper.studies.study import Findings, Numbers, OnProgress, Study, no_data, pluck

_TITLES = {
    "uniform": "uniform convergence",
    "stability": "stability",
    "pac_bayes": "PAC-Bayes",
    "information": "mutual information",
}
_HIGH_PROBABILITY = ("uniform", "pac_bayes")
"""These bounds hold for most samples. The other two bound only the mean gap."""
_CONFIDENCE = 1 - learners.DELTA


@dataclass(frozen=True)
class Setting:
    """The options of this study."""

    repeats: int = 1000
    """The number of trials per seed and sample size."""
    sizes: tuple[int, ...] = field(default=(30, 100, 300, 1000, 3000, 10000), metadata={"least": 8})


def run(setting: Setting, seed: int, _data: None, on_progress: OnProgress) -> Numbers:
    rng = np.random.default_rng(seed)
    sizes = sorted(set(setting.sizes))
    results: Numbers = {name: [] for name in _TITLES}
    for done, n in enumerate(sizes, start=1):
        trials = [learners.run_trial(n, rng) for _ in range(setting.repeats)]
        for name in _TITLES:
            results[name].append({"n": n, **summarise_trials(pluck(trials, name))})
        on_progress(done / len(sizes))
    return results


def summarise_trials(trials: Sequence[learners.BoundAndGap]) -> Numbers:
    """Reduce one seed's trials to the counts and means that ``pool_seeds`` needs."""
    return {
        "trials": len(trials),
        "held": sum(trial.gap <= trial.bound for trial in trials),
        "bound": fmean(trial.bound for trial in trials),
        "gap": fmean(trial.gap for trial in trials),
        "squared_gap": fmean(trial.gap**2 for trial in trials),
        "largest_gap": max(trial.gap for trial in trials),
    }


def pool_seeds(summaries: Sequence[Numbers]) -> Numbers:
    """Pool the seeds' summaries of one bound and sample size, which have equally many trials."""
    trials = sum(pluck(summaries, "trials"))
    gap = fmean(pluck(summaries, "gap"))
    standard_error = None
    if trials > 1:
        variance = max(fmean(pluck(summaries, "squared_gap")) - gap**2, 0)
        standard_error = math.sqrt(variance / (trials - 1))
    return {
        "n": summaries[0]["n"],
        "trials": trials,
        "held": sum(pluck(summaries, "held")),
        "bound": fmean(pluck(summaries, "bound")),
        "gap": gap,
        "error": standard_error,
        "largest_gap": max(pluck(summaries, "largest_gap")),
    }


def _pooled_per_size(seeds: Sequence[Numbers], name: str) -> list[Numbers]:
    return [pool_seeds(summaries) for summaries in zip(*pluck(seeds, name), strict=True)]


def findings(seeds: Sequence[Numbers]) -> Findings:
    numbers = {name: _pooled_per_size(seeds, name) for name in _TITLES}
    table = [["bound", "rows", "value", "mean gap", "largest gap", "held in"]]
    remarks = []
    for name, sizes in numbers.items():
        table += [_table_row(name, size) for size in sizes]
        remarks.append(_describe_bound(name, sizes))
    remarks.append(
        "A value is the bound's mean over trials, and ± is the mean gap's standard error. A bound "
        "on the mean says nothing of a single trial."
    )
    return Findings(table, remarks, numbers)


def _table_row(name: str, size: Numbers) -> list[str]:
    mean_gap = f"{size['gap']:.5f}"
    if size["error"] is not None:
        mean_gap += f" ± {size['error']:.5f}"
    held = "-"
    if name in _HIGH_PROBABILITY:
        held = f"{size['held']:,} of {size['trials']:,}"
    bound = f"{size['bound']:.3g}"
    return [_TITLES[name], f"{size['n']:,}", bound, mean_gap, f"{size['largest_gap']:.4f}", held]


def _describe_bound(name: str, sizes: Sequence[Numbers]) -> str:
    if name in _HIGH_PROBABILITY:
        claim = f"holds in at least {_CONFIDENCE:.0%} of trials"
        n_true = sum(size["held"] / size["trials"] >= _CONFIDENCE for size in sizes)
    else:
        claim = "lies above the mean gap"
        n_true = sum(size["gap"] <= size["bound"] for size in sizes)
    return f"The {_TITLES[name]} bound {claim} at {n_true} of {len(sizes)} sizes."


def draw(seeds: Sequence[Numbers]) -> Figure:
    figure, panels = drawing.panels(len(_TITLES), height=3.9, sharey=True)
    figure.set_figwidth(12)
    for axes, (name, title) in zip(panels, _TITLES.items(), strict=True):
        sizes = _pooled_per_size(seeds, name)
        n = pluck(sizes, "n")
        axes.axhline(0, color="#BBBBBB", linewidth=0.8)
        axes.plot(n, pluck(sizes, "bound"), "s-", color=drawing.RED, markersize=4, label="bound")
        subtitle = "in the mean"
        if name in _HIGH_PROBABILITY:
            subtitle = f"with chance {_CONFIDENCE:.0%}"
            largest = pluck(sizes, "largest_gap")
            axes.plot(n, largest, "^--", color="black", linewidth=1, label="largest true gap")
        axes.errorbar(
            n,
            pluck(sizes, "gap"),
            [2 * (size["error"] or 0) for size in sizes],
            fmt="o-",
            color=drawing.BLUE,
            markersize=4,
            label="mean true gap, ± 2 standard errors",
        )
        axes.set(title=f"{title}\n{subtitle}", xlabel="training rows", xscale="log")
        axes.set_yscale("symlog", linthresh=1e-3)
    panels[0].set_ylabel("true loss − training loss (linear below 0.001)")
    drawing.legend(figure)
    return figure


STUDY = Study(
    settings={"quick": Setting(repeats=20), "paper": Setting()},
    load=no_data,
    run=run,
    findings=findings,
    draw=draw,
)
