"""Encodes rows of factors as integers. Only the combinations that occur are stored."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from gradgap._errors import GradgapError, counted
from gradgap.splits._labels import (
    MISSING,
    Integers,
    Mask,
    factorize,
    object_array,
    renumber,
    sort_levels,
)
from gradgap.splits._wording import quote, quote_list

MAX_FACTORS = 16
MAX_LEVELS = 10_000


@dataclass(frozen=True, eq=False)
class EncodedColumn:
    """One factor, as an index into ``levels`` for each row, or ``MISSING``."""

    codes: Integers
    levels: list[Any]


@dataclass(frozen=True, eq=False)
class EncodedFactors:
    """Rows of factors, stored as their patterns. Here, a pattern is a combination that occurs."""

    levels: dict[Any, list[Any]]
    """Each factor's sorted levels. The factors are in the order in which the user named them."""
    codes: dict[Any, Integers]
    """For each factor, the index of each combination's level.

    The factors are sorted by name, so that no random choice depends on the order of the columns.
    """
    usable: Mask
    """Which rows have a value for every factor."""
    pattern_of_row: Integers
    """The combination of each usable row."""
    pattern_sizes: Integers
    """The number of rows of each combination."""

    def atoms(self) -> Iterator[csr_array]:
        """Yield, for each factor, a one-hot matrix of combinations by levels."""
        for name, codes in self.codes.items():
            yield _one_hot(codes, len(self.levels[name]))

    def compounds(self) -> Iterator[csr_array]:
        """Yield, for each two factors, a one-hot matrix of combinations by pairs of levels."""
        for first, second in combinations(self.codes.values(), 2):
            codes, pairs = pd.factorize(first * np.int32(MAX_LEVELS) + second)
            yield _one_hot(codes, len(pairs))

    def decode(self, chosen: Mask) -> tuple[dict[Any, Any], ...]:
        """Return the chosen combinations in sorted order, each as a dict of factor to level."""
        if not self.levels:
            return ()
        names = list(self.levels)
        codes = {name: self.codes[name][chosen] for name in names}
        order = np.lexsort([codes[name] for name in reversed(names)])  # the last key sorts first
        columns = [object_array(self.levels[name])[codes[name][order]] for name in names]
        return tuple(dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))

    def notes_on_unseen(self, train_counts: Integers) -> Iterator[str]:
        """Yield a note for each factor with levels that training lacks.

        ``train_counts`` is the number of training rows of each combination.
        """
        for name, levels in self.levels.items():
            rows_per_level = np.bincount(self.codes[name], train_counts, len(levels))
            unseen = [levels[code] for code in np.flatnonzero(rows_per_level == 0)]
            if unseen:
                yield (
                    f"Training never sees {counted(len(unseen), 'level')} of the factor "
                    f"{quote(name)}: {quote_list(unseen)}."
                )


def _one_hot(codes: Integers, width: int) -> csr_array:
    row_starts = np.arange(len(codes) + 1, dtype=np.int32)
    return csr_array((np.ones(len(codes)), codes.astype(np.int32), row_starts), (len(codes), width))


def encode_columns(columns: Mapping[Any, Any]) -> dict[Any, EncodedColumn]:
    """Encode each factor's labels, and check that all factors have the same number of rows."""
    encoded = {name: _encode_column(name, values) for name, values in columns.items()}
    lengths = {name: len(column.codes) for name, column in encoded.items()}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{quote(name)} has {length:,}" for name, length in lengths.items())
        raise GradgapError(f"Every factor needs one label per row, but {listed}.")
    return encoded


def _encode_column(name: Any, values: Any) -> EncodedColumn:
    what = f"The factor {quote(name)}"
    codes, distinct = factorize(values, what)
    if len(distinct) > MAX_LEVELS:
        raise GradgapError(
            f"{what} has {len(distinct):,} levels, and the limit is {MAX_LEVELS:,}. "
            "Cut a measurement into a few ranges first. An id is a cluster, not a factor."
        )
    codes, levels = sort_levels(codes, distinct)
    return EncodedColumn(codes.astype(np.int32), levels)


def combine_columns(columns: Mapping[Any, EncodedColumn], n_rows: int) -> EncodedFactors:
    """Find the combinations that occur. A level that only unusable rows have is dropped."""
    usable = np.ones(n_rows, bool)
    for column in columns.values():
        usable &= column.codes != MISSING
    names = sorted(columns, key=repr)
    combination_of_row = _number_combinations([columns[name] for name in names], usable)
    sizes = np.bincount(combination_of_row)

    example_row = np.empty(len(sizes), np.intp)
    example_row[combination_of_row] = np.flatnonzero(usable)
    levels: dict[Any, list[Any]] = {name: [] for name in columns}  # keeps the user's order
    codes: dict[Any, Integers] = {}
    for name in names:
        column = columns[name]
        new_codes, occurring = renumber(column.codes[example_row], len(column.levels))
        codes[name] = new_codes.astype(np.int32)
        levels[name] = [column.levels[code] for code in occurring]
    return EncodedFactors(levels, codes, usable, combination_of_row, sizes)


def _number_combinations(columns: list[EncodedColumn], usable: Mask) -> Integers:
    """Read each usable row's codes as the digits of one integer, and number those integers."""
    keys: Integers = np.zeros(np.count_nonzero(usable), np.int64)
    limit = 1
    for column in columns:
        if limit > 2**62 // MAX_LEVELS:  # another digit could overflow
            keys, distinct = renumber(keys, limit)
            limit = len(distinct)
        keys = keys * len(column.levels) + column.codes[usable]
        limit *= len(column.levels)
    numbers, _ = renumber(keys, limit)
    return numbers
