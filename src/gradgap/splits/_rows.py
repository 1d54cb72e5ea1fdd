"""The forms that data can take, read into one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gradgap._errors import GradgapError, counted
from gradgap.splits import _words as words
from gradgap.splits._factors import MAX_FACTORS, Coded, Factors, code, combine
from gradgap.splits._labels import Integers, array, encode
from gradgap.splits._sequences import Sequences, Tokens, tokenise


@dataclass(frozen=True, eq=False)
class Rows:
    content: Factors | Tokens
    cluster: Integers
    """Each usable row's cluster, numbered from 0 without gaps. By default, a row is its own."""
    clusters: int
    notes: tuple[str, ...]

    @property
    def clustered(self) -> bool:
        return self.clusters < len(self.cluster)

    def factors(self, rule: str, least: int) -> Factors:
        """The content, for a rule that needs so many factors with more than one level."""
        if isinstance(self.content, Tokens):
            raise GradgapError(
                f"The {rule} rule holds out combinations of factors, and sequences have none. "
                "Split them at random or by maximum divergence."
            )
        levels = self.content.levels
        if len(levels) < least:
            raise GradgapError(
                f"The {rule} rule needs at least {counted(least, 'factor')}, and got "
                f"{len(levels)}. Name {'more' if levels else 'the'} factors, or split at random."
            )
        constant = [name for name in levels if len(levels[name]) < 2]
        if len(levels) - len(constant) < least:
            raise GradgapError(
                f"The {rule} rule needs at least {counted(least, 'factor')} with several "
                f"levels, but every row has the same level of {words.some(constant)}. "
                "Choose other factors, or split at random."
            )
        return self.content


def read(data: Any, factors: Any, clusters: Any) -> Rows:
    by_name = clusters is not None and _is_one_value(clusters)
    content: Factors | Tokens
    if isinstance(data, Sequences):
        if by_name:
            raise GradgapError("Sequences have no columns. Give the clusters as an id per row.")
        content = read_sequences(data, factors)
    else:
        content = combine(*read_factors(data, factors, clusters if by_name else None))
        if by_name:
            clusters = _column(_table(data), clusters)
    notes = left_out(content)
    if clusters is None:
        return Rows(content, np.arange(len(content.kind)), len(content.kind), notes)
    require_aligned(data, clusters, "The clusters")
    codes, ids = encode(clusters, "The clusters")
    if len(codes) != len(content.usable):
        raise GradgapError(
            f"There are {counted(len(codes), 'cluster id')} for "
            f"{counted(len(content.usable), 'row')}. Give one per row."
        )
    codes = codes[content.usable]
    if lacking := int(np.count_nonzero(codes < 0)):
        codes[codes < 0] = len(ids) + np.arange(lacking)
        notes += (
            f"The cluster id is missing in {counted(lacking, 'row')}. "
            "Each such row is a cluster of its own.",
        )
    codes, first_seen = pd.factorize(codes)  # so that the ids' type and order play no part
    return Rows(content, codes, len(first_seen), notes)


def require_aligned(data: Any, values: Any, what: str) -> None:
    """We go by position and pandas by label. Where the two differ, either might be meant."""
    if isinstance(data, pd.DataFrame) and isinstance(values, pd.Series):
        is_reordered = not values.index.equals(data.index) and len(values) == len(data)
        if is_reordered and values.index.isin(data.index).all():
            raise GradgapError(
                f"{what}: the Series has the rows of the data in another order. Pass "
                "series.loc[data.index] to go by label, or series.to_numpy() to go by position."
            )


def left_out(content: Factors | Tokens) -> tuple[str, ...]:
    what = "factor" if isinstance(content, Factors) else "source or target"
    if not len(content.usable):
        raise GradgapError("The data has no rows.")
    if not len(content.kind):
        raise GradgapError(f"Every row lacks a {what}, so none can be used.")
    lacking = len(content.usable) - len(content.kind)
    return (f"Left out {counted(lacking, 'row')} with a missing {what}.",) if lacking else ()


def read_sequences(data: Sequences, factors: Any) -> Tokens:
    if factors is not None and _names(factors):
        raise GradgapError("Sequences have no factors. Name none, or split a table of them.")
    return tokenise(data)


def read_factors(data: Any, factors: Any, cluster_name: Any = None) -> tuple[Coded, int]:
    """The chosen columns and the number of rows."""
    table = _table(data)
    if factors is not None:
        names = _names(factors)
    elif isinstance(table, pd.DataFrame):
        names = []  # most columns of a table are not factors
    else:
        names = [name for name in table if name != cluster_name]
    if len(names) > MAX_FACTORS:
        raise GradgapError(
            f"There are {len(names):,} factors, and the limit is {MAX_FACTORS}. "
            "Name the few that matter. Each is a column, with one label per row."
        )
    columns = {}
    for name in names:
        values = _column(table, name)
        if name in columns:
            raise GradgapError(f"The factor {words.quote(name)} is named twice. Name it once.")
        columns[name] = values
    coded = code(columns)
    if coded:
        return coded, len(next(iter(coded.values()))[0])
    if isinstance(table, pd.DataFrame) or not table:
        return coded, len(table)
    return coded, len(encode(next(iter(table.values())), "Each column")[0])


def _is_one_value(value: Any) -> bool:
    """pandas takes any tensor for a scalar."""
    return pd.api.types.is_scalar(value) and not getattr(value, "ndim", None)


def _names(factors: Any) -> list[Any]:
    factors = factors.tolist() if hasattr(factors, "tolist") else factors
    if isinstance(factors, set | frozenset):
        return sorted(factors, key=repr)
    if isinstance(factors, str) or not isinstance(factors, Iterable):
        factors = [factors]
    return [name.item() if isinstance(name, np.generic) else name for name in factors]


def _table(data: Any) -> pd.DataFrame | Mapping[Any, Any]:
    if isinstance(data, pd.DataFrame | Mapping):
        return data
    if isinstance(data, list | tuple):
        if not (data and _is_one_value(data[0])):
            return dict(enumerate(data))
    elif getattr(data, "ndim", None) == 2 and hasattr(data, "__array__"):
        return dict(enumerate(array(data, "The data").T))
    raise GradgapError(
        "The data must be a DataFrame, a dict or a list of label arrays, an array of rows by "
        f"factors, or Sequences. This {type(data).__name__} is none of them."
    )


def _column(table: pd.DataFrame | Mapping[Any, Any], name: Any) -> Any:
    if not pd.api.types.is_hashable(name) or name not in table:
        raise GradgapError(
            f"The data has no column {words.quote(name)}. {words.advice(name, table)}"
        )
    if isinstance(table[name], pd.DataFrame):
        raise GradgapError(f"Several columns are named {words.quote(name)}. Rename all but one.")
    return table[name]
