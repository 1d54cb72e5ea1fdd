"""The span of X's rows, which gradient descent on a linear model never leaves."""

from typing import Any

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from gradgap._errors import GradgapError
from gradgap._evidence import Floats
from gradgap.implicit_bias import _inputs

_BLOCK = 128
_EPSILON = float(np.finfo(np.float64).eps)


class RowSpace:
    """X = ``small`` · Qᵀ, where Q has orthonormal columns, no more of them than X has rows.

    Q is kept as Householder reflections, so nothing is larger than X. Unlike X·Xᵀ, this does not
    square the condition number.
    """

    def __init__(self, x: Floats, noise: float = 0.0, cutoff: float | None = None) -> None:
        """``noise`` is the relative error of X's entries."""
        rows, self._width = x.shape
        self.small, self._reflections = x, None
        if self._width > rows:
            vectors, factors, _ = lapack.dgeqrt(min(_BLOCK, rows), x.T)
            self.small, self._reflections = np.triu(vectors[:rows]).T, (vectors, factors)
        self._cutoff = max(x.shape) * _EPSILON if cutoff is None else cutoff
        """Singular values up to this share of the largest are rounding errors, and count as 0."""
        self.floor = max(self._cutoff, min(noise, 1e-6), noise**2)
        """So does a share of a squared length up to this."""
        if noise and cutoff is None:
            self._raise_cutoff(x, noise)

    def _raise_cutoff(self, x: Floats, noise: float) -> None:
        """Rounding is relative to each entry, so what it hides depends on no column's scale."""
        values = linalg.svdvals(self.small, check_finite=False)
        level = noise * (1 + np.sqrt(x.shape[1] / len(x)))
        if not (values[values <= level * values[0]] > self._cutoff * values[0]).any():
            return
        lengths = np.linalg.norm(x, axis=0)
        even = RowSpace(x / np.where(lengths > 0, lengths, 1)).small
        rank = max(int((linalg.svdvals(even, check_finite=False) > level).sum()), 1)
        if rank < len(values):
            between = np.sqrt(values[rank - 1] * values[rank]) / values[0]
            self._cutoff = max(self._cutoff, float(between))

    def solve(self, y: Floats) -> Floats:
        """X⁺y."""
        found = linalg.lstsq(self.small, y.reshape(len(y), -1), self._cutoff, check_finite=False)[0]
        return self.lifted(found).reshape(self._width, *y.shape[1:])

    def spectrum(self) -> tuple[Floats, Floats]:
        """The singular values that count, and their right vectors as rows, in ``small``'s terms."""
        matrix = self.small
        if len(matrix) > matrix.shape[1]:
            matrix = triangle(matrix)
        _, values, right = linalg.svd(matrix, check_finite=False)
        kept = values > self._cutoff * values[0]
        return values[kept], right[kept]

    def outside(self, vectors: Floats) -> Floats:
        """The part of each column that no mix of X's rows can give."""
        _, basis = self.spectrum()
        inside = basis.T @ (basis @ self._times_q(vectors, "T")[: self.small.shape[1]])
        return vectors - self.lifted(inside)

    def lifted(self, columns: Floats) -> Floats:
        """Q times them."""
        padded = np.zeros((self._width, columns.shape[1]), order="F")
        padded[: len(columns)] = columns
        return self._times_q(padded, "N")

    def _times_q(self, columns: Floats, transposed: str) -> Floats:
        if self._reflections is None:
            return columns
        product: Floats = lapack.dgemqrt(*self._reflections, columns, trans=transposed)[0]
        return product


def triangle(rows: Floats) -> Floats:
    """No more rows than columns, with the same span and singular values."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def min_norm(X: Any, y: Any, *, cutoff: float | None = None) -> Floats:
    """The shortest weights among those that fit best: X⁺y, where gradient descent from 0 ends.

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
    x, noise = _inputs.features(X)
    wanted = _inputs.targets(y, len(x))
    if cutoff is not None:
        cutoff = _inputs.number("cutoff", cutoff, below=1)
    return np.ascontiguousarray(RowSpace(x, noise, cutoff).solve(wanted))


def linear_blind_spot(X: Any, held_out: Any) -> Floats:
    """Per held-out row, the share of its squared length that lies outside the span of X's rows.

    It needs no labels and no training. At 0, the training rows settle a linear model's prediction
    for that row. Above 0, a part of the prediction is whatever the starting weights say, however
    long plain gradient descent runs.

    >>> linear_blind_spot([[1, 0, 0], [0, 1, 0]], [[2, 3, 0], [1, 0, 1]]).round(9)
    array([0. , 0.5])
    """
    (x, noise), (rows, _) = _inputs.features(X), _inputs.features(held_out, "held_out")
    if rows.shape[1] != x.shape[1]:
        raise GradgapError(
            f"X has {x.shape[1]:,} features, but held_out has {rows.shape[1]:,}. Pass the same "
            "columns in both."
        )
    largest = np.abs(rows).max(axis=1, keepdims=True)
    rows = rows / np.where(largest > 0, largest, 1)
    space = RowSpace(x, noise)
    # A scaled row's squared length is at least 1, unless it is all zeros.
    shares = (space.outside(rows.T) ** 2).sum(axis=0) / np.maximum((rows**2).sum(axis=1), 1)
    return np.where(shares > space.floor, np.minimum(shares, 1), 0.0)
