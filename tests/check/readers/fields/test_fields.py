import contextlib
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradgap import GradgapError
from gradgap._check.readers.fields import Fields

PIECES = [*"0123456789.,-+eE%$€()/: '−１٣²T", "NA", "inf", "Jan", "2024", "kg", "true", ".png"]
CELLS = st.none() | st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join)


def test_the_second_files_columns_are_matched_by_name(fields):
    read = fields(
        {"Body mass": ["1"], "a": ["x"], "A": ["y"], "only": ["z"]},
        {"A": ["Y"], "extra": ["e"], "a": ["X"], "BODY_MASS": [2]},
    )
    assert read.names == ("Body mass", "a", "A", "only")
    assert len(read) == 2
    assert read.numbers("Body mass").tolist() == [1, 2]
    assert (read.texts("a"), read.texts("A")) == (["x", "X"], ["y", "Y"])
    assert read.notes == (
        "test.csv has columns that train.csv lacks, which are not used: 'extra'.",
    )
    assert [read.has(name) for name in ("a", "only", "extra")] == [True, False, False]
    assert read.kind("only").name == "constant"
    with pytest.raises(GradgapError, match=r"test\.csv has no column 'only'"):
        read.levels("only")


def test_a_place_names_its_own_file_and_line(fields):
    read = fields(["1", "2"], ["3", "4", "oops"])
    assert [read.place(row) for row in (1, 2)] == ["train.csv, line 3", "test.csv, line 2"]
    assert (read.row_numbers.tolist(), read.table_of(2).path.name) == ([2, 3, 2, 3, 4], "test.csv")
    with pytest.raises(GradgapError, match=r"test\.csv, line 4: column 'x' holds 'oops'"):
        read.numbers("x")


def test_files_of_one_name_are_told_apart_by_their_folders(table):
    read = Fields([table({"x": ["1"]}, f"{folder}/data.csv") for folder in ("train", "test")])
    assert read.place(1) == f"{Path('test/data.csv')}, line 2"


def test_notes_are_about_the_columns_read_and_come_once(fields):
    read = fields({"a": ["1,5", "2"], "b": ["2,5", "3"], "c": ["1", "NA"]})
    read.kind("c")
    assert read.notes == ()
    read.numbers("a"), read.numbers("b"), read.levels("b")
    assert read.notes == ("train.csv: numbers are read with a decimal comma.",)


def test_a_huge_cell_is_quoted_briefly(fields):
    with pytest.raises(GradgapError) as error:
        fields(["1", "2", "1" * 10**6]).numbers("x")
    assert len(str(error.value)) < 300


@settings(max_examples=40)
@given(st.lists(CELLS, min_size=1, max_size=5), st.lists(CELLS, min_size=1, max_size=3))
def test_any_cells_give_a_result_or_our_error(fields, first, second):
    read = fields(pa.array(first, pa.string()), pa.array(second, pa.string()))
    read.kind("x")
    texts = read.texts("x")
    assert all(text in (cell, None) for text, cell in zip(texts, first + second, strict=True))
    with contextlib.suppress(GradgapError):
        assert (read.levels("x").codes < 0).tolist() == [text is None for text in texts]
    with contextlib.suppress(GradgapError):
        assert [n != n for n in read.numbers("x")] == [text is None for text in texts]
