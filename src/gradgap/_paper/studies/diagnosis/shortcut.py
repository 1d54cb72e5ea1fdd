"""Do the ``weights`` of ``diagnose`` undo a colour shortcut, without any group labels?"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from torch import nn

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
from gradgap._paper.studies.training import Labelled, accuracy
from gradgap._paper.studies.where import images

_CASES = {
    "clean labels": partial(tasks.shortcut, wrong_labels=0.0),
    "5% wrong labels": partial(tasks.shortcut, wrong_labels=0.05),
    "clean, 300 held-out rows": partial(tasks.shortcut, wrong_labels=0.0, held_out_rows=300),
}

# JTT (Liu et al., 2021) trains briefly, and then anew with that model's errors weighted up.
_JTT_SHARES_OF_STEPS = (0.05, 0.25)
_JTT_FACTORS = (5, 20, 50)


def run(setting: tasks.Sizes, _seed: int, data: Labelled, _on_progress: OnProgress) -> Numbers:
    numbers = {}
    for case, build in _CASES.items():
        task = build(data, setting.rows)
        model, diagnosis = tasks.diagnosed(task, setting)
        groups = tasks.shortcut_groups(task.train)
        balanced = (1 / groups.bincount()[groups]).double().numpy()
        models = {
            "nothing": model,
            "diagnose's weights": tasks.trained(task, setting, weights=diagnosis.weights),
            "JTT": _just_train_twice(task, setting),
            "last layer refitted": tasks.with_last_layer_refitted(
                model, task.held_out, setting.steps
            ),
            "groups balanced": tasks.trained(task, setting, weights=balanced),
        }
        numbers[case] = {name: _worst_group(own, task.test) for name, own in models.items()}
    return numbers


def _just_train_twice(task: tasks.Task, setting: tasks.Sizes) -> nn.Module:
    """Return the model of the setting that is most accurate on all the held-out rows."""
    models = []
    for share in _JTT_SHARES_OF_STEPS:
        first = tasks.network(task)
        tasks.fit(first, task.train, max(round(share * setting.steps), 1))
        is_wrong = ~tasks.correct(first, task.train).numpy()
        for factor in _JTT_FACTORS:
            models.append(tasks.trained(task, setting, weights=np.where(is_wrong, factor, 1.0)))
    return max(models, key=lambda model: accuracy(model, task.held_out))


def _worst_group(model: nn.Module, test: Labelled) -> float | None:
    groups = tasks.shortcut_groups(test)
    return rounded(min(accuracy(model, test.take(groups == group)) for group in range(4)))


def _accuracies(seeds: Sequence[Numbers]) -> dict[str, dict[str, list[float]]]:
    methods = seeds[0][next(iter(_CASES))]
    return {name: {case: pluck(pluck(seeds, case), name) for case in _CASES} for name in methods}


def findings(seeds: Sequence[Numbers]) -> Findings:
    found = _accuracies(seeds)
    table = [("worst group's accuracy", *_CASES)]
    table += [(name, *(spread(own[case], ".1%") for case in own)) for name, own in found.items()]
    remark = (
        "JTT is the free baseline, which weighs by the errors. It and the refit use all the "
        "held-out rows, and diagnose steers by half of them. Only balancing needs group labels."
    )
    return Findings(table, [remark], found)


def draw(seeds: Sequence[Numbers]) -> Figure:
    return dots(_accuracies(seeds), "the worst group's accuracy, after a real retraining")


STUDY = Study(
    settings={"quick": tasks.Sizes(rows=1500, steps=200, twin_steps=40), "paper": tasks.Sizes()},
    load=images.load,
    run=run,
    findings=findings,
    draw=draw,
)
