"""Measures how well each early predictor ranks the models by their final drop in accuracy.

Every seed trains the same grid of *configurations*: a data set, a model, and a share of pairs
seen. So the arrays here have a row per seed and a column per configuration.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradgap._paper.studies.prediction.correlations import (
    Floats,
    bootstrap_interval,
    bootstrap_samples,
    partial_spearman,
    spearman,
    without_nan,
)
from gradgap._paper.studies.study import Numbers, gather, pluck
from gradgap._results import SYSTEMATIC

STAGES = {"start": 0.0, "early": 0.1, "halfway": 0.5}
"""When each model is measured, as a share of its steps. The conclusions rest on ``early``."""

PREDICTORS = {
    "cosine": "1 − cosine",
    "cosine_gap": "control's cosine − cosine",
    "loss_gap": "loss gap",
    "accuracy_gap": "accuracy gap",
}
"""Each has the sign for which a higher value predicts a larger drop."""

HARMLESS_DROP = 0.02
"""A final drop in accuracy below this counts as none."""

HARD_SUBSET = "images, no branches"
"""The configurations with no easy way to a drop of 0. They were chosen after seeing the results."""


def final_drops(seeds: Sequence[Numbers]) -> Floats:
    """Return the control's final accuracy minus the held-out one."""
    return np.array([pluck(seed["runs"], "drop") for seed in seeds], dtype=float)


def predictors(seeds: Sequence[Numbers], stage: str) -> dict[str, Floats]:
    """Return the value of each predictor at this stage of training.

    An unresolved cosine counts at its point estimate. One with no value at all gets its seed's
    median, which predicts nothing, so that all predictors are judged on the same models.
    """
    probes_per_seed = [pluck(seed["runs"], stage) for seed in seeds]

    def measured(key: str) -> Floats:
        return np.array([pluck(probes, key) for probes in probes_per_seed], dtype=float)

    return {
        "cosine": _fill_with_median(1 - measured("cosine")),
        "cosine_gap": _fill_with_median(measured("control_cosine") - measured("cosine")),
        "loss_gap": measured("loss_gap"),
        "accuracy_gap": measured("accuracy_gap"),
    }


def _fill_with_median(values: Floats) -> Floats:
    for row in values:
        missing = np.isnan(row)
        if missing.all():
            row[:] = 0
        else:
            row[missing] = np.median(row[~missing])
    return values


def columns_by(seeds: Sequence[Numbers], *keys: str) -> dict[tuple[Any, ...], list[int]]:
    """Return the columns of the configurations that have each value of these keys."""
    columns = defaultdict(list)
    for column, configuration in enumerate(seeds[0]["runs"]):
        values = tuple(configuration[key] for key in keys)
        columns[values].append(column)
    return dict(columns)


def analyse(seeds: Sequence[Numbers]) -> Numbers:
    """Compute all of the study's statistics.

    Correlations are listed per seed, without the seeds in which they are undefined. Intervals
    resample configurations, each with all its seeds: the seeds repeat a grid and do not enlarge it.
    """
    drop = final_drops(seeds)
    early = predictors(seeds, "early")
    all_columns = list(range(drop.shape[1]))
    subsets = _subsets(seeds)
    hard = subsets[HARD_SUBSET]
    families = np.array(list(columns_by(seeds, "data", "model").values()))
    return {
        "runs": drop.size,
        "configurations": len(all_columns),
        "looks": {stage: _compare(predictors(seeds, stage), drop, all_columns) for stage in STAGES},
        "within": {name: _compare(early, drop, columns) for name, columns in subsets.items()},
        "lead_by_family": bootstrap_interval(_lead(early, drop, bootstrap_samples(families))),
        "partial": {
            "cosine": _partial(early["cosine"], drop, given=early["loss_gap"]),
            "cosine_gap": _partial(early["cosine_gap"], drop, given=early["loss_gap"]),
            "loss_gap": _partial(early["loss_gap"], drop, given=early["cosine"]),
        },
        "partial_hard": _partial(
            early["cosine"][:, hard], drop[:, hard], given=early["loss_gap"][:, hard]
        ),
        "resolved_only": _correlations_where_resolved(seeds, early, drop),
        "unresolved": {stage: _count_unresolved(seeds, stage) for stage in STAGES},
        "verdicts": {stage: _count_verdicts(seeds, stage) for stage in STAGES},
    }


