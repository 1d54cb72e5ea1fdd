"""Reads ``summary.json``, the result of one run. docs/research/reproduce.md describes it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, FiniteFloat
from typing_extensions import TypedDict

from gradgap._evidence import Floats
from gradgap._paper.experiments.job import SPLITS
from gradgap._paper.experiments.recipes import BY_NAME, Recipe
from gradgap._paper.experiments.setting import RecipeSetting, stored_setting
from gradgap._results import SYSTEMATIC
from gradgap._schema import Count, Damaged, WholeNumber, read_object, reading, validate

FORMAT = "gradgap-summary"
VERSION = 1

Curves = Mapping[str, Floats]
"""Equally long arrays by name. One of them is ``"step"``."""


@dataclass(frozen=True, eq=False)
class Summary:
    """What the tables and figures need from one run of one of the paper's experiments."""

    recipe: Recipe
    split: str
    seed: int
    setting: RecipeSetting
    steps: int
    """The steps that it really took, which a time limit may have cut short."""
    accuracy: Mapping[str, float]
    """For ``"held_out"`` and ``"control"``, the share of rows that are wholly right."""
    label_accuracy: Mapping[str, float]
    """For the same, the share of labels or tokens that are right."""
    systematic: bool
    """Whether the test over the whole run found a shift."""
    cosines: Mapping[str, float | None]
    """For the same, the cosine pooled over the run, or ``None`` if it is not resolved."""
    curves: Curves
    """A value per probe that succeeded. NaN where undefined."""
    paths: Mapping[str, Curves]
    """The losses of the ``"model"`` and its ``"twin"`` during training. Empty without a twin."""
    failed_probes: int
    notes: tuple[str, ...]


def _point_as_float(value: Any) -> Any:
    if value is None:
        return math.nan
    if value in ("inf", "-inf", "nan"):
        return float(value)
    return value


_Curve = list[Annotated[float, BeforeValidator(_point_as_float)]]


class _CurvesFields(TypedDict):
    step: list[FiniteFloat]
    uddr_train: _Curve
    uddr_all: _Curve
    gap: _Curve
    case: _Curve
    optimizer_gap: _Curve
    optimizer_condition: _Curve


class _PathFields(TypedDict):
    step: list[FiniteFloat]
    train: _Curve
    held_out: _Curve


class _PathsFields(TypedDict):
    model: _PathFields
    twin: _PathFields


class _SharesFields(TypedDict):
    whole: FiniteFloat
    labels: FiniteFloat


class _AccuracyFields(TypedDict):
    held_out: _SharesFields
    control: _SharesFields


class _CosineFields(TypedDict):
    value: FiniteFloat | None
    low: FiniteFloat
    high: FiniteFloat
    resolved: bool


class _SummaryFields(TypedDict):
    name: str
    split: str
    seed: WholeNumber
    setting: dict[str, Any]
    steps: Count
    accuracy: _AccuracyFields
    verdict: str | None
    cosine: _CosineFields
    control_cosine: _CosineFields
    curves: _CurvesFields
    paths: _PathsFields | None
    failed_probes: Count
    notes: list[str]


def read(file: Path) -> Summary:
    """Read a summary, or raise a ``GradgapError`` that says how to replace it."""
    fix = f"Restore it from a copy, or delete the folder {file.parent} to have that run made again."
    with reading(file, "is not the summary of a run", fix=fix):
        return _summary(validate(_SummaryFields, read_object(file, FORMAT, VERSION)))


def _summary(fields: _SummaryFields) -> Summary:
    if fields["name"] not in BY_NAME or fields["split"] not in SPLITS:
        raise Damaged(f"{fields['name']!r} on the split {fields['split']!r} is no experiment")
    held_out = fields["accuracy"]["held_out"]
    control = fields["accuracy"]["control"]
    paths = {}
    if fields["paths"] is not None:
        paths["model"] = _curves(fields["paths"]["model"])
        paths["twin"] = _curves(fields["paths"]["twin"])
    return Summary(
        recipe=BY_NAME[fields["name"]],
        split=fields["split"],
        seed=fields["seed"],
        setting=stored_setting(fields["setting"]),
        steps=fields["steps"],
        accuracy={"held_out": held_out["whole"], "control": control["whole"]},
        label_accuracy={"held_out": held_out["labels"], "control": control["labels"]},
        systematic=fields["verdict"] == SYSTEMATIC,
        cosines={
            "held_out": _cosine(fields["cosine"]),
            "control": _cosine(fields["control_cosine"]),
        },
        curves=_curves(fields["curves"]),
        paths=paths,
        failed_probes=fields["failed_probes"],
        notes=tuple(fields["notes"]),
    )


def _cosine(fields: _CosineFields) -> float | None:
    # Early summaries call a cosine resolved whose interval covers over half of its range.
    if not fields["resolved"] or fields["high"] - fields["low"] > 1:
        return None
    if fields["value"] is None:
        raise Damaged("a cosine is resolved, but has no value")
    return fields["value"]


def _curves(fields: _CurvesFields | _PathFields) -> Curves:
    curves = {name: np.array(values, dtype=float) for name, values in fields.items()}
    if len({len(values) for values in curves.values()}) > 1:
        raise Damaged("its curves differ in length")
    if (np.diff(curves["step"], prepend=-1) <= 0).any():
        raise Damaged("its steps do not rise")
    return curves
