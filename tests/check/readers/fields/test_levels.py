import pytest


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["10", "9", "1.0", "1", "-0", "0", "1e-5"], ("0", "0.00001", "1", "9", "10")),
        (["1,5", "1,50", "1.000"], ("1.5", "1000")),
        (["007", "7", "07", "10"], ("007", "07", "7", "10")),
        ([2**53, 2**53 + 1], ("9007199254740992", "9007199254740993")),
        (["9" * 40, "9" * 39 + "8.0"], ("9" * 39 + "8", "9" * 40)),
        (["10 mg", "5 mg", "5.0 mg"], ("5 mg", "10 mg")),
        (["b", "B", "10", "9", "é"], ("10", "9", "B", "b", "é")),
        (["TRUE", "False", "true"], ("false", "true")),
        ([True, False], ("false", "true")),
        (["New\u00a0York", "New York"], ("New York",)),
        (["<script>", "=1+1", "$x$", "[red]", "*"], ("$x$", "*", "<script>", "=1+1", "[red]")),
    ],
)
def test_levels_have_one_spelling_and_a_fixed_order(fields, cells, names):
    assert fields(cells).levels("x").names == names


def test_codes_point_at_each_rows_level(fields):
    assert fields(["b", None, "a"], ["c", "b"]).levels("x").codes.tolist() == [1, -1, 0, 2, 1]


@pytest.mark.parametrize("other", ["NEW YORK", "New  York", "New York.", "Ｎew York"])
def test_levels_that_look_alike_stay_apart_and_are_named(fields, other):
    read = fields(["New York", other, "Paris"])
    assert len(read.levels("x").names) == 3
    (note,) = read.notes
    assert repr(other) in note
    assert "'New York'" in note
    assert "Paris" not in note


def test_spellings_that_become_one_level_are_named(fields):
    read = fields(["3.1", "3.10", "3.2"])
    assert read.levels("x").names == ("3.1", "3.2")
    assert "'3.1' and '3.10'" in read.notes[0]
