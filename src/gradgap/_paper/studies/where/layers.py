"""Do the layers of a shifted branch rank first?

The model has a branch for each half of an image, and the held-out images are shifted in one half.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from matplotlib.figure import Figure
from torch import nn

from gradgap._paper.experiments import drawing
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

_HALF = images.SIDE // 2
_COLUMNS = {"left": slice(None, _HALF), "right": slice(_HALF, None)}
_LAYERS = {
    "left 1": "left.1.*",
    "left 2": "left.3.*",
    "right 1": "right.1.*",
    "right 2": "right.3.*",
    "head": "head.*",
}
_ROLES = ("shifted 1", "shifted 2", "other 1", "other 2", "head")
"""The layers' names in the summary. Seeds differ in which half they shift."""
_SHIFTED_ROLES = {"shifted 1", "shifted 2"}


@dataclass(frozen=True)
class Setting:
    """The options of this study. ``every`` and ``samples`` are the ``Monitor``'s."""

    steps: int = 600
    every: int = 100
    samples: int = field(default=512, metadata={"least": 8})
    width: int = 32


class TwoBranches(nn.Module):
    """A classifier with a branch for each half of the image.

    One head reads both, so a shift in one branch's input changes the other's gradient too.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.left = _branch(width)
        self.right = _branch(width)
        self.head = nn.Linear(2 * width, images.CLASSES)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        left = self.left(pixels[:, :, _COLUMNS["left"]])
        right = self.right(pixels[:, :, _COLUMNS["right"]])
        logits: torch.Tensor = self.head(torch.cat([left, right], dim=1))
        return logits


def _branch(width: int) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(images.SIDE * _HALF, width),
        nn.ReLU(),
        nn.Linear(width, width),
        nn.ReLU(),
    )


def run(setting: Setting, seed: int, data: Labelled, on_progress: OnProgress) -> Numbers:
    side = list(_COLUMNS)[seed % 2]
    results = {}
    for shift in images.SHIFTS:
        results[shift] = _run_shift(setting, seed, data, shift, _COLUMNS[side])
        on_progress(len(results) / len(images.SHIFTS))
    return {"shifted": side, "shifts": results}


def _run_shift(setting: Setting, seed: int, data: Labelled, shift: str, columns: slice) -> Numbers:
    train, held_out, control = images.disjoint_samples(data, [20_000, 2000, 2000])
    held_out.inputs[:, :, columns] = images.SHIFTS[shift](held_out.inputs[:, :, columns])
    model = TwoBranches(setting.width)
    result = images.fit(
        model,
        train,
        setting.steps,
        train=train,
        held_out=held_out,
        control=control,
        layers=_LAYERS,
        samples=setting.samples,
        every=setting.every,
        seed=seed,
    )
    return {
        "accuracy": rounded(accuracy(model, held_out)),
        "control_accuracy": rounded(accuracy(model, control)),
        "ranked": [
            {"name": name, "difference": rounded(layer.difference), "share": rounded(layer.share)}
            for name, layer in result.layers.items()
        ],
    }


def _layers_by_role(seed: Numbers, shift: str) -> dict[str, Numbers]:
    """Return one run's layers in ranked order, under their names in ``_ROLES``."""
    shifted = seed["shifted"]
    [other] = _COLUMNS.keys() - {shifted}
    return {
        layer["name"].replace(shifted, "shifted").replace(other, "other"): layer
        for layer in seed["shifts"][shift]["ranked"]
    }


def _judge_ranking(layers: Mapping[str, Numbers]) -> dict[str, bool]:
    """Say by which criteria one run's ranking points at the shifted branch."""
    ranking = list(layers)
    without_head = [role for role in ranking if role != "head"]
    shares = {role: layer["share"] for role, layer in layers.items()}
    by_share = []
    if None not in shares.values():
        by_share = sorted(shares, key=shares.__getitem__, reverse=True)
    return {
        "first": ranking[0] in _SHIFTED_ROLES,
        "both_lead": set(ranking[:2]) == _SHIFTED_ROLES,
        "above_other": set(without_head[:2]) == _SHIFTED_ROLES,
        # Each shifted layer ranks above the other branch's layer of the same depth.
        "above_twins": all(
            ranking.index(f"shifted {depth}") < ranking.index(f"other {depth}") for depth in (1, 2)
        ),
        "both_lead_by_share": set(by_share[:2]) == _SHIFTED_ROLES,
    }


def _count_successes(runs: Sequence[Mapping[str, Numbers]]) -> dict[str, int]:
    judgements = [_judge_ranking(layers) for layers in runs]
    return {criterion: sum(pluck(judgements, criterion)) for criterion in judgements[0]}


def findings(seeds: Sequence[Numbers]) -> Findings:
    table = [["shift", "accuracy", *_ROLES, "first", "both lead"]]
    per_shift = {}
    all_runs = []
    control_accuracies = []
    for shift in seeds[0]["shifts"]:
        results = [seed["shifts"][shift] for seed in seeds]
        runs = [_layers_by_role(seed, shift) for seed in seeds]
        successes = _count_successes(runs)
        row = [shift, spread(pluck(results, "accuracy"), ".0%")]
        for role in _ROLES:
            row.append(spread(layers[role]["difference"] for layers in runs))
        row.append(f"{successes['first']} of {len(seeds)}")
        row.append(f"{successes['both_lead']} of {len(seeds)}")
        table.append(row)
        per_shift[shift] = successes
        all_runs += runs
        control_accuracies += pluck(results, "control_accuracy")

    total = _count_successes(all_runs)
    remarks = [
        "Each layer's column is the control's cosine minus the held-out one, pooled over a run.",
        f"Of {len(all_runs)} runs, a layer of the shifted branch is first in {total['first']}, and "
        f"its two layers lead in {total['both_lead']}. Both are above the other branch's in "
        f"{total['above_other']}, and each is above its counterpart there in "
        f"{total['above_twins']}. "
        f"By share of the disagreement they would lead in {total['both_lead_by_share']}.",
        f"The control's accuracy is {spread(control_accuracies, '.0%')}.",
    ]
    return Findings(table, remarks, {"runs": len(all_runs), **total, "shifts": per_shift})


def draw(seeds: Sequence[Numbers]) -> Figure:
    shifts = list(seeds[0]["shifts"])
    styles = {
        "shifted": (drawing.RED, "X", "the shifted branch"),
        "other": (drawing.BLUE, "o", "the other branch"),
        "head": (drawing.GREY, "s", "the head, which reads both"),
    }
    figure, panels = drawing.panels(len(shifts), sharey=True)
    for axes, shift in zip(panels, shifts, strict=True):
        axes.axhline(0, color="#BBBBBB", linewidth=0.8)
        for seed in seeds:
            layers = _layers_by_role(seed, shift)
            values = [layers[role]["difference"] for role in _ROLES]
            axes.plot(range(len(_ROLES)), values, color="#CCCCCC", linewidth=0.8, zorder=1)
            for x, role in enumerate(_ROLES):
                colour, marker, label = styles[role.split()[0]]
                axes.plot([x], [values[x]], marker, color=colour, markersize=5, label=label)
        axes.set_xticks(range(len(_ROLES)), [role.replace(" ", "\nlayer ") for role in _ROLES])
        axes.set_title(f"One half is {shift}")
    panels[0].set_ylabel("control's cosine − held-out cosine")
    drawing.legend(figure)
    return figure


STUDY = Study(
    settings={"quick": Setting(steps=100, every=10, samples=256), "paper": Setting()},
    load=images.load,
    run=run,
    findings=findings,
    draw=draw,
)
