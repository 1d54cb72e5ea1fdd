"""Does ``diagnose`` find wrong training labels: those wrong at random, and those it has learned?"""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

from gradgap._paper.studies.diagnosis import tasks
from gradgap._paper.studies.diagnosis.dots import dots
from gradgap._paper.studies.study import (
    Findings,
    Numbers,
    OnProgress,
    Study,
    pluck,
    rounded,
    spread,
)
from gradgap._paper.studies.training import Labelled
from gradgap._paper.studies.where import images

_CASES = {
    "swapped, and learned": tasks.swapping_supplier,
    "swapped, and outvoted": tasks.swapping_source,
    "wrong at random": tasks.random_labels,
}
_RANKINGS = ("suspects", "agreement", "influence", "loss")


def run(setting: tasks.Sizes, _seed: int, data: Labelled, _on_progress: OnProgress) -> Numbers:
    numbers: Numbers = {}
    for case, build in _CASES.items():
        task = build(data, setting.rows)
        _, diagnosis = tasks.diagnosed(task, setting)
        scores = {
            "suspects": -np.argsort(diagnosis.suspects),
            "agreement": -diagnosis.rows["agreement"],
            "influence": -diagnosis.rows["influence"],
            "loss": diagnosis.rows["loss"],
        }
        numbers[case] = {
            name: rounded(roc_auc_score(task.is_wrong, score)) for name, score in scores.items()
        }
        if build is tasks.swapping_source:
            sources = diagnosis.sources
            numbers["harmful"] = [name for name, own in sources.items() if own.effect == "harms"]
            numbers["highest_loss"] = max(sources, key=lambda name: sources[name].loss or 0.0)
    return numbers


def _areas(seeds: Sequence[Numbers]) -> dict[str, dict[str, list[float]]]:
    return {case: {name: pluck(pluck(seeds, case), name) for name in _RANKINGS} for case in _CASES}


def findings(seeds: Sequence[Numbers]) -> Findings:
    areas = _areas(seeds)
    table: list[tuple[str, ...]] = [("AUC for labels that are", *_RANKINGS)]
    table += [(case, *(spread(own[name], ".3f") for name in own)) for case, own in areas.items()]
    named = pluck(seeds, "harmful").count([tasks.SWAPPING_SOURCE])
    by_loss = pluck(seeds, "highest_loss").count(tasks.SWAPPING_SOURCE)
    remark = (
        f"The outvoted source, and no other, is said to harm in {named} of {len(seeds)} "
        f"runs. It has the highest loss in {by_loss}."
    )
    return Findings(table, [remark], {"areas": areas, "named": named, "by_loss": by_loss})


def draw(seeds: Sequence[Numbers]) -> Figure:
    return dots(_areas(seeds), "AUC for the wrong labels")


STUDY = Study(
    settings={"quick": tasks.Sizes(rows=1500, steps=300, twin_steps=40), "paper": tasks.Sizes()},
    load=images.load,
    run=run,
    findings=findings,
    draw=draw,
)
