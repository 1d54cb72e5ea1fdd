"""A stored summary, read back. docs/format.md describes the file."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gradgap._errors import DAMAGE, GradgapError, describe
from gradgap._evidence import Floats
from gradgap._paper.experiments.formats import read_fields
from gradgap._paper.experiments.job import SPLITS
from gradgap._paper.experiments.recipes import BY_NAME, Recipe
from gradgap._paper.experiments.setting import RecipeSetting, stored_setting
from gradgap._results import SYSTEMATIC

FORMAT, VERSION = "gradgap-summary", 1

Curves = Mapping[str, Floats]

_CURVES = ("step", "uddr_train", "uddr_all", "gap", "case", "optimizer_gap", "optimizer_condition")


@dataclass(frozen=True, eq=False)
class Summary:
    recipe: Recipe
    split: str
    seed: int
    setting: RecipeSetting
    steps: int
    """The steps that it really took, which a time limit may have cut short."""
    accuracy: Mapping[str, float]
    label_accuracy: Mapping[str, float]
    systematic: bool
    cosines: Mapping[str, float | None]
    """Pooled over the run. ``None`` where not resolved."""
    curves: Curves
    """A value per probe that succeeded. NaN where undefined."""
    paths: Mapping[str, Curves]
    failed_probes: int
    notes: tuple[str, ...]


def read(file: Path) -> Summary:
    try:
        return _decode(read_fields(file, FORMAT, VERSION))
    except (*DAMAGE, OSError) as error:
        raise GradgapError(
            f"{file} is not the summary of a run ({describe(error)}). Restore it from a copy, or "
            f"delete the folder {file.parent} to have that run made again."
        ) from None


def _decode(fields: Mapping[str, Any]) -> Summary:
    if fields["name"] not in BY_NAME or fields["split"] not in SPLITS:
        raise ValueError(f"{fields['name']!r} on the split {fields['split']!r} is no experiment")
    scores, paths = fields["accuracy"], fields["paths"]
    cosines = {"held_out": fields["cosine"], "control": fields["control_cosine"]}
    return Summary(
        recipe=BY_NAME[fields["name"]],
        split=fields["split"],
        seed=int(fields["seed"]),
        setting=stored_setting(fields["setting"]),
        steps=int(fields["steps"]),
        accuracy={name: _finite(scores[name]["whole"]) for name in cosines},
        label_accuracy={name: _finite(scores[name]["labels"]) for name in cosines},
        systematic=fields["verdict"] == SYSTEMATIC,
        cosines={name: _cosine(estimate) for name, estimate in cosines.items()},
        curves=_curves(fields["curves"], _CURVES),
        paths={
            name: _curves(paths[name], ("step", "train", "held_out"))
            for name in (("model", "twin") if paths else ())
        },
        failed_probes=int(fields["failed_probes"]),
        notes=tuple(map(str, fields["notes"])),
    )


def _cosine(estimate: Mapping[str, Any]) -> float | None:
    """Early summaries call a cosine resolved whose interval covers over half of its range."""
    resolved = estimate["resolved"] and estimate["high"] - estimate["low"] <= 1
    return _finite(estimate["value"]) if resolved else None


def _curves(fields: Mapping[str, Any], names: tuple[str, ...]) -> Curves:
    curves = {
        name: np.array([math.nan if value is None else float(value) for value in fields[name]])
        for name in names
    }
    if len({len(values) for values in curves.values()}) > 1:
        raise ValueError("its curves differ in length")
    if not np.isfinite(curves["step"]).all() or (np.diff(curves["step"], prepend=-1) <= 0).any():
        raise ValueError("its steps do not rise")
    return curves


def _finite(value: Any) -> float:
    if not math.isfinite(value):
        raise ValueError("a score is not finite")
    return float(value)
