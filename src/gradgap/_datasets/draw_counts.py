"""Counts what a sampler draws over some epochs, and tells its design from chance."""

import itertools

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gradgap._datasets.replay import Epoch, Replay
from gradgap._datasets.rows import Indices
from gradgap._evidence import Floats

# Counts that are the same in every epoch are believed after this many draws or epochs.
_STEADY_DRAWS = 2**12
_STEADY_EPOCHS = 32

# Random counts leave the error of a sample of at least this many rows.
_RANDOM_DRAWS = 2**18
_SEEN_ONCE = 0.01

# Counting stops at these: the draws or the passes over the data, whichever is more, or the epochs.
_MOST_DRAWS = 2**24
_RANDOM_PASSES = 4
_RANDOM_EPOCHS = 1024

# Between the square roots of two counts: three standard deviations of a Poisson count.
_GAP = 1.5


class Counts:
    """How often each row was drawn, and which rows have shared a batch."""

    def __init__(self, length: int) -> None:
        self._halves = np.zeros((2, length))
        """The counts of the even and of the odd epochs."""
        self._buckets = np.arange(length)
        self._sizes: list[Indices] = []
        self._steady = True

    @classmethod
    def of(cls, replay: Replay) -> "Counts":
        """Run it for as many epochs as it takes. That number does not depend on the clock."""
        counts = cls(replay.length)
        for number in itertools.count(0, 2):
            counts.add(replay.epoch(number))
            counts.add(replay.epoch(number + 1))
            counts._steady &= np.array_equal(*counts._halves)
            if counts._is_enough(epochs=number + 2):
                break
        return counts

    def _is_enough(self, epochs: int) -> bool:
        counts = self._halves.sum(axis=0)
        draws = counts.sum()
        if self._steady:
            return bool(draws >= _STEADY_DRAWS or epochs >= _STEADY_EPOCHS)
        if epochs >= _RANDOM_EPOCHS or draws >= max(_MOST_DRAWS, _RANDOM_PASSES * len(counts)):
            return True
        # While many rows have been drawn only once, many others are still to come.
        return bool(
            draws >= _RANDOM_DRAWS and (counts == 1).sum() < _SEEN_ONCE * (counts > 0).sum()
        )

    def add(self, epoch: Epoch) -> None:
        length = len(self._buckets)
        self._halves[len(self._sizes) % 2] += np.bincount(epoch.rows, minlength=length)
        self._sizes.append(epoch.sizes[epoch.sizes > 1])
        # Join each row's bucket with that of the first row of its batch.
        firsts = np.repeat(epoch.rows[np.cumsum(epoch.sizes) - epoch.sizes], epoch.sizes)
        ends = self._buckets[firsts], self._buckets[epoch.rows]
        if not np.array_equal(*ends):
            links = coo_array((np.ones(len(firsts)), ends), shape=(length, length))
            self._buckets = connected_components(links, directed=False)[1][self._buckets]

    def batch_size(self) -> int:
        """That of a typical batch."""
        sizes = np.concatenate(self._sizes)
        return int(np.quantile(sizes, 0.5, method="higher")) if len(sizes) else 1

    def buckets(self) -> Indices | None:
        """Per row, a number that it shares with the rows that a chain of batches joins it to."""
        drawn = self._buckets[self._halves.any(axis=0)]
        if self.batch_size() == 1 or (drawn == drawn[0]).all():
            return None
        return self._buckets.astype(np.intp)

    def rates(self) -> Floats:
        """The counts. Rows whose counts differ only by chance get their mean."""
        counts: Floats = self._halves.sum(axis=0)
        if self._steady:
            return counts
        noise = (self._halves[0] - self._halves[1]) ** 2
        for rows in self._levels(counts):
            # An F test at four standard deviations. Where it fails, the counts are still unbiased.
            if counts[rows].var() <= noise[rows].mean() * np.exp(8 / np.sqrt(len(rows))):
                counts[rows] = counts[rows].mean()
        return counts

    def _levels(self, counts: Floats) -> list[Indices]:
        """The rows of each bucket, cut wherever their sorted counts leave a gap."""
        buckets = self.buckets()
        if buckets is None:
            buckets = np.zeros(len(counts), np.intp)
        order = np.lexsort((counts, buckets))
        gaps = np.diff(np.sqrt(counts[order])) > _GAP
        levels = np.split(order, 1 + np.flatnonzero(gaps | (np.diff(buckets[order]) != 0)))
        return [rows for rows in levels if len(rows) > 1]
