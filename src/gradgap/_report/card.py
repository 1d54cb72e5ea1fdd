"""The layout that all results share, as plain text for a terminal or as HTML for a notebook."""

import base64
import html
from collections.abc import Container, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from gradgap._report.terminal import COLUMN_GAP, WIDTH, plain_table, wrapped
from gradgap._report.text import printable, shortened

Row = tuple[str, ...]

_INDENT = 2
_SECTION_WIDTH = 80
"""A table that a terminal wraps cannot be read, so a section fits the narrowest usual one."""


@dataclass(frozen=True)
class Picture:
    """An image for a notebook."""

    media_type: str
    data: bytes
    description: str
    """The alternative text, for readers who cannot see the image."""
    caption: str = ""

    def html(self) -> str:
        # Not an inline <svg>, which JupyterLab strips from a notebook that is not trusted.
        source = f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"
        image = f'<img alt="{_escape(self.description)}" src="{source}" style="max-width: 100%">'
        return f"<p>{image}</p>{_html_remark(self.caption)}"


@dataclass(frozen=True)
class Section:
    """A titled part of a card: a sentence about some named things, and a table of them."""

    title: str
    sentence: str
    header: Row
    """Empty if the rows explain themselves."""
    rows: tuple[Row, ...]
    """Each starts with a name. A row of one cell, such as "... and 5 more", spans the table."""
    remark: str

    def text(self) -> str:
        opening = wrapped(f"{self.title.upper()}  {self.sentence}", _SECTION_WIDTH)
        remark = wrapped(self.remark, _SECTION_WIDTH)
        return "\n".join([*opening, *self._table_lines(), *remark])

    def html(self) -> str:
        sentence = f"<p><strong>{_escape(self.title)}.</strong> {_escape(self.sentence)}</p>"
        rows = [(shortened(name, _SECTION_WIDTH), *cells) for name, *cells in self.rows]
        table = html_table(self.header, rows) if self.header or rows else ""
        return sentence + table + _html_remark(self.remark)

    def _table_lines(self) -> list[str]:
        """A name too long for its column gets a line of its own, so that it stays whole."""
        rows = [row for row in (self.header, *self.rows) if row]
        if not rows:
            return []
        room = self._room_for_names()

        def fits(name: str) -> bool:
            return cell_len(printable(name)) <= room

        table = []
        for name, *cells in rows:
            if cells:
                table.append((name if fits(name) else "", *cells))
        table_lines = iter(plain_table(table, indent=_INDENT).split("\n"))

        lines = []
        for name, *cells in rows:
            if not cells or not fits(name):
                lines.append(" " * _INDENT + shortened(name, _SECTION_WIDTH - _INDENT))
            if cells:
                lines.append(next(table_lines))
        return lines

    def _room_for_names(self) -> int:
        numbers = [row[1:] for row in (self.header, *self.rows) if len(row) > 1]
        width = max(cell_len(line) for line in plain_table(numbers).split("\n"))
        return _SECTION_WIDTH - _INDENT - COLUMN_GAP - width


@dataclass(frozen=True)
class Card:
    """A result laid out for people. Any part may be empty, and any text may be the user's.

    Attributes:
        sentence: the main finding.
        table: pairs of a label and its value.
        remarks: notes and caveats, which come last.
        sections: tables of named things, which follow ``table``.
        details: further paragraphs, which follow ``sentence``.
    """

    sentence: str = ""
    table: tuple[tuple[str, str], ...] = ()
    remarks: tuple[str, ...] = ()
    sections: tuple[Section, ...] = ()
    details: tuple[str, ...] = ()

    def text(self) -> str:
        parts = [paragraph(text) for text in (self.sentence, *self.details)]
        parts.append(self._table_text())
        parts += [section.text() for section in self.sections]
        parts.append("\n".join(paragraph(remark) for remark in self.remarks))
        return "\n\n".join(part for part in parts if part)

    def html(self, figure: Picture | None = None) -> str:
        """Return the card for a notebook, with the figure between its sentences and its table."""
        parts = [f"<p><strong>{_escape(self.sentence)}</strong></p>"]
        parts += [f"<p>{_escape(text)}</p>" for text in self.details]
        if figure is not None:
            parts.append(figure.html())
        if self.table:
            rows = [
                _html_cell("th", label) + _html_cell("td", value) for label, value in self.table
            ]
            parts.append(_html_rows(rows))
        parts += [section.html() for section in self.sections]
        parts += [_html_remark(remark) for remark in self.remarks]
        return without_formulas("".join(parts))

    def _table_text(self) -> str:
        label_width = max((cell_len(printable(label)) for label, _ in self.table), default=0)
        value_width = WIDTH - _INDENT - label_width - COLUMN_GAP
        rows = []
        for label, value in self.table:
            first_line, *more_lines = wrapped(value, value_width) or [""]
            rows.append((label, first_line))
            rows += [("", line) for line in more_lines]
        return plain_table(rows, indent=_INDENT)


def paragraph(text: str) -> str:
    """Return the text, printable and wrapped as on a card."""
    return "\n".join(wrapped(text))


def html_table(header: Row, rows: Sequence[Row], *, right: Container[int] = ()) -> str:
    """Return a table for a notebook. ``right`` has the columns to align on the right."""

    def cells(tag: str, row: Row) -> str:
        if len(row) < len(header):
            return _html_cell(tag, row[0], columns=len(header))
        return "".join(_html_cell(tag, text, right=i in right) for i, text in enumerate(row))

    heading = [cells("th", header)] if header else []
    return _html_rows([*heading, *(cells("td", row) for row in rows)])


def folded(content: str) -> str:
    """Wrap HTML so that a notebook shows it only once it is clicked."""
    return f"<details><summary>Details</summary>{content}</details>"


def without_formulas(content: str) -> str:
    """Wrap HTML so that a notebook does not set what lies between two $ as a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def _html_rows(rows: Sequence[str]) -> str:
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    # JupyterLab would centre the table, away from the rest.
    return f'<table style="margin-left: 0">{body}</table>'


def _html_cell(tag: str, text: str, *, right: bool = False, columns: int = 1) -> str:
    side = "right" if right else "left"
    attributes = f'style="text-align: {side}; white-space: pre-wrap"'
    if columns > 1:
        attributes += f' colspan="{columns}"'
    return f"<{tag} {attributes}>{_escape(text)}</{tag}>"


def _html_remark(text: str) -> str:
    if not text:
        return ""
    return f"<p><small>{_escape(text)}</small></p>"


def _escape(text: str) -> str:
    return html.escape(printable(text))
