"""Finds the rare rows that dominate a gradient, which a sample would mostly miss.

A sample without them gives a narrow interval around a wrong value. So far more rows than the sample
are scanned, with forward passes alone, and every chunk then gets its share of those that stand out.

The scan uses a row's *magnitude* as a cheap sign of a large gradient. That is its loss, or the sum
of squares of its input where only a huge input can give a huge gradient. It takes the summed
magnitude of a *lot* of rows at a time, and splits up only the lots whose sum stands out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradgap._datasets import Indices
from gradgap._evidence import BLOCKS, Floats
from gradgap._session import Selection, Session

# If one row in a thousand is an outlier, 4,096 rows hold at least one with a chance of 98%. The
# second scan runs only if the first finds any. The limits in samples are multiples of ``samples``.
_FIRST_SCAN_ROWS = 4096
_FIRST_SCAN_SAMPLES = 32
_SECOND_SCAN_SAMPLES = 256

_PILOT_ROWS = 32 * BLOCKS
_LOT_ROWS = 64
_PARTS_PER_SPLIT = 8

# An outlier lies this many standard deviations above the usual magnitude. If one row in a thousand
# does, those rows add as much variance as all the others.
_DEVIATIONS = 32
# Turns a median absolute deviation into the standard deviation of a normal distribution.
_DEVIATIONS_PER_MAD = 1.4826

# Above this mean, a cross entropy has so many large losses that no few dominate.
_HIGH_LOSS = 0.05


@dataclass(frozen=True, eq=False)
class Outliers:
    """The rows of one data set that stand out."""

    rows: Indices
    scanned_share: float
    """The share of the data set that was searched for them."""

    def within(self, start: int, stop: int) -> "Outliers":
        """Return those in a range of the data set's rows, numbered from its start."""
        return replace(self, rows=self.rows[(self.rows >= start) & (self.rows < stop)] - start)


def find_outliers(session: Session, samples: int, seed: int) -> dict[str, Outliers]:
    """Return the outliers of each data set that has any, and more rows than ``samples``."""
    found = {}
    with session.isolated():
        for name, data in session.data.items():
            if len(data) > samples:
                found[name] = _Scan(session, name, samples, seed).run()
    return {name: outliers for name, outliers in found.items() if outliers is not None}


class _Scan:
    """The search for the outliers of one data set."""

    def __init__(self, session: Session, name: str, samples: int, seed: int) -> None:
        self._session = session
        self._name = name
        self._data = replace(session.data[name], weights=None)
        self._samples = samples
        self._seed = seed
        self._by_inputs = False
        self._usual_magnitude = 0.0
        self._spread = 0.0

    def run(self) -> Outliers | None:
        order = np.random.default_rng(self._seed).permutation(len(self._data))
        order = order[: _SECOND_SCAN_SAMPLES * self._samples]
        self._by_inputs = self._loss_is_bounded(order[: min(self._samples, _PILOT_ROWS)])
        if self._by_inputs and not self._session.loss_form.float_inputs:
            return None

        first_scan = min(_FIRST_SCAN_ROWS, _FIRST_SCAN_SAMPLES * self._samples)
        lots = _lots(order[:first_scan])
        magnitudes = self._magnitudes(lots)
        if not np.isfinite(magnitudes).any():  # the probe will say so
            return None
        self._learn_usual_magnitude(lots, magnitudes)
        found = self._search(lots, magnitudes)
        if not found:
            return None
        if len(order) > first_scan:
            lots = _lots(order[first_scan:])
            found += self._search(lots, self._magnitudes(lots))
        return Outliers(np.sort(found), len(order) / len(self._data))

    def _loss_is_bounded(self, pilot: Indices) -> bool:
        """Return whether the loss is a cross entropy that is high enough to have no outliers."""
        selections = self._select(np.array_split(pilot, BLOCKS))
        means = [total.mean for total in self._session.losses(selections, seed=self._seed)]
        return bool(self._session.loss_form.bounded and np.median(means) > _HIGH_LOSS)

    def _learn_usual_magnitude(self, lots: Sequence[Indices], magnitudes: Floats) -> None:
        finite = np.isfinite(magnitudes)
        lengths = np.array([len(lot) for lot in lots])[finite]
        self._usual_magnitude = float(np.median(magnitudes[finite] / lengths))
        deviations = abs(magnitudes[finite] - self._usual_magnitude * lengths) / np.sqrt(lengths)
        spread = _DEVIATIONS_PER_MAD * float(np.median(deviations))
        # Rows that are all alike differ by rounding, and that is no outlier.
        self._spread = max(spread, 0.1 * abs(self._usual_magnitude))

    def _search(self, lots: Sequence[Indices], magnitudes: Floats) -> list[int]:
        """Split the lots that stand out, down to single rows."""
        found = []
        parts = []
        for lot, magnitude in zip(lots, magnitudes, strict=True):
            excess = magnitude - self._usual_magnitude * len(lot)
            if excess > _DEVIATIONS * self._spread:
                if len(lot) == 1:
                    found.append(int(lot[0]))
                else:
                    parts += np.array_split(lot, min(_PARTS_PER_SPLIT, len(lot)))
        if parts:
            found += self._search(parts, self._magnitudes(parts))
        return found

    def _magnitudes(self, lots: Sequence[Indices]) -> Floats:
        selections = self._select(lots)
        if self._by_inputs:
            return np.array(self._session.input_sizes(selections, seed=self._seed))
        return np.array([total.loss for total in self._session.losses(selections, seed=self._seed)])

    def _select(self, lots: Sequence[Indices]) -> list[Selection]:
        return [Selection(self._name, self._data, lot) for lot in lots]


def _lots(rows: Indices) -> list[Indices]:
    count = max(len(rows) // _LOT_ROWS, 2 * BLOCKS)
    return np.array_split(rows, min(count, len(rows)))
