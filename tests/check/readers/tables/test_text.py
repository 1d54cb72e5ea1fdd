import gzip

import pytest

from gradgap import GradgapError


@pytest.mark.parametrize("codec", ["utf-8", "cp1252"])
@pytest.mark.parametrize("word", ["€5", "España", "São Paulo", "°C", "it’s", "Crème"])
def test_western_words_are_not_taken_for_another_script(table, cells, word, codec):
    found = table((f"{word};n\n" + f"{word}!;1\nFiat;2\n" * 50).encode(codec))
    assert cells(found)[word][0] == f"{word}!"
    assert len(found.notes) == (codec != "utf-8")


def test_windows_1252_is_known_by_a_late_byte(table, cells):
    found = table(("a,b\n" + f"{'x' * 99},1\n" * 11_000 + "€5,2\n").encode("cp1252"))
    assert cells(found)["a"][-1] == "€5"
    assert "Windows-1252" in found.form


@pytest.mark.parametrize(
    ("word", "codec"), [("、犬", "Shift-JIS"), ("Москва", "windows-1251"), ("x", "utf-16-be")]
)
def test_another_encoding_is_doubted_until_it_is_named(table, cells, written, word, codec):
    content = f"a,b\n{word},1\n".encode(codec)
    try:
        message = table(content).notes[0]
    except GradgapError as error:
        message = str(error)
    assert "--encoding" in message
    found = table(content, encoding=codec)
    assert cells(found)["a"] == [word]
    assert written(found, [0]).read_bytes() == content


@pytest.mark.parametrize("name", ["utf9", "zip", "", "ascii"])
def test_a_wrong_encoding_is_refused(rejection, name):
    assert "--encoding" in rejection("a,b\né,1\n", encoding=name)


def test_gzip_that_is_cut_short_is_named(rejection):
    assert "cut short" in rejection(gzip.compress(b"a,b\nx,1\n")[:-6])


def test_parts_keep_the_header_and_the_units_but_no_title(table, written):
    found = table("sep=;\nTitle\na;b\n;kg\nx;1\ny;2\n")
    assert written(found, [1]).read_text() == "sep=;\na;b\n;kg\ny;2\n"


def test_gzip_holds_no_time(table, written):
    path = written(table("a,b\nx,1\ny,2\n", "a.data.gz"), [0, 1])
    assert (path.suffixes, path.read_bytes()[4:8]) == ([".data", ".gz"], bytes(4))
