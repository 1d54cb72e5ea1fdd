"""What the seeds stored, as arrays of seeds × configurations."""

from collections.abc import Sequence

import numpy as np

from gradgap._paper.studies.prediction.ranks import Floats
from gradgap._paper.studies.study import Numbers

PREDICTORS = {
    "cosine": "1 − cosine",
    "cosine_gap": "control's cosine − cosine",
    "loss_gap": "loss gap",
    "accuracy_gap": "accuracy gap",
}
"""Each is turned so that a higher value foretells a larger drop."""


def drops(seeds: Sequence[Numbers]) -> Floats:
    return np.array([[run["drop"] for run in seed["runs"]] for seed in seeds], dtype=float)


def predictors(seeds: Sequence[Numbers], look: str) -> dict[str, Floats]:
    """An unresolved cosine counts at its point estimate. A predictor with no value at all gets
    the median of its seed, which foretells nothing, so that all are judged on the same runs."""
    cosine, control, loss_gap, accuracy_gap = (
        np.array([[run[look][name] for run in seed["runs"]] for seed in seeds], dtype=float)
        for name in ("cosine", "control_cosine", "loss_gap", "accuracy_gap")
    )
    columns = _filled(1 - cosine), _filled(control - cosine), loss_gap, accuracy_gap
    return dict(zip(PREDICTORS, columns, strict=True))


def levels(seeds: Sequence[Numbers], *names: str) -> dict[tuple[object, ...], list[int]]:
    """The configurations that share each value of the named fields."""
    found: dict[tuple[object, ...], list[int]] = {}
    for place, run in enumerate(seeds[0]["runs"]):
        found.setdefault(tuple(run[name] for name in names), []).append(place)
    return found


def _filled(values: Floats) -> Floats:
    for row in values:
        missing = np.isnan(row)
        row[missing] = 0 if missing.all() else np.median(row[~missing])
    return values
