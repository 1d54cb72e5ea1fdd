"""Coded inputs as points, and the distance from each to the nearest of some others."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from gradgap._remedies.structure.codes import ABSENT
from gradgap._remedies.structure.inputs import Array

_MOST_CELLS = 2**22
"""Of one table of distances."""

_ROUNDING = 1e-6
"""An input whose spread is below this share of its size is constant."""

Key = tuple[Hashable, bool]
"""An input, and whether the block holds its ids rather than numbers."""


@dataclass(frozen=True)
class Points:
    blocks: dict[Key, Array]
    """Each is points × columns. A point that lacks a block or a column has zeros, or no ids."""
    tags: Array
    """One value per point."""

    def __len__(self) -> int:
        return len(self.tags)

    def __getitem__(self, chosen: Array) -> "Points":
        return Points({key: block[chosen] for key, block in self.blocks.items()}, self.tags[chosen])

    def distinct(self) -> tuple[Array, Array]:
        """The first of each set of equal points, and for each point the number of its set."""
        columns = [np.ascontiguousarray(block).view(np.uint8) for block in self.blocks.values()]
        raw = np.concatenate([np.zeros((len(self), 1), np.uint8), *columns], axis=1)
        rows = raw.view(f"V{raw.shape[1]}").ravel()
        return np.unique(rows, return_index=True, return_inverse=True)[1:]


def joined(pieces: Sequence[Points]) -> Points:
    blocks = {}
    for key in dict.fromkeys(key for piece in pieces for key in piece.blocks):
        own = [piece.blocks.get(key) for piece in pieces]
        width = max(block.shape[1] for block in own if block is not None)
        blocks[key] = np.concatenate(
            [_padded(b, key, len(piece), width) for b, piece in zip(own, pieces, strict=True)]
        )
    return Points(blocks, np.concatenate([piece.tags for piece in pieces]))


def weights(points: Points, counts: Array) -> tuple[dict[Hashable, float], int]:
    """Per input, 1/spread², so that none counts for more by its units; and how many vary.

    The spread is the root mean square distance from the mean. ``counts`` weigh the points.
    """
    shares = counts / counts.sum()
    variances: dict[Hashable, float] = {}
    sizes: dict[Hashable, float] = {}
    for (name, ids), block in points.blocks.items():
        if ids:
            kinds = (np.unique(column, return_inverse=True)[1] for column in block.T)
            variance = sum(1 - np.square(np.bincount(k, shares)).sum() for k in kinds) / 2
            size = 1.0
        else:
            mean = shares @ block
            variance, size = shares @ np.square(block - mean).sum(axis=1), mean @ mean
        variances[name] = variances.get(name, 0.0) + float(variance)
        sizes[name] = sizes.get(name, 0.0) + float(size)
    varying = {name: v for name, v in variances.items() if v > _ROUNDING**2 * sizes[name]}
    return {name: 1 / varying.get(name, size or 1) for name, size in sizes.items()}, len(varying)


def nearest(queries: Points, known: Points, weight: dict[Hashable, float]) -> Array:
    """Per query, the squared distance to the nearest known point."""
    first, sets = queries.distinct()
    queries = queries[first]
    ours, theirs, ids = [np.zeros((len(queries), 0))], [np.zeros((len(known), 0))], []
    for key in {**known.blocks, **queries.blocks}:
        width = max(side.blocks[key].shape[1] for side in (queries, known) if key in side.blocks)
        a, b = (_padded(side.blocks.get(key), key, len(side), width) for side in (queries, known))
        scale = weight.get(key[0], 1.0)
        if key[1]:
            ids.append((a, np.ascontiguousarray(b.T), scale))
        else:
            # Centred and in float64: the expansion below would else round away more than ε.
            centre = b[0].astype(np.float64)
            ours.append((a - centre) * scale**0.5)
            theirs.append((b - centre) * scale**0.5)
    a, b = np.concatenate(ours, axis=1), np.concatenate(theirs, axis=1)
    found, norms = np.einsum("ij,ij->i", a, a), np.einsum("ij,ij->i", b, b)
    step = max(_MOST_CELLS // len(known), 1)
    for rows in (slice(start, start + step) for start in range(0, len(a), step)):
        table = -2 * a[rows] @ b.T
        table += norms
        for own, others, scale in ids:
            differing = np.zeros(table.shape, dtype=np.uint16)
            for column, other in zip(own[rows].T, others, strict=True):
                differing += column[:, None] != other
            table += scale * differing
        found[rows] += table.min(axis=1)
    squares: Array = found.clip(0)[sets]
    return squares


def _padded(block: Array | None, key: Key, points: int, width: int) -> Array:
    if block is not None and block.shape[1] == width:
        return block
    whole = np.full((points, width), ABSENT if key[1] else np.float32(0))
    if block is None:
        return whole
    return np.concatenate([block, whole[:, block.shape[1] :]], axis=1)
