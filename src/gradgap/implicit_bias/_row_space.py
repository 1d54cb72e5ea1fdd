"""The span of X's rows, which gradient descent on a linear model never leaves."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from gradgap._errors import GradgapError
from gradgap._evidence import Floats
from gradgap.implicit_bias._reading import read_matrix

_LAPACK_BLOCK = 128
_EPSILON = float(np.finfo(np.float64).eps)


class RowSpace:
    """The span of a matrix's rows, as the factors of X = ``coordinates`` · Qᵀ.

    Q has orthonormal columns, and no more of them than X has rows. It is kept as Householder
    reflections, so nothing is larger than X. Unlike X·Xᵀ, this does not square the condition
    number. If X has no more columns than rows, Q is the identity.

    Args:
        rounding: the relative error of X's entries.
        cutoff: singular values up to this share of the largest count as 0. By default, those do
            that rounding can explain.
    """

    def __init__(self, x: Floats, rounding: float = 0.0, cutoff: float | None = None) -> None:
        rows, self._features = x.shape
        self.coordinates = x
        """X's rows in the basis Q."""
        self._reflections = None
        if self._features > rows:
            vectors, factors, _ = lapack.dgeqrt(min(_LAPACK_BLOCK, rows), x.T)
            self.coordinates = np.triu(vectors[:rows]).T
            self._reflections = (vectors, factors)
        self._cutoff = max(x.shape) * _EPSILON if cutoff is None else cutoff
        self.negligible_share = max(self._cutoff, min(rounding, 1e-6), rounding**2)
        """Rounding alone can put this share of a vector's squared length outside the span."""
        if rounding and cutoff is None:
            self._raise_cutoff(x, rounding)

    def solve(self, y: Floats) -> Floats:
        """Return X⁺y: the shortest weights among those that fit ``y`` best."""
        targets = y.reshape(len(y), -1)
        solution, *_ = linalg.lstsq(self.coordinates, targets, self._cutoff, check_finite=False)
        return self._from_coordinates(solution).reshape(self._features, *y.shape[1:])

    def singular_values(self) -> Floats:
        """Return X's singular values above the cutoff, largest first. Their number is its rank."""
        values, _ = self._svd
        return values

    def outside(self, vectors: Floats) -> Floats:
        """Return the part of each column of ``vectors`` that no mix of X's rows can give."""
        _, basis = self._svd
        coordinates = self._multiply_by_q(vectors, transposed=True)[: self.coordinates.shape[1]]
        inside = basis.T @ (basis @ coordinates)
        return vectors - self._from_coordinates(inside)

    @cached_property
    def _svd(self) -> tuple[Floats, Floats]:
        """The singular values above the cutoff, and their right vectors as rows in the basis Q."""
        matrix = self.coordinates
        if len(matrix) > matrix.shape[1]:
            matrix = compress_rows(matrix)
        _, values, right = linalg.svd(matrix, check_finite=False)
        kept = values > self._cutoff * values[0]
        return values[kept], right[kept]

    def _raise_cutoff(self, x: Floats, rounding: float) -> None:
        """Raise the cutoff past the directions that only the rounding of X's entries has made."""
        values = linalg.svdvals(self.coordinates, check_finite=False)
        noise_level = rounding * (1 + np.sqrt(x.shape[1] / len(x)))
        is_doubtful = (values > self._cutoff * values[0]) & (values <= noise_level * values[0])
        if not is_doubtful.any():
            return
        # Rounding is relative to each entry, so the rank is judged with all columns scaled alike.
        lengths = np.linalg.norm(x, axis=0)
        scaled = RowSpace(x / np.where(lengths > 0, lengths, 1))
        scaled_values = linalg.svdvals(scaled.coordinates, check_finite=False)
        rank = max(int((scaled_values > noise_level).sum()), 1)
        if rank < len(values):
            between = np.sqrt(values[rank - 1] * values[rank]) / values[0]
            self._cutoff = max(self._cutoff, float(between))

    def _from_coordinates(self, columns: Floats) -> Floats:
        padded = np.zeros((self._features, columns.shape[1]), order="F")
        padded[: len(columns)] = columns
        return self._multiply_by_q(padded, transposed=False)

    def _multiply_by_q(self, columns: Floats, *, transposed: bool) -> Floats:
        if self._reflections is None:
            return columns
        product, _ = lapack.dgemqrt(*self._reflections, columns, trans="T" if transposed else "N")
        return np.asarray(product)


def compress_rows(rows: Floats) -> Floats:
    """Return a matrix with the same span and singular values, and no more rows than columns."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def linear_blind_spot(X: Any, held_out: Any) -> Floats:
    """Return the share of each held-out row's squared length that is outside the span of X's rows.

    It needs no labels and no training. At 0, the training rows settle a linear model's prediction
    for that row. Above 0, a part of the prediction is whatever the starting weights say, however
    long plain gradient descent runs.

    >>> linear_blind_spot([[1, 0, 0], [0, 1, 0]], [[2, 3, 0], [1, 0, 1]]).round(9)
    array([0. , 0.5])
    """
    x, rounding = read_matrix(X)
    rows, _ = read_matrix(held_out, "held_out")
    if rows.shape[1] != x.shape[1]:
        raise GradgapError(
            f"X has {x.shape[1]:,} features, but held_out has {rows.shape[1]:,}. Pass the same "
            "columns in both."
        )
    # Scaled so that no square overflows. A row's squared length is then at least 1, or else 0.
    largest = np.abs(rows).max(axis=1, keepdims=True)
    rows = rows / np.where(largest > 0, largest, 1)
    squared_lengths = np.maximum((rows**2).sum(axis=1), 1)
    space = RowSpace(x, rounding)
    shares = (space.outside(rows.T) ** 2).sum(axis=0) / squared_lengths
    return np.where(shares > space.negligible_share, np.minimum(shares, 1), 0.0)
