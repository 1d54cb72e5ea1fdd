"""Makes a finished run's summary: all that the tables and figures need, small enough to keep."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch

import gradgap
from gradgap._paper.experiments.job import Job
from gradgap._paper.experiments.summary import FORMAT, VERSION
from gradgap._results.strict_json import encode

_FIELDS_OF_THE_RUN = (
    "verdict",
    "p_value",
    "fired",
    "cosine",
    "control_cosine",
    "failed_probes",
    "notes",
)


def summarise(
    job: Job,
    run: "gradgap.Run",
    *,
    parameters: int,
    seconds: float,
    scores: Mapping[str, Mapping[str, float]],
    paths: Mapping[str, Mapping[str, list[float]]] | None,
) -> dict[str, Any]:
    """Return the fields of ``summary.json``, which docs/research/reproduce.md describes.

    ``scores`` has the accuracies on the held-out data and on the control. ``paths`` has the losses
    of the model and its twin during training, if there was a twin.
    """
    overview = run.to_dict()
    last = run.probes[-1]
    return {
        "format": FORMAT,
        "format_version": VERSION,
        "name": job.recipe.name,
        "split": job.split,
        "seed": job.seed,
        "setting": asdict(job.setting),
        "steps": last.step,
        "seconds": round(seconds, 1),
        "device": job.device,
        "versions": {"gradgap": gradgap.__version__, "torch": str(torch.__version__)},
        "parameters": parameters,
        "rows": dict(last.rows),
        "accuracy": scores,
        **{name: overview[name] for name in _FIELDS_OF_THE_RUN},
        "curves": _rounded(_curves(run)),
        "paths": _rounded(paths),
    }


def _curves(run: "gradgap.Run") -> dict[str, list[Any]]:
    """Return each curve's value at every probe that succeeded."""
    probes = [probe for probe in run.probes if probe.failure is None]
    curves: dict[str, list[Any]] = {"step": [probe.step for probe in probes]}
    for name in ("uddr_train", "uddr_all", "gap", "case"):
        curves[name] = [getattr(probe.plain, name) for probe in probes]
    for name in ("gap", "condition"):
        curves[f"optimizer_{name}"] = [getattr(probe.optimizer, name, None) for probe in probes]
    for name in run.probes[-1].rows:
        curves[f"loss_{name}"] = [probe.losses[name] for probe in probes]
    return curves


def _rounded(value: Any) -> Any:
    """Round all floats to six digits. Those that strict JSON lacks become "inf", "-inf", "nan"."""
    if isinstance(value, Mapping):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    if isinstance(value, float):
        return encode(float(f"{value:.6g}"))
    return value
