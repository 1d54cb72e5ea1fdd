"""The widest margin between two classes, and logistic descent's slow turn toward it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, optimize, special

from gradgap._errors import GradgapError
from gradgap._evidence import Floats
from gradgap._options import whole_number
from gradgap.implicit_bias._least_squares import path_steps
from gradgap.implicit_bias._reading import read_matrix, read_number, read_signs
from gradgap.implicit_bias._row_space import RowSpace

_SLACK = 1e-6
"""By how much rounding may leave a row short of the margin."""

_LARGE_MARGIN = 50
"""Past this margin, both the logistic loss and its slope equal exp(−margin) in float64."""


@dataclass(frozen=True, eq=False, repr=False)
class LogisticDescent:
    """A run of gradient descent on the logistic loss, from zero.

    Attributes:
        weights: where it stopped. They grow without end; only their direction settles.
        limit: that direction, of length 1: the max-margin one.
        best_margin: the limit's distance from the nearest row.
        path: the weights after each of ``path_steps``, which start at 1 and thin out.
        cosines: between those and the limit.
        margins: their distance from the nearest row; negative while one is on the wrong side.
    """

    weights: Floats
    limit: Floats
    best_margin: float
    path: Floats
    path_steps: tuple[int, ...]
    cosines: Floats
    margins: Floats

    def __repr__(self) -> str:
        return (
            f"<LogisticDescent of {self.path_steps[-1]:,} steps: margin {self.margins[-1]:.4g} "
            f"of at most {self.best_margin:.4g}, cosine {self.cosines[-1]:.6f}>"
        )


def max_margin(X: Any, y: Any) -> Floats:
    """Return the shortest weights w with y·(X·w) ≥ 1 in every row. The margin is 1/|w|.

    Args:
        X: rows × features. For an intercept add a column of ones, whose weight then counts in the
            norm like any other, as it does for gradient descent.
        y: two different labels. The later one in sorted order gets the positive side.

    Raises:
        GradgapError: if no plane through the origin separates the classes.

    >>> max_margin([[2, 0], [-1, 1], [-1, -1]], ["yes", "no", "no"]).round(9) + 0
    array([1., 0.])
    """
    return _max_margin_weights(_signed_rows(X, y))


def logistic_descent(
    X: Any,
    y: Any,
    *,
    steps: int = 10_000,
    step_size: float | None = None,
    normalised: bool = False,
) -> LogisticDescent:
    """Descend the mean logistic loss, and follow the weights' turn toward ``max_margin``.

    Args:
        X, y: as for ``max_margin``. They must be separable.
        steps: plain descent nears the best margin only like 1/log(steps).
        step_size: by default one at which every step lowers the loss.
        normalised: divide each step by the loss, which gets there far sooner.

    >>> turn = logistic_descent([[2, 0], [-1, 1], [-1, -2]], [1, 0, 0], normalised=True)
    >>> round(turn.best_margin, 3), round(float(turn.margins[-1]), 3)
    (1.0, 1.0)
    """
    rows = _signed_rows(X, y)
    steps = whole_number("steps", steps, least=1)
    if step_size is not None:
        step_size = read_number("step_size", step_size)
    best_weights = _max_margin_weights(rows)
    if step_size is None:
        step_size = _safe_step_size(rows, normalised)

    kept_steps = path_steps(steps)[1:]  # the start has no direction
    weights = np.zeros(rows.shape[1])
    path: list[Floats] = []
    for step in range(1, steps + 1):
        weights = weights + step_size * (_row_weights(rows @ weights, normalised) @ rows)
        if step == kept_steps[len(path)]:
            path.append(weights)

    limit = best_weights / np.linalg.norm(best_weights)
    directions = np.array(path) / np.linalg.norm(path, axis=1, keepdims=True)
    return LogisticDescent(
        weights=weights,
        limit=limit,
        best_margin=float((rows @ limit).min()),
        path=np.array(path),
        path_steps=kept_steps,
        cosines=np.minimum(directions @ limit, 1),
        margins=(directions @ rows.T).min(axis=1),
    )


def _signed_rows(matrix: Any, labels: Any) -> Floats:
    """Return each row times its label's sign, so that its product with weights is its margin."""
    x, _ = read_matrix(matrix)
    return x * read_signs(labels, len(x))[:, None]


def _safe_step_size(rows: Floats, normalised: bool) -> float:
    """Return one over a bound on the curvature, with which every step lowers the loss."""
    if normalised:
        # The curvature is at most the loss times the squared length of the longest row.
        return float(1 / (rows**2).sum(axis=1).max())
    return float(4 * len(rows) / linalg.svdvals(rows)[0] ** 2)


def _row_weights(margins: Floats, normalised: bool) -> Floats:
    """Return each row's weight in a step of descent."""
    if not normalised:
        return np.asarray(special.expit(-margins) / len(margins))
    # Shifting large margins changes no ratio of a slope to the loss, and keeps both from underflow.
    margins = margins - max(margins.min() - _LARGE_MARGIN, 0)
    return np.asarray(special.expit(-margins) / np.logaddexp(0, -margins).sum())


def _max_margin_weights(rows: Floats) -> Floats:
    """Solve a least-distance problem by its dual, non-negative least squares (Lawson, Hanson).

    The dual finds the rows on the margin. The weights are then solved from those alone, since the
    dual's residual, from which they also follow, loses most of its digits at a narrow margin.
    """
    scaled = rows / (np.abs(rows).max() or 1)
    matrix = np.vstack([RowSpace(scaled).coordinates.T, np.ones(len(rows))])
    right_side = np.zeros(len(matrix))
    right_side[-1] = 1
    multipliers, _ = optimize.nnls(matrix, right_side, maxiter=100 * sum(matrix.shape))
    support_vectors = rows[multipliers > 0]
    weights = RowSpace(support_vectors).solve(np.ones(len(support_vectors)))
    if not (rows @ weights).min() >= 1 - _SLACK:
        raise GradgapError(
            "The classes are not separable: no plane through the origin has them on different "
            "sides, or the gap is too narrow to tell from rounding. So there is no max margin. "
            "Add a column of ones for an intercept, or use a soft margin."
        )
    return weights
