"""How rows are divided into a check's groups or sources."""

import numpy as np
import pandas as pd

from gradgap._check.combinations import MAX_COMBINATIONS, name_combinations
from gradgap._check.readers.fields import Levels


def named(table, clusters=None):
    """Divide a table's rows by all of its columns. Returns the rows by name, and the notes."""
    factors = {}
    for name, column in pd.DataFrame(table).items():
        codes, levels = pd.factorize(column, sort=True)
        factors[name] = Levels(tuple(map(str, levels)), codes)
    rows = np.arange(len(codes))
    if clusters is None:
        clusters = rows
    found = name_combinations(factors, rows, clusters, "groups")
    if found.rows:
        assert sorted(np.concatenate(list(found.rows.values()))) == rows.tolist()
    return {name: some.tolist() for name, some in found.rows.items()}, " ".join(found.notes)


def test_the_rows_are_divided_as_pandas_groups_them(cars):
    expected = cars.groupby(["make", "region"]).indices.items()
    found, notes = named(cars[["make", "region"]])
    assert found == {f"make={a},region={b}": rows.tolist() for (a, b), rows in expected}
    assert not notes


def test_small_combinations_are_taken_together_unless_there_is_only_one():
    assert list(named({"a": ["x"] * 20 + ["y"] * 7})[0]) == ["a=x", "a=y"]
    found, notes = named({"a": ["x"] * 20 + ["y"] * 7 + ["z"]})
    assert found == {"a=x": [*range(20)], "the other 2": [*range(20, 28)]}
    assert "the other 2" in notes
    few_clusters = np.r_[np.arange(40), np.arange(40, 60) // 4]
    assert "the other 2" in named({"a": ["x"] * 40 + ["y", "z"] * 10}, few_clusters)[0]


def test_of_too_many_combinations_the_largest_are_kept():
    found, _ = named({"a": np.repeat(np.arange(40), np.arange(40) + 10)})
    assert list(found) == [
        *(f"a={k}" for k in range(41 - MAX_COMBINATIONS, 40)),
        f"the other {41 - MAX_COMBINATIONS}",
    ]
    assert (
        len(named({"a": np.arange(10 * MAX_COMBINATIONS) % MAX_COMBINATIONS})[0])
        == MAX_COMBINATIONS
    )


def test_a_factor_that_cuts_the_rows_too_finely_is_ignored():
    found, notes = named({"fine": np.arange(200) // 2, "coarse": np.arange(200) % 2})
    assert list(found) == ["coarse=0", "coarse=1"]
    assert "by coarse alone" in notes
    found, notes = named({"fine": np.arange(200) // 2})
    assert not found
    assert "No groups are named" in notes


def test_levels_that_spell_one_name_stay_apart():
    assert len(named({"a": ["x,b=y", "x"] * 8, "b": ["z", "y,b=z"] * 8})[0]) == 2
