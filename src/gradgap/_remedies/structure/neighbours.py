"""A module's inputs as points, and the distance from a point to the nearest training point."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gradgap._remedies.structure.arguments import Array
from gradgap._remedies.structure.sketch import NO_ID

_MOST_TABLE_ENTRIES = 2**22
"""The size of one table of distances, from some of the points to all training points."""

_ROUNDING = 1e-6
"""An argument whose spread is below this share of its size is constant."""


class BlockKey(NamedTuple):
    """Says which argument a block of columns comes from, and whether it holds ids or numbers."""

    argument: Hashable
    holds_ids: bool


@dataclass(frozen=True)
class Points:
    """Some inputs of one module. A point has a row in each block, which is points × columns."""

    blocks: dict[BlockKey, Array]
    count: int

    def take(self, chosen: Array) -> "Points":
        """Return the points with these numbers."""
        return Points({key: block[chosen] for key, block in self.blocks.items()}, len(chosen))

    def unique(self) -> tuple[Array, Array]:
        """Return the ``index`` and the ``inverse`` that ``np.unique`` would give for the points."""
        # The first byte is for a module that is called with no data, and so has no blocks.
        columns = [np.zeros((self.count, 1), np.uint8)]
        columns += [np.ascontiguousarray(block).view(np.uint8) for block in self.blocks.values()]
        as_bytes = np.concatenate(columns, axis=1)
        as_records = as_bytes.view(f"V{as_bytes.shape[1]}").ravel()
        _, index, inverse = np.unique(as_records, return_index=True, return_inverse=True)
        return index, inverse


def concatenate(parts: Sequence[Points]) -> Points:
    """Return all the points of the parts, in order."""
    blocks = {key: np.concatenate(blocks) for key, blocks in _aligned_blocks(parts)}
    return Points(blocks, sum(part.count for part in parts))


def argument_weights(points: Points, occurrences: Array) -> tuple[dict[Hashable, float], int]:
    """Return each argument's weight in a squared distance, and how many arguments vary.

    The weight is 1/spread², so that no argument counts for more by its units. The spread is the
    root mean square distance from the mean. For a constant argument, its size takes that place.
    """
    shares = occurrences / occurrences.sum()
    variances: dict[Hashable, float] = defaultdict(float)
    squared_sizes: dict[Hashable, float] = defaultdict(float)
    for (argument, holds_ids), block in points.blocks.items():
        if holds_ids:
            variances[argument] += sum(_variance_of_ids(ids, shares) for ids in block.T)
            squared_sizes[argument] += 1.0
        else:
            mean = shares @ block
            variances[argument] += float(shares @ _squared_norms(block - mean))
            squared_sizes[argument] += float(mean @ mean)

    weights = {}
    varying = 0
    for argument, variance in variances.items():
        if variance > _ROUNDING**2 * squared_sizes[argument]:
            weights[argument] = 1 / variance
            varying += 1
        else:
            weights[argument] = 1 / (squared_sizes[argument] or 1)
    return weights, varying


def squared_distances(points: Points, training: Points, weights: Mapping[Hashable, float]) -> Array:
    """Return each point's squared distance to the nearest training point."""
    index, inverse = points.unique()
    search = _NeighbourSearch(points.take(index), training, weights)
    distances = np.empty(len(index))
    step = max(_MOST_TABLE_ENTRIES // training.count, 1)
    use_float32 = not search.has_ids
    for start in range(0, len(index), step):
        chosen = np.arange(start, min(start + step, len(index)))
        unsure = chosen
        if use_float32:
            distances[chosen], is_sure = search.in_float32(chosen)
            unsure = chosen[~is_sure]
            use_float32 = is_sure.mean() > 0.5  # with more ties than that, it saves no time
        if len(unsure):
            distances[unsure] = search.in_float64(unsure)
    return distances.take(inverse)


class _NeighbourSearch:
    """Finds nearest training points by brute force, with |a − b|² = |a|² − 2·a·b + |b|²."""

    def __init__(self, points: Points, training: Points, weights: Mapping[Hashable, float]) -> None:
        self._id_blocks: list[tuple[Array, Array, float]] = []
        numbers = [np.zeros((points.count, 0))]
        training_numbers = [np.zeros((training.count, 0))]
        for key, (training_block, block) in _aligned_blocks([training, points]):
            weight = weights.get(key.argument, 1.0)
            if key.holds_ids:
                self._id_blocks.append((block, np.ascontiguousarray(training_block.T), weight))
                continue
            # A large offset would leave nothing of the distances after rounding.
            centre = training_block[0].astype(np.float64)
            numbers.append((block - centre) * weight**0.5)
            training_numbers.append((training_block - centre) * weight**0.5)
        self.has_ids = bool(self._id_blocks)
        self._points = np.concatenate(numbers, axis=1)
        self._training = np.concatenate(training_numbers, axis=1)
        self._training_norms = _squared_norms(self._training)
        self._training_float32 = self._training.astype(np.float32)

    def in_float64(self, chosen: Array) -> Array:
        """Return the squared distances of the points with these numbers."""
        points = self._points[chosen]
        table = -2 * points @ self._training.T
        table += self._training_norms
        for ids, training_columns, weight in self._id_blocks:
            differing = np.zeros(table.shape, dtype=np.uint16)
            for column, training_column in zip(ids[chosen].T, training_columns, strict=True):
                differing += column[:, None] != training_column
            table += weight * differing
        distances: Array = _squared_norms(points) + table.min(axis=1)
        return distances.clip(0)

    @np.errstate(over="ignore", invalid="ignore")
    def in_float32(self, chosen: Array) -> tuple[Array, Array]:
        """Do the same twice as fast, for points without ids. Also returns which results are sure.

        float32 only picks the neighbour, whose distance is then computed in float64. The pick is
        sure if it leads the runner-up by more than rounding can explain.
        """
        points = self._points[chosen]
        table = (-2 * points).astype(np.float32) @ self._training_float32.T
        table += self._training_norms.astype(np.float32)
        rows = np.arange(len(points))
        nearest = table.argmin(axis=1)
        lowest = table[rows, nearest]
        table[rows, nearest] = np.inf
        lead = table.min(axis=1) - lowest
        distances = _squared_norms(points - self._training[nearest])

        # A training point that is at least as near has at most this norm. That bounds the terms
        # of its entry in the table, and the error is at most half an epsilon of them per operation.
        norms = np.sqrt(_squared_norms(points))
        largest_norm = norms + np.sqrt(distances)
        terms = largest_norm**2 + 2 * norms * largest_norm
        error = (points.shape[1] + 8) * np.finfo(np.float32).eps / 2 * terms
        return distances, (distances == 0) | (np.isfinite(lead) & (lead > 2 * error))


def _aligned_blocks(parts: Sequence[Points]) -> Iterator[tuple[BlockKey, list[Array]]]:
    """Yield each key with every part's block. Columns that a part lacks hold zeros, or no ids."""
    for key in dict.fromkeys(key for part in parts for key in part.blocks):
        width = max(part.blocks[key].shape[1] for part in parts if key in part.blocks)
        yield key, [_padded_block(part, key, width) for part in parts]


def _padded_block(points: Points, key: BlockKey, width: int) -> Array:
    filler = NO_ID if key.holds_ids else np.float32(0)
    block = points.blocks.get(key)
    if block is None:
        return np.full((points.count, width), filler)
    if block.shape[1] == width:
        return block
    padding = np.full((points.count, width - block.shape[1]), filler)
    return np.concatenate([block, padding], axis=1)


def _variance_of_ids(ids: Array, shares: Array) -> float:
    """Return the variance of a column of ids, which is half the chance that two differ."""
    _, levels = np.unique(ids, return_inverse=True)
    return float(1 - np.square(np.bincount(levels, shares)).sum()) / 2


def _squared_norms(rows: Array) -> Array:
    norms: Array = np.einsum("ij,ij->i", rows, rows)
    return norms
