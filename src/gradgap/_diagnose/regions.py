"""Regions of the rows' vectors in which the held-out data has more errors than the control.

The rows here are those of the held-out data, followed by those of the control. A region depends
only on a row's own vectors. So without a shift, both data sets have equally many errors in it.
"""

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from gradgap._datasets import Indices
from gradgap._diagnose.rules import Mask
from gradgap._evidence import Floats
from gradgap._session import Vectors

_CLUSTER_COUNTS = (4, 8, 16, 32, 64)
_FEWEST_ROWS = 5
_GROWN_CLUSTERS = 8
_ROUNDS_OF_GROWTH = 4

_LEAST_SCORE = 2.0
"""A region is worth a test on the confirming half if it is worse by this many standard errors."""
_NEARLY_BEST = 0.85
"""Regions with this share of the best score count as equally good."""
_SHRINKAGE = 0.01
"""This share of the mean variance is added to every direction's before whitening."""


@dataclass(frozen=True, eq=False)
class Region:
    """A part of the space of rows. Each array has an entry for every row."""

    belongs: Floats
    """How far the row belongs to it, from 0 to 1."""
    depth: Floats
    """The greater, the more typical of the region."""

    @property
    def holds(self) -> Mask:
        return self.belongs > 0.5


class RegionSearch:
    """Looks for regions. It sees the errors of the rows ``held_out`` and ``control`` alone."""

    def __init__(
        self,
        views: Mapping[str, Vectors],
        errors: Floats,
        held_out: Indices,
        control: Indices,
        seed: int,
    ) -> None:
        self._held_out = held_out
        self._control = control
        self._errors = errors
        self._seed = seed % 2**32
        vectors = {name: np.nan_to_num(view, posinf=0, neginf=0) for name, view in views.items()}
        vectors["gradients"] = _of_unit_length(vectors["gradients"])
        self._views = [_scaled(view, np.r_[held_out, control]) for view in vectors.values()]
        self._whitened = _whitened(np.hstack(self._views), control)

    def find(self, most: int) -> Iterator[Region]:
        """Yield regions that share no row, the clearest first."""
        clusters = list(self._clusters())
        is_free = np.ones(len(self._errors), dtype=bool)
        for _ in range(most):
            best = self._best(clusters, is_free)
            if best is None:
                return
            yield Region(best.belongs * is_free, best.depth)
            is_free &= ~best.holds

    def like(self, members: Mask) -> Region:
        """Return how much each row is like these, which are some of the searched held-out rows."""
        rows = self._whitened[self._held_out]
        depth = self._whitened @ (rows[members].mean(axis=0) - rows[~members].mean(axis=0))
        low, high = (np.median(depth[self._held_out[side]]) for side in (~members, members))
        return Region(np.clip((depth - low) / max(high - low, 1e-12), 0, 1) ** 2, depth)

    def _best(self, clusters: list[Region], is_free: Mask) -> Region | None:
        """Grow the worst clusters, and return the best of them all if it stands out."""

        def score(region: Region) -> float:
            return self._score(region.holds & is_free, is_free)

        worst = sorted(clusters, key=score, reverse=True)[:_GROWN_CLUSTERS]
        regions = [*worst, *(self._grown(cluster, is_free) for cluster in worst)]
        highest = max(map(score, regions), default=0.0)
        if highest < _LEAST_SCORE:
            return None
        # A region with all the errors may yet lack the rows of their kind that happen to be right.
        good = [region for region in regions if score(region) >= _NEARLY_BEST * highest]
        return max(good, key=lambda region: self._surplus(region.holds & is_free))

    def _clusters(self) -> Iterator[Region]:
        for view in self._views:
            for count in _CLUSTER_COUNTS:
                if count * _FEWEST_ROWS > len(self._held_out):
                    break
                means = KMeans(count, n_init=1, random_state=self._seed)
                with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                    means.fit(view[self._held_out])
                distances = means.transform(view)
                nearest = distances.argmin(axis=1)
                for number in range(count):
                    yield Region((nearest == number).astype(float), -distances[:, number])

    def _grown(self, cluster: Region, is_free: Mask) -> Region:
        """Take in the rows that lie far out in the direction of the cluster's mean.

        In whitened space that is the matched filter, which best tells such rows from the control.
        """
        region = cluster
        held_out = self._held_out[is_free[self._held_out]]
        control = self._control[is_free[self._control]]
        for _ in range(_ROUNDS_OF_GROWTH):
            members = held_out[region.holds[held_out]]
            if len(members) < _FEWEST_ROWS:
                return cluster
            rows = self._whitened[members]
            depth = self._whitened @ rows.mean(axis=0)
            # Each member is placed by the others alone, as a new row would be.
            depth[members] = (len(rows) * depth[members] - (rows**2).sum(axis=1)) / (len(rows) - 1)
            threshold = _threshold(depth[held_out], depth[control])
            region = Region((depth >= threshold).astype(float), depth)
        return region

    def _score(self, holds: Mask, is_free: Mask) -> float:
        """How many standard errors it is worse by: than the control, and than the other rows."""
        inside = holds[self._held_out]
        outside = is_free[self._held_out] & ~inside
        if min(inside.sum(), outside.sum()) < _FEWEST_ROWS:
            return 0.0
        errors = self._errors[self._held_out]
        spread = errors.std() * math.sqrt(1 / inside.sum() + 1 / outside.sum())
        beyond_others = (errors[inside].mean() - errors[outside].mean()) / spread if spread else 0.0
        return min(float(beyond_others), self._surplus(self._errors * holds))

    def _surplus(self, values: Floats | Mask) -> float:
        """How many standard errors the held-out mean of these values lies above the control's."""
        sides = [values[rows].astype(float) for rows in (self._held_out, self._control)]
        error = math.sqrt(sum(side.var() / len(side) for side in sides))
        return float(sides[0].mean() - sides[1].mean()) / error if error else 0.0


def _threshold(held_out: Floats, control: Floats) -> float:
    """Return the depth beyond which the held-out rows outnumber the control's most, two to one."""
    ordered = np.sort(held_out)[::-1]
    control_share = 1 - np.searchsorted(np.sort(control), ordered) / max(len(control), 1)
    lead = np.arange(1, len(ordered) + 1) / len(ordered) - 2 * control_share
    last = int(lead.argmax())
    return float(ordered[last : last + 2].mean())


def _of_unit_length(vectors: Vectors) -> Vectors:
    wide = vectors.astype(float)
    lengths = np.linalg.norm(wide, axis=1, keepdims=True)
    scaled: Vectors = (wide / np.where(lengths > 0, lengths, 1)).astype(np.float32)
    return scaled


def _scaled(view: Vectors, rows: Indices) -> Vectors:
    """Centre a view, and give it a total variance of 1, so that all views count alike."""
    centred = view - view[rows].mean(axis=0)
    scaled: Vectors = centred / (np.sqrt(centred[rows].var(axis=0).sum()) or 1)
    return scaled


def _whitened(vectors: Vectors, control: Indices) -> Vectors:
    """Stretch the directions in which the control hardly varies, where new rows stand out."""
    centred = vectors - vectors[control].mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(centred[control], rowvar=False))
    floor = _SHRINKAGE * variances.mean() or 1.0
    whitened: Vectors = centred @ (axes / np.sqrt(variances.clip(0) + floor)).astype(np.float32)
    return whitened
