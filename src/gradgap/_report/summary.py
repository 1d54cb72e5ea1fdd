"""The short answer that every result gives first: is it worse, where, why, and what helps?"""

from dataclasses import dataclass
from typing import Literal

from rich.cells import cell_len

from gradgap._errors import counted
from gradgap._report.card import Card, Row, Section
from gradgap._report.terminal import COLUMN_GAP, WIDTH, plain_table, wrapped
from gradgap._report.text import printable, shortened

WHERE = "Where"
WHY = "Why"
WHAT_HELPS = "What helps"

MOST_LINES = 20

_MARGIN = len(WHAT_HELPS) + COLUMN_GAP
_MOST_ROWS = 3
_SHORTEST_NAME = 20

Tone = Literal["alarm", "calm", "open"]
"""Whether something is wrong, nothing is, or that is not known."""


@dataclass(frozen=True)
class Answer:
    """The answer to one question: sentences, the most important first, and perhaps a table."""

    title: str
    sentences: tuple[str, ...] = ()
    header: Row = ()
    rows: tuple[Row, ...] = ()
    """Each starts with a name. The most important comes first."""
    fewest_rows: int = 0
    """How many rows a terminal shows in any case, below the header."""

    def lines(self, most: int, lines_per_text: int) -> list[str]:
        """Return its lines for a terminal, with ``most`` sentences and rows at the most."""
        margin = _MARGIN if self.title else 0
        width = WIDTH - margin
        lines = []
        for sentence in self.sentences[: most + 1]:
            lines += _cut(sentence, width, lines_per_text)
        rows = list(self.rows[: max(most, self.fewest_rows)])
        if self.header:
            rows.insert(0, self.header)
        lines += _table(rows, width)
        if self.fewest_rows and len(rows) <= len(self.rows):
            lines.append(f"The details have {len(self.rows) + 1 - len(rows):,} more.")
        margins = [self.title.ljust(margin)] + [" " * margin] * len(lines)
        return [start + line for start, line in zip(margins, lines, strict=False)]


@dataclass(frozen=True)
class Summary:
    """A result in at most ``MOST_LINES`` lines. A question without a finding has no answer here.

    Attributes:
        headline: the answer to "Is it worse?".
        notes: the caveats that bear on this result, the most important first.
        closing: the last line, which says where to find more.
    """

    headline: str
    tone: Tone
    answers: tuple[Answer, ...] = ()
    notes: tuple[str, ...] = ()
    closing: str = ""

    def text(self) -> str:
        """Return it for a terminal. Rows, notes and then long sentences are cut until it fits."""
        lines: list[str] = []
        for most, lines_per_text in [(_MOST_ROWS, 4), (2, 4), (1, 3), (1, 2), (1, 1)]:
            most_notes = min(len(self.notes), most)
            fewest_notes = min(most_notes, 1)
            for shown_notes in range(most_notes, fewest_notes - 1, -1):
                lines = self._lines(most, lines_per_text, shown_notes)
                if len(lines) <= MOST_LINES:
                    return "\n".join(lines)
        return "\n".join(lines)

    def card(self) -> Card:
        """Return all of it, uncut."""
        sections = [
            Section(answer.title, " ".join(answer.sentences), answer.header, answer.rows, "")
            for answer in self.answers
        ]
        return Card(self.headline, sections=tuple(sections), remarks=self.notes)

    def _lines(self, most: int, lines_per_text: int, shown_notes: int) -> list[str]:
        answers = [line for answer in self.answers for line in answer.lines(most, lines_per_text)]
        notes = [
            line for note in self.notes[:shown_notes] for line in _cut(note, WIDTH, lines_per_text)
        ]
        closing = self.closing
        if shown_notes < len(self.notes):
            left_out = counted(len(self.notes) - shown_notes, "more note" if notes else "note")
            closing = f"{closing} The details have {left_out}.".strip()
        blocks = [_cut(self.headline, WIDTH, lines_per_text + 2), answers, notes + wrapped(closing)]
        return [line for block in blocks if block for line in ("", *block)][1:]


def _cut(text: str, width: int, most_lines: int) -> list[str]:
    lines = wrapped(text, width)
    if len(lines) <= most_lines:
        return lines
    return [*lines[: most_lines - 1], shortened(" ".join(lines[most_lines - 1 :]), width)]


def _table(rows: list[Row], width: int) -> list[str]:
    """Lay out a table, with the names in its first column shortened to fit."""
    if not rows:
        return []
    numbers = plain_table([row[1:] or ("",) for row in rows]).split("\n")
    room = width - COLUMN_GAP - max(cell_len(printable(line)) for line in numbers)
    named = [(shortened(name, max(room, _SHORTEST_NAME)), *cells) for name, *cells in rows]
    return plain_table(named).split("\n")
