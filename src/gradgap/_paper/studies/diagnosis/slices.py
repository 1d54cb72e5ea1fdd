"""Does ``diagnose`` find a planted slice of 3% to 10% of the held-out rows, and name it?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import nn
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
    spread,
)
from gradgap._paper.studies.training import Labelled, accuracy
from gradgap._paper.studies.where import images

_CASES = ("an unseen pair", "washed out", "hidden by a noisy control")
_DESCRIPTION = "camera = cam3 and hour >= 12"


@dataclass(frozen=True)
class Setting(tasks.Sizes):
    """The options of this study. The slices are found before any twin is trained."""

    twin_steps: int | None = 1
    repeats: int = 4
    """The runs of each case in one seed."""


def run(setting: Setting, _seed: int, data: Labelled, on_progress: OnProgress) -> Numbers:
    runs = []
    cases = [(case, repeat) for repeat in range(setting.repeats) for case in _CASES]
    for number, (case, repeat) in enumerate(cases):
        on_progress(number / len(cases))
        model, task, is_planted = plant(case, repeat, data, setting)
        unnamed, named = (
            tasks.diagnosis_of(model, task, steps=setting.twin_steps, metadata=metadata)
            for metadata in (None, _metadata(is_planted))
        )
        with torch.no_grad():
            losses = cross_entropy(
                model(task.held_out.inputs), task.held_out.labels, reduction="none"
            )
        highest = losses.topk(int(is_planted.sum())).indices.tolist()
        runs.append(
            {
                "case": case,
                "share": rounded(is_planted.mean()),
                "drop": rounded(unnamed.drop.value),
                "overlap": _overlap(unnamed.slices[0].rows if unnamed.slices else [], is_planted),
                "slices": len(unnamed.slices),
                "by_loss": _overlap(highest, is_planted),
                "description": named.slices[0].description if named.slices else None,
            }
        )
    return {"runs": runs}


def plant(
    case: str, repeat: int, data: Labelled, setting: Setting
) -> tuple[nn.Module, tasks.Task, NDArray[np.bool_]]:
    """Train a model, and replace some held-out rows with ones that it fails on."""
    is_hidden = case == _CASES[2]
    is_pair = case == _CASES[0] or (is_hidden and repeat % 2 == 0)
    if is_pair:
        task = tasks.unseen_pairs(data, setting.rows, unseen=False)
    else:
        task = tasks.no_shift(data, setting.rows)
    model = tasks.trained(task, setting)
    failing = _failing_pair(model, data) if is_pair else tasks.washed_out(task.test)

    count = len(task.held_out.labels)
    planted = torch.randperm(count)[: round(count * (0.03 + 0.07 * float(torch.rand(()))))]
    inputs, labels = (column.clone() for column in task.held_out)
    inputs[planted], labels[planted] = failing.take(torch.arange(len(planted)))
    task = replace(task, held_out=Labelled(inputs, labels))
    if is_hidden:  # as many wrong labels as cancel the slice's drop, on average
        lost = len(planted) / count * (1 - accuracy(model, failing) / accuracy(model, task.test))
        task = replace(task, control=tasks.relabelled(task.control, lost))
    return model, task, np.isin(np.arange(count), planted)


def _failing_pair(model: nn.Module, data: Labelled) -> Labelled:
    """Return rows of one class in one unseen colour: the first such pair that is mostly wrong."""
    tried = []
    for pair in torch.randperm(images.CLASSES * 5).tolist():
        label, offset = divmod(pair, 5)
        (rows,) = images.disjoint_samples(data.take(data.labels == label), [400])
        rows = tasks.in_colours(rows, np.full(400, (label + 5 + offset) % 10))
        tried.append(rows)
        if accuracy(model, rows) < 0.5:
            return rows
    return min(tried, key=lambda rows: accuracy(model, rows))


def _metadata(is_planted: NDArray[np.bool_]) -> pd.DataFrame:
    """Draw four columns, such that the planted rows alone meet ``_DESCRIPTION``."""
    generator = np.random.default_rng(int(torch.randint(2**31, ())))
    cameras, hours = np.divmod(np.arange(5 * 24), 24)
    meets = (cameras == 3) & (hours >= 12)
    count = len(is_planted)
    inside, outside = (generator.choice(np.flatnonzero(mask), count) for mask in (meets, ~meets))
    cells = np.where(is_planted, inside, outside)
    return pd.DataFrame(
        {
            "camera": [f"cam{camera}" for camera in cameras[cells]],
            "hour": hours[cells],
            "site": generator.choice(list("ABCDEFGH"), count),
            "temperature": generator.normal(20, 5, count),
        }
    )


def _overlap(rows: Sequence[int], is_planted: NDArray[np.bool_]) -> float | None:
    shared = is_planted[list(rows)].sum()
    return rounded(shared / (len(rows) + is_planted.sum() - shared))


def _by_case(seeds: Sequence[Numbers]) -> dict[str, list[Numbers]]:
    runs = gather(seeds, "runs")
    return {case: [run for run in runs if run["case"] == case] for case in _CASES}


def findings(seeds: Sequence[Numbers]) -> Findings:
    table = [("slice", "overall drop", "found", "median overlap", "the loss's", "named exactly")]
    numbers = {}
    for case, runs in _by_case(seeds).items():
        own = {
            "found": sum(run["slices"] > 0 for run in runs),
            "overlap": median(pluck(runs, "overlap")),
            "by_loss": median(pluck(runs, "by_loss")),
            "named": pluck(runs, "description").count(_DESCRIPTION),
        }
        numbers[case] = own | {"runs": len(runs)}
        table.append(
            (
                case,
                spread(pluck(runs, "drop"), ".1%"),
                f"{own['found']} of {len(runs)}",
                f"{own['overlap']:.2f}",
                f"{own['by_loss']:.2f}",
                f"{own['named']} of {len(runs)}",
            )
        )
    remark = (
        "The overlap is the intersection over the union, of the first slice without metadata. "
        "The loss is told the slice's size, and takes that many of its highest rows."
    )
    return Findings(table, [remark], numbers)


def draw(seeds: Sequence[Numbers]) -> Figure:
    values = {
        case: {"diagnose": pluck(runs, "overlap"), "the highest losses": pluck(runs, "by_loss")}
        for case, runs in _by_case(seeds).items()
    }
    return dots(values, "overlap with the planted slice")


STUDY = Study(
    settings={"quick": Setting(rows=3000, steps=300, repeats=1), "paper": Setting()},
    load=images.load,
    run=run,
    findings=findings,
    draw=draw,
)
