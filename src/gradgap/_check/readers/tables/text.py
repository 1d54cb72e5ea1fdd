"""A text file: checked against the limits, decoded, and written back in parts."""

import codecs
import gzip
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import charset_normalizer
import numpy as np

from gradgap._check.readers.tables import limits
from gradgap._errors import GradgapError
from gradgap._files import streams

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_NAMES = {"cp1252": "Windows-1252", "latin_1": "Latin-1"}
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")
_ACCENTED_WORD = re.compile(r"[a-zA-Z]{0,12}+[^\0-\x7f][^\0-@|]{0,12}")
_BLOCK = 1 << 20
_SPARE_LINES = 1_000
"""Titles, the header and source lines are no rows."""


@dataclass(frozen=True)
class Text:
    """The characters of a file, and how it stores them."""

    path: Path
    content: str
    encoding: str
    has_byte_order_mark: bool
    is_gzipped: bool

    @cached_property
    def lines(self) -> list[str]:
        """The lines with their ends. ``str.splitlines`` would also split at other characters."""
        return _LINE.findall(self.content)

    @property
    def form(self) -> str:
        name = _NAMES.get(self.encoding, self.encoding.upper().replace("_", "-"))
        return f"{name}, gzipped" if self.is_gzipped else name

    @property
    def notes(self) -> tuple[str, ...]:
        """Show any encoding but UTF-8 with some of its words, by which the user can judge it."""
        if self.encoding == "utf_8":
            return ()
        words = dict.fromkeys(word[0] for word in islice(_ACCENTED_WORD.finditer(self.content), 99))
        sample = ", ".join(map(streams.excerpt, islice(words, 4))) or "only plain letters"
        return (
            f"{self.path.name} is read as {self.form}, which gives {sample}. If that is garbled, "
            "name the right --encoding, such as cp1250, cp1251 or shift_jis.",
        )

    def suffix(self, default: str) -> str:
        """Return the suffix for parts of this file: its own, unless that names another form."""
        own = Path(re.sub(r"(?i)\.gz(ip)?$", "", self.path.name)).suffix.lower()
        if not re.fullmatch(r"\.(?!xls|ods|parquet|zip)[a-z]{1,8}", own):
            own = default
        return f"{own}.gz" if self.is_gzipped else own

    def write(self, records: Iterable[str], path: Path) -> None:
        """Write pieces of the content, each on its own lines, as this file stores them."""
        found = re.search(r"\r\n?|\n", self.content)
        newline = found[0] if found else "\n"
        content = "".join(
            each if each.endswith(("\r", "\n")) else each + newline for each in records
        )
        if self.has_byte_order_mark and self.encoding not in ("utf_16", "utf_32"):
            content = "\ufeff" + content  # those two codecs write it themselves
        raw = content.encode(self.encoding)
        path.write_bytes(gzip.compress(raw, 6, mtime=0) if self.is_gzipped else raw)


def read(path: Path, encoding: str | None, *, is_json_array: bool) -> Text:
    """Read and decode a file, which may be gzipped."""
    _check_limits(path, b"}" if is_json_array else b"\r\n")
    with streams.open_bytes(path) as stream:
        raw = stream.read()
        is_gzipped = isinstance(stream, gzip.GzipFile)
    candidates = _ENCODINGS if encoding is None else [_codec(encoding)]
    # With no chunk to score, the first encoding in which every byte is valid wins. The scores
    # are made for prose: in tables, they take "€5" in UTF-8 for mojibake and "España" for Polish.
    match = charset_normalizer.from_bytes(
        raw, steps=1, chunk_size=0, cp_isolation=candidates, preemptive_behaviour=False
    ).best()
    if match is None:
        tried = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise GradgapError(
            f"{path} is not text in {tried}. Save it as UTF-8, or name its --encoding, such as "
            "cp1250, cp1251 or shift_jis."
        )
    return Text(path, str(match), match.encoding, match.bom, is_gzipped)


def _codec(typed: str) -> str:
    try:
        return codecs.lookup(typed).name.removesuffix("-sig")
    except (LookupError, ValueError):
        raise GradgapError(
            f"--encoding {streams.excerpt(typed)} is not an encoding. "
            "Try utf-8, utf-16, cp1252 or another name from Python's codecs."
        ) from None


def _check_limits(path: Path, record_ends: bytes) -> None:
    """Count bytes, lines and separators a block at a time, so that a refusal needs no memory."""
    limits.check_bytes(path, path.stat().st_size)
    size = lines = unfinished = 0
    separators: Counter[int] = Counter()
    with streams.open_bytes(path) as stream:
        while block := stream.read(_BLOCK):
            size += len(block)
            limits.check_bytes(path, size)
            data = np.frombuffer(block.replace(b"\0", b""), np.uint8)  # UTF-16 pads with zeros
            ends = np.flatnonzero((data == record_ends[0]) | (data == record_ends[-1]))
            lengths = np.diff(ends, prepend=-1 - unfinished, append=len(data)) - 1
            if lengths.max() > limits.MAX_RECORD:
                fix = "A table has one row on each line."
                raise limits.exceeded(path, limits.MAX_RECORD, "characters in a line", fix)
            unfinished = int(lengths[-1])
            lines += int(np.count_nonzero(lengths[:-1]))
            if lines > limits.MAX_ROWS + _SPARE_LINES:
                raise limits.exceeded(path, limits.MAX_ROWS, "rows or lines")
            separators.update({mark: int(np.count_nonzero(data == mark)) for mark in b",;\t|"})
            if max(separators.values()) + lines > limits.MAX_CELLS + limits.MAX_COLUMNS:
                raise limits.exceeded(path, limits.MAX_CELLS, "cells")
