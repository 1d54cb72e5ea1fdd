"""How well each predictor ranks the runs by their final drop, and how the verdicts fared."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gradgap._paper.studies.prediction.ranks import (
    Floats,
    interval,
    partial_spearman,
    resamples,
    spearman,
)
from gradgap._paper.studies.prediction.scores import PREDICTORS, drops, levels, predictors
from gradgap._paper.studies.study import Numbers

LOOKS = {"start": 0.0, "early": 0.1, "halfway": 0.5}
"""When each run is measured, as a share of its steps. ``early`` is the one that is judged."""

HARMLESS = 0.02
"""A final drop in accuracy below this counts as none."""

HARD = "images, no branches"


def analyse(seeds: Sequence[Numbers]) -> Numbers:
    """Correlations are listed per seed, without the seeds in which they are undefined."""
    drop, early = drops(seeds), predictors(seeds, "early")
    every = list(range(drop.shape[1]))
    families = np.array(list(levels(seeds, "data", "model").values()))
    scopes = {
        label.format(value): places
        for name, label in [("data", "data: {}"), ("model", "model: {}"), ("seen", "seen: {:.0%}")]
        for (value,), places in levels(seeds, name).items()
    }
    # Chosen after the results were seen: the runs that have no easy way to a drop of zero.
    hard = [
        place
        for place, run in enumerate(seeds[0]["runs"])
        if run["data"] != "one-hot" and run["model"] != "branches"
    ]
    scopes[HARD] = hard
    return {
        "runs": drop.size,
        "configurations": len(every),
        "looks": {look: _compare(predictors(seeds, look), drop, every) for look in LOOKS},
        "within": {scope: _compare(early, drop, places) for scope, places in scopes.items()},
        "lead_by_family": interval(_lead(early, drop, resamples(families))),
        "partial": {
            "cosine": _partial(early["cosine"], drop, early["loss_gap"]),
            "cosine_gap": _partial(early["cosine_gap"], drop, early["loss_gap"]),
            "loss_gap": _partial(early["loss_gap"], drop, early["cosine"]),
        },
        "partial_hard": _partial(*(x[:, hard] for x in (early["cosine"], drop, early["loss_gap"]))),
        "resolved_only": _resolved_only(seeds, early, drop),
        "unresolved": {look: _unresolved(seeds, look) for look in LOOKS},
        "verdicts": {look: _verdicts(seeds, look) for look in LOOKS},
    }


def _compare(scores: dict[str, Floats], drop: Floats, places: list[int]) -> Numbers:
    """``lead`` is the cosine's correlation minus the loss gap's. Its interval resamples
    configurations, each with all of its seeds: the seeds repeat a grid, and do not enlarge it."""
    columns = np.array(places)
    return {
        **{name: _defined(spearman(x[:, places], drop[:, places])) for name, x in scores.items()},
        "lead": _defined(_lead(scores, drop, columns)),
        "interval": interval(_lead(scores, drop, resamples(columns[:, None]))),
    }


def _lead(scores: dict[str, Floats], drop: Floats, columns: NDArray[np.intp]) -> Floats:
    cosine, loss_gap = scores["cosine"][:, columns], scores["loss_gap"][:, columns]
    return spearman(cosine, drop[:, columns]) - spearman(loss_gap, drop[:, columns])


def _partial(score: Floats, drop: Floats, given: Floats) -> Numbers:
    drawn = resamples(np.arange(drop.shape[1])[:, None])
    return {
        "values": _defined(partial_spearman(score, drop, given)),
        "interval": interval(partial_spearman(score[:, drawn], drop[:, drawn], given[:, drawn])),
    }


def _resolved_only(seeds: Sequence[Numbers], scores: dict[str, Floats], drop: Floats) -> Numbers:
    """Over the runs in which both early cosines are resolved."""
    kept = np.array([[all(run["early"]["resolved"]) for run in seed["runs"]] for seed in seeds])
    return {
        name: _defined(
            np.array(
                [spearman(x[k], y[k]) for x, y, k in zip(scores[name], drop, kept, strict=True)]
            )
        )
        for name in PREDICTORS
    }


def _unresolved(seeds: Sequence[Numbers], look: str) -> Numbers:
    probes = [run[look] for seed in seeds for run in seed["runs"]]
    return {
        name: {
            "unresolved": sum(not probe["resolved"][place] for probe in probes),
            "undefined": sum(probe[name] is None for probe in probes),
        }
        for place, name in enumerate(["cosine", "control_cosine"])
    }


def _verdicts(seeds: Sequence[Numbers], look: str) -> Numbers:
    """Of the runs that lost accuracy and of the others: how many, and how many were flagged."""
    runs = [run for seed in seeds for run in seed["runs"]]
    kinds = {
        "harmless": [run[look] for run in runs if run["drop"] < HARMLESS],
        "harmed": [run[look] for run in runs if run["drop"] >= HARMLESS],
    }
    return {
        kind: {
            "runs": len(probes),
            "systematic": sum(probe["verdict"] == "systematic" for probe in probes),
            "direction": sum("direction" in probe["fired"] for probe in probes),
            "loss": sum("loss" in probe["fired"] for probe in probes),
        }
        for kind, probes in kinds.items()
    }


def _defined(values: Floats) -> list[float]:
    return [float(value) for value in values[~np.isnan(values)]]
