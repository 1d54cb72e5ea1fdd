import gzip

import pytest

from gradgap._paper.data import text_files

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_reads_alike_however_it_is_saved(encoding, newline, data, write):
    path = write(data / "a.gz", "one\n\n café \n\n\n".replace("\n", newline).encode(encoding))
    assert list(text_files.lines(path)) == [(1, "one"), (3, "café")]


def test_joined_files_and_decomposed_accents_read_like_clean_text(data, write):
    path = write(data / "a.txt", "one\n\ufeffcafe\u0301\n")
    assert list(text_files.lines(path)) == [(1, "one"), (2, "caf\xe9")]


def test_the_content_and_not_the_name_tells_gzip(data):
    (data / "a.txt").write_bytes(gzip.compress(b"one"))
    (data / "b.gz").write_bytes(b"one")
    assert (
        list(text_files.lines(data / "a.txt"))
        == list(text_files.lines(data / "b.gz"))
        == [(1, "one")]
    )


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"one\ncaf\xe9\n", ", line 2, is not UTF-8"),
        (b"first\n\0\0\0\0", ", line 2, holds zero bytes"),
        (b"one\n" + b"x" * (text_files.MAX_LINE + 1), ", line 2, is longer than 1,000,000"),
        ("one".encode("utf-16")[:-1], " is not valid UTF-16"),
        (gzip.compress(b"one\n" * 99)[:-9], " is damaged or cut short"),
        (gzip.compress(b"one\n")[:-8] + bytes(8), " is damaged or cut short"),
    ],
    ids=["latin-1", "zeros", "long", "half a character", "cut gzip", "wrong crc"],
)
def test_a_damaged_file_is_named(content, problem, data, write, refusal):
    path = write(data / "a.txt", content)
    assert refusal(list, text_files.lines(path)).startswith(f"{path}{problem}")


def test_a_dangling_link_is_named(data, refusal):
    (data / "a.txt").symlink_to(data / "gone")
    assert f"{data / 'a.txt'} cannot be read" in refusal(list, text_files.lines(data / "a.txt"))
