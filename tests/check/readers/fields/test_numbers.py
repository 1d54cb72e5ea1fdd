from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gradgap import GradgapError
from gradgap._check.readers.fields import Fields


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "2", "-0,25"], [1.5, 2, -0.25]),
        (["1,234.5", "1,000", "12"], [1234.5, 1000, 12]),
        (["1.234,5", "1.000", "12"], [1234.5, 1000, 12]),
        (["1,234,567", "1,000"], [1234567, 1000]),
        (["1.234.567", "1.000"], [1234567, 1000]),
        (["12,34,567.5", "1"], [1234567.5, 1]),
        (["1 234", "1\u00a0234,5", "2\u202f000"], [1234, 1234.5, 2000]),
        (["1'234.5", "2’000"], [1234.5, 2000]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["1e3", "1.234E-02", ".5", "5.", "+3"], [1000, 0.01234, 0.5, 5, 3]),
        (["1,234E+03", "2"], [1234, 2]),
        (["−1.5", "１２．５", "－３"], [-1.5, 12.5, -3]),
        (["12%", "7.5 %", "0"], [12, 7.5, 0]),
        (["$1,200.50", "-$3", "$-4", "($5)", "$(6)", "7"], [1200.5, -3, -4, -5, -6, 7]),
        (["1,50 €", "2 €"], [1.5, 2]),
        (["12 kg", "3.5kg"], [12, 3.5]),
        (["1 year", "2 years"], [1, 2]),
        (["(1.5)", "2.5-", "3"], [-1.5, -2.5, 3]),
        (["1", "inf", "-Infinity", "#DIV/0!", "#N/A", "1e999"], [1, *[np.nan] * 5]),
    ],
)
def test_numbers_are_read_as_people_spell_them(fields, cells, expected):
    read = fields(cells)
    assert read.kind("x").name == "number"
    assert_array_equal(read.numbers("x"), expected)


@settings(max_examples=40)
@given(
    st.lists(st.decimals(-(10**12), 10**12, places=2), min_size=1, max_size=20),
    st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]),
    st.sampled_from(["{}", "{} €", "${}", "{}%", "{} km"]),
    st.sampled_from("-−"),
)
def test_every_spelling_gives_the_number_that_python_wrote(fields, values, marks, unit, minus):
    spelling = str.maketrans(",.-", marks + minus)
    cells = [unit.format(f"{value:,.2f}".translate(spelling)) for value in values]
    assert fields(cells).numbers("x").tolist() == [float(value) for value in values]


@settings(max_examples=40)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=20))
def test_stored_numbers_and_their_text_give_the_same(fields, values):
    stored, text = fields(values, decimal=","), fields([repr(value) for value in values])
    assert stored.numbers("x").tolist() == text.numbers("x").tolist() == values
    assert stored.kind("x") == text.kind("x")
    assert [float(name) for name in stored.levels("x").names] == sorted(set(values))


@pytest.mark.parametrize("other", ["2,5", "2.5"])
@pytest.mark.parametrize(
    ("cells", "separator", "last"),
    [
        (["1.234"], ",", 1.234),
        (["1.234"], "\t", 1.234),
        (["1,234"], ";", 1.234),
        (["$1,234"], ",", 1234),
        (["950", "960", "970", "1,020", "1,100", "1,234"], ",", 1234),
        (["950", "960", "970", "1.020", "1.100", "1.234"], ";", 1234),
    ],
)
def test_a_column_settles_its_own_mark(fields, cells, separator, last, other):
    read = fields({"x": cells, "y": [other] * len(cells)}, separator=separator)
    assert read.numbers("x")[-1] == last


@pytest.mark.parametrize(("cell", "separator"), [("1,234", ","), ("1.234", "\t"), ("1.234", ";")])
def test_a_mark_that_could_be_either_is_refused_only_where_it_is_used(fields, cell, separator):
    columns = {"x": ["700", cell], "y": ["1", "2"]}
    read = fields(columns, separator=separator)
    assert read.kind("x").name == "number"
    assert read.numbers("y").tolist() == [1, 2]
    with pytest.raises(GradgapError, match=rf"train.csv, line 3.*'{cell}'.*--decimal"):
        read.numbers("x")
    for mark in ".,":
        expected = 1.234 if mark in cell else 1234
        assert fields(columns, separator=separator, decimal=mark).numbers("x")[1] == expected


def test_a_cell_with_the_other_mark_is_named(fields):
    with pytest.raises(GradgapError, match=r"line 4.*'3,5'.*another decimal mark"):
        fields(["1.5", "2.5", "3,5"]).numbers("x")


def test_stored_numbers_among_text_keep_their_point(table):
    read = Fields([table({"x": ["1.234", "NA"]}, separator=None, stored="x")], decimal=",")
    assert_array_equal(read.numbers("x"), [1.234, np.nan])


def test_each_file_has_its_own_mark(fields):
    read = fields(["1,5", "3"], ["1.5", "3.0"], decimal=",")
    assert read.numbers("x").tolist() == [1.5, 3, 1.5, 3]
    assert read.levels("x").codes.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "about 12", "3"],
        ["1", "2", "12k", "3"],
        ["5 kg", "6 kg", "7 lb", "8 kg"],
        ["5%", "6%", "0.07", "8%"],
        ["0.5", "1.5", "<0.1", *(f"{n}.25" for n in range(20)), *(f">{n}" for n in range(9))],
        ["1", "2", "refused", *["refused"] * 20, *map(str, range(18, 60))],
    ],
)
def test_a_stray_word_is_named_and_makes_no_category(fields, cells):
    read = fields(cells)
    assert read.kind("x").name == "number"
    with pytest.raises(GradgapError, match=rf"line 4.*'{cells[2]}'.*--missing.*--ignore"):
        read.numbers("x")


def test_a_stray_word_can_be_declared_missing(fields):
    read = fields(["1", "about 12", "3"], missing=["about 12"])
    assert_array_equal(read.numbers("x"), [1, np.nan, 3])


def test_a_common_word_among_few_numbers_is_a_level(fields):
    read = fields(["0", "1", "2", "3+"] * 10)
    assert read.kind("x").name == "category"
    assert read.levels("x").names == ("0", "1", "2", "3+")


@pytest.mark.parametrize("cells", [["2D", "3D"], ["(1)", "(2)"], ["1st", "2nd"], ["10²", "10³"]])
def test_labels_with_digits_are_no_numbers(fields, cells):
    assert fields(cells).kind("x").name == "category"


def test_two_files_with_different_units_are_not_mixed(fields):
    read = fields(["5 kg", "6 kg"], ["5 lb", "6 lb"])
    assert len(read.levels("x").names) == 4
    with pytest.raises(GradgapError, match="'kg' in one file and 'lb' in the other"):
        read.numbers("x")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pa.array([0.1, None, float("nan")], pa.float32()), [0.1, np.nan, np.nan]),
        (pa.array([Decimal("1.250"), Decimal("-2.000")]), [1.25, -2]),
        (pa.array([2**64 - 1], pa.uint64()), [2.0**64]),
        (pa.array([1500, None], pa.duration("ms")), [1.5, np.nan]),
        (pa.array([1.0, float("inf")]), [1, np.nan]),
        (pa.nulls(2), [np.nan, np.nan]),
    ],
)
def test_each_stored_type_gives_its_numbers(fields, cells, expected):
    assert_array_equal(fields(cells, missing=[]).numbers("x"), expected)
