"""Combines the stored runs of an experiment: over seeds, and against a random split."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import numpy as np

from gradgap._evidence import Floats
from gradgap._paper.experiments.recipes import BY_NAME, Recipe
from gradgap._paper.experiments.summary import Summary

_STEPS_PER_POINT = 50
"""The steps that the paper averages into one point of a curve."""

_SCORED_PARTS = ("held_out", "control")


@dataclass(frozen=True)
class ExperimentRuns:
    """All stored runs of one recipe."""

    recipe: Recipe
    runs: dict[str, list[Summary]]
    """For each split that was run, a summary per seed."""

    @property
    def all_runs(self) -> list[Summary]:
        return [run for runs in self.runs.values() for run in runs]

    @property
    def departures(self) -> dict[str, Any]:
        """The values in which the runs' setting differs from the paper's, other than its length."""
        setting = self.all_runs[0].setting
        papers = self.recipe.setting("paper", {})
        departures = setting.differences(papers, essential=True)
        if setting.every != papers.every:
            departures["every"] = setting.every
        return departures

    def to_dict(self) -> dict[str, Any]:
        """Return the numbers that ``--json`` prints and that the tables are made from."""
        return {
            "name": self.recipe.name,
            "figure": self.recipe.figure,
            "departures": self.departures,
            "splits": {split: _over_seeds(runs) for split, runs in self.runs.items()},
            "against_random": self._against_random(),
        }

    def _against_random(self) -> dict[str, Any] | None:
        """Compare both splits' gaps at the steps that every run probed, if they are comparable."""
        if len(self.runs) < 2:
            return None
        runs = self.all_runs
        if any(run.setting.differences(runs[0].setting, essential=True) for run in runs):
            return None
        steps = _shared_values([run.curves["step"] for run in runs])
        if len(steps) < 2:
            return None
        last_quarter = steps[steps > 0.75 * steps[-1]]
        return {
            "steps": int(steps[-1]),
            "probes": len(steps),
            "whole": self._median_gaps(steps),
            "late": self._median_gaps(last_quarter),
        }

    def _median_gaps(self, steps: Floats) -> dict[str, float | None]:
        paper = _median_gap(self.runs["paper"], steps)
        random = _median_gap(self.runs["random"], steps)
        share = random / paper if 0 < paper < np.inf else None
        return {"paper": paper, "random": random, "share": share}


def by_experiment(summaries: Iterable[Summary]) -> list[ExperimentRuns]:
    """Sort summaries into their experiments, which come in the paper's order."""
    runs: dict[str, dict[str, list[Summary]]] = defaultdict(dict)
    for summary in sorted(summaries, key=lambda each: (each.split, each.seed)):
        runs[summary.recipe.name].setdefault(summary.split, []).append(summary)
    return [ExperimentRuns(recipe, runs[name]) for name, recipe in BY_NAME.items() if name in runs]


def paper_curve(runs: Sequence[Summary], name: str) -> tuple[Floats, Floats, Floats]:
    """Return the steps of the curve ``name``, and its mean and standard deviation over seeds.

    As in the paper's footnote 3, each seed is averaged over every 50 steps, and then put on the
    scale sign(x)·ln(|x| + 1). The curve has a point wherever every seed has one.
    """
    windows = _shared_values([_window_of_each_probe(run) for run in runs])
    steps = np.array([_window_means(run, "step", windows) for run in runs])
    with np.errstate(invalid="ignore"):  # an infinite UDDR leaves a hole in the curve
        means = np.array([_window_means(run, name, windows) for run in runs])
        scaled = np.sign(means) * np.log1p(np.abs(means))
        return steps.mean(axis=0), scaled.mean(axis=0), scaled.std(axis=0)


def _window_of_each_probe(run: Summary) -> Floats:
    """Steps 0 to 50 are window 0, steps 51 to 100 are window 1, and so on."""
    windows: Floats = (np.maximum(run.curves["step"], 1) - 1) // _STEPS_PER_POINT
    return windows


def _window_means(run: Summary, name: str, windows: Floats) -> list[float]:
    window_of_probe = _window_of_each_probe(run)
    return [run.curves[name][window_of_probe == window].mean() for window in windows]


def _shared_values(arrays: Sequence[Floats]) -> Floats:
    shared = set(arrays[0]).intersection(*arrays[1:])
    return np.array(sorted(shared))


def _over_seeds(runs: Sequence[Summary]) -> dict[str, Any]:
    def all_probes(name: str) -> Floats:
        return np.concatenate([run.curves[name] for run in runs])

    gaps = all_probes("gap")
    optimizer_gaps = all_probes("optimizer_gap")
    notes = [note for run in runs for note in run.notes]

    accuracy: dict[str, float | None] = dict.fromkeys(_SCORED_PARTS)
    label_accuracy: dict[str, float | None] = dict.fromkeys(_SCORED_PARTS)
    # A model whose last probe failed has diverged, and its predictions mean nothing.
    if all(run.steps in run.curves["step"] for run in runs):
        for part in _SCORED_PARTS:
            accuracy[part] = fmean(run.accuracy[part] for run in runs)
            label_accuracy[part] = fmean(run.label_accuracy[part] for run in runs)

    return {
        "seeds": [run.seed for run in runs],
        "setting": asdict(runs[0].setting),
        "steps": min(run.steps for run in runs),
        "accuracy": accuracy,
        "label_accuracy": label_accuracy,
        "systematic": sum(run.systematic for run in runs),
        "cosine": {part: _mean_cosine(runs, part) for part in _SCORED_PARTS},
        "median_gap": float(np.median(gaps)) if len(gaps) else None,
        "probes": len(gaps),
        "failed_probes": sum(run.failed_probes for run in runs),
        "cases": _counts(all_probes("case"), range(1, 6)),
        "optimizer": {
            "conditions": _counts(all_probes("optimizer_condition"), range(1, 4)),
            "negative_gap": int((optimizer_gaps < 0).sum()),
            "no_gap": int(np.isnan(optimizer_gaps).sum()),
        },
        "notes": list(dict.fromkeys(notes)),
    }


def _mean_cosine(runs: Sequence[Summary], part: str) -> float | None:
    """Return the mean over seeds, or None if one seed's cosine is not resolved."""
    cosines = []
    for run in runs:
        cosine = run.cosines[part]
        if cosine is None:
            return None
        cosines.append(cosine)
    return fmean(cosines)


def _counts(values: Floats, choices: range) -> dict[str, int]:
    return {str(choice): int((values == choice).sum()) for choice in choices}


def _median_gap(runs: Sequence[Summary], steps: Floats) -> float:
    gaps = [run.curves["gap"][np.isin(run.curves["step"], steps)] for run in runs]
    return float(np.median(np.concatenate(gaps)))
