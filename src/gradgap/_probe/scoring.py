"""Scores the held-out data and the control, in the user's metric or in the loss, for the drop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gradgap._datasets.rows import Indices, Rows
from gradgap._datasets.sampling import fixed_sample
from gradgap._distributed.ranks import Ranks
from gradgap._errors import NotFinite
from gradgap._evidence import BLOCKS, CONTROL, HELD_OUT, Evidence, Floats, Scores
from gradgap._probe.members import Members
from gradgap._session.metric import Metric, metric_name
from gradgap._session.passes import Passes

Settled = Callable[[Mapping[str, Scores], str | None], bool]
"""Whether the drop from these scores, in the metric of this name, needs no more rows."""

_THOROUGH_SAMPLES, _THOROUGH_ROWS, _MORE = 8, 2048, 4


class Scorer:
    """Scores one set of weights. Its rows depend on the seed alone, and not on the step."""

    def __init__(
        self, passes: Passes, metric: Metric | None, batch_size: int, seed: int, ranks: Ranks
    ) -> None:
        self._passes, self._metric = passes, metric
        self._batch_size, self._seed, self._ranks = batch_size, seed, ranks
        self._found: dict[str, list[list[Floats]]] = {}
        """Per data set and block, what each turn found: values of rows, or a loss and a count."""
        self._done: dict[str, list[int]] = {}

    def scored(
        self,
        evidence: Evidence,
        data: Mapping[str, Rows],
        members: Members,
        samples: int | None,
        settled: Settled | None,
    ) -> Evidence:
        """The evidence with the scores of both sides, and of each group.

        With ``settled``, more than ``samples`` rows are scored, and more again if it asks for that.
        """
        rows, metric = samples, metric_name(self._metric)
        if settled and samples:
            rows = max(samples, min(_THOROUGH_SAMPLES * samples, _THOROUGH_ROWS))
        sides = [name for name in (HELD_OUT, CONTROL) if name in data]
        scores = {name: self._of(name, data[name], rows) for name in sides}
        if settled and rows and not settled(scores, metric):
            scores = {name: self._of(name, data[name], _MORE * rows) for name in sides}
        groups = dict(evidence.groups)
        for name, label in members.labels(HELD_OUT).items():
            if (own := groups[name].evidence) is not None:
                found = scores | {HELD_OUT: self._of(label, members.data[label], rows)}
                own = replace(own, scores=found, metric=metric)
                groups[name] = replace(groups[name], evidence=own)
        return replace(evidence, scores=scores, metric=metric, groups=groups)

    def _of(self, name: str, data: Rows, rows: int | None) -> Scores:
        """A later call for the same data set runs only the rows that are new."""
        blocks = fixed_sample(data, rows, self._seed, name)
        done = self._done.get(name, [0] * BLOCKS)
        new = [block[start:] for block, start in zip(blocks, done, strict=True)]
        self._done[name] = [len(block) for block in blocks]
        found = self._found.setdefault(name, [[] for _ in blocks])
        results = self._ranks.map(lambda own: self._run(name, data, own), new)
        for turns, result in zip(found, results, strict=True):
            turns.append(np.array(result, dtype=float))
        if self._metric is None:
            scores = _of_losses([np.sum(turns, axis=0) for turns in found], blocks)
        else:
            values = np.concatenate([turn for turns in found for turn in turns])
            scores = _of_values(values, np.concatenate(blocks), data)
        if not np.isfinite(scores.totals).all():
            what = "loss" if self._metric is None else "metric"
            raise NotFinite(f"The {what} on {name} is not finite (NaN or infinite).")
        return scores

    def _run(self, name: str, data: Rows, rows: Indices) -> list[float]:
        if self._metric is None:
            tally = self._passes.tally(name, data, rows, self._batch_size, 0)
            return [tally.loss, tally.count]
        values = self._passes.scores(self._metric, name, data, rows, self._batch_size)
        return [float(value) for value in values]


def _of_losses(tallies: Sequence[Floats], blocks: Sequence[Indices]) -> Scores:
    totals, counts = np.array(tallies).T
    return Scores(totals, counts, np.array([len(block) for block in blocks], dtype=float))


def _of_values(values: Floats, rows: Indices, data: Rows) -> Scores:
    """A unit per row or, if there are clusters, per cluster."""
    weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
    units = np.arange(len(rows))
    if data.clusters is not None:
        numbers: dict[object, int] = {}
        units = np.array([numbers.setdefault(data.clusters[row], len(numbers)) for row in rows])
    totals, counts, sizes = (
        np.bincount(units, each).astype(float) for each in (weights * values, weights, None)
    )
    return Scores(totals, counts, sizes, rate=bool(np.isin(values, (0, 1)).all()))
