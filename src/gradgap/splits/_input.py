"""Checks the arguments that the rules share, and reads every form of data into one."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from gradgap._errors import GradgapError, counted
from gradgap.splits._factors import (
    MAX_FACTORS,
    EncodedColumn,
    EncodedFactors,
    combine_columns,
    encode_columns,
)
from gradgap.splits._labels import MISSING, Integers, Mask, as_array, as_python, factorize
from gradgap.splits._sequences import EncodedSequences, Sequences, encode_sequences
from gradgap.splits._wording import quote, quote_list, suggest

Encoded = EncodedFactors | EncodedSequences
"""Both kinds group identical rows into *patterns*, and count atoms and compounds per pattern."""


@dataclass(frozen=True, eq=False)
class SplitInput:
    """The user's rows and their clusters, checked and encoded as integers.

    Every mask and index here and in the rules runs over the usable rows: those with no missing
    value. Without clusters from the user, each row is a cluster of its own.
    """

    encoded: Encoded
    cluster_of_row: Integers
    """Clusters are numbered from 0 without gaps."""
    n_clusters: int
    notes: tuple[str, ...]

    @property
    def has_clusters(self) -> bool:
        """Whether any cluster has more than one row."""
        return self.n_clusters < len(self.cluster_of_row)

    @property
    def noun(self) -> str:
        """The word that messages use for the things that are divided among the parts."""
        return "cluster" if self.has_clusters else "row"

    def clusters_with(self, rows: Mask) -> Mask:
        """Return which clusters have at least one of these rows."""
        clusters = np.zeros(self.n_clusters, bool)
        clusters[self.cluster_of_row[rows]] = True
        return clusters

    def count_per_pattern(self, rows: Mask) -> Integers:
        """Return how many of these rows each pattern has."""
        patterns = self.encoded.pattern_of_row[rows]
        return np.bincount(patterns, minlength=len(self.encoded.pattern_sizes))

    def require_factors(self, rule: str, least: int) -> EncodedFactors:
        """Return the factors, if at least ``least`` of them have more than one level."""
        if isinstance(self.encoded, EncodedSequences):
            raise GradgapError(
                f"The {rule} rule holds out combinations of factors, and sequences have none. "
                "Split them at random or by maximum divergence."
            )
        levels = self.encoded.levels
        if len(levels) < least:
            which = "more" if levels else "the"
            raise GradgapError(
                f"The {rule} rule needs at least {counted(least, 'factor')}, and got "
                f"{len(levels)}. Name {which} factors, or split at random."
            )
        constant = [name for name in levels if len(levels[name]) < 2]
        if len(levels) - len(constant) < least:
            raise GradgapError(
                f"The {rule} rule needs at least {counted(least, 'factor')} with several "
                f"levels, but every row has the same level of {quote_list(constant)}. "
                "Choose other factors, or split at random."
            )
        return self.encoded


def read_input(data: Any, factors: Any, clusters: Any) -> SplitInput:
    """Read a rule's arguments of these names. The package's docstring describes their forms."""
    clusters_are_a_column = clusters is not None and _is_scalar(clusters)
    encoded: Encoded
    if isinstance(data, Sequences):
        if clusters_are_a_column:
            raise GradgapError("Sequences have no columns. Give the clusters as an id per row.")
        encoded = read_sequences(data, factors)
    elif clusters_are_a_column:
        encoded = combine_columns(*read_columns(data, factors, cluster_column=clusters))
        clusters = _get_column(_as_table(data), clusters)
    else:
        encoded = combine_columns(*read_columns(data, factors))

    notes = check_usable_rows(encoded)
    if clusters is None:
        n_rows = len(encoded.pattern_of_row)
        return SplitInput(encoded, np.arange(n_rows), n_rows, notes)
    require_same_order(data, clusters, "The clusters")
    return _with_clusters(encoded, clusters, notes)


def _with_clusters(encoded: Encoded, clusters: Any, notes: tuple[str, ...]) -> SplitInput:
    codes, ids = factorize(clusters, "The clusters")
    if len(codes) != len(encoded.usable):
        raise GradgapError(
            f"There are {counted(len(codes), 'cluster id')} for "
            f"{counted(len(encoded.usable), 'row')}. Give one per row."
        )
    codes = codes[encoded.usable]
    missing = codes == MISSING
    n_missing = int(missing.sum())
    if n_missing:
        codes[missing] = len(ids) + np.arange(n_missing)
        notes += (
            f"The cluster id is missing in {counted(n_missing, 'row')}. "
            "Each such row is a cluster of its own.",
        )
    # Numbering by first appearance makes the split independent of the ids' type and order.
    cluster_of_row, distinct = pd.factorize(codes)
    return SplitInput(encoded, cluster_of_row, len(distinct), notes)


def require_same_order(data: Any, values: Any, what: str) -> None:
    """Refuse a Series that has a DataFrame's rows in another order.

    We match rows by position and pandas matches them by label, so either could be meant.
    """
    if not (isinstance(data, pd.DataFrame) and isinstance(values, pd.Series)):
        return
    if len(values) != len(data) or values.index.equals(data.index):
        return
    if values.index.isin(data.index).all():
        raise GradgapError(
            f"{what}: the Series has the rows of the data in another order. Pass "
            "series.loc[data.index] to go by label, or series.to_numpy() to go by position."
        )


def check_usable_rows(encoded: Encoded) -> tuple[str, ...]:
    """Refuse data without a usable row. Returns a note on the unusable rows, if there are any."""
    what = "factor" if isinstance(encoded, EncodedFactors) else "source or target"
    n_rows = len(encoded.usable)
    n_usable = len(encoded.pattern_of_row)
    if n_rows == 0:
        raise GradgapError("The data has no rows.")
    if n_usable == 0:
        raise GradgapError(f"Every row lacks a {what}, so none can be used.")
    if n_usable == n_rows:
        return ()
    return (f"Left out {counted(n_rows - n_usable, 'row')} with a missing {what}.",)


def read_sequences(data: Sequences, factors: Any) -> EncodedSequences:
    """Encode sequences, and refuse any factors that were named with them."""
    if factors is not None and _factor_names(factors):
        raise GradgapError("Sequences have no factors. Name none, or split a table of them.")
    return encode_sequences(data)


def read_columns(
    data: Any, factors: Any, cluster_column: Any = None
) -> tuple[dict[Any, EncodedColumn], int]:
    """Encode the columns that are factors. Also returns the number of rows."""
    table = _as_table(data)
    if factors is not None:
        names = _factor_names(factors)
    elif isinstance(table, pd.DataFrame):
        names = []  # most columns of a DataFrame are not factors
    else:
        names = [name for name in table if name != cluster_column]
    if len(names) > MAX_FACTORS:
        raise GradgapError(
            f"There are {len(names):,} factors, and the limit is {MAX_FACTORS}. "
            "Name the few that matter. Each is a column, with one label per row."
        )
    columns = {}
    for name in names:
        values = _get_column(table, name)
        if name in columns:
            raise GradgapError(f"The factor {quote(name)} is named twice. Name it once.")
        columns[name] = values
    encoded = encode_columns(columns)
    if encoded:
        return encoded, len(encoded[names[0]].codes)
    return encoded, _count_rows(table)


def _count_rows(table: pd.DataFrame | Mapping[Any, Any]) -> int:
    if isinstance(table, pd.DataFrame) or not table:
        return len(table)
    first_column = next(iter(table.values()))
    codes, _ = factorize(first_column, "Each column")
    return len(codes)


def _is_scalar(value: Any) -> bool:
    # pandas alone would take any tensor for a scalar.
    return pd.api.types.is_scalar(value) and not getattr(value, "ndim", None)


def _factor_names(factors: Any) -> list[Any]:
    if hasattr(factors, "tolist"):
        factors = factors.tolist()
    if isinstance(factors, set | frozenset):
        return sorted(factors, key=repr)
    if isinstance(factors, str) or not isinstance(factors, Iterable):
        factors = [factors]
    return [as_python(name) for name in factors]


def _as_table(data: Any) -> pd.DataFrame | Mapping[Any, Any]:
    """Return something whose columns have names. Columns without one are named 0, 1, and so on."""
    if isinstance(data, pd.DataFrame | Mapping):
        return data
    if isinstance(data, list | tuple):
        if not data or not _is_scalar(data[0]):
            return dict(enumerate(data))
    elif getattr(data, "ndim", None) == 2 and hasattr(data, "__array__"):
        return dict(enumerate(as_array(data, "The data").T))
    raise GradgapError(
        "The data must be a DataFrame, a dict or a list of label arrays, an array of rows by "
        f"factors, or Sequences. This {type(data).__name__} is none of them."
    )


def _get_column(table: pd.DataFrame | Mapping[Any, Any], name: Any) -> Any:
    if not pd.api.types.is_hashable(name) or name not in table:
        raise GradgapError(f"The data has no column {quote(name)}. {suggest(name, table)}")
    if isinstance(table[name], pd.DataFrame):
        raise GradgapError(f"Several columns are named {quote(name)}. Rename all but one.")
    return table[name]


def check_fraction(
    value: object, what: str, *, allow_zero: bool = False, allow_one: bool = False
) -> float:
    """Return the option as a float, if it lies between 0 and 1. ``what`` names it in the error."""
    number: Any = value if isinstance(value, Real) else math.nan
    if 0 < number < 1 or (allow_zero and number == 0) or (allow_one and number == 1):
        return float(number)
    lower = "at least" if allow_zero else "above"
    upper = "at most" if allow_one else "below"
    raise GradgapError(
        f"The {what} must be a number {lower} 0 and {upper} 1, such as 0.2, not {quote(value)}."
    )


def check_control_share(value: object) -> float:
    """Return the control's share as a float. It may be 0, for a split without a control."""
    return check_fraction(value, "control share", allow_zero=True)


def make_rng(seed: object) -> np.random.Generator:
    """Check the seed, and return the generator behind all of a rule's random choices."""
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise GradgapError(f"The seed must be a whole number, 0 or more, not {quote(seed)}.")
    # The constant keeps the split unrelated to data that was generated from the same seed.
    return np.random.default_rng([0x5B117, int(seed)])
