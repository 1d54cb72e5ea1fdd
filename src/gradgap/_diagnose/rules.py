"""Describes rows by their metadata, with rules such as "camera = cam3 and hour >= 12"."""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gradgap._datasets import Indices
from gradgap._errors import GradgapError
from gradgap._evidence import Floats

Mask = NDArray[np.bool_]

MOST_COLUMNS = 200

_MOST_CONDITIONS = 3
_BEAM = 10
_MOST_LEVELS = 64
_MOST_LEVELS_OF_NUMBERS = 12
_THRESHOLDS = 32
_FEWEST_ROWS = 5

_MISSING = "is missing"
_COMPARISONS = {"=": operator.eq, ">=": operator.ge, "<": operator.lt}


def read_metadata(given: Any, length: int) -> pd.DataFrame:
    """Check the option ``metadata`` against the held-out data's length, as it was passed."""
    if given is None:
        return pd.DataFrame(index=range(length))
    if not isinstance(given, pd.DataFrame):
        raise GradgapError(
            f"metadata is a {type(given).__name__}. Pass a pandas DataFrame with a row for each "
            "held-out row, in their order."
        )
    if len(given) != length:
        raise GradgapError(
            f"metadata has {len(given):,} rows, but held_out has {length:,}. Pass a row for each "
            "held-out row, in their order. For a DataLoader, that is each row of its dataset."
        )
    if given.shape[1] > MOST_COLUMNS:
        raise GradgapError(
            f"metadata has {given.shape[1]:,} columns, and the limit is {MOST_COLUMNS}. "
            "Pass those that could name a slice."
        )
    return given


@dataclass(frozen=True, eq=False)
class Condition:
    """A test of one column."""

    name: str
    column: "pd.Series[Any]"
    sign: str
    value: Any = None

    def holds(self, rows: Indices | slice = slice(None)) -> Mask:
        values = self.column.iloc[rows]
        if self.sign == _MISSING:
            return values.isna().to_numpy()
        answers: Mask = _COMPARISONS[self.sign](values, self.value).fillna(False).to_numpy(bool)
        return answers

    def __str__(self) -> str:
        if self.sign == _MISSING:
            return f"{self.name} {_MISSING}"
        value = self.value
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if isinstance(value, pd.Timestamp):
            value = str(value).removesuffix(" 00:00:00")
        return f"{self.name} {self.sign} {value}"


@dataclass(frozen=True, eq=False)
class Rule:
    """Conditions that must all hold."""

    conditions: tuple[Condition, ...]

    def holds(self) -> Mask:
        """Return for each held-out row whether it meets the rule."""
        answers: Mask = np.all([condition.holds() for condition in self.conditions], axis=0)
        return answers

    def __str__(self) -> str:
        return " and ".join(map(str, self.conditions))


class RuleSearch:
    """Finds the rule whose rows have the highest values of some target. It sees only ``rows``."""

    def __init__(self, metadata: pd.DataFrame, rows: Indices) -> None:
        self._conditions = [
            condition
            for position, name in enumerate(metadata.columns)
            for condition in _conditions_on(str(name), metadata.iloc[:, position], rows)
        ]
        self._holds = np.zeros((len(self._conditions), len(rows)), dtype=np.float32)
        for holds, condition in zip(self._holds, self._conditions, strict=True):
            holds[:] = condition.holds(rows)

    def best(self, target: Floats, considered: Mask) -> Rule | None:
        """Return the best rule among the rows that are ``considered``, if it beats chance.

        A rule's score is the variance of the target that it explains, as in a regression tree.
        Each condition must explain more than the best of so many would by chance. The search
        keeps several rules at each length, since two conditions may matter only together.
        """
        count = int(considered.sum())
        if not self._conditions or count < 2 * _FEWEST_ROWS or not target[considered].var():
            return None
        centred = ((target - target[considered].mean()) * considered).astype(np.float32)
        price = 2 * math.log(2 * len(self._conditions)) * float(target[considered].var())

        best: tuple[int, ...] = ()
        best_score = 0.0
        beam: list[tuple[int, ...]] = [()]
        for length in range(1, _MOST_CONDITIONS + 1):
            masks = np.array([self._holds[list(rule)].prod(axis=0) * considered for rule in beam])
            sizes = masks @ self._holds.T
            totals = (masks * centred) @ self._holds.T
            is_valid = (sizes >= _FEWEST_ROWS) & (sizes < masks.sum(axis=1, keepdims=True))
            spread = np.maximum(sizes * (1 - sizes / count), 1e-6)
            scores = np.where(is_valid, np.maximum(totals, 0) ** 2 / spread, 0)
            leaders = np.argsort(-scores, axis=None, kind="stable")[:_BEAM]
            top_score = float(scores.max()) - length * price
            parents, added = np.unravel_index(leaders, scores.shape)
            beam = [(*beam[parent], last) for parent, last in zip(parents, added, strict=True)]
            if top_score > best_score:
                best, best_score = beam[0], top_score
        if not best:
            return None
        return Rule(tuple(self._conditions[index] for index in sorted(best)))


def _conditions_on(name: str, column: "pd.Series[Any]", rows: Indices) -> Iterator[Condition]:
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind not in "iufmM":
        column = column.map(str, na_action="ignore").astype(object)
    values = column.iloc[rows]
    if values.isna().sum() >= _FEWEST_ROWS:
        yield Condition(name, column, _MISSING)
    counts = values.value_counts()
    is_ordered = column.dtype.kind != "O"
    if not is_ordered or len(counts) <= _MOST_LEVELS_OF_NUMBERS:
        for level in counts.index[counts >= _FEWEST_ROWS][:_MOST_LEVELS]:
            yield Condition(name, column, "=", level)
    if is_ordered:
        for threshold in _thresholds(values.dropna().sort_values()):
            yield Condition(name, column, ">=", threshold)
            yield Condition(name, column, "<", threshold)


def _thresholds(ordered: "pd.Series[Any]") -> list[Any]:
    """Return each value but the least or, of many, some that are evenly spread."""
    distinct = ordered.drop_duplicates()
    if len(distinct) <= _MOST_LEVELS:
        return list(distinct.iloc[1:])
    positions = np.arange(1, _THRESHOLDS) * len(ordered) // _THRESHOLDS
    chosen = list(ordered.iloc[positions])
    if ordered.dtype.kind == "f":  # as short as tells them apart
        for digits in range(2, 17):
            rounded = [float(f"{value:.{digits}g}") for value in chosen]
            if len(set(rounded)) == len(set(chosen)):
                chosen = rounded
                break
    return list(dict.fromkeys(chosen))
