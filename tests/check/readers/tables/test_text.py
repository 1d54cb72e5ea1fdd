import gzip

import numpy as np
import pytest

from gradgap._check.readers.tables import read, text
from gradgap._errors import GradgapError

ALL = np.arange(2)


def test_windows_1252_is_known_by_a_late_byte(table, cells):
    found = table(("a,b\n" + f"{'x' * 99},1\n" * 11_000 + "€5,2\n").encode("cp1252"))
    assert cells(found)["a"][-1] == "€5"
    assert "Windows-1252" in found.form


def test_utf8_with_a_bad_byte_is_not_garbled_as_windows_1252(rejection):
    message = rejection("a,b\né,1\nü,2\n".encode() + b"\xe9,3\n")
    assert "line 4, is not UTF-8" in message
    assert "--encoding" in message


def test_another_encoding_can_be_named(table, rejection, cells):
    content = "a,b\n犬,1\n、,2\n".encode("shift_jis")
    assert "--encoding" in rejection(content)
    assert cells(table(content, encoding="Shift-JIS"))["a"] == ["犬", "、"]
    for name in ("utf9", "zip", "", "idna"):
        assert "is not an encoding" in rejection(content, encoding=name)


def test_another_script_read_as_windows_1252_is_noted(table):
    content = "a,b\nзверь,1\n".encode("cp1251")
    assert "--encoding" in table(content).notes[0]
    assert table(content, encoding="cp1251").notes == ()


def test_text_that_is_cut_short_is_named(rejection):
    assert "line 2, is not UTF-16" in rejection("a,b\nx,1".encode("utf-16")[:-1])
    assert "cut short" in rejection(gzip.compress(b"a,b\nx,1\n")[:-6])


@pytest.mark.parametrize("block", [1, 2, 3, 7])
def test_lines_are_counted_across_blocks(monkeypatch, rejection, block):
    monkeypatch.setattr(text, "BLOCK", block)
    assert "line 5," in rejection("\ufeffa,b\r\né,1\r\n\r\nü,2\r".encode() + b"\xff,3")


def test_no_rows_are_written_as_the_header_alone(table, tmp_path):
    found = table("sep=;\nTitle\na;b\n;kg\nx;1\ny;2\n")
    assert found.write(ALL[:0], tmp_path / "v1.2") == tmp_path / "v1.2.csv"
    assert (tmp_path / "v1.2.csv").read_text() == "sep=;\na;b\n;kg\n"


def test_gzip_holds_no_time_or_name(table, tmp_path):
    found = table("a,b\nx,1\ny,2\n", "a.data.gz")
    one, two = (found.write(ALL, tmp_path / stem) for stem in ("one", "two"))
    assert one.name == "one.data.gz"
    assert one.read_bytes() == two.read_bytes()
    assert one.read_bytes()[4:8] == bytes(4)


def test_writing_never_overwrites(table, tmp_path):
    (tmp_path / "part.csv").write_text("mine")
    with pytest.raises(GradgapError, match="already exists"):
        table("a,b\nx,1\ny,2\n").write(ALL, tmp_path / "part")
    assert (tmp_path / "part.csv").read_text() == "mine"


def test_a_source_that_changed_is_not_copied(saved, tmp_path):
    found = read(path := saved("a,b\nx,1\ny,2\n"))
    path.write_text("a,b\ny,2\nx,1\n")
    with pytest.raises(GradgapError, match="has changed since it was read"):
        found.write(ALL, tmp_path / "part")
    assert not (tmp_path / "part.csv").exists()
