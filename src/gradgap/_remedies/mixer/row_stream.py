"""The row numbers that a Mixer gives to a loader.

A few counters determine the rest of the stream, so a checkpoint of it is small.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from gradgap._datasets import Indices, derived_generator

_BLOCK = 1024
"""Random numbers are made this many at a time."""

_MOST_PREFETCHED = 2**20
"""No loader runs this far ahead. The limit bounds the memory if ``step`` is never called."""


@dataclass
class EpochProgress:
    """How far a loader has come in one epoch."""

    number: int = 0
    given: int = 0
    """How many rows the loader has been given."""
    prefetched: deque[int] = field(default_factory=lambda: deque(maxlen=_MOST_PREFETCHED))
    """The last of those rows, which training has not reached yet."""
    owed: deque[int] = field(default_factory=deque)
    """Rows that were prefetched when a checkpoint was saved. They come first after a restore."""


class RowStream:
    """Draws rows one at a time: first a source by its weight, then that source's next row.

    A source gives all of its rows in a shuffled order before it repeats one. Rows are numbered
    through all sources, end to end, and an epoch has as many rows as the sources together.

    Args:
        sizes: the number of rows in each source. The sources start with equal weights.
    """

    def __init__(self, sizes: Sequence[int], seed: int) -> None:
        self._sizes = sizes
        self._first_rows = list(accumulate(sizes, initial=0))
        self._epoch = EpochProgress()
        self._has_started = False
        """Whether a row has been given since the last restore. If so, a new pass starts afresh."""
        equal_weights = [1 / len(sizes)] * len(sizes)
        self.restore(equal_weights, seed, [0] * len(sizes), EpochProgress())

    def __len__(self) -> int:
        return self._first_rows[-1]

    def __iter__(self) -> Iterator[int]:
        """Yield an epoch's rows. Nothing changes until the first one is asked for."""
        if self._has_started:
            number = self._epoch.number
            if self._epoch.given == len(self):
                number += 1
            self._epoch = EpochProgress(number)
        epoch = self._epoch
        while epoch.given < len(self):
            # Another pass, such as a look at one batch, may have been started in the meantime.
            self._epoch = epoch
            self._has_started = True
            row = epoch.owed.popleft() if epoch.owed else self._draw()
            epoch.given += 1
            epoch.prefetched.append(row)
            yield row

    def set_weights(self, weights: Sequence[float]) -> None:
        """Draw the sources with these probabilities, from the next row on."""
        self.weights = list(weights)
        self._boundaries = list(accumulate(weights))[:-1]

    def mark_trained(self, rows: int | None) -> None:
        """Note that training has used this many more rows, or with ``None`` all that were given."""
        prefetched = self._epoch.prefetched
        if rows is None or rows >= len(prefetched):
            prefetched.clear()
            return
        for _ in range(rows):
            prefetched.popleft()

    def resume_point(self, *, repeat_prefetched: bool) -> EpochProgress:
        """Return where a run that is restored from a checkpoint should go on."""
        epoch = self._epoch
        repeated = list(epoch.prefetched) if repeat_prefetched else []
        given = epoch.given - len(repeated)
        if given == len(self):
            return EpochProgress(epoch.number + 1)
        return EpochProgress(epoch.number, given, owed=deque([*repeated, *epoch.owed]))

    def restore(
        self, weights: Sequence[float], seed: int, taken: Sequence[int], epoch: EpochProgress
    ) -> None:
        """Go on from a saved position. ``taken`` counts the rows drawn from each source so far."""
        self.set_weights(weights)
        self.seed = seed
        self.taken = list(taken)
        self._total_taken = sum(taken)
        # In place, since a loader may be in the middle of the epoch.
        vars(self._epoch).update(vars(epoch))
        self._has_started = False
        self._uniforms: list[float] = []
        self._shuffled_rows: dict[int, Indices] = {}

    def _draw(self) -> int:
        source = self._next_source()
        row = self._next_row(source)
        self.taken[source] += 1
        self._total_taken += 1
        return self._first_rows[source] + row

    def _next_source(self) -> int:
        block, position = divmod(self._total_taken, _BLOCK)
        if position == 0 or not self._uniforms:
            generator = derived_generator(self.seed, "sources", block)
            self._uniforms = generator.random(_BLOCK).tolist()
        return bisect_right(self._boundaries, self._uniforms[position])

    def _next_row(self, source: int) -> int:
        size = self._sizes[source]
        cycle, position = divmod(self.taken[source], size)
        if position == 0 or source not in self._shuffled_rows:
            generator = derived_generator(self.seed, "rows", source, cycle)
            self._shuffled_rows[source] = generator.permutation(size)
        return int(self._shuffled_rows[source][position])
