"""Keeps the training inputs of one module, and measures its other inputs against them."""

from collections.abc import Hashable, Mapping

import numpy as np

from gradgap._evidence import TRAIN
from gradgap._remedies.structure import neighbours
from gradgap._remedies.structure.arguments import Array, split_by_kind
from gradgap._remedies.structure.neighbours import BlockKey, Points
from gradgap._remedies.structure.sketch import ArgumentSketch

_MOST_KEPT = 2**13
"""How many different training points a module keeps, unless more rows than that are drawn."""

_MOST_KEPT_IDS = 2**17
"""The same for an embedding, whose points are single ids."""

_MOST_PENDING = 2**11
"""How many held-out or control points wait, so that their neighbours are searched together."""

_MOST_LEVELS = 16
"""A column of numbers with no more different values than this holds symbols."""


class ModuleInputs:
    """The inputs that one module gets, and their distances to its nearest training input.

    Add all training rows first, and call ``finish`` after each data set.

    Args:
        feature_dimensions: how many last dimensions of the input make one point. With ``None``,
            all that a call is given for a row is one point.
        rows: how many rows are drawn from each data set.
    """

    def __init__(self, feature_dimensions: int | None, rows: Mapping[str, int], seed: int) -> None:
        self.problem: str | None = None
        """Why the inputs cannot be compared, if they cannot."""
        self.spread = 1.0
        """The root mean square distance of the training points from their mean."""
        self.training: Points | None = None
        """The different training points, or a random choice of them if there are too many."""

        self._feature_dimensions = feature_dimensions
        self._seed = seed
        self._sketches: dict[Hashable, ArgumentSketch] = {}
        self._pending: list[Points] = []
        self._pending_rows: list[int] = []

        most_kept = _MOST_KEPT_IDS if feature_dimensions == 0 else _MOST_KEPT
        self._most_kept = max(most_kept, rows[TRAIN])
        self._generator = np.random.default_rng(seed)
        # For each training point that is kept: its place in the sampling, and how often it came.
        self._priorities: Array = np.zeros(0)
        self._occurrences: Array = np.zeros(0)
        self._weights: dict[Hashable, float] = {}

        self._summed_squares = {name: np.zeros(count) for name, count in rows.items()}
        self._points_per_row = {name: np.zeros(count) for name, count in rows.items()}

    def add(self, name: str, rows: Array, arguments: Mapping[Hashable, Array]) -> None:
        """Add one call, which was for these rows of the sample of the data set ``name``.

        Each argument has an entry per row, or a single entry that all rows share.
        """
        if arguments and next(iter(arguments.values())).size == 0:
            return  # the row was routed to another module
        points = self._as_points(arguments, len(rows))
        points_per_row = points.count // len(rows)
        np.add.at(self._points_per_row[name], rows, points_per_row)
        self._pending.append(points)
        self._pending_rows += rows.repeat(points_per_row).tolist()
        most_pending = self._most_kept if name == TRAIN else _MOST_PENDING
        if len(self._pending_rows) >= most_pending:
            self._flush(name)

    def finish(self, name: str) -> None:
        """Note that all rows of this data set have been added."""
        self._flush(name)
        if name == TRAIN and self.training is not None:
            self._weights, varying = neighbours.argument_weights(self.training, self._occurrences)
            self.spread = max(varying, 1) ** 0.5  # each argument that varies has a spread of 1

    def point_count(self, name: str) -> int:
        """Return how many points a data set gave, over all rows, calls and positions."""
        return int(self._points_per_row[name].sum())

    def row_count(self, name: str) -> int:
        """Return how many rows of a data set reached the module."""
        return int(np.count_nonzero(self._points_per_row[name]))

    def distances(self, name: str) -> Array:
        """Return the root mean square distance of the points of each row that has any."""
        counts = self._points_per_row[name]
        reached = counts > 0
        distances: Array = np.sqrt(self._summed_squares[name][reached] / counts[reached])
        return distances

    def are_symbols(self) -> bool:
        """Return whether at least half of the columns that vary hold ids, or only a few numbers."""
        if self.training is None:
            return False
        varying = symbolic = 0
        for key, block in self.training.blocks.items():
            ordered = np.sort(block[:_MOST_KEPT], axis=0)
            levels = 1 + (ordered[1:] != ordered[:-1]).sum(axis=0)
            levels = levels[levels > 1]
            varying += len(levels)
            symbolic += len(levels) if key.holds_ids else int((levels <= _MOST_LEVELS).sum())
        return 2 * symbolic >= varying

    def _as_points(self, arguments: Mapping[Hashable, Array], row_count: int) -> Points:
        blocks: dict[BlockKey, Array] = {}
        count = row_count
        for place, values in arguments.items():
            if values.size == 0:
                continue
            if self._feature_dimensions is not None:
                point_shape = values.shape[values.ndim - self._feature_dimensions :]
                values = np.broadcast_to(values, (row_count, *values.shape[1:]))
                values = values.reshape(-1, *point_shape)
                count = len(values)
                place = 0  # such a layer has one argument, whether given by position or keyword
            for kind, of_kind in split_by_kind(values).items():
                blocks |= self._sketched((place, kind), of_kind, holds_ids=kind == "ids")
        for key, block in blocks.items():
            if len(block) == 1:  # all rows share this argument
                blocks[key] = block.repeat(count, axis=0)
        return Points(blocks, count)

    def _sketched(
        self, argument: Hashable, values: Array, *, holds_ids: bool
    ) -> dict[BlockKey, Array]:
        if argument not in self._sketches:
            self._sketches[argument] = ArgumentSketch(self._seed)
        sketch = self._sketches[argument]
        if not holds_ids:
            return {BlockKey(argument, holds_ids=False): sketch.of_numbers(values)}
        ids, numbers = sketch.of_ids(values)
        blocks = {
            BlockKey(argument, holds_ids=True): ids,
            BlockKey(argument, holds_ids=False): numbers,
        }
        return {key: block for key, block in blocks.items() if block.size}

    def _flush(self, name: str) -> None:
        """Keep the pending points if they are from training, and else measure them."""
        if not self._pending:
            return
        points, rows = neighbours.concatenate(self._pending), self._pending_rows
        self._pending, self._pending_rows = [], []
        if name == TRAIN:
            self._keep(points)
        elif self.training is not None:
            squares = neighbours.squared_distances(points, self.training, self._weights)
            np.add.at(self._summed_squares[name], rows, squares)

    def _keep(self, points: Points) -> None:
        """Add training points by reservoir sampling.

        Each occurrence of a point draws a random priority, and the points with the lowest ones
        stay. A frequent point draws many, so it is likely to stay.
        """
        priorities = np.append(self._priorities, self._generator.random(points.count))
        occurrences = np.append(self._occurrences, np.ones(points.count))
        if self.training is not None:
            points = neighbours.concatenate([self.training, points])
        index, inverse = points.unique()
        lowest_priorities = np.ones(len(index))
        np.minimum.at(lowest_priorities, inverse, priorities)
        kept = np.argsort(lowest_priorities)[: self._most_kept]
        self.training = points.take(index[kept])
        self._priorities = lowest_priorities[kept]
        self._occurrences = np.bincount(inverse, occurrences)[kept]
