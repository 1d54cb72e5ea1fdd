"""How a diagnosis scores a set of weights: by the user's metric, or by a measure of ``check``."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from gradgap._evidence import Floats
from gradgap._probe import scores_of_rows
from gradgap._results import Estimate
from gradgap._results.errors import ERROR_RATE
from gradgap._session import Selection, Session, Twin
from gradgap._stats import drop as drops

_OTHER_ERROR = "shortfall in the metric"
_GUESSED_RATE = 0.5

Scorer = Callable[[Session | Twin, Sequence[Selection]], Mapping[str, Sequence[Floats]]]
"""Returns, by measure, a score for each row of each selection. The first measure decides."""


@dataclass(frozen=True)
class ErrorScale:
    """Turns a score into an error, for the rules that ``check`` and ``diagnose`` share."""

    measure: str
    best: float
    """A row's error is how far its score lies below this."""
    rate: bool
    guessing: float
    """The control's error under the best answer that ignores the inputs."""

    @classmethod
    def of_metric(cls, metrics: Mapping[str, Floats]) -> Self:
        """Return the scale of a user's metric. We do not see the labels, so a guess is assumed."""
        values = np.concatenate(list(metrics.values()))
        if np.isin(values, (0, 1)).all():
            return cls(ERROR_RATE, best=1.0, rate=True, guessing=_GUESSED_RATE)
        return cls(_OTHER_ERROR, best=float(values.max()), rate=False, guessing=0.0)

    def errors(self, scores: Floats) -> Floats:
        return self.best - scores


@dataclass(frozen=True, eq=False)
class Scoring:
    """A way to score twins, and the model's own result by it. Higher scores are better."""

    scorer: Scorer
    scale: ErrorScale
    means: Mapping[str, float]
    """The model's mean score on the held-out data and on the control."""
    drop: Estimate
    slice_weights: Mapping[str, Floats] = field(default_factory=dict)
    """What each row of a data set counts for when a slice is tested, if not as usual."""

    @classmethod
    def by_metric(cls, session: Session, metrics: Mapping[str, Floats], seed: int) -> Self:
        """Score by the session's metric, of which ``metrics`` has the model's values."""
        scale = ErrorScale.of_metric(metrics)
        scores = {
            name: scores_of_rows(values, np.arange(len(values)), session.data[name])
            for name, values in metrics.items()
        }

        def scorer(weights: Session | Twin, rows: Sequence[Selection]) -> dict[str, list[Floats]]:
            return {scale.measure: weights.evaluate(rows, of="metric", seed=seed)}

        drop = drops.drop(scores, "metric") or drops.UNKNOWN
        return cls(scorer, scale, drops.mean_scores(scores), drop)
