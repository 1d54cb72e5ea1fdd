"""Least squares: the shortest fit, and the gradient descent that is bound to reach it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradgap._errors import GradgapError, warn
from gradgap._evidence import Floats
from gradgap._options import whole_number
from gradgap.implicit_bias._reading import read_matrix, read_number, read_targets, read_weights
from gradgap.implicit_bias._row_space import RowSpace

_MOST_STEPS = 100_000
_TOLERANCE = 1e-12

_PATH_GROWTH = 1.1
"""Each step whose weights are kept comes this many times later than the one before."""

_LARGEST_SCALE = 1e100
"""A singular value above this, or below its inverse, is not safe to square."""


@dataclass(frozen=True, eq=False, repr=False)
class LeastSquaresDescent:
    """A run of gradient descent on |y − Xθ|²/n.

    Attributes:
        weights: where it stopped.
        limit: where it is bound to end: the best fit that lies nearest to the start.
        rate: the factor by which each step shrinks the distance to the limit, at the least.
        step_size: the one that was used.
        distances: to the limit, at the start and after each step.
        path: the weights after each of ``path_steps``, which thin out as they grow.
    """

    weights: Floats
    limit: Floats
    rate: float
    step_size: float
    distances: Floats
    path: Floats
    path_steps: tuple[int, ...]

    def __repr__(self) -> str:
        return (
            f"<LeastSquaresDescent of {self.path_steps[-1]:,} steps: "
            f"{self.distances[-1]:.3g} from its limit, at a rate of {self.rate:.6g}>"
        )


def min_norm(X: Any, y: Any, *, cutoff: float | None = None) -> Floats:
    """Return X⁺y, the shortest weights among the best fits. Gradient descent from 0 ends there.

    Args:
        X: rows × features, of any rank. There is no intercept: add a column of ones for one.
        y: a value per row, or rows × targets.
        cutoff: singular values up to this share of the largest count as 0. By default
            max(rows, features) · 2⁻⁵², or higher where X has fewer bits and only their
            rounding keeps its columns from being dependent.

    Returns:
        A weight per feature, or features × targets, in float64.

    >>> min_norm([[1, 1]], [4]).round(9)
    array([2., 2.])
    """
    x, rounding = read_matrix(X)
    targets = read_targets(y, len(x))
    if cutoff is not None:
        cutoff = read_number("cutoff", cutoff, below=1)
    return np.ascontiguousarray(RowSpace(x, rounding, cutoff).solve(targets))


def gradient_descent(
    X: Any, y: Any, *, start: Any = None, step_size: float | None = None, steps: int | None = None
) -> LeastSquaresDescent:
    """Run θ ← θ + (2·step_size/n)·Xᵀ(y − Xθ), which ends at X⁺y + (I − X⁺X)·start.

    Args:
        X, y: as for ``min_norm``.
        start: by default zeros, from which the limit is the min-norm solution.
        step_size: it must be under n/σ², with σ the largest singular value of X. The default is
            half of that, which never overshoots.
        steps: by default as many as shrink the distance 10¹² times, and at most 100,000.

    >>> gradient_descent([[1, 1]], [4], start=[1, 0]).weights.round(9)
    array([2.5, 1.5])
    """
    x, rounding = read_matrix(X)
    targets = read_targets(y, len(x))
    weights = np.zeros((x.shape[1], *targets.shape[1:]))
    if start is not None:
        weights = read_weights(start, "start", weights.shape).copy()
    space = RowSpace(x, rounding)
    limit = weights + space.solve(targets - x @ weights)
    curvatures = _curvatures(space.singular_values(), len(x))
    step_size = _converging_step_size(step_size, curvatures)
    rate = float(np.abs(1 - 2 * step_size * curvatures).max(initial=0))
    if steps is None:
        steps = _steps_to_converge(rate)
    steps = whole_number("steps", steps, least=0)

    kept_steps = path_steps(steps)
    path = [weights]
    distances = [np.linalg.norm(weights - limit)]
    for step in range(1, steps + 1):
        weights = weights + 2 * step_size / len(x) * (x.T @ (targets - x @ weights))
        distances.append(np.linalg.norm(weights - limit))
        if step == kept_steps[len(path)]:
            path.append(weights)
    return LeastSquaresDescent(
        weights, limit, rate, step_size, np.array(distances), np.array(path), kept_steps
    )


def path_steps(last: int) -> tuple[int, ...]:
    """Return the steps after which a copy of the weights is kept: all at first, then ever fewer."""
    steps = [0]
    while steps[-1] < last:
        following = max(steps[-1] + 1, int(steps[-1] * _PATH_GROWTH))
        steps.append(min(following, last))
    return tuple(steps)


def _curvatures(singular_values: Floats, rows: int) -> Floats:
    """Return the eigenvalues of XᵀX/n that are not 0, largest first."""
    if len(singular_values):
        scale = singular_values[0]
        if not 1 / _LARGEST_SCALE < scale < _LARGEST_SCALE:
            raise GradgapError(f"X's scale of {scale:.3g} cannot be squared. Pass it rescaled.")
    return singular_values**2 / rows


def _converging_step_size(given: Any, curvatures: Floats) -> float:
    bound = float(1 / curvatures[0]) if len(curvatures) else math.inf
    if given is None:
        return bound / 2 if bound < math.inf else 1.0
    size = read_number("step_size", given)
    if size >= bound * (1 - _TOLERANCE):
        raise GradgapError(
            f"With a step_size of {size:.6g}, descent would not converge. Pass less than "
            f"{bound:.6g}: the number of rows over the square of X's largest singular value."
        )
    return size


def _steps_to_converge(rate: float) -> int:
    needed = math.inf
    if rate < 1:
        needed = math.log(_TOLERANCE) / math.log(max(rate, _TOLERANCE))
    if needed > _MOST_STEPS:
        warn(
            f"At its rate of {rate:.9g}, descent may not be at its limit when it stops after "
            f"{_MOST_STEPS:,} steps. Pass steps, scale the features, or read the result's limit."
        )
    return math.ceil(min(needed, _MOST_STEPS))
