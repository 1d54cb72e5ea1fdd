"""The four bounds against the sample size, each beside the true gap of a learner that it covers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure

from gradgap._paper.experiments import drawing
from gradgap._paper.studies.bias import learners, no_data
from gradgap._paper.studies.study import Findings, Numbers, Report, Study

_TITLES = {
    "uniform": "uniform convergence",
    "stability": "stability",
    "pac_bayes": "PAC-Bayes",
    "information": "mutual information",
}
_WITH_CONFIDENCE = ("uniform", "pac_bayes")


@dataclass(frozen=True)
class Setting:
    repeats: int = 1000
    """Trials per seed and sample size."""
    sizes: tuple[int, ...] = field(default=(30, 100, 300, 1000, 3000, 10000), metadata={"least": 8})


def run(setting: Setting, seed: int, _data: None, report: Report) -> Numbers:
    rng, sizes = np.random.default_rng(seed), sorted(set(setting.sizes))
    found: Numbers = {name: [] for name in _TITLES}
    for done, n in enumerate(sizes, start=1):
        trials = [learners.trial(n, rng) for _ in range(setting.repeats)]
        for name in _TITLES:
            found[name].append({"n": n, **tally([trial[name] for trial in trials])})
        report(done / len(sizes))
    return found


def tally(trials: Sequence[learners.Trial]) -> Numbers:
    return {
        "trials": len(trials),
        "held": sum(trial.gap <= trial.bound for trial in trials),
        "bound": fmean(trial.bound for trial in trials),
        "gap": fmean(trial.gap for trial in trials),
        "squared_gap": fmean(trial.gap**2 for trial in trials),
        "largest_gap": max(trial.gap for trial in trials),
    }


def pooled(tallies: Sequence[Numbers]) -> Numbers:
    """One size's trials over all seeds, which have equally many. ``error`` is the mean gap's."""
    trials = sum(each["trials"] for each in tallies)
    bound, gap, squared = (
        fmean(t[key] for t in tallies) for key in ("bound", "gap", "squared_gap")
    )
    return {
        "n": tallies[0]["n"],
        "trials": trials,
        "held": sum(each["held"] for each in tallies),
        "bound": bound,
        "gap": gap,
        "error": math.sqrt(max(squared - gap**2, 0) / (trials - 1)) if trials > 1 else None,
        "largest_gap": max(each["largest_gap"] for each in tallies),
    }


def _sizes(seeds: Sequence[Numbers], name: str) -> list[Numbers]:
    return [pooled(tallies) for tallies in zip(*(seed[name] for seed in seeds), strict=True)]


def findings(seeds: Sequence[Numbers]) -> Findings:
    numbers, remarks = {name: _sizes(seeds, name) for name in _TITLES}, []
    table = [("bound", "rows", "value", "mean gap", "largest gap", "held in")]
    for name, sizes in numbers.items():
        confident = name in _WITH_CONFIDENCE
        for size in sizes:
            error = "" if size["error"] is None else f" ± {size['error']:.5f}"
            held = f"{size['held']:,} of {size['trials']:,}" if confident else "-"
            cells = (
                f"{size['bound']:.3g}",
                f"{size['gap']:.5f}{error}",
                f"{size['largest_gap']:.4f}",
            )
            table.append((_TITLES[name], f"{size['n']:,}", *cells, held))
        if confident:
            kept = sum(size["held"] / size["trials"] >= 1 - learners.DELTA for size in sizes)
            promise = f"holds in at least {1 - learners.DELTA:.0%} of trials"
        else:
            kept, promise = sum(s["gap"] <= s["bound"] for s in sizes), "lies above the mean gap"
        remarks.append(f"The {_TITLES[name]} bound {promise} at {kept} of {len(sizes)} sizes.")
    remarks.append(
        "A value is the bound's mean over trials, and ± is the mean gap's standard error. A bound "
        "on the mean says nothing of a single trial."
    )
    return Findings(table, remarks, numbers)


def draw(seeds: Sequence[Numbers]) -> Figure:
    figure, panels = drawing.panels(len(_TITLES), height=3.9, sharey=True)
    figure.set_figwidth(12)
    for axes, (name, title) in zip(panels, _TITLES.items(), strict=True):
        sizes, confident = _sizes(seeds, name), name in _WITH_CONFIDENCE
        n, bounds, gaps, largest = (
            [size[key] for size in sizes] for key in ("n", "bound", "gap", "largest_gap")
        )
        axes.axhline(0, color="#BBBBBB", linewidth=0.8)
        axes.plot(n, bounds, "s-", color=drawing.RED, markersize=4, label="bound")
        if confident:
            axes.plot(n, largest, "^--", color="black", linewidth=1, label="largest true gap")
        errors = [2 * (size["error"] or 0) for size in sizes]
        label = "mean true gap, ± 2 standard errors"
        axes.errorbar(n, gaps, errors, fmt="o-", color=drawing.BLUE, markersize=4, label=label)
        holds = f"with chance {1 - learners.DELTA:.0%}" if confident else "in the mean"
        axes.set(title=f"{title}\n{holds}", xlabel="training rows", xscale="log")
        axes.set_yscale("symlog", linthresh=1e-3)
    panels[0].set_ylabel("true loss − training loss (linear below 0.001)")
    drawing.legend(figure)
    return figure


STUDY = Study({"quick": Setting(repeats=20), "paper": Setting()}, no_data, run, findings, draw)
