"""What the runs of one experiment say together: over seeds, and against a random split."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import numpy as np

from gradgap._evidence import Floats
from gradgap._paper.experiments.recipes import BY_NAME, Recipe
from gradgap._paper.experiments.summary import Summary

SMOOTHING = 50
"""The steps that the paper averages into one point."""


@dataclass(frozen=True)
class Experiment:
    recipe: Recipe
    runs: dict[str, list[Summary]]
    """Split → a summary per seed. A split that was not run is left out."""

    @property
    def departures(self) -> dict[str, Any]:
        """Where the runs' setting is not the paper's, apart from their length, which shows."""
        setting, paper = next(iter(self.runs.values()))[0].setting, self.recipe.setting("paper", {})
        every = {} if setting.every == paper.every else {"every": setting.every}
        return setting.differences(paper, essential=True) | every

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.recipe.name,
            "figure": self.recipe.figure,
            "departures": self.departures,
            "splits": {split: _over_seeds(runs) for split, runs in self.runs.items()},
            "against_random": self._against_random(),
        }

    def _against_random(self) -> dict[str, Any] | None:
        """Median plain gaps at the steps that every run probed: all, and the last quarter."""
        runs = [run for split in self.runs.values() for run in split]
        unlike = any(run.setting.differences(runs[0].setting, essential=True) for run in runs)
        if len(self.runs) < 2 or unlike:
            return None
        shared = np.array(sorted(set.intersection(*(set(run.curves["step"]) for run in runs))))
        if len(shared) < 2:
            return None
        found: dict[str, Any] = {"steps": int(shared[-1]), "probes": len(shared)}
        for when, steps in [("whole", shared), ("late", shared[shared > 0.75 * shared[-1]])]:
            paper, random = (_median_gap(self.runs[split], steps) for split in ("paper", "random"))
            share = random / paper if 0 < paper < np.inf else None
            found[when] = {"paper": paper, "random": random, "share": share}
        return found


def experiments(summaries: Iterable[Summary]) -> list[Experiment]:
    """In the paper's order."""
    runs: dict[str, dict[str, list[Summary]]] = defaultdict(dict)
    for summary in sorted(summaries, key=lambda each: (each.split, each.seed)):
        runs[summary.recipe.name].setdefault(summary.split, []).append(summary)
    return [Experiment(recipe, runs[name]) for name, recipe in BY_NAME.items() if name in runs]


def paper_curve(runs: Sequence[Summary], name: str) -> tuple[Floats, Floats, Floats]:
    """Steps, and the mean and standard deviation over seeds, as the paper's footnote 3 has it.

    Each seed is averaged over every 50 steps, and then put on the scale sign(x)·ln(|x| + 1). The
    curve has a point wherever every seed has one.
    """
    windows = [(np.maximum(run.curves["step"], 1) - 1) // SMOOTHING for run in runs]
    shared = sorted(set.intersection(*map(set, windows)))

    def averaged(column: str) -> Floats:
        pairs = zip(runs, windows, strict=True)
        return np.array([[r.curves[column][own == w].mean() for w in shared] for r, own in pairs])

    with np.errstate(invalid="ignore"):  # an infinite UDDR leaves a hole in the curve
        means = averaged(name)
        scaled = np.sign(means) * np.log1p(np.abs(means))
        return averaged("step").mean(axis=0), scaled.mean(axis=0), scaled.std(axis=0)


def _over_seeds(runs: Sequence[Summary]) -> dict[str, Any]:
    def joined(name: str) -> Floats:
        return np.concatenate([run.curves[name] for run in runs])

    def cosine(name: str) -> float | None:
        values = [value for run in runs if (value := run.cosines[name]) is not None]
        return fmean(values) if len(values) == len(runs) else None

    def mean(scores: Iterable[float]) -> float | None:
        """A model whose last probe failed has diverged, and its predictions mean nothing."""
        return fmean(scores) if all(run.steps in run.curves["step"] for run in runs) else None

    names, gaps, conditions = ("held_out", "control"), joined("gap"), joined("optimizer_condition")
    return {
        "seeds": [run.seed for run in runs],
        "setting": asdict(runs[0].setting),
        "steps": min(run.steps for run in runs),
        "accuracy": {name: mean(run.accuracy[name] for run in runs) for name in names},
        "label_accuracy": {name: mean(run.label_accuracy[name] for run in runs) for name in names},
        "systematic": sum(run.systematic for run in runs),
        "cosine": {name: cosine(name) for name in names},
        "median_gap": float(np.median(gaps)) if len(gaps) else None,
        "probes": len(gaps),
        "failed_probes": sum(run.failed_probes for run in runs),
        "cases": {str(case): int((joined("case") == case).sum()) for case in range(1, 6)},
        "optimizer": {
            "conditions": {str(n): int((conditions == n).sum()) for n in range(1, 4)},
            "negative_gap": int((joined("optimizer_gap") < 0).sum()),
            "no_gap": int(np.isnan(joined("optimizer_gap")).sum()),
        },
        "notes": list(dict.fromkeys(note for run in runs for note in run.notes)),
    }


def _median_gap(runs: Sequence[Summary], steps: Floats) -> float:
    gaps = [run.curves["gap"][np.isin(run.curves["step"], steps)] for run in runs]
    return float(np.median(np.concatenate(gaps)))
