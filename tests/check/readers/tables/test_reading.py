import bz2
import io
import os
import pickle
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gradgap._check.readers.tables import ReadOptions, limits, read, text
from gradgap._errors import GradgapError


def _zip(*names):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "")
    return out.getvalue()


def _image(form):
    Image.new("RGB", (2, 2)).save(out := io.BytesIO(), form)
    return out.getvalue()


FOREIGN = {
    "zip": (_zip("cats/1.png"), "Unpack it and pass the folder"),
    "bz2": (bz2.compress(b"a,b\n1,2\n"), "Unpack it"),
    "ods": (_zip("mimetype", "content.xml"), "OpenDocument file. Save it as .xlsx"),
    "xls": (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(99), "Save it as .xlsx"),
    "pickle": (pickle.dumps([1]), "never loaded"),
    **{form: (_image(form), "Pass the folder of images") for form in ("PNG", "JPEG", "BMP")},
    "html": (b"\n<!DOCTYPE html>\n<html>", "web page"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "noise": (np.random.default_rng(0).bytes(2_000), "is not text"),
    "zeros": (bytes(2_000), "is not text"),
}


@pytest.mark.parametrize(("content", "advice"), FOREIGN.values(), ids=FOREIGN)
def test_another_kind_of_file_is_named_whatever_its_extension(rejection, content, advice):
    assert advice in rejection(content, "data.csv")


@pytest.mark.parametrize("first", ["PAR1", "BMI", "PK", "[id]", "{id}", "<b>", "IN: x", "#"])
@pytest.mark.parametrize("name", ["a.xlsx", "a"])
def test_a_column_name_is_not_taken_for_a_signature(table, first, name):
    found = table(f"{first},b\nx,1\n", name)
    assert (found.names, found.suffix) == ((first, "b"), ".csv")


def test_a_folder_is_read_as_images(tmp_path):
    for name in ("cat", "dog"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.png").write_bytes(_image("PNG"))
    assert len(read(tmp_path)) == 2


def test_a_missing_file_suggests_its_neighbour_and_a_pipe_is_not_opened(saved):
    path = saved("", "penguins.csv")
    with pytest.raises(GradgapError, match=r"Did you mean .*penguins\.csv"):
        read(path.with_name("pengiuns.csv"))
    os.mkfifo(path.with_name("pipe"))
    with pytest.raises(GradgapError, match="is a pipe"):
        read(path.with_name("pipe"))


def test_a_flag_for_another_form_is_noted(table):
    assert table("a,b\nx,1\n", sheet="Data").notes == ("--sheet does not apply to data.csv.",)


@pytest.mark.parametrize(
    ("limit", "content", "cause"),
    [
        ("MAX_BYTES", "a,b\n" + "x,1\n" * 999, "500 bytes once decompressed"),
        ("MAX_ROWS", "[" + "{}," * 999, "500 rows"),
        ("MAX_ROWS", "a,b\n" + "x,1\n" * 999, "500 rows"),
        ("MAX_ROWS", '{"a": 1}\n' * 501, "500 rows"),
        ("MAX_ROWS", "IN: a OUT: b\n" * 501, "500 rows"),
        ("MAX_CELLS", "a,b\n" + "x,1\n" * 11_000, "500 cells"),
        ("MAX_RECORD", "a,b\n" + "x" * 501, "500 characters"),
        ("MAX_RECORD", '[{"a": "' + "x" * 9_999, "500 characters"),
    ],
    ids=range(8),
)
def test_a_file_past_a_limit_is_refused_before_it_is_decoded(
    rejection, monkeypatch, limit, content, cause
):
    monkeypatch.setattr(limits, limit, 500)
    monkeypatch.setattr(text, "_SPARE_LINES", 0)
    monkeypatch.delattr(text, "charset_normalizer")
    assert cause in rejection(content, "a.gz")


def test_the_limit_on_rows_is_exact(table, rejection, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 500)
    assert len(table("a,b\n" + "x,1\n" * 500)) == 500
    assert "500 rows" in rejection("a,b\n" + "x,1\n" * 501)


def test_columns_have_a_limit(rejection):
    assert "20,000 columns" in rejection("a," * 20_000 + "b\n")


def test_an_open_quote_is_followed_only_as_far_as_the_limit(rejection, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD", 500)
    assert "line 2, opens a quote" in rejection('a,b\n"x,1\n' + "x,1\n" * 999 + 'x",1\n')


_PIECES = [*',,,;\t|"" \n\n\n\r{}[]:#-ab120é\0', "Total", "```", "sep=;", "IN: ", " OUT: ", '{"a":']


@settings(max_examples=100)
@given(st.lists(st.sampled_from(_PIECES), max_size=30), st.sampled_from([None, True, False]))
def test_any_text_gives_a_whole_table_or_our_error(pieces, header):
    with tempfile.TemporaryDirectory() as folder, suppress(GradgapError):
        (path := Path(folder, "a.csv")).write_bytes("".join(pieces).encode())
        found = read(path, ReadOptions(header=header))
        assert {len(column.cells) for column in found.columns} == {len(found)} != {0}
        assert len(set(found.names)) == len(found.columns)
        found.write(np.arange(len(found)), Path(folder, "part"))
