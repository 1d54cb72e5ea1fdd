"""Lines of delimited text, split into cells.

Neither Arrow's reader nor the csv module takes spaces on both sides of a quoted cell and still
notices a quote that is left open, so the rule for a cell is stated here.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gradgap._check.readers.tables import cells, limits
from gradgap._check.readers.tables.text import BLOCK, Spans

_INSIDE = r'[^"]*(?:""[^"]*)*'
_QUOTED = re.compile(f'"{_INSIDE}"')


class OpenQuote(Exception):
    """A cell starts with a quote that does not close at the end of a cell."""

    def __init__(self, cell: str, *, ran_out: bool = False) -> None:
        self.cell, self.ran_out, self.line = cell, ran_out, 0


@dataclass(frozen=True, eq=False)
class RecordBlock:
    """Records that are not empty."""

    cells: pa.ListArray
    lines: NDArray[np.int64]
    spans: Spans


class Splitter:
    def __init__(self, separator: str, *, has_quotes: bool) -> None:
        self.separator, self.has_quotes = separator, has_quotes
        self.joined: tuple[int, int] | None = None
        """The first and last line of the first record that looks like rows joined by mistake."""
        end = re.escape(separator)
        pad = "[" + " \t\xa0\ufeff".replace(separator, "") + "]*+"
        forms = [f'"{_INSIDE}"{pad}', f'(?!")[^{end}]*+']
        if separator != "\t":  # with tabs, this shows that no quote in the file is special
            inside = f'[^"{end}\r\n]*'
            forms.append(f'"{inside}(?:""{inside})*"(?!")[^{end}]++')  # "Yes" he said
        # What is not a cell is caught by the last branch, together with the rest of the record.
        self._cell = re.compile(f"({pad}(?:{'|'.join(forms)})(?={end})|.+){end}?", re.DOTALL)
        self._open = re.compile(f'{pad}"{_INSIDE}')
        code = f"\\x{{{ord(separator):x}}}"
        simple = f'(?:"[^"{code}]*"|[^"{code}]*)'
        self._simple_line = f"^{simple}(?:{code}{simple})*[\r\n]*$"

    def split(self, line: str, more: Iterator[str]) -> tuple[list[str], list[str]]:
        """The cells, still quoted, and the lines of the record that starts with ``line``."""
        if not (self.has_quotes and '"' in line):
            return line.split(self.separator), [line]
        found: list[str] = []
        lines, size, rest = [line], len(line), line
        while True:
            body = rest.rstrip("\r\n")
            found += self._cell.findall(body + self.separator)
            if not found[-1].endswith(self.separator):
                break
            opened = found.pop()[:-1] + rest[len(body) :]
            if not self._open.fullmatch(opened):
                raise OpenQuote(opened)
            known = len(lines)
            for line in more:
                lines.append(line)
                if (size := size + len(line)) > limits.MAX_RECORD:
                    raise OpenQuote(opened)
                if '"' in line.replace('""', ""):
                    break
            else:
                raise OpenQuote(opened, ran_out=True)
            rest = opened + "".join(lines[known:])
        if self.separator == "\t" and self._are_rows(lines, len(found)):
            raise OpenQuote(next(cell for cell in found if "\n" in cell or "\r" in cell))
        return found, lines

    def value(self, cell: str) -> str:
        """A cell from ``split`` as the table will hold it."""
        cell = cells.tidy(cell)
        if self.has_quotes and _QUOTED.fullmatch(cell):
            return cells.tidy(cell[1:-1].replace('""', '"'))
        return cell

    def blocks(self, stream: IO[str], line: int, position: int) -> Iterator[RecordBlock]:
        """All records, from a stream that is at this line and character."""
        while lines := stream.readlines(BLOCK):
            array = pa.array(lines, pa.string())
            if self._is_simple(array):
                rows = pc.split_pattern(array, self.separator)
                values = pc.utf8_trim(rows.values, '"\r\n') if self.has_quotes else rows.values
                heights, sizes = np.ones(len(lines), np.int64), pc.utf8_length(array).to_numpy()
            else:
                rows, heights, sizes = self._split_all(iter(lines), stream, line)
                values = _unquote(rows.values)
            values = cells.clean(values)
            filled = values.is_valid().to_numpy(zero_copy_only=False)
            kept = np.logical_or.reduceat(filled, rows.offsets.to_numpy()[:-1])
            ends = position + np.cumsum(sizes, dtype=np.int64)
            numbers = line + np.cumsum(heights) - heights
            rows = pa.ListArray.from_arrays(rows.offsets, values)
            spans = np.stack([ends - sizes, ends], axis=1)
            yield RecordBlock(rows if kept.all() else rows.filter(kept), numbers[kept], spans[kept])
            line, position = line + int(heights.sum()), int(ends[-1])

    def _are_rows(self, lines: list[str], width: int) -> bool:
        """Whether two stray quotes have joined lines that are complete rows without them."""
        counts = (line.count(self.separator) for line in lines if line.strip())
        return len(lines) > 1 and width > 1 and all(count == width - 1 for count in counts)

    def _is_simple(self, lines: pa.Array) -> bool:
        """Whether every separator ends a cell, and every quote is at one end of a cell."""
        return not self.has_quotes or bool(
            pc.all(pc.match_substring_regex(lines, self._simple_line)).as_py()
        )

    def _split_all(
        self, lines: Iterator[str], stream: IO[str], number: int
    ) -> tuple[pa.ListArray, NDArray[np.int64], NDArray[np.int64]]:
        more = chain(lines, stream)
        rows, sizes = [], []
        heights: list[int] = []
        try:
            for line in lines:
                found, used = self.split(line, more)
                if self.joined is None and self._are_rows(used, len(found)):
                    first = number + sum(heights)
                    self.joined = first, first + len(used) - 1
                rows.append(found)
                heights.append(len(used))
                sizes.append(sum(map(len, used)))
        except OpenQuote as error:
            error.line = number + sum(heights)
            raise
        return pa.array(rows, pa.list_(pa.string())), np.array(heights), np.array(sizes)


def _unquote(values: pa.Array) -> pa.Array:
    values = pc.utf8_trim(values, cells.SPACES)
    inner = pc.replace_substring(pc.utf8_slice_codeunits(values, 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(values, f"^{_QUOTED.pattern}$"), inner, values)
