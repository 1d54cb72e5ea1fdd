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
    assert "as a level" in note
    assert "--missing" in note
    assert np.isnan(read.numbers("y")[0])


@pytest.mark.parametrize("cells", [["a", "b", "?"], ["a", "b", "#N/A"], ["MALE", "FEMALE", "NA"]])
def test_some_markers_need_no_other_sign(fields, cells):
    assert fields(cells).texts("x") == [*cells[:2], None]


def test_with_the_flag_exactly_its_spellings_are_missing(fields):
    read = fields({"x": ["EU", "NA", "?", "na"], "y": ["1", "2", "NA", "?"]}, missing=["NA"])
    assert read.texts("x") == ["EU", None, "?", "na"]
    assert read.texts("y") == ["1", "2", None, "?"]


@pytest.mark.parametrize("cells", [["-999", "1"], ["-999.0", "1"], ["-999,00", "1"], [-999.0, 1.0]])
def test_a_number_given_as_missing_is_found_in_every_form(fields, cells):
    assert_array_equal(fields(cells, missing=["-999"]).numbers("x"), [np.nan, 1])


@pytest.mark.parametrize(
    ("others", "repeated", "is_code"),
    [
        (range(600, 2000, 10), -200, True),
        (range(-20, 40), -999.9, True),
        (range(28), 999, True),
        (range(0, 41_000, 500), 99_999, False),
        (range(30), -1, False),
        (range(50, 90), 0, False),
    ],
)
def test_a_number_that_repeats_far_from_the_others_is_pointed_out(
    fields, others, repeated, is_code
):
    read = fields([*map(float, others), repeated, repeated])
    assert read.numbers("x")[-1] == repeated
    assert [f"--missing={repeated}" in note for note in read.notes] == [True] * is_code
