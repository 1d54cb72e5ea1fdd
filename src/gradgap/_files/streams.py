"""Opening an input file, gzipped or not, and wording the errors about its content."""

import codecs
import errno
import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from gradgap._errors import GradgapError, describe

_GZIP_MAGIC = b"\x1f\x8b"
_LONGEST_EXCERPT = 60


def damaged(where: Path | str, problem: str, line: int | None = None) -> GradgapError:
    """Make the error for a file whose content is wrong. ``problem`` reads like "is empty"."""
    if line is not None:
        where = f"{where}, line {line},"
    return GradgapError(f"{where} {problem}. Replace the file with a fresh copy.")


def excerpt(value: object) -> str:
    """Quote a value from a file, shortened to fit in a message."""
    text = repr(value)
    if len(text) > _LONGEST_EXCERPT:
        return f"{text[:_LONGEST_EXCERPT]}..."
    return text


def is_folder(path: Path) -> bool:
    """Test for a folder. Unlike ``Path.is_dir``, this does not raise for lack of permission."""
    return os.path.isdir(path)  # noqa: PTH112


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Open a file for reading bytes, decompressing it if it is gzipped.

    The content decides that, not the name, since browsers unzip a download without renaming it.
    """
    try:
        if path.exists() and not path.is_file():
            raise damaged(path, "is not a regular file")
        with path.open("rb") as raw:
            if raw.peek(2)[:2] == _GZIP_MAGIC:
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
    """Detect the encoding from the first four bytes of a text whose first character is ASCII."""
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
