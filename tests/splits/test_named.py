import numpy as np
import pytest

from gradgap import GradgapError, splits

DATA = {"colour": ["red", "red", "blue"] * 10, "size": [1, 2, 1] * 10}


def test_exactly_the_rows_that_match_any_dict_are_held_out(grid):
    data = grid(3, 3, 2)
    a, b, c = data.T
    split = splits.named(data, [{0: 1, 1: 2}, {2: 0, 0: 0, 1: 0}, {1: 2, 0: 1}, {0: 2, 1: 1}])
    expected = ((a == 1) & (b == 2)) | ((a == 2) & (b == 1)) | (a + b + c == 0)
    assert np.array_equal(split.held_out, np.flatnonzero(expected))
    assert len(split.combinations) == 5


def test_a_splits_combinations_name_the_same_rows_again(grid):
    data = grid(4, 5)
    split = splits.automatic(data)
    assert np.array_equal(splits.named(data, split.combinations).held_out, split.held_out)


@pytest.mark.parametrize(
    ("hold_out", "message"),
    [
        ({"color": "red"}, "'color' is not one of the factors. Did you mean 'colour'"),
        ({"colour": "Red"}, "level 'Red' of the factor 'colour'. Did you mean 'red'"),
        ({"size": "1"}, r"level '1' of the factor 'size'. Did you mean 1\?"),
        ([{"size": 1, "colour": "red"}, {"size": 2, "colour": "blue"}], "has size=2, colour=blue"),
        ({"size": [1, 2]}, "one level of 'size'"),
        ([{"size": 1}, {"size": 2}], "none is left for training"),
        ({}, "none may be empty"),
        ([], "none may be empty"),
        ("colour=red", "must be a dict"),
    ],
)
def test_a_wrong_combination_is_named(hold_out, message):
    with pytest.raises(GradgapError, match=message):
        splits.named(DATA, hold_out)
