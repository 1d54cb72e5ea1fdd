"""Which character separates the cells of a text file, judged from its first lines."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gradgap._check.readers.tables import limits
from gradgap._check.readers.tables.headers import Row, usual_width
from gradgap._check.readers.tables.records import OpenQuote, Splitter
from gradgap._check.readers.tables.text import FENCE, Text
from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt

NAMES = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars", " ": "spaces"}
NONE = "\x1f"
"""Stands in for the separator of a file with one column."""

_WORDS = {name[:-1]: mark for mark, name in NAMES.items()} | {"\\t": "\t", "pipe": "|"}
_HINT = re.compile(r'(?i)"?sep=([^"\r\n])"?[,;\t ]*[\r\n]*')
_SAMPLE_LINES, _SAMPLE_SIZE, _FEWEST_LINES = 1_000, 200_000, 8


@dataclass(frozen=True)
class FirstLines:
    lines: tuple[tuple[int, str], ...]
    """The first that are not blank, with their numbers."""
    is_whole: bool
    hint: str
    """The line such as ``sep=;`` with which a file can name its separator to Excel."""

    @classmethod
    def of(cls, text: Text) -> "FirstLines":
        lines: list[tuple[int, str]] = []
        hint, size = "", 0
        with text.open() as stream:
            for number, line in enumerate(stream, 1):
                if number == 1 and _HINT.fullmatch(line):
                    hint = line
                elif line.strip(" \t\r\n,;|"):
                    lines.append((number, line))
                    size += len(line)
                    enough = _SAMPLE_SIZE if len(lines) >= _FEWEST_LINES else limits.MAX_RECORD
                    if size > enough or len(lines) == _SAMPLE_LINES:
                        return cls(tuple(lines), False, hint)
        return cls(tuple(lines), True, hint)

    def split(self, splitter: Splitter) -> tuple[list[tuple[int, list[str]]], int]:
        """Each record's line and raw cells, and how many records had to ignore their quotes."""
        records: list[tuple[int, list[str]]] = []
        broken, index = 0, 0
        while index < len(self.lines):
            number, line = self.lines[index]
            more = (self.lines[i][1] for i in range(index + 1, len(self.lines)))
            try:
                found, used = splitter.split(line, more)
            except OpenQuote as error:
                if error.ran_out and not self.is_whole and len(records) > 1:
                    break
                found, used, broken = line.split(splitter.separator), [line], broken + 1
            # One cell past the limit is enough to refuse the file.
            records.append((number, found[: limits.MAX_COLUMNS + 1]))
            index += len(used)
        return records, broken

    def rows(self, splitter: Splitter) -> list[Row]:
        rows = (
            Row(n, tuple(map(splitter.value, raw)), all(cell[:1] == " " for cell in raw[1:]))
            for n, raw in self.split(splitter)[0]
        )
        return [row for row in rows if any(row.cells)]


def choose(path: Path, sample: FirstLines, asked: str | None) -> str:
    if asked is not None:
        return _spelt(asked)
    if hint := _HINT.fullmatch(sample.hint):
        return hint[1]
    scores = {mark: score for mark in "\t,;|" if (score := _score(sample, mark)) is not None}
    if not scores:  # the rows are ragged, or there is one column
        first = re.sub(r'"[^"]*"', "", sample.lines[0][1].strip())
        return max(NONE + "\t,;|", key=first.count)
    best = [mark for mark, score in scores.items() if score == max(scores.values())]
    if "\t" in best:  # nobody puts the same number of tabs in every row's text
        return "\t"
    body = "".join(line for _, line in sample.lines[len(sample.lines) // 2 :])
    likely = [mark for mark in best if not _is_punctuation(mark, best, body)]
    if len(best) > 1 and len(likely) != 1:
        raise GradgapError(
            f"{path} splits evenly at {' and at '.join(NAMES[mark] for mark in best)}, as in "
            f"{excerpt(sample.lines[0][1].strip())}. Say which separates its cells, such as "
            f"--separator '{best[-1]}'."
        )
    return (likely or best)[0]


def _score(sample: FirstLines, mark: str) -> float | None:
    """The share of records that have the usual number of cells, unless too few do."""
    records, broken = sample.split(Splitter(mark, has_quotes=True))
    widths = [len(raw) for _, raw in records if not FENCE.fullmatch(raw[0])]
    if (width := usual_width(widths)) < 2:
        return None
    above, even = widths.index(width), Counter(widths)[width]
    if 2 * even < len(widths) - above or (even == 1 and above and widths[above - 1] == 1):
        return None
    return (even - (mark != "\t") * broken) / len(widths)


def _is_punctuation(mark: str, rivals: Sequence[str], body: str) -> bool:
    """Whether the mark appears only as in prose, or as a decimal comma beside another mark."""
    if mark == "," and len(rivals) > 1:
        others = re.escape("".join(rivals).replace(",", ""))
        body = re.sub(f"(?<![^{others}\r\n]) *[-+]?[\\d.]+,\\d+ *(?![^{others}\r\n])", "", body)
    return body.count(mark) == body.count(mark + " ")


def _spelt(asked: str) -> str:
    mark = _WORDS.get(asked.lower().removesuffix("s"), asked)
    if len(mark) != 1 or mark in '"\r\n' or not (mark.isprintable() or mark.isascii()):
        raise GradgapError(
            f"--separator {excerpt(asked)} cannot separate cells. Give one character other "
            "than a quote, or one of the words comma, semicolon, tab, bar and space."
        )
    return mark
