"""Splits a data set into the half that finds and steers, and the half that confirms."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gradgap._datasets import Indices, Rows, derived_generator
from gradgap._evidence import Floats
from gradgap._session import Selection
from gradgap._stats.differences import RowValues


@dataclass(frozen=True, eq=False)
class Halves:
    """A data set in two halves. Each lists its rows in random order, so its start is a sample."""

    name: str
    data: Rows
    clusters: Indices
    """A number for each row, which related rows share."""
    finding: Indices
    confirming: Indices
    """Nothing is fitted or chosen on these rows."""

    @classmethod
    def of(cls, name: str, data: Rows, seed: int) -> Self:
        """Split so that no cluster is in both halves, and each group is in both about equally."""
        generator = derived_generator(seed, name, "halves")
        clusters = cluster_numbers(data)
        sizes = np.bincount(clusters)
        group_of_cluster = np.zeros(len(sizes), dtype=np.intp)
        group_of_cluster[clusters] = member_numbers(data)

        # Each cluster goes to the half that has fewer rows of its group, or else fewer rows.
        confirms = np.zeros(len(sizes), dtype=bool)
        lead_in_group = [0] * max(len(data.members), 1)
        lead = 0
        for cluster in generator.permutation(len(sizes)).tolist():
            group = group_of_cluster[cluster]
            confirms[cluster] = (lead_in_group[group], lead) <= (0, 0)
            change = int(sizes[cluster]) * (1 if confirms[cluster] else -1)
            lead_in_group[group] += change
            lead += change
        order = generator.permutation(len(data))
        is_confirming = confirms[clusters[order]]
        return cls(name, data, clusters, order[~is_confirming], order[is_confirming])

    @property
    def rows(self) -> Indices:
        """All rows: the finding half, and then the confirming one."""
        return np.concatenate([self.finding, self.confirming])

    def weighted(self, weights: Floats | None) -> Self:
        """Return the same halves, with rows that count by ``weights`` if those are given."""
        return self if weights is None else replace(self, data=replace(self.data, weights=weights))

    def selection(self, rows: Indices) -> Selection:
        return Selection(self.name, self.data, rows)

    def values(self, values: Floats, rows: Indices) -> RowValues:
        """Return a value for each of these rows, with what a mean and its interval need."""
        weights = None if self.data.weights is None else self.data.weights[rows]
        return RowValues(values, self.clusters[rows], weights)

    def in_order(self, values: NDArray[Any]) -> NDArray[Any]:
        """Take values in the order of ``rows``, and return them in the data set's."""
        return values[np.argsort(self.rows)]


def cluster_numbers(data: Rows) -> Indices:
    """Number the clusters from 0, and return each row's. Without clusters, each row is one."""
    if data.clusters is None:
        return np.arange(len(data))
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(cluster, len(numbers)) for cluster in data.clusters])


def member_numbers(data: Rows) -> Indices:
    """Return the position of each row's group or source. Without any, it is 0."""
    sizes = [len(member) for member in data.members.values()] or [len(data)]
    return np.repeat(np.arange(len(sizes)), sizes)
