"""One module's inputs: those of training are kept, and the others are measured against them."""

from collections.abc import Hashable

import numpy as np

from gradgap._evidence import TRAIN
from gradgap._remedies.structure.codes import Coder
from gradgap._remedies.structure.inputs import Array, parts
from gradgap._remedies.structure.points import Key, Points, joined, nearest, weights

MOST_POINTS = 2**13
"""Different training inputs that a module keeps, unless more rows than that are drawn."""

_MOST_TOKENS = 2**17
"""The same for an embedding, where a point is a single id."""

_MOST_WAITING = 2**10

_MOST_LEVELS = 16
"""A column of numbers with no more different values than this holds symbols."""


class Comparison:
    """All of the training rows must be added before any other.

    ``features`` is the number of last dimensions that make a point; with ``None``, all do.
    """

    def __init__(self, features: int | None, rows: dict[str, int], seed: int) -> None:
        self.problem: str | None = None
        """Why the inputs cannot be compared."""
        self.spread = 1.0
        """Of the training inputs, in the units of the distances."""
        self.symbols = False
        """Whether the training inputs are mostly ids, one-hot levels or the like."""
        self._features, self._seed = features, seed
        self._most = max(_MOST_TOKENS if features == 0 else MOST_POINTS, rows[TRAIN])
        self._random = np.random.default_rng(seed)
        self._coders: dict[Hashable, Coder] = {}
        self._waiting: list[Points] = []
        self._waiting_points = 0
        self._known: Points | None = None
        """Tagged with a lot each, and with how often they came."""
        self._weights: dict[Hashable, float] = {}
        self._squares = {name: np.zeros(count) for name, count in rows.items()}
        self._counts = {name: np.zeros(count) for name, count in rows.items()}

    def add(self, name: str, rows: Array, inputs: dict[Hashable, Array]) -> None:
        """One call, for these rows. An input has an entry for each, or one that all share."""
        blocks: dict[Key, Array] = {}
        if inputs and not next(iter(inputs.values())).size:  # the row was routed elsewhere
            return
        inputs = {place: values for place, values in inputs.items() if values.size}
        each = 1
        for place, values in inputs.items():
            if self._features is not None:
                shape = values.shape[values.ndim - self._features :]
                values = np.broadcast_to(values, (len(rows), *values.shape[1:])).reshape(-1, *shape)
                place, each = 0, len(values) // len(rows)
            for kind, part in parts(values):
                blocks |= self._coded((place, kind), part, ids=kind == "ids")
        tags = rows.repeat(each)
        blocks = {key: b if len(b) > 1 else b.repeat(len(tags), 0) for key, b in blocks.items()}
        np.add.at(self._counts[name], rows, each)
        self._waiting.append(Points(blocks, tags))
        self._waiting_points += len(tags)
        if self._waiting_points >= (self._most if name == TRAIN else _MOST_WAITING):
            self._settle(name)

    def finish(self, name: str) -> None:
        self._settle(name)
        if name == TRAIN and self._known is not None:
            self._weights, varying = weights(self._known, self._known.tags[:, 1])
            self.spread = max(varying, 1) ** 0.5
            self.symbols = _mostly_symbols(self._known)

    def points(self, name: str) -> int:
        """How many inputs the module was given, over all rows, calls and positions."""
        return int(self._counts[name].sum())

    def reached(self, name: str) -> int:
        """How many rows gave the module an input."""
        return int(np.count_nonzero(self._counts[name]))

    def distances(self, name: str) -> Array:
        """Per row that reached the module, the root mean square over its calls and positions."""
        reached = self._counts[name] > 0
        found: Array = np.sqrt(self._squares[name][reached] / self._counts[name][reached])
        return found

    def _coded(self, name: Hashable, values: Array, *, ids: bool) -> dict[Key, Array]:
        if name not in self._coders:
            self._coders[name] = Coder(self._seed)
        if not ids:
            return {(name, False): self._coders[name].numbers(values)}
        kept, sketch = self._coders[name].ids(values)
        return {(name, own): b for own, b in ((True, kept), (False, sketch)) if b.size}

    def _settle(self, name: str) -> None:
        if not self._waiting:
            return
        points = joined(self._waiting)
        self._waiting, self._waiting_points = [], 0
        if name == TRAIN:
            self._keep(points)
        elif self._known is not None:
            np.add.at(self._squares[name], points.tags, nearest(points, self._known, self._weights))

    def _keep(self, new: Points) -> None:
        """Each occurrence draws a lot, and the lowest lots stay. So frequent points do."""
        tags = np.stack([self._random.random(len(new)), np.ones(len(new))], axis=1)
        points = joined([*([self._known] if self._known else []), Points(new.blocks, tags)])
        first, sets = points.distinct()
        lots = np.ones(len(first))
        np.minimum.at(lots, sets, points.tags[:, 0])
        kept = np.argsort(lots)[: self._most]
        tags = np.stack([lots, np.bincount(sets, points.tags[:, 1])], axis=1)
        self._known = Points(points[first[kept]].blocks, tags[kept])


def _mostly_symbols(points: Points) -> bool:
    """Whether at least half of the columns that vary hold ids, or only a few different numbers."""
    symbolic: list[bool] = []
    for (_, ids), block in points.blocks.items():
        levels = [len(np.unique(column)) for column in block[:MOST_POINTS].T]
        symbolic += [ids or count <= _MOST_LEVELS for count in levels if count > 1]
    return 2 * sum(symbolic) >= len(symbolic)
