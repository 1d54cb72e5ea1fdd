"""A branch for each half of an image, and a shift in one half. Do that branch's layers lead?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from matplotlib.figure import Figure
from torch import nn

from gradgap._paper.experiments import drawing
from gradgap._paper.studies.study import Findings, Numbers, Report, Study, rounded, spread
from gradgap._paper.studies.where import common, images

_HALF = images.SIDE // 2
_COLUMNS = {"left": slice(None, _HALF), "right": slice(_HALF, None)}
_LAYERS = {
    **{f"{side} {n + 1}": f"{side}.{2 * n + 1}.*" for side in _COLUMNS for n in range(2)},
    "head": "head.*",
}
_SIZES = (20_000, 2000, 2000)


@dataclass(frozen=True)
class Setting:
    steps: int = 600
    every: int = 100
    samples: int = field(default=512, metadata={"least": 8})
    width: int = 32


class TwoBranches(nn.Module):
    """One head reads both, so a shift in one branch changes the other's gradient too."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.left, self.right = _branch(width), _branch(width)
        self.head = nn.Linear(2 * width, images.CLASSES)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        left, right = (pixels[:, :, columns] for columns in _COLUMNS.values())
        logits: torch.Tensor = self.head(torch.cat([self.left(left), self.right(right)], dim=1))
        return logits


def _branch(width: int) -> nn.Module:
    first, second = nn.Linear(images.SIDE * _HALF, width), nn.Linear(width, width)
    return nn.Sequential(nn.Flatten(), first, nn.ReLU(), second, nn.ReLU())


def run(setting: Setting, seed: int, data: images.Images, report: Report) -> Numbers:
    side, shifts = list(_COLUMNS)[seed % 2], {}
    for number, (kind, shift) in enumerate(images.SHIFTS.items(), start=1):
        train, held_out, control = images.deal(data, _SIZES)
        held_out[0][:, :, _COLUMNS[side]] = shift(held_out[0][:, :, _COLUMNS[side]])
        model = TwoBranches(setting.width)
        sets = {"train": train, "held_out": held_out, "control": control}
        options = {"samples": setting.samples, "every": setting.every, "seed": seed}
        found = images.watched(model, train, setting.steps, layers=_LAYERS, **sets, **options)
        shifts[kind] = {
            "accuracy": rounded(images.accuracy(model, held_out)),
            "control_accuracy": rounded(images.accuracy(model, control)),
            "ranked": [
                {
                    "name": name,
                    "difference": rounded(layer.difference),
                    "share": rounded(layer.share),
                }
                for name, layer in found.layers.items()
            ],
        }
        report(number / len(images.SHIFTS))
    return {"shifted": side, "shifts": shifts}


_ROLES = ("shifted 1", "shifted 2", "other 1", "other 2", "head")


def _by_role(seed: Numbers, kind: str) -> dict[str, Numbers]:
    """In ranked order, named by whether their branch is the shifted one."""
    other = next(side for side in _COLUMNS if side != seed["shifted"])
    return {
        layer["name"].replace(seed["shifted"], "shifted").replace(other, "other"): layer
        for layer in seed["shifts"][kind]["ranked"]
    }


def _successes(runs: Sequence[Mapping[str, Numbers]]) -> dict[str, int]:
    shared = (run for run in runs if all(layer["share"] is not None for layer in run.values()))
    by_share = [sorted(run, key=lambda role: -run[role]["share"]) for run in shared]
    return {
        "first": sum(next(iter(run)) in _ROLES[:2] for run in runs),
        "both_lead": sum(set(list(run)[:2]) == set(_ROLES[:2]) for run in runs),
        "above_other": sum({*[r for r in run if r != "head"][:2]} == {*_ROLES[:2]} for run in runs),
        "above_twins": sum(
            all(roles.index(f"shifted {n}") < roles.index(f"other {n}") for n in (1, 2))
            for roles in map(list, runs)
        ),
        "both_lead_by_share": sum(set(roles[:2]) == set(_ROLES[:2]) for roles in by_share),
    }


def findings(seeds: Sequence[Numbers]) -> Findings:
    table: list[Sequence[str]] = [("shift", "accuracy", *_ROLES, "first", "both lead")]
    numbers = {}
    for kind in seeds[0]["shifts"]:
        runs = [_by_role(seed, kind) for seed in seeds]
        numbers[kind] = _successes(runs)
        table.append(
            (
                kind,
                spread([seed["shifts"][kind]["accuracy"] for seed in seeds], ".0%"),
                *(common.known_spread(run[role]["difference"] for run in runs) for role in _ROLES),
                *(f"{numbers[kind][key]} of {len(seeds)}" for key in ("first", "both_lead")),
            )
        )
    total = _successes([_by_role(seed, kind) for seed in seeds for kind in seed["shifts"]])
    control = [each["control_accuracy"] for seed in seeds for each in seed["shifts"].values()]
    remarks = [
        "Each layer's column is the control's cosine minus the held-out one, pooled over a run.",
        f"Of {len(control)} runs, a layer of the shifted branch is first in {total['first']}, and "
        f"its two layers lead in {total['both_lead']}. Both are above the other branch's in "
        f"{total['above_other']}, and each is above its twin there in {total['above_twins']}. "
        f"By share of the disagreement they would lead in {total['both_lead_by_share']}.",
        f"The control's accuracy is {spread(control, '.0%')}.",
    ]
    return Findings(table, remarks, {"runs": len(control), **total, "shifts": numbers})


def draw(seeds: Sequence[Numbers]) -> Figure:
    figure, panels = drawing.panels(len(seeds[0]["shifts"]), sharey=True)
    looks = {
        "shifted": (common.PLANTED, "X", "the shifted branch"),
        "other": (common.OTHER, "o", "the other branch"),
        "head": (drawing.GREY, "s", "the head, which reads both"),
    }
    for axes, kind in zip(panels, seeds[0]["shifts"], strict=True):
        axes.axhline(0, color="#BBBBBB", linewidth=0.8)
        for seed in seeds:
            layers = _by_role(seed, kind)
            values = [layers[role]["difference"] for role in _ROLES]
            axes.plot(range(len(_ROLES)), values, color="#CCCCCC", linewidth=0.8, zorder=1)
            for place, (role, value) in enumerate(zip(_ROLES, values, strict=True)):
                colour, marker, label = looks[role.split()[0]]
                axes.plot([place], [value], marker, color=colour, markersize=5, label=label)
        axes.set_xticks(range(len(_ROLES)), [role.replace(" ", "\nlayer ") for role in _ROLES])
        axes.set_title(f"One half is {kind}")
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
