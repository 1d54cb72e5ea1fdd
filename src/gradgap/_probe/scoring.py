"""Scores the held-out data and the control, in the user's metric or in the loss, for the drop."""

from dataclasses import replace

import numpy as np

from gradgap._datasets import Indices, Rows, derived_seed, fixed_sample
from gradgap._errors import NotFinite
from gradgap._evidence import BLOCKS, CONTROL, HELD_OUT, Evidence, Floats, Scores
from gradgap._probe.members import Members
from gradgap._session import Selection, Session, metric_name
from gradgap._stats import is_settled

# A thorough probe scores this many times its samples, up to a limit.
_THOROUGH_SAMPLES = 8
_THOROUGH_ROWS = 2048
# If the drop's interval is still too wide (see ``is_settled``), it scores this many times as much.
_UNSETTLED_FACTOR = 4


def add_scores(
    session: Session,
    evidence: Evidence,
    members: Members,
    samples: int | None,
    seed: int,
    thorough: bool,
) -> Evidence:
    """Return the evidence with the scores of the held-out data, the control and each group.

    Which rows are scored depends on the seed alone, and not on the step.
    """
    metric = metric_name(session.metric)
    scorer = _Scorer(session, seed)
    sides = {name: rows for name, rows in session.data.items() if name in (HELD_OUT, CONTROL)}
    size = samples
    if thorough and samples is not None:
        size = max(samples, min(_THOROUGH_SAMPLES * samples, _THOROUGH_ROWS))

    with session.isolated(None if metric is None else "eval"):
        scores = {name: scorer.score(name, data, size) for name, data in sides.items()}
        if thorough and size is not None and not is_settled(scores, metric):
            more = _UNSETTLED_FACTOR * size
            scores = {name: scorer.score(name, data, more) for name, data in sides.items()}

        groups = dict(evidence.groups)
        for name, label in members.labels(HELD_OUT).items():
            own = groups[name].evidence
            if own is not None:
                own_scores = scores | {HELD_OUT: scorer.score(label, members.data[label], size)}
                own = replace(own, scores=own_scores, metric=metric)
                groups[name] = replace(groups[name], evidence=own)
    return replace(evidence, scores=scores, metric=metric, groups=groups)


class _Scorer:
    """Scores one set of weights. A second call for a data set runs only the rows that are new."""

    def __init__(self, session: Session, seed: int) -> None:
        self._session = session
        self._seed = seed
        self._rows_done: dict[str, list[int]] = {}
        """Per data set and block."""
        self._results: dict[str, list[list[Floats]]] = {}
        """Per data set and block, what each call found: values of rows, or a loss and a count."""

    def score(self, name: str, data: Rows, size: int | None) -> Scores:
        blocks = fixed_sample(data, size, self._seed, name)
        done = self._rows_done.get(name, [0] * BLOCKS)
        new = [
            Selection(name, data, rows[start:]) for rows, start in zip(blocks, done, strict=True)
        ]
        self._rows_done[name] = [len(rows) for rows in blocks]
        results = self._results.setdefault(name, [[] for _ in blocks])
        for of_block, result in zip(results, self._run(new), strict=True):
            of_block.append(result)

        if self._session.metric is None:
            totals, counts = np.array([np.sum(of_block, axis=0) for of_block in results]).T
            scores = Scores(totals, counts, np.array([len(rows) for rows in blocks], dtype=float))
        else:
            values = np.concatenate([result for of_block in results for result in of_block])
            scores = scores_of_rows(values, np.concatenate(blocks), data)
        if not np.isfinite(scores.totals).all():
            what = "loss" if self._session.metric is None else "metric"
            raise NotFinite(f"The {what} on {name} is not finite (NaN or infinite).")
        return scores

    def _run(self, selections: list[Selection]) -> list[Floats]:
        seed = derived_seed(self._seed, "scores")
        if self._session.metric is not None:
            return self._session.evaluate(selections, of="metric", seed=seed)
        totals = self._session.losses(selections, seed=seed)
        return [np.array([total.loss, total.count], dtype=float) for total in totals]


def scores_of_rows(values: Floats, rows: Indices, data: Rows) -> Scores:
    """Return scores with a unit per row or, if there are clusters, per cluster."""
    weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
    units = np.arange(len(rows))
    if data.clusters is not None:
        numbers: dict[object, int] = {}
        units = np.array([numbers.setdefault(data.clusters[row], len(numbers)) for row in rows])
    return Scores(
        totals=np.bincount(units, weights * values).astype(float),
        counts=np.bincount(units, weights).astype(float),
        rows=np.bincount(units).astype(float),
        rate=bool(np.isin(values, (0, 1)).all()),
    )
