"""Does a row's influence foretell what training with it, or without it, does to held-out rows?

A model is trained on each of many random halves of the training data. The summed influence of a
half should rank those models by their loss on a held-out group: the linear datamodeling score.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.stats import spearmanr
from torch import nn

from gradgap._evidence import Floats
from gradgap._paper.studies.diagnosis import rivals, tasks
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
from gradgap._paper.studies.training import Labelled, classification_loss, concatenate
from gradgap._paper.studies.where import images

_GROUP_ROWS = 100


@dataclass(frozen=True)
class Setting(tasks.Sizes):
    """The options of this study. Each held-out group is one class."""

    rows: int = 1000
    steps: int = 300
    halves: int = field(default=50, metadata={"least": 3})
    groups: int = field(default=10, metadata={"most": 10})
    rivals: int = field(default=1, metadata={"most": 1})
    """1 to run kronfluence and dattri too, which must then be installed."""


def convolutional() -> nn.Module:
    return nn.Sequential(
        nn.Unflatten(1, (1, images.SIDE)),
        *(nn.Conv2d(1, 16, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 4 * 4, images.CLASSES)),
    )


def fully_connected() -> nn.Module:
    return images.perceptron(64)


MODELS = {"fully connected": fully_connected, "CNN": convolutional}
_RIVALS = {"EK-FAC": rivals.ek_fac, "TRAK": rivals.trak}


def run(setting: Setting, _seed: int, data: Labelled, on_progress: OnProgress) -> Numbers:
    train, control, rest = images.disjoint_samples(data, [setting.rows, setting.rows // 2, 3000])
    groups = [
        rest.take(torch.nonzero(rest.labels == label).flatten()[:_GROUP_ROWS])
        for label in range(setting.groups)
    ]
    task = tasks.Task({"all": train}, rest, control, rest)
    numbers = {}
    for number, (name, build) in enumerate(MODELS.items()):
        on_progress(number / len(MODELS))
        numbers[name] = _compare(build, task, groups, setting)
    return numbers


def retrain_on_halves(
    build: Callable[[], nn.Module], train: Labelled, groups: Sequence[Labelled], setting: Setting
) -> tuple[Floats, Floats]:
    """Return which rows each half has, and its model's loss on each group."""
    count = len(train.labels)
    halves = np.array([torch.randperm(count).numpy() < count // 2 for _ in range(setting.halves)])
    losses = []
    for half in halves:
        model = build()
        tasks.fit(model, train, setting.steps, weights=half.astype(float))
        losses.append([classification_loss(model, group).item() for group in groups])
    return halves.astype(float), np.array(losses)


def datamodeling_score(halves: Floats, losses: Floats, influence: Floats) -> float:
    """Return the mean rank correlation over the groups. ``influence`` is groups × training rows."""
    pairs = zip(influence @ halves.T, -losses.T, strict=True)
    return float(np.mean([spearmanr(foretold, real).statistic for foretold, real in pairs]))


def _compare(
    build: Callable[[], nn.Module], task: tasks.Task, groups: Sequence[Labelled], setting: Setting
) -> Numbers:
    train = task.train
    halves, losses = retrain_on_halves(build, train, groups, setting)
    model = build()
    optimizer = tasks.fit(model, train, setting.steps)

    def result(influence: Floats, seconds: float | None = None) -> Numbers:
        score = datamodeling_score(halves, losses, influence)
        return {"score": rounded(score), "seconds": rounded(seconds)}

    start = perf_counter()
    options = {"optimizer": optimizer, "steps": setting.twin_steps}
    found = [tasks.diagnosis_of(model, replace(task, held_out=g), **options).rows for g in groups]
    seconds = (perf_counter() - start) / len(groups)
    is_same_class = train.labels.numpy() == np.arange(len(groups))[:, None]
    results = {
        "diagnose": result(np.array([rows["influence"] for rows in found]), seconds),
        "the loss": result(-np.array([rows["loss"] for rows in found])),
        "the same class": result(is_same_class.astype(float)),
    }
    if not setting.rivals:
        return results
    for name, rival in _RIVALS.items():
        by_damping = [
            scores.view(len(groups), _GROUP_ROWS, -1).mean(dim=1).double().numpy()
            for scores, _ in rival(model, train, concatenate(groups))
        ]
        _, seconds = next(rival(model, train, groups[0]))
        tried = [result(influence, seconds) for influence in by_damping]
        results[name] = max(tried, key=lambda own: own["score"])
        results[name]["by_damping"] = pluck(tried, "score")
    return results


def _by_method(seeds: Sequence[Numbers], key: str) -> dict[str, dict[str, list[float]]]:
    methods = seeds[0]["CNN"]
    return {
        method: {model: pluck(pluck(pluck(seeds, model), method), key) for model in MODELS}
        for method in methods
    }


def findings(seeds: Sequence[Numbers]) -> Findings:
    scores = _by_method(seeds, "score")
    seconds = _by_method(seeds, "seconds")
    table = [("rank correlation", *MODELS, *(f"seconds, {model}" for model in MODELS))]
    for method in scores:
        times = (spread(own, ".1f") for own in seconds[method].values())
        table.append((method, *map(spread, scores[method].values()), *times))
    remark = (
        "Each rival has the best of five dampings, chosen on these very scores. The seconds are "
        "for one held-out group and one damping, and for the whole of diagnose."
    )
    return Findings(table, [remark], {"scores": scores, "seconds": seconds})


def draw(seeds: Sequence[Numbers]) -> Figure:
    return dots(_by_method(seeds, "score"), "rank correlation with real retrainings")


STUDY = Study(
    settings={
        "quick": Setting(rows=300, steps=100, twin_steps=30, halves=10, groups=2, rivals=0),
        "paper": Setting(),
    },
    load=images.load,
    run=run,
    findings=findings,
    draw=draw,
)
