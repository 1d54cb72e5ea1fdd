"""With nothing wrong, how often does ``diagnose`` name a slice, a harmful source or a remedy?"""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from matplotlib.figure import Figure
from scipy.stats import binomtest, ttest_ind
from torch.nn.functional import cross_entropy

from gradgap._paper.studies.diagnosis import tasks
from gradgap._paper.studies.diagnosis.dots import dots
from gradgap._paper.studies.study import (
    Findings,
    Numbers,
    OnProgress,
    Study,
    gather,
    pluck,
    rounded,
)
from gradgap._paper.studies.training import Labelled
from gradgap._paper.studies.where import images


@dataclass(frozen=True)
class Setting(tasks.Sizes):
    """The options of this study."""

    repeats: int = 12
    """The runs in one seed."""


_ALARMS = {
    "worse": "a finding of worse",
    "slice": "a slice",
    "source": "a harmful source",
    "best": "a best remedy",
    "by_loss": "the loss: a class above the control's mean",
}


def run(setting: Setting, _seed: int, data: Labelled, on_progress: OnProgress) -> Numbers:
    runs = []
    for number in range(setting.repeats):
        on_progress(number / setting.repeats)
        task = tasks.no_shift(data, setting.rows)
        count = len(task.held_out.labels)
        # The class is a trap: some classes are hard, but no harder than in the control.
        metadata = pd.DataFrame(
            {
                "class": task.held_out.labels.numpy(),
                "camera": [f"cam{camera}" for camera in torch.randint(5, (count,)).tolist()],
                "hour": torch.randint(24, (count,)).numpy(),
            }
        )
        model, diagnosis = tasks.diagnosed(task, setting, metadata=metadata)
        runs.append(
            {
                "worse": diagnosis.finding in ("helps", "did_not_help"),
                "slice": bool(diagnosis.slices),
                "source": any(source.effect == "harms" for source in diagnosis.sources.values()),
                "best": diagnosis.best is not None,
                "by_loss": _loss_flags_a_class(model, task),
                "gains": [rounded(remedy.gain.value) for remedy in diagnosis.remedies.values()],
            }
        )
    return {"runs": runs}


@torch.no_grad()
def _loss_flags_a_class(model: torch.nn.Module, task: tasks.Task) -> bool:
    """The free way: test each class's held-out loss against the whole control's."""
    held_out, control = (
        cross_entropy(model(inputs), labels, reduction="none")
        for inputs, labels in (task.held_out, task.control)
    )
    classes = task.held_out.labels
    p_values = [
        ttest_ind(held_out[classes == label], control, alternative="greater").pvalue
        for label in classes.unique()
    ]
    return bool(min(p_values) * len(p_values) < 0.05)


def findings(seeds: Sequence[Numbers]) -> Findings:
    runs = gather(seeds, "runs")
    numbers = {key: sum(pluck(runs, key)) for key in _ALARMS}
    table = [("false alarm", "runs", "95% interval")]
    for key, label in _ALARMS.items():
        low, high = binomtest(numbers[key], len(runs)).proportion_ci()
        table.append((label, f"{numbers[key]} of {len(runs)}", f"{low:.0%} to {high:.0%}"))
    return Findings(table, [], numbers | {"runs": len(runs)})


def draw(seeds: Sequence[Numbers]) -> Figure:
    runs = gather(seeds, "runs")
    largest = [max(gain for gain in run["gains"] if gain is not None) for run in runs]
    is_named = pluck(runs, "best")
    values = {
        "no shift": {
            "not named": [gain for gain, named in zip(largest, is_named, strict=True) if not named],
            "named as best": [gain for gain, named in zip(largest, is_named, strict=True) if named],
        }
    }
    return dots(values, "each run's largest gain in accuracy")


STUDY = Study(
    settings={"quick": Setting(rows=1500, steps=300, twin_steps=40, repeats=1), "paper": Setting()},
    load=images.load,
    run=run,
    findings=findings,
    draw=draw,
)
