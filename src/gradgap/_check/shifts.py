"""Which columns differ between the held-out rows and the others, and in what way?

Each column gets a few tests, with Bonferroni's correction for all tests of all columns. A cluster
counts as one row in them, so that related rows do not pass for more evidence.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from gradgap._check.readers.fields import Fields, Levels, iso_dates
from gradgap._check.readers.tables import Indices
from gradgap._evidence import Floats
from gradgap._report import shifts as words
from gradgap._report.numbers import number
from gradgap._results.check import Shift

_ALPHA = 0.05
_TESTS_PER_COLUMN = 3
_MOST_TESTED_ROWS = 20_000

# With enough rows any difference is beyond chance, so one must also be large enough to matter.
_SMALLEST_SHIFT = 0.1
_SMALLEST_BREAK = 0.02
"""For new or missing values, and for the target."""

_LEAST_EXPECTED = 5
"""Levels of which fewer rows are expected on one side are merged for the chi-squared test."""


@dataclass(frozen=True)
class _Test:
    kind: str
    size: float
    p_value: float
    description: str


@dataclass(frozen=True, eq=False)
class _Sides:
    """The rows of the two sides, and one row of each of their clusters."""

    seen: Indices
    held_out: Indices
    tested_seen: Indices
    tested_held_out: Indices

    def shares(self, is_so: NDArray[np.bool_]) -> tuple[float, float]:
        return float(is_so[self.held_out].mean()), float(is_so[self.seen].mean())

    def p_value_of_shares(self, is_so: NDArray[np.bool_]) -> float:
        sides = is_so[self.tested_held_out], is_so[self.tested_seen]
        counts = [[side.sum(), len(side) - side.sum()] for side in sides]
        return float(stats.fisher_exact(counts).pvalue)

    def p_value_of_novelty(self, is_new: NDArray[np.bool_], chance: float) -> float:
        """``chance`` is how often a further row like the seen ones would be new too."""
        new = is_new[self.tested_held_out]
        expected = int(np.ceil(chance * len(self.tested_seen)))
        counts = [[new.sum(), len(new) - new.sum()], [expected, len(self.tested_seen)]]
        return float(stats.fisher_exact(counts, alternative="greater").pvalue)


def find_shifts(
    fields: Fields,
    columns: Mapping[str, str],
    target: str | None,
    seen: Indices,
    held_out: Indices,
    clusters: Indices,
) -> tuple[Shift, ...]:
    """Return the columns that have clearly shifted, the largest shift first.

    Args:
        columns: the kind of each column to compare. Texts and images are passed over.
        seen: the training rows and the control.
    """
    columns = {name: kind for name, kind in columns.items() if kind not in ("text", "image")}
    sides = _Sides(
        seen, held_out, _one_per_cluster(seen, clusters), _one_per_cluster(held_out, clusters)
    )
    correction = _TESTS_PER_COLUMN * len(columns)
    shifts = []
    for name, kind in columns.items():
        if kind == "category":
            tests = _tests_of_levels(fields.levels(name), sides, name == target)
        else:
            tests = _tests_of_numbers(fields.numbers(name), kind, sides, name == target)
        clear = [test for test in tests if test.p_value * correction < _ALPHA]
        if clear:
            # New or missing values shift the distribution too, and say more.
            largest = max(test.size for test in clear)
            test = next(test for test in clear if test.size >= largest / 2)
            p_value = test.p_value * correction
            shifts.append(Shift(name, test.kind, largest, p_value, test.description))
    return tuple(sorted(shifts, key=lambda shift: -shift.size))


def _one_per_cluster(rows: Indices, clusters: Indices) -> Indices:
    shuffled = np.random.default_rng(0).permutation(rows)
    _, first = np.unique(clusters[shuffled], return_index=True)
    return shuffled[np.sort(first)][:_MOST_TESTED_ROWS]


def _test_of_missing(is_missing: NDArray[np.bool_], sides: _Sides) -> Iterator[_Test]:
    now, before = sides.shares(is_missing)
    if abs(now - before) >= _SMALLEST_BREAK:
        p_value = sides.p_value_of_shares(is_missing)
        yield _Test("missing", abs(now - before), p_value, words.missing(now, before))


def _tests_of_numbers(values: Floats, kind: str, sides: _Sides, is_target: bool) -> Iterator[_Test]:
    def text(value: float) -> str:
        if kind == "date":
            return str(iso_dates(np.floor([value]))[0])
        return f"{value:.0f}" if value % 1 == 0 and abs(value) < 10_000 else number(float(value))

    yield from _test_of_missing(np.isnan(values), sides)
    seen, held_out, tested_seen, tested = (
        values[rows][~np.isnan(values[rows])]
        for rows in (sides.seen, sides.held_out, sides.tested_seen, sides.tested_held_out)
    )
    if min(len(tested_seen), len(tested)) < 2:
        return
    distance = float(stats.ks_2samp(held_out, seen, method="asymp").statistic)
    p_value = float(stats.ks_2samp(tested, tested_seen, method="asymp").pvalue)
    if is_target:
        if distance >= _SMALLEST_BREAK and np.ptp(np.r_[tested, tested_seen]) > 0:
            now, before = float(held_out.mean()), float(seen.mean())
            description = words.mean(now > before, text(now), text(before))
            yield _Test("mean", distance, _p_value_of_means(tested, tested_seen), description)
    elif not np.ptp(held_out) and np.ptp(seen) and distance >= _SMALLEST_BREAK:
        yield _Test("constant", distance, p_value, words.constant(text(held_out[0])))
    else:
        low, high = seen.min(), seen.max()
        is_outside = (values < low) | (values > high)
        share, _ = sides.shares(is_outside)
        if share >= _SMALLEST_BREAK:
            reach = [text(held_out.min()), text(held_out.max())]
            chance = 2 / (len(tested_seen) + 1)
            description = words.outside_range(share, reach, [text(low), text(high)])
            yield _Test(
                "outside_range", share, sides.p_value_of_novelty(is_outside, chance), description
            )
    if distance >= _SMALLEST_SHIFT:
        now_quartiles, quartiles = (np.quantile(v, [0.25, 0.75]) for v in (held_out, seen))
        description = words.values([text(q) for q in now_quartiles], [text(q) for q in quartiles])
        if (now_quartiles == quartiles).all():
            description = words.mean(
                held_out.mean() > seen.mean(), text(held_out.mean()), text(seen.mean())
            )
        yield _Test("values", distance, p_value, description)


def _p_value_of_means(first: Floats, second: Floats) -> float:
    """Welch's test, with each side taken to vary at least as much as both together.

    A small sample of a skewed target that lacks the large values would look too certain.
    """
    spread = np.r_[first, second].std()
    summaries = [(side.mean(), max(side.std(), spread), len(side)) for side in (first, second)]
    return float(stats.ttest_ind_from_stats(*summaries[0], *summaries[1], equal_var=False).pvalue)


def _tests_of_levels(levels: Levels, sides: _Sides, is_target: bool) -> Iterator[_Test]:
    codes = levels.codes

    def counts(rows: Indices) -> Indices:
        return np.bincount(codes[rows][codes[rows] >= 0], minlength=len(levels.names))

    yield from _test_of_missing(codes < 0, sides)
    seen, held_out = counts(sides.seen), counts(sides.held_out)
    tested = np.array([counts(sides.tested_seen), counts(sides.tested_held_out)])
    if not tested.sum(axis=1).all():
        return

    is_unseen = (codes >= 0) & (seen[codes] == 0)
    share, _ = sides.shares(is_unseen)
    if share >= _SMALLEST_BREAK:
        # By Good and Turing, a new row's level is unseen as often as a seen row's is unique.
        chance = np.count_nonzero(tested[0] == 1) / tested[0].sum()
        commonest = np.argsort(-held_out * (seen == 0), kind="stable")[
            : np.count_nonzero(held_out * (seen == 0))
        ]
        description = words.unseen_levels(share, [levels.names[code] for code in commonest[:2]])
        yield _Test(
            "unseen_levels", share, sides.p_value_of_novelty(is_unseen, chance), description
        )

    is_common = tested.sum(axis=0) * tested.sum(axis=1).min() >= _LEAST_EXPECTED * tested.sum()
    table = np.column_stack([tested[:, is_common], tested[:, ~is_common].sum(axis=1)])
    table = table[:, table.any(axis=0)]
    changes = held_out / held_out.sum() - seen / seen.sum()
    size = float(abs(changes[is_common]).sum() + abs(changes[~is_common].sum())) / 2
    if table.shape[1] < 2 or size < (_SMALLEST_BREAK if is_target else _SMALLEST_SHIFT):
        return
    test = stats.fisher_exact if table.shape[1] == 2 else stats.chi2_contingency
    p_value = float(test(table).pvalue)
    if np.count_nonzero(held_out) == 1 and not is_target:
        yield _Test(
            "constant", size, p_value, words.constant_level(levels.names[held_out.argmax()])
        )
        return
    moved = int(seen.argmin() if len(seen) == 2 else abs(changes).argmax())
    now, before = held_out[moved] / held_out.sum(), seen[moved] / seen.sum()
    kind = "class_shares" if is_target else "shares"
    yield _Test(kind, size, p_value, words.shares(levels.names[moved], now, before))
