import pytest


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["10", "9", "1.0", "1", "1e-5"], ("1e-5", "1", "1.0", "9", "10")),
        ([10.0, 9.5, -0.0, 0.0], ("0", "9.5", "10")),
        (["007", "7", "07", "10"], ("007", "07", "7", "10")),
        ([2**53, 2**53 + 1], ("9007199254740992", "9007199254740993")),
        (["10 mg", "5 mg"], ("5 mg", "10 mg")),
        (["b", "B", "10", "9", "é"], ("10", "9", "B", "b", "é")),
        (["TRUE", "False", "true"], ("false", "true")),
        ([True, False], ("false", "true")),
        (["New\u00a0York", "New York"], ("New York",)),
        (["<script>", "=1+1", "$x$", "[red]", "*"], ("$x$", "*", "<script>", "=1+1", "[red]")),
    ],
)
def test_levels_are_as_spelt_and_have_a_fixed_order(fields, cells, names):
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


def test_a_number_is_one_level_however_each_file_spells_it(fields):
    assert fields(["0", "1"], ["1.0", "0.0"]).levels("x").codes.tolist() == [0, 1, 1, 0]
    assert fields(["3.1", "3.9"], ["3.10"]).levels("x").names == ("3.1", "3.10", "3.9")
