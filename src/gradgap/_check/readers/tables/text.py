"""A text file: checked against the limits in one pass, then read, then copied in parts."""

import codecs
import gzip
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from gradgap._check.readers.tables import encodings, limits
from gradgap._check.readers.tables.input_file import InputFile
from gradgap._check.readers.tables.table import Indices
from gradgap._files import streams

Spans = NDArray[np.int64]
"""Shape (n, 2): where each record starts and ends, in characters after any byte-order mark."""

BLOCK = 1 << 20
FENCE = re.compile(r"\s*```[\w-]*\s*")
_LINE_END = re.compile(r"\r\n|\r|\n")
_SPARE_LINES = 100
_MISLEADING = {".xls", ".xlsx", ".xlsm", ".ods", ".parquet", ".zip"}


@dataclass(frozen=True)
class Text:
    input_file: InputFile
    codec: str
    has_mark: bool
    is_gzipped: bool
    newline: str
    lines: int

    @property
    def path(self) -> Path:
        return self.input_file.path

    @property
    def form(self) -> str:
        return encodings.name(self.codec) + (", gzipped" if self.is_gzipped else "")

    def suffix(self, default: str) -> str:
        own = Path(re.sub(r"(?i)\.gz(ip)?$", "", self.path.name)).suffix.lower()
        is_apt = re.fullmatch(r"\.[a-z]{1,8}", own) and own not in _MISLEADING
        return (own if is_apt else default) + (".gz" if self.is_gzipped else "")

    def check_size(self, first_lines: Sequence[int], columns: int) -> None:
        """Refuse now, not after reading, where the lines of the first rows show a row a line."""
        later = first_lines[len(first_lines) // 2 :]
        if len(later) > 1 and later[-1] - later[0] == len(later) - 1:
            limits.check_size(self.path, self.lines - _SPARE_LINES, columns)

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        """The characters after any byte-order mark, with their own line ends."""
        with (
            streams.open_bytes(self.input_file.location) as raw,
            io.TextIOWrapper(raw, self.codec, newline="") as stream,
        ):
            stream.read(int(self.has_mark))
            yield stream

    def write(self, pieces: Iterable[str], stem: Path, suffix: str) -> Path:
        with (
            self.input_file.creating(stem, suffix) as (target, file),
            gzip.GzipFile("", "wb", 6, file, mtime=0)
            if self.is_gzipped
            else nullcontext(file) as raw,
            io.TextIOWrapper(raw, self.codec, newline="") as out,
        ):
            out.write("\ufeff" * self.has_mark)
            out.writelines(pieces)
        return target

    def write_lines(self, head: Spans, body: Spans, suffix: str, rows: Indices, stem: Path) -> Path:
        pieces = self.pieces(np.concatenate([head, body[rows]]))
        ended = (p if p.endswith(("\n", "\r")) else p + self.newline for p in pieces)
        return self.write(ended, stem, suffix)

    def pieces(self, spans: Spans) -> Iterator[str]:
        """The text of each span. It is held in memory only if the spans are out of order."""
        starts, first, order = np.unique(spans[:, 0], return_index=True, return_inverse=True)
        if not np.array_equal(starts, spans[:, 0]):
            held = list(self.pieces(spans[first]))
            yield from (held[index] for index in order)
            return
        with self.open() as stream:
            position = 0
            for start, end in zip(map(int, starts), map(int, spans[:, 1]), strict=True):
                for skipped in range(position, start, BLOCK):
                    stream.read(min(BLOCK, start - skipped))
                yield stream.read(end - start)
                position = end


def survey(input_file: InputFile, codec: str | None, *, has_lines: bool = True) -> Text:
    """Settle the encoding and check the limits. A JSON array may be one long line."""
    if codec is not None:
        return _survey(input_file, codec, has_lines, may_fall_back=False)
    try:
        return _survey(input_file, "utf-8", has_lines, may_fall_back=True)
    except UnicodeError:
        return _survey(input_file, "cp1252", has_lines, may_fall_back=False)


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def count_lines(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def _survey(input_file: InputFile, codec: str, has_lines: bool, *, may_fall_back: bool) -> Text:
    path, decoder = input_file.path, codecs.getincrementaldecoder(codec)()
    start, last, line, length, objects = "", "", 1, 0, 0
    for block in _blocks(path):
        state = decoder.getstate()
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeError as error:
            if may_fall_back and _is_single_byte(path):
                raise
            decoder.setstate(state)
            good = getattr(error, "start", 0) - len(state[0])
            line += count_lines(decoder.decode(block[: max(good, 0)]))
            raise encodings.undecodable(path, line, codec, error) from None
        start = start or text
        # A block is shorter than the limit, so only a line that crosses blocks can pass it.
        ends = [at for at in (text.find("\n"), text.find("\r")) if at >= 0]
        length += min(ends, default=len(text))
        if has_lines and length > limits.MAX_RECORD:
            fix = "A table has one row on each line."
            raise limits.exceeded(f"{path}, line {line},", limits.MAX_RECORD, "characters", fix)
        if ends:
            length = len(text) - 1 - max(text.rfind("\n"), text.rfind("\r"))
            line += count_lines(text) - (last + text[0] == "\r\n")
        if has_lines and line > limits.MAX_LINES:
            raise limits.exceeded(path, limits.MAX_LINES, "lines", "Pass a sample of the rows.")
        if not has_lines and (objects := objects + text.count("{")) > limits.MAX_LINES:
            raise limits.exceeded(path, limits.MAX_LINES, "objects", "Pass a sample of the rows.")
        last = text[-1:]
    newline = found[0] if (found := _LINE_END.search(start)) else "\n"
    has_mark = start.startswith("\ufeff")
    return Text(input_file, codec, has_mark, is_gzipped(path), newline, line - (not length))


def _is_single_byte(path: Path) -> bool:
    """False for UTF-8 with a few bad bytes, whose accents Windows-1252 would garble."""
    valid, invalid = np.sum([encodings.utf8_counts(block) for block in _blocks(path)], axis=0)
    return bool(invalid > 4 * valid)


def _blocks(path: Path) -> Iterator[bytes]:
    """The decompressed content, and then an empty block."""
    with streams.open_bytes(path) as stream:
        size = 0
        while block := stream.read(min(BLOCK, limits.MAX_RECORD)):
            if (size := size + len(block)) > limits.MAX_BYTES:
                raise limits.exceeded(path, limits.MAX_BYTES, "bytes once decompressed")
            yield block
    yield b""
