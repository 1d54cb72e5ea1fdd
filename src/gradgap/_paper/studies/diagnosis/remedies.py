"""Do the remedies rank on twins as they do after real retrainings?"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.stats import spearmanr
from torch import nn

import gradgap
from gradgap._diagnose.influence import Influence
from gradgap._paper.experiments import drawing
from gradgap._paper.studies.diagnosis import tasks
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
from gradgap._paper.studies.training import Labelled
from gradgap._paper.studies.where import images
from gradgap._results.diagnosis import (
    ADD_HELD_OUT,
    DROP_SOURCE,
    DROP_SUSPECTS,
    REFIT_LAST_LAYER,
    REWEIGHT,
)
from gradgap._stats.differences import RowValues, mean_gain


def _washed_out(data: Labelled, rows: int) -> tasks.Task:
    return tasks.with_held_out(tasks.no_shift(data, rows), tasks.washed_out)


_CASES: dict[str, Callable[[Labelled, int], tasks.Task]] = {
    "unseen pairs": tasks.unseen_pairs,
    "washed out": _washed_out,
    "shortcut": partial(tasks.shortcut, wrong_labels=0.0),
    "shortcut, wrong labels": partial(tasks.shortcut, wrong_labels=0.05),
    "swapped labels, learned": tasks.swapping_supplier,
    "swapped labels, outvoted": tasks.swapping_source,
}


def run(setting: tasks.Sizes, _seed: int, data: Labelled, on_progress: OnProgress) -> Numbers:
    runs = []
    for number, (case, build) in enumerate(_CASES.items()):
        on_progress(number / len(_CASES))
        task = build(data, setting.rows)
        model, diagnosis = tasks.diagnosed(task, setting)
        before = tasks.correct(model, task.test).double().numpy()
        remedies = {}
        for name, remedy in diagnosis.remedies.items():
            retrained = _retrained(name, diagnosis, model, task, setting)
            gains = tasks.correct(retrained, task.test).double().numpy() - before
            real = mean_gain(RowValues(gains, np.arange(len(gains))), rate=True)
            remedies[name] = {
                "gain": rounded(remedy.gain.value),
                "real_gain": rounded(real.value),
                "clearly_worse": real.high < 0,
            }
        runs.append({"case": case, "best": diagnosis.best, "remedies": remedies})
    return {"runs": runs}


def _retrained(
    name: str,
    diagnosis: "gradgap.Diagnosis",
    model: nn.Sequential,
    task: tasks.Task,
    setting: tasks.Sizes,
) -> nn.Module:
    """Carry a remedy out in full. Those that need held-out rows get as many as their twins did."""
    remedy = diagnosis.remedies[name]
    if name in (ADD_HELD_OUT, REFIT_LAST_LAYER):
        rows = task.held_out.take(torch.arange(remedy.rows))
        if name == ADD_HELD_OUT:
            return tasks.trained(task, setting, added=rows)
        return tasks.with_last_layer_refitted(model, rows, setting.steps)
    table = diagnosis.rows
    weights = np.ones(len(table))
    if name == REWEIGHT:
        influence = Influence(*table[["influence", "agreement", "loss"]].to_numpy().T)
        weights = influence.reweighted(weights, remedy.strength or 0.0)
    elif name == DROP_SUSPECTS:
        weights[diagnosis.suspects[: remedy.rows]] = 0
    else:
        weights[table["source"] == name.removeprefix(DROP_SOURCE)] = 0
    return tasks.trained(task, setting, weights=weights)


def _correlation(remedies: Sequence[Numbers]) -> float | None:
    scored = [remedy for remedy in remedies if remedy["gain"] is not None]
    gains, real_gains = pluck(scored, "gain"), pluck(scored, "real_gain")
    if min(len(set(gains)), len(set(real_gains))) < 2:
        return None
    return float(spearmanr(gains, real_gains).statistic)


def _remedies_of(runs: Sequence[Numbers]) -> list[Numbers]:
    return [remedy for run in runs for remedy in run["remedies"].values()]


def findings(seeds: Sequence[Numbers]) -> Findings:
    every_run = gather(seeds, "runs")
    by_case = {case: [run for run in every_run if run["case"] == case] for case in _CASES}
    table = [
        ("task", "rank correlation", "has a best", "its gain", "its real gain", "always adding")
    ]
    for case, runs in (by_case | {"all": every_run}).items():
        best = [run["remedies"][run["best"]] for run in runs if run["best"]]
        table.append(
            (
                case,
                spread(_correlation(_remedies_of([run])) for run in runs),
                f"{len(best)} of {len(runs)}",
                spread(pluck(best, "gain"), ".1%"),
                spread(pluck(best, "real_gain"), ".1%"),
                spread((run["remedies"][ADD_HELD_OUT]["real_gain"] for run in runs), ".1%"),
            )
        )
    pooled = _correlation(_remedies_of(every_run))
    worse = sum(pluck(best, "clearly_worse"))
    remarks = [
        f"Over all remedies of all runs together, the rank correlation is {spread([pooled])}.",
        f"After a real retraining, the best remedy is clearly worse than nothing in {worse} of "
        f"{len(best)} runs.",
        "The last column is the free baseline: the real gain of adding held-out rows in any case.",
    ]
    return Findings(table, remarks, {"pooled": pooled, "clearly_worse": worse})


def draw(seeds: Sequence[Numbers]) -> Figure:
    figure, [axes] = drawing.panels(1, height=4.6)
    axes.axline((0, 0), slope=1, color="#BBBBBB", linewidth=0.8)
    runs = gather(seeds, "runs")
    kinds = (ADD_HELD_OUT, REWEIGHT, DROP_SUSPECTS, DROP_SOURCE, REFIT_LAST_LAYER)
    colours = (drawing.BLUE, drawing.RED, drawing.GREEN, drawing.ORANGE, drawing.PINK)
    for kind, colour, marker in zip(kinds, colours, "osD^v", strict=True):
        own = [r for run in runs for name, r in run["remedies"].items() if name.startswith(kind)]
        gains = np.array(pluck(own, "gain"), float)
        axes.plot(
            gains, pluck(own, "real_gain"), marker, color=colour, alpha=0.6, label=kind.strip(":")
        )
    axes.set(xlabel="gain in accuracy on a twin", ylabel="gain after a real retraining")
    drawing.legend(figure)
    return figure


STUDY = Study(
    settings={"quick": tasks.Sizes(rows=1500, steps=200, twin_steps=40), "paper": tasks.Sizes()},
    load=images.load,
    run=run,
    findings=findings,
    draw=draw,
)
