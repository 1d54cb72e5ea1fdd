"""The stream of row numbers. A few counters say where it stands, so it is cheap to save."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from gradgap._datasets import Indices, derived_generator

_BLOCK = 1024
"""Random numbers are made this many at a time."""

# No loader runs this far ahead. It bounds the memory of a run that never says what it trained on.
_MOST_AHEAD = 2**20


@dataclass
class Epoch:
    number: int = 0
    given: int = 0
    """How many rows the loader has been given."""
    ahead: deque[int] = field(default_factory=lambda: deque(maxlen=_MOST_AHEAD))
    """The last of those, which training has not reached yet."""
    owed: deque[int] = field(default_factory=deque)
    """Rows that were drawn ahead before a checkpoint, and come first after it."""


class Draws:
    """Chooses a source by its weight, and then that source's next row.

    Each source is gone through in a shuffled order, again and again, so its rows come equally
    often. ``taken`` counts each source's draws so far, and ``epoch`` is one to go on with.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        weights: Sequence[float],
        seed: int,
        taken: Sequence[int] | None = None,
        epoch: Epoch | None = None,
    ) -> None:
        self._sizes, self._starts = sizes, list(accumulate(sizes, initial=0))
        self.length = self._starts[-1]
        self.epoch = Epoch()
        self.restart(weights, seed, taken or [0] * len(sizes), epoch or Epoch())

    def restart(
        self, weights: Sequence[float], seed: int, taken: Sequence[int], epoch: Epoch
    ) -> None:
        self.seed, self.taken, self._count = seed, list(taken), sum(taken)
        # In place, since a loader may be in the middle of it.
        vars(self.epoch).update(vars(epoch))
        self._begun = False
        self._uniforms: list[float] = []
        self._orders: dict[int, Indices] = {}
        self.weigh(weights)

    def weigh(self, weights: Sequence[float]) -> None:
        self.weights = list(weights)
        self._edges = list(accumulate(weights))[:-1]

    def __iter__(self) -> Iterator[int]:
        """A generator, so nothing happens until a row is asked for."""
        if self._begun:
            self.epoch = Epoch(self.epoch.number + (self.epoch.given == self.length))
        epoch = self.epoch
        while epoch.given < self.length:
            self.epoch, self._begun = epoch, True
            row = epoch.owed.popleft() if epoch.owed else self._draw()
            epoch.given += 1
            epoch.ahead.append(row)
            yield row

    def trained(self, rows: int | None) -> None:
        """Training has used that many more rows, or with ``None`` all that were given."""
        ahead = self.epoch.ahead
        if rows is None or rows >= len(ahead):
            ahead.clear()
            return
        for _ in range(rows):
            ahead.popleft()

    def remaining(self, *, counted: bool) -> Epoch:
        """Where a restored run goes on. ``counted`` says that ``trained`` is told the rows."""
        epoch = self.epoch
        ahead = list(epoch.ahead) if counted else []
        given = epoch.given - len(ahead)
        if given == self.length:
            return Epoch(epoch.number + 1)
        return Epoch(epoch.number, given, owed=deque([*ahead, *epoch.owed]))

    def _draw(self) -> int:
        block, place = divmod(self._count, _BLOCK)
        if not (place and self._uniforms):
            self._uniforms = derived_generator(self.seed, "sources", block).random(_BLOCK).tolist()
        source = bisect_right(self._edges, self._uniforms[place])
        size = self._sizes[source]
        turn, place = divmod(self.taken[source], size)
        if not (place and source in self._orders):
            generator = derived_generator(self.seed, "rows", source, turn)
            self._orders[source] = generator.permutation(size)
        self.taken[source] += 1
        self._count += 1
        return self._starts[source] + int(self._orders[source][place])
