"""New, or only hard? Does ``diagnose`` give the finding that a real retraining gives?"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from matplotlib.figure import Figure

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
from gradgap._paper.studies.training import Labelled, concatenate
from gradgap._paper.studies.where import images
from gradgap._results.errors import ERROR_RATE
from gradgap._results.finding import HELPS, NO_WORSE, decide
from gradgap._stats.differences import compare


@dataclass(frozen=True)
class Setting(tasks.Sizes):
    """The options of this study."""

    repeats: int = 4
    """The runs of each case in one seed."""


def _wrong_labels(data: Labelled, rows: int) -> tasks.Task:
    return tasks.with_held_out(tasks.no_shift(data, rows), partial(tasks.relabelled, share=0.3))


def _blank_inputs(data: Labelled, rows: int) -> tasks.Task:
    return tasks.with_held_out(tasks.no_shift(data, rows), partial(tasks.blanked, share=0.3))


_CASES: dict[str, Callable[[Labelled, int], tasks.Task]] = {
    "no shift": tasks.no_shift,
    "unseen pairs": tasks.unseen_pairs,
    "wrong labels": _wrong_labels,
    "blank inputs": _blank_inputs,
}


def run(setting: Setting, _seed: int, data: Labelled, on_progress: OnProgress) -> Numbers:
    runs = []
    cases = list(_CASES) * setting.repeats
    for number, case in enumerate(cases):
        on_progress(number / len(cases))
        task = _CASES[case](data, setting.rows)
        model, diagnosis = tasks.diagnosed(task, setting)
        truth, real_gain = _by_retraining(model, task, setting)
        losses = diagnosis.measurement.losses
        runs.append(
            {
                "case": case,
                "finding": diagnosis.finding,
                "retrained": truth,
                "by_loss": HELPS if losses["held_out"] > 1.25 * losses["control"] else NO_WORSE,
                "gain": rounded(diagnosis.remedies["add_held_out"].gain.value),
                "real_gain": rounded(real_gain),
            }
        )
    return {"runs": runs}


def _by_retraining(model: torch.nn.Module, task: tasks.Task, setting: Setting) -> tuple[str, float]:
    """Train from scratch with half of the held-out rows, and apply the rule of ``check``."""
    count = len(task.held_out.labels)
    added = task.held_out.take(torch.arange(count // 2))
    twin = tasks.trained(task, setting, added=added)
    rows = concatenate([task.held_out, task.control])
    errors = compare(
        ERROR_RATE,
        1 - tasks.correct(model, rows).double().numpy()[None],
        1 - tasks.correct(twin, rows).double().numpy()[None],
        control=np.arange(count, len(rows.labels)),
        held_out=np.arange(count),
        half=np.arange(count // 2, count),
        clusters=np.arange(len(rows.labels)),
    )
    return decide(errors, guessing=1 - 1 / images.CLASSES), errors.gain.value


def _by_case(seeds: Sequence[Numbers]) -> dict[str, list[Numbers]]:
    runs = gather(seeds, "runs")
    return {case: [run for run in runs if run["case"] == case] for case in _CASES}


def findings(seeds: Sequence[Numbers]) -> Findings:
    table = [
        (
            "held-out rows",
            "retraining finds",
            "diagnose agrees",
            "the loss agrees",
            "gain",
            "real gain",
        )
    ]
    numbers = {}
    for case, runs in _by_case(seeds).items():
        truths = Counter(pluck(runs, "retrained")).most_common()
        agreeing = {
            key: sum(run[key] == run["retrained"] for run in runs) for key in ("finding", "by_loss")
        }
        numbers[case] = agreeing | {"runs": len(runs)}
        table.append(
            (
                case,
                ", ".join(f"{finding} {count}" for finding, count in truths),
                f"{agreeing['finding']} of {len(runs)}",
                f"{agreeing['by_loss']} of {len(runs)}",
                spread(pluck(runs, "gain"), ".1%"),
                spread(pluck(runs, "real_gain"), ".1%"),
            )
        )
    remark = "The loss says that more such rows help if it is a quarter above the control's."
    return Findings(table, [remark], numbers)


def draw(seeds: Sequence[Numbers]) -> Figure:
    values = {
        case: {"a twin": pluck(runs, "gain"), "a real retraining": pluck(runs, "real_gain")}
        for case, runs in _by_case(seeds).items()
    }
    return dots(values, "gain in accuracy from adding held-out rows")


STUDY = Study(
    settings={"quick": Setting(rows=1500, steps=300, twin_steps=40, repeats=1), "paper": Setting()},
    load=images.load,
    run=run,
    findings=findings,
    draw=draw,
)