def _subsets(seeds: Sequence[Numbers]) -> dict[str, list[int]]:
    """Return the columns of each subset of the grid that gets its own row in the table."""
    labels = {"data": "data: {}", "model": "model: {}", "seen": "seen: {:.0%}"}
    subsets = {}
    for key, label in labels.items():
        for (value,), columns in columns_by(seeds, key).items():
            subsets[label.format(value)] = columns
    subsets[HARD_SUBSET] = [
        column
        for column, configuration in enumerate(seeds[0]["runs"])
        if configuration["data"] != "one-hot" and configuration["model"] != "branches"
    ]
    return subsets


def _compare(scores: dict[str, Floats], drop: Floats, columns: list[int]) -> Numbers:
    """Correlate each predictor with the drop in these columns, and add the cosine's lead."""
    result: Numbers = {}
    for name, score in scores.items():
        result[name] = without_nan(spearman(score[:, columns], drop[:, columns]))
    indices = np.array(columns)
    result["lead"] = without_nan(_lead(scores, drop, indices))
    samples = bootstrap_samples(indices[:, None])
    result["interval"] = bootstrap_interval(_lead(scores, drop, samples))
    return result


def _lead(scores: dict[str, Floats], drop: Floats, columns: NDArray[np.intp]) -> Floats:
    """Return the cosine's correlation with the drop, minus the loss gap's."""
    of_cosine = spearman(scores["cosine"][:, columns], drop[:, columns])
    of_loss_gap = spearman(scores["loss_gap"][:, columns], drop[:, columns])
    return of_cosine - of_loss_gap


def _partial(score: Floats, drop: Floats, given: Floats) -> Numbers:
    samples = bootstrap_samples(np.arange(drop.shape[1])[:, None])
    resampled = partial_spearman(score[:, samples], drop[:, samples], given[:, samples])
    return {
        "values": without_nan(partial_spearman(score, drop, given)),
        "interval": bootstrap_interval(resampled),
    }


def _correlations_where_resolved(
    seeds: Sequence[Numbers], scores: dict[str, Floats], drop: Floats
) -> Numbers:
    """Correlate each predictor with the drop, over the models with both early cosines resolved."""
    correlations: Numbers = {name: [] for name in scores}
    for row, seed in enumerate(seeds):
        kept = np.array([all(probe["resolved"]) for probe in pluck(seed["runs"], "early")])
        for name, score in scores.items():
            correlations[name].append(spearman(score[row, kept], drop[row, kept]))
    return {name: without_nan(np.array(values)) for name, values in correlations.items()}


def _count_unresolved(seeds: Sequence[Numbers], stage: str) -> Numbers:
    probes = pluck(gather(seeds, "runs"), stage)
    counts = {}
    for index, name in enumerate(["cosine", "control_cosine"]):
        counts[name] = {
            "unresolved": sum(not probe["resolved"][index] for probe in probes),
            "undefined": sum(probe[name] is None for probe in probes),
        }
    return counts


def _count_verdicts(seeds: Sequence[Numbers], stage: str) -> Numbers:
    """Count the flagged models, separately for those that lost accuracy and those that did not."""
    results = gather(seeds, "runs")
    harmless = [result[stage] for result in results if result["drop"] < HARMLESS_DROP]
    harmed = [result[stage] for result in results if result["drop"] >= HARMLESS_DROP]
    return {"harmless": _count_flagged(harmless), "harmed": _count_flagged(harmed)}


def _count_flagged(probes: Sequence[Numbers]) -> Numbers:
    return {
        "runs": len(probes),
        "systematic": sum(probe["verdict"] == SYSTEMATIC for probe in probes),
        "direction": sum("direction" in probe["fired"] for probe in probes),
        "loss": sum("loss" in probe["fired"] for probe in probes),
    }
