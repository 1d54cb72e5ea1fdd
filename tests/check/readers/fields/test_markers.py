import numpy as np
import pytest
from numpy.testing import assert_array_equal


@pytest.mark.parametrize("marker", ["NA", "n/a", "NaN", "null", "None", "?", "-", ".", "\\N"])
def test_a_marker_among_numbers_is_missing(fields, marker):
    read = fields(["1", marker, marker, None, "2"])
    assert_array_equal(read.numbers("x"), [1, np.nan, np.nan, np.nan, 2])
    assert read.levels("x").codes.tolist() == [0, -1, -1, -1, 1]
    (note,) = read.notes
    assert f"{marker!r} is read as missing in 2 rows of " in note


@pytest.mark.parametrize("marks_numbers", [False, True])
@pytest.mark.parametrize(
    "levels",
    [
        ("NA", "EU", "APAC"),
        ("NA", "DE", "FR", "ZA"),
        ("None", "Low", "High"),
        ("null", "alternative"),
        ("-", "+", "++"),
    ],
)
def test_a_factor_level_spelt_na_none_or_null_is_not_read_as_missing(fields, levels, marks_numbers):
    numbers = [levels[0] if marks_numbers else None, *["1.5"] * (2 * len(levels) - 1)]
    read = fields({"x": [*levels, *levels], "y": numbers})
    assert read.levels("x").names == tuple(sorted(levels))
    assert read.texts("x") == [*levels, *levels]
    (note,) = read.notes
    assert "as a level in 2 rows" in note
    assert "--missing" in note
    assert np.isnan(read.numbers("y")[0])


@pytest.mark.parametrize(
    "siblings",
    [
        ("MALE", "FEMALE"),
        ("M", "F"),
        ("YES", "NO"),
        ("CA", "TX"),
        ("AA", "AG", "GG"),
        ("Low", "High"),
    ],
)
def test_na_among_words_is_missing_only_where_it_also_marks_missing_numbers(fields, siblings):
    column = [*siblings, "NA"]
    assert fields({"x": column, "y": ["NA", *"1" * len(siblings)]}).texts("x") == [*siblings, None]
    for first, other in ((None, "1"), (None, 1.0), ("?", "1"), ("2", "1")):
        numbers = [first, *[other] * len(siblings)]
        assert fields({"x": column, "y": numbers}).texts("x") == column


@pytest.mark.parametrize(
    ("name", "cells"), [("country", ["CA", "DE", "NA"]), ("Treatment", ["Pill", "Cream", "None"])]
)
def test_a_columns_name_can_show_that_a_marker_is_a_level(fields, name, cells):
    read = fields({name: cells, "x": cells, "y": ["1", "2", cells[2]]})
    assert (read.texts(name), read.texts("x")) == (cells, [*cells[:2], None])


def test_both_files_decide_together(fields):
    read = fields({"x": ["a", "b"], "y": ["1", "NA"]}, {"x": ["a", "NA"], "y": ["1", "2"]})
    assert read.texts("x") == ["a", "b", "a", None]
    read = fields({"x": ["EU", "NA"], "y": ["1", "2"]}, {"x": ["NA", "NA"], "y": ["1", "NA"]})
    assert read.texts("x") == ["EU", "NA", "NA", "NA"]


@pytest.mark.parametrize("cells", [["a", "b", "?"], ["a", "b", "#N/A"], ["true", "false", "NA"]])
def test_some_markers_need_no_other_sign(fields, cells):
    assert fields(cells).texts("x") == [*cells[:2], None]


def test_with_the_flag_exactly_its_spellings_are_missing(fields):
    read = fields({"x": ["EU", "NA", "?", "na"], "y": ["1", "2", "NA", "?"]}, missing=["NA"])
    assert read.texts("x") == ["EU", None, "?", "na"]
    assert read.texts("y") == ["1", "2", None, "?"]


@pytest.mark.parametrize("cells", [["-999", "1"], ["-999.0", "1"], ["-999,00", "1"], [-999.0, 1.0]])
def test_a_number_given_as_missing_is_found_in_every_form(fields, cells):
    assert_array_equal(fields(cells, missing=["-999"]).numbers("x"), [np.nan, 1])
