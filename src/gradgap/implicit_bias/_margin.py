"""The widest margin between two classes, and logistic descent's slow turn toward it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, optimize, special

from gradgap._errors import GradgapError
from gradgap._evidence import Floats
from gradgap._options import whole_number
from gradgap.implicit_bias import _inputs
from gradgap.implicit_bias._descent import path_steps
from gradgap.implicit_bias._row_space import RowSpace

_SLACK = 1e-6
"""By how much rounding may leave a row short of the margin."""


@dataclass(frozen=True, eq=False, repr=False)
class Turn:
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
            f"<Turn of {self.path_steps[-1]:,} steps: margin {self.margins[-1]:.4g} of at most "
            f"{self.best_margin:.4g}, cosine {self.cosines[-1]:.6f}>"
        )


def max_margin(X: Any, y: Any) -> Floats:
    """The shortest weights w with y·(X·w) ≥ 1 in every row. The margin is 1/|w|.

    Args:
        X: rows × features. For an intercept add a column of ones, whose weight then counts in the
            norm like any other, as it does for gradient descent.
        y: two different labels. The later one in sorted order gets the positive side.

    Raises:
        GradgapError: if no plane through the origin separates the classes.

    >>> max_margin([[2, 0], [-1, 1], [-1, -1]], ["yes", "no", "no"]).round(9) + 0
    array([1., 0.])
    """
    return _widest(_signed(X, y))


def logistic_descent(
    X: Any,
    y: Any,
    *,
    steps: int = 10_000,
    step_size: float | None = None,
    normalised: bool = False,
) -> Turn:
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
    signed = _signed(X, y)
    kept = path_steps(whole_number("steps", steps, least=1))[1:]
    if step_size is not None:
        step_size = _inputs.number("step_size", step_size)
    widest = _widest(signed)
    if step_size is None and normalised:  # the curvature is at most the loss × the longest row²
        step_size = float(1 / (signed**2).sum(axis=1).max())
    elif step_size is None:
        step_size = float(4 * len(signed) / linalg.svdvals(signed)[0] ** 2)

    theta, visited = np.zeros(signed.shape[1]), list[Floats]()
    for step in range(1, kept[-1] + 1):
        theta = theta + step_size * (_pulls(signed @ theta, normalised) @ signed)
        if step == kept[len(visited)]:
            visited.append(theta)
    path, limit = np.array(visited), widest / np.linalg.norm(widest)
    units = path / np.linalg.norm(path, axis=1, keepdims=True)
    best, margins = float((signed @ limit).min()), (units @ signed.T).min(axis=1)
    return Turn(theta, limit, best, path, kept, np.minimum(units @ limit, 1), margins)


def _signed(given: Any, labels: Any) -> Floats:
    x, _ = _inputs.features(given)
    return x * _inputs.signs(labels, len(x))[:, None]


def _pulls(margins: Floats, normalised: bool) -> Floats:
    """Each row's weight in the step."""
    if not normalised:
        return np.asarray(special.expit(-margins) / len(margins))
    # Past this, both the loss and its slope are exp(−margin), and only their ratios matter.
    margins = margins - max(margins.min() - 50, 0)
    return np.asarray(special.expit(-margins) / np.logaddexp(0, -margins).sum())


def _widest(signed: Floats) -> Floats:
    """A least-distance problem, whose dual is non-negative least squares (Lawson and Hanson).

    That finds the rows on the margin. The weights are then solved from those alone, since the
    dual's residual, from which they also follow, loses most of its digits at a narrow margin.
    """
    unit = signed / (np.abs(signed).max() or 1)
    system = np.vstack([RowSpace(unit).small.T, np.ones(len(unit))])
    last = np.zeros(len(system))
    last[-1] = 1
    support = optimize.nnls(system, last, maxiter=100 * sum(system.shape))[0] > 0
    found = RowSpace(signed[support]).solve(np.ones(support.sum()))
    if not (signed @ found).min() >= 1 - _SLACK:
        raise GradgapError(
            "The classes are not separable: no plane through the origin has them on different "
            "sides, or the gap is too narrow to tell from rounding. So there is no max margin. "
            "Add a column of ones for an intercept, or use a soft margin."
        )
    return found
