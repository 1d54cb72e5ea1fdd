"""Full-batch gradient descent on the mean squared error, beside what theory says of it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradgap._errors import GradgapError, warn
from gradgap._evidence import Floats
from gradgap._options import whole_number
from gradgap.implicit_bias import _inputs
from gradgap.implicit_bias._row_space import RowSpace

_MOST_STEPS = 100_000
_TOLERANCE = 1e-12
_GROWTH = 1.1
_LARGEST = 1e100


@dataclass(frozen=True, eq=False, repr=False)
class Descent:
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
            f"<Descent of {self.path_steps[-1]:,} steps: {self.distances[-1]:.3g} from its limit, "
            f"at a rate of {self.rate:.6g}>"
        )


def gradient_descent(
    X: Any, y: Any, *, start: Any = None, step_size: float | None = None, steps: int | None = None
) -> Descent:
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
    x, noise = _inputs.features(X)
    wanted = _inputs.targets(y, len(x))
    shape = (x.shape[1], *wanted.shape[1:])
    theta = np.zeros(shape) if start is None else _inputs.weights(start, "start", shape).copy()
    space = RowSpace(x, noise)
    limit = theta + space.solve(wanted - x @ theta)
    values = space.spectrum()[0]
    if len(values) and not 1 / _LARGEST < values[0] < _LARGEST:
        raise GradgapError(f"X's scale of {values[0]:.3g} cannot be squared. Pass it rescaled.")
    squares = values**2 / len(x)
    step_size = _safe(step_size, 1 / squares[0] if len(squares) else math.inf)
    rate = float(np.abs(1 - 2 * step_size * squares).max(initial=0))
    count = _enough(rate) if steps is None else whole_number("steps", steps, least=0)

    kept = path_steps(count)
    path, distances = [theta], [np.linalg.norm(theta - limit)]
    for step in range(1, count + 1):
        theta = theta + 2 * step_size / len(x) * (x.T @ (wanted - x @ theta))
        distances.append(np.linalg.norm(theta - limit))
        if step == kept[len(path)]:
            path.append(theta)
    return Descent(theta, limit, rate, step_size, np.array(distances), np.array(path), kept)


def path_steps(last: int) -> tuple[int, ...]:
    """Every step at first, and then ever fewer, since each takes a copy of the weights."""
    steps = [0]
    while steps[-1] < last:
        steps.append(min(max(steps[-1] + 1, int(steps[-1] * _GROWTH)), last))
    return tuple(steps)


def _safe(step_size: Any, bound: float) -> float:
    if step_size is None:
        return float(bound / 2) if bound < math.inf else 1.0
    size = _inputs.number("step_size", step_size)
    if size >= bound * (1 - _TOLERANCE):
        raise GradgapError(
            f"With a step_size of {size:.6g}, descent would not converge. Pass less than "
            f"{bound:.6g}: the number of rows over the square of X's largest singular value."
        )
    return size


def _enough(rate: float) -> int:
    needed = math.log(_TOLERANCE) / math.log(max(rate, _TOLERANCE)) if rate < 1 else math.inf
    if needed > _MOST_STEPS:
        warn(
            f"At its rate of {rate:.9g}, descent may not be at its limit when it stops after "
            f"{_MOST_STEPS:,} steps. Pass steps, scale the features, or read the result's limit."
        )
    return math.ceil(min(needed, _MOST_STEPS))
