"""Reading a data set's text file line by line, in bounded memory."""

import io
import unicodedata
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from gradgap._errors import GradgapError
from gradgap._files.streams import damaged, encoding_of, open_bytes

MAX_LINE = 1_000_000


def lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and the stripped text of each line that is not blank."""
    with open_bytes(path) as stream:
        encoding = encoding_of(stream.read(4))
        stream.seek(0)
        # Escaping bad bytes, not raising, lets the error name their line instead of their block.
        with io.TextIOWrapper(stream, encoding, errors="surrogateescape") as text:
            read_line = partial(text.readline, MAX_LINE + 1)
            try:
                for number, raw_line in enumerate(iter(read_line, ""), start=1):
                    line = _clean_line(raw_line, path, number)
                    if line:
                        yield number, line
            except UnicodeError:
                raise damaged(path, f"is not valid {encoding.upper()} text") from None


def _clean_line(line: str, path: Path, number: int) -> str:
    if len(line) > MAX_LINE and not line.endswith("\n"):
        raise damaged(path, f"is longer than {MAX_LINE:,} characters", number)
    if not line.isascii():
        try:
            line.encode()  # raises on an escaped byte
        except UnicodeEncodeError:
            raise GradgapError(
                f"{path}, line {number}, is not UTF-8 text. "
                "Save the file as UTF-8, or replace it with a fresh copy."
            ) from None
        # Joining files with cat leaves byte-order marks inside.
        line = unicodedata.normalize("NFC", line.removeprefix("\ufeff"))
    if "\0" in line:
        raise damaged(path, "holds zero bytes, so it is not text", number)
    return line.strip()


def cells(line: str, separator: str) -> list[str]:
    """Split a line into cells, dropping extra spaces and the quotes that spreadsheets add.

    This suits only data in which no cell holds a quote or the separator.

    >>> cells('39," Never  married" , ?', ",")
    ['39', 'Never married', '?']
    """
    return [" ".join(cell.replace('"', "").split()) for cell in line.split(separator)]
