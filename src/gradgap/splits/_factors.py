"""Rows described by factors, stored as the combinations that occur."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from gradgap._errors import GradgapError, counted
from gradgap.splits import _words as words
from gradgap.splits._labels import Integers, Mask, compact, encode, in_order

MAX_FACTORS = 16
MAX_LEVELS = 10_000

Coded = dict[Any, tuple[Integers, list[Any]]]
"""For each factor, a code per row and the levels."""


@dataclass(frozen=True, eq=False)
class Factors:
    levels: dict[Any, list[Any]]
    """In the order in which the factors were named."""
    codes: dict[Any, Integers]
    """Each combination's level. Ordered by name, so that no draw depends on the columns' order."""
    usable: Mask
    """The rows that have every factor."""
    kind: Integers
    """Each usable row's combination."""
    sizes: Integers
    """Each combination's rows."""

    def atoms(self) -> Iterator[csr_array]:
        """Combinations by levels, one factor at a time."""
        for name, codes in self.codes.items():
            yield _one_hot(codes, len(self.levels[name]))

    def compounds(self) -> Iterator[csr_array]:
        """Combinations by the pairs of levels that occur, one pair of factors at a time."""
        for first, second in combinations(self.codes, 2):
            codes, pairs = pd.factorize(
                self.codes[first] * np.int32(MAX_LEVELS) + self.codes[second]
            )
            yield _one_hot(codes, len(pairs))

    def spell(self, chosen: Mask) -> tuple[dict[Any, Any], ...]:
        if not self.levels:
            return ()
        codes = [self.codes[name][chosen] for name in self.levels]
        order = np.lexsort(codes[::-1])
        columns = [
            np.fromiter(levels, object, len(levels))[code[order]]
            for levels, code in zip(self.levels.values(), codes, strict=True)
        ]
        return tuple(dict(zip(self.levels, row, strict=True)) for row in zip(*columns, strict=True))

    def unseen(self, train: Integers) -> Iterator[str]:
        """Notes on the levels that are absent, given the training rows of each combination."""
        for name, levels in self.levels.items():
            seen = np.bincount(self.codes[name], train, len(levels))
            if absent := [levels[i] for i in np.flatnonzero(seen == 0)]:
                yield (
                    f"Training never sees {counted(len(absent), 'level')} of the factor "
                    f"{words.quote(name)}: {words.some(absent)}."
                )


def _one_hot(codes: Integers, width: int) -> csr_array:
    starts = np.arange(len(codes) + 1, dtype=np.int32)
    return csr_array((np.ones(len(codes)), codes.astype(np.int32), starts), (len(codes), width))


def code(columns: Mapping[Any, Any]) -> Coded:
    coded: Coded = {}
    for name, values in columns.items():
        what = f"The factor {words.quote(name)}"
        codes, distinct = encode(values, what)
        if len(distinct) > MAX_LEVELS:
            raise GradgapError(
                f"{what} has {len(distinct):,} levels, and the limit is {MAX_LEVELS:,}. "
                "Cut a measurement into a few ranges first. An id is a cluster, not a factor."
            )
        codes, levels = in_order(codes, distinct)
        coded[name] = codes.astype(np.int32), levels
    lengths = {name: len(codes) for name, (codes, _) in coded.items()}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{words.quote(name)} has {n:,}" for name, n in lengths.items())
        raise GradgapError(f"Every factor needs one label per row, but {listed}.")
    return coded


def combine(coded: Coded, rows: int) -> Factors:
    usable = np.ones(rows, bool)
    for codes, _ in coded.values():
        usable &= codes >= 0
    kind: Integers = np.zeros(np.count_nonzero(usable), np.int64)
    span = 1
    names = sorted(coded, key=repr)
    for name in names:
        codes, all_levels = coded[name]
        if span > 2**62 // MAX_LEVELS:
            kind, used = compact(kind, span)
            span = len(used)
        kind, span = kind * len(all_levels) + codes[usable], span * len(all_levels)
    kind, used = compact(kind, span)
    example = np.empty(len(used), np.intp)
    example[kind] = np.flatnonzero(usable)
    levels: dict[Any, list[Any]] = {name: [] for name in coded}
    by_name: dict[Any, Integers] = {}
    for name in names:
        codes, all_levels = coded[name]
        codes, used = compact(codes[example], len(all_levels))
        by_name[name], levels[name] = codes.astype(np.int32), [all_levels[i] for i in used]
    return Factors(levels, by_name, usable, kind, np.bincount(kind))
