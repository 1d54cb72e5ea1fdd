"""Finds the columns that give the target away.

One that is the target in another form, or a term of it, cannot be known when a prediction is made,
so the model goes without it. One that merely decides the target may be an honest cause of it.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from gradgap._check.options import REGRESSION, SEQUENCE
from gradgap._check.readers.tables import Indices
from gradgap._check.user_data import UserData
from gradgap._evidence import Floats
from gradgap._results.check import Leak, PredictionTask

_FEWEST_ROWS = 30
_MOST_ROWS = 5000
_MOST_TERMS = 5
_ROWS_PER_LEVEL = 10
"""With fewer, a column may decide the class by chance, as an id does."""

_UNEXPLAINED = 1e-4
"""The share of the target's variance that rounding may leave over."""
_EXCEPTIONS = 0.002
"""The share of the rows that may break a rule."""

_Found = Iterator[tuple[tuple[str, ...], str]]
"""Columns that give the target away, and the kind of each leak."""


def find_leaks(user_data: UserData, task: PredictionTask, rows: Indices) -> tuple[Leak, ...]:
    """Look among the features. Those that the user has named, and the last ones, stay in."""
    if task.name == SEQUENCE or len(rows) < _FEWEST_ROWS:
        return ()
    fields = user_data.fields
    rows = np.random.default_rng(0).permutation(rows)[:_MOST_ROWS]
    numbers = {name: fields.numbers(name)[rows] for name in task.features_of_kind("number")}
    if task.name == REGRESSION:
        found = _leaks_of_number(fields.numbers(task.target)[rows], numbers)
    else:
        codes = {n: fields.levels(n).codes[rows] for n in task.features_of_kind("category")}
        found = _leaks_of_class(fields.levels(task.target).codes[rows], numbers, codes)

    named = {*user_data.features, *user_data.factors, *user_data.hold_out_columns}
    remaining = set(task.features) - {*user_data.factors, *user_data.hold_out_columns}
    leaks = []
    for columns, kind in found:
        left_out = kind != "rule" and named.isdisjoint(columns) and bool(remaining - set(columns))
        if left_out:
            remaining -= set(columns)
        leaks.append(Leak(columns, kind, left_out))
    return tuple(leaks)


def _leaks_of_number(target: Floats, numbers: Mapping[str, Floats]) -> _Found:
    others = {}
    for name, values in numbers.items():
        if _is_monotone(values, target):
            yield (name,), "recoding"
        elif not np.isnan(values).any():
            others[name] = values
    if terms := _terms(target, others):
        yield terms, "sum"
    elif target.min() > 0:
        logarithms = {name: np.log(values) for name, values in others.items() if values.min() > 0}
        if terms := _terms(np.log(target), logarithms):
            yield terms, "product"


def _is_monotone(values: Floats, target: Floats) -> bool:
    """Return whether the two rank the rows alike, or in reverse."""
    is_known = ~np.isnan(values)
    if is_known.sum() < max(_FEWEST_ROWS, len(values) / 2):
        return False
    first, second = (np.searchsorted(np.sort(x[is_known]), x[is_known]) for x in (values, target))
    if not (first.any() and second.any()):
        return False
    return bool(1 - np.corrcoef(first, second)[0, 1] ** 2 < _UNEXPLAINED)


def _terms(target: Floats, numbers: Mapping[str, Floats]) -> tuple[str, ...]:
    """Return a few columns whose sum or difference is the target, up to a constant."""
    names = [name for name, values in numbers.items() if np.ptp(values) > 0]
    if len(names) < 2 or not np.ptp(target):
        return ()
    columns = np.stack([numbers[name] - numbers[name].mean() for name in names], axis=1)
    rest = target - target.mean()
    allowed = _UNEXPLAINED * rest @ rest

    # Forward selection: each round takes the column that explains most of what is left.
    chosen: list[int] = []
    unused = columns / np.linalg.norm(columns, axis=0)
    while rest @ rest > allowed:
        lengths = np.linalg.norm(unused, axis=0)
        if len(chosen) == _MOST_TERMS or lengths.max() < _UNEXPLAINED:
            return ()
        best = int(np.argmax(abs(rest @ unused) / np.maximum(lengths, _UNEXPLAINED)))
        direction = unused[:, best] / max(lengths[best], _UNEXPLAINED)
        rest = rest - direction * (direction @ rest)
        unused = unused - np.outer(direction, direction @ unused)
        chosen.append(best)

    chosen.sort()
    factors = abs(np.linalg.lstsq(columns[:, chosen], target - target.mean())[0]).round(2)
    terms = tuple(names[index] for index, factor in zip(chosen, factors, strict=True) if factor)
    return terms if len(terms) > 1 and np.isin(factors, (0, 1)).all() else ()


def _leaks_of_class(
    classes: Indices, numbers: Mapping[str, Floats], codes: Mapping[str, Indices]
) -> _Found:
    # In a rare class, even a few exceptions are many.
    allowed = _EXCEPTIONS * (len(classes) - np.bincount(classes).max())
    class_count = len(np.unique(classes))
    if class_count < 2:
        return
    for name, values in {**numbers, **codes}.items():
        levels = np.unique(values, return_inverse=True)[1]
        is_coarse = _ROWS_PER_LEVEL * (levels.max() + 1) <= len(levels)
        is_missing = np.isnan(values) if name in numbers else values < 0
        if is_coarse and _exceptions(levels, classes) <= allowed:
            is_one_to_one = _exceptions(classes, levels) <= allowed
            yield (name,), "recoding" if is_one_to_one else "rule"
            continue
        is_by_ranges = name in numbers and _are_intervals(numbers[name], classes, class_count)
        if is_by_ranges or _exceptions(is_missing.astype(np.intp), classes) <= allowed:
            yield (name,), "rule"


def _exceptions(levels: Indices, classes: Indices) -> int:
    """Count the rows whose class is not the commonest of their level."""
    width = classes.max() + 1
    pairs, counts = np.unique(levels * width + classes, return_counts=True)
    commonest = np.zeros(levels.max() + 1, np.intp)
    np.maximum.at(commonest, pairs // width, counts)
    return int(len(levels) - commonest.sum())


def _are_intervals(values: Floats, classes: Indices, class_count: int) -> bool:
    """Return whether each class has a range of the values to itself."""
    if np.isnan(values).any() or _ROWS_PER_LEVEL * class_count > len(values):
        return False
    order = np.argsort(values, kind="stable")
    changes = np.flatnonzero(np.diff(classes[order]))
    return len(changes) < class_count and bool(np.diff(values[order])[changes].all())
