"""A file as bytes, text or lines, gzipped or not, in bounded memory."""

import codecs
import errno
import gzip
import io
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from gradgap._errors import GradgapError, describe

MAX_LINE = 1_000_000


def damaged(where: Path | str, problem: str, line: int | None = None) -> GradgapError:
    """The error for a file whose content is wrong."""
    place = where if line is None else f"{where}, line {line},"
    return GradgapError(f"{place} {problem}. Replace the file with a fresh copy.")


def excerpt(value: object) -> str:
    """A value from a file, short enough to quote."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:60]}..."


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The decompressed content. Browsers unzip without renaming, so the name is not trusted."""
    try:
        if path.exists() and not path.is_file():
            raise damaged(path, "is not a regular file")
        with path.open("rb") as raw:
            if raw.peek(2)[:2] == b"\x1f\x8b":
                with gzip.GzipFile(fileobj=raw) as unzipped:
                    yield cast(IO[bytes], unzipped)
            else:
                yield raw
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise damaged(path, f"is damaged or cut short ({describe(error)})") from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise  # from the caller's writing, not from this file
        raise GradgapError(f"{path} cannot be read ({describe(error)}).") from None


def encoding_of(start: bytes) -> str:
    """The encoding of text that begins with these four bytes and an ASCII character."""
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    zeros = [byte == 0 for byte in start]
    if zeros == [False, True, False, True]:
        return "utf-16-le"
    if zeros == [True, False, True, False]:
        return "utf-16-be"
    return "utf-8-sig"


def lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    with open_bytes(path) as stream:
        encoding = encoding_of(stream.read(4))
        stream.seek(0)
        # Escaping bad bytes, not raising, lets the error name their line instead of their block.
        with io.TextIOWrapper(stream, encoding, errors="surrogateescape") as text:
            number = 0
            try:
                while line := text.readline(MAX_LINE + 1):
                    number += 1
                    if len(line) > MAX_LINE and not line.endswith("\n"):
                        raise damaged(path, f"is longer than {MAX_LINE:,} characters", number)
                    if not line.isascii():
                        line.encode()  # raises on an escaped byte
                        # Joining files with cat leaves byte-order marks inside.
                        line = unicodedata.normalize("NFC", line.removeprefix("\ufeff"))
                    if "\0" in line:
                        raise damaged(path, "holds zero bytes, so it is not text", number)
                    if line := line.strip():
                        yield number, line
            except UnicodeEncodeError:
                raise GradgapError(
                    f"{path}, line {number}, is not UTF-8 text. "
                    "Save the file as UTF-8, or replace it with a fresh copy."
                ) from None
            except UnicodeError:
                raise damaged(path, f"is not valid {encoding.upper()} text") from None


def cells(line: str, separator: str) -> list[str]:
    """For data in which no cell holds a quote or the separator. Spreadsheets add quotes.

    >>> cells('39," Never  married" , ?', ",")
    ['39', 'Never married', '?']
    """
    return [" ".join(cell.replace('"', "").split()) for cell in line.split(separator)]
