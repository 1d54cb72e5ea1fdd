"""A result laid out for people: a sentence, a table and remarks, as text or as HTML."""

import base64
import html
import re
import textwrap
import unicodedata
from dataclasses import dataclass
from itertools import accumulate

_WIDTH = 96
_LISTING_WIDTH = 80
"""A table that a terminal wraps cannot be read, so a listing fits the narrowest usual one."""
_LEFT = 'style="text-align: left"'

# Control characters, marks that reorder text, and the lone surrogates of undecodable file names.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey, or choke on."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def shortened(name: str, columns: int) -> str:
    """A printable name that fits. It keeps both ends, since names often share one of them."""
    if _columns(name := printable(name)) <= columns and len(name) <= 2 * columns:
        return name
    half = (columns - 3) // 2
    start, end = (
        sum(used <= half for used in accumulate(map(_columns, side[:half])))
        for side in (name, name[::-1])
    )
    return f"{name[:start]}...{name[len(name) - end :]}"


@dataclass(frozen=True)
class Picture:
    media_type: str
    data: bytes
    description: str
    """For those who cannot see it."""
    caption: str = ""

    def html(self) -> str:
        # Not an inline <svg>, which JupyterLab strips from a notebook that is not trusted.
        source = f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"
        image = f'<img alt="{_escape(self.description)}" src="{source}" style="max-width: 100%">'
        return f"<p>{image}</p>{_remark(self.caption) if self.caption else ''}"


@dataclass(frozen=True)
class Listing:
    """A sentence about some named things, and a table of them."""

    title: str
    sentence: str
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    """Each starts with a name. A row of one cell stands for those that are left out."""
    remark: str

    def text(self) -> str:
        """A name too long for its column gets a line of its own, so that it stays whole."""
        table = [row for row in (self.header, *self.rows) if len(row) > 1]
        widths = [max(map(len, column)) for column in zip(*(row[1:] for row in table), strict=True)]
        room = _LISTING_WIDTH - sum(widths) - 2 * (len(widths) + 1)
        names = (_columns(printable(row[0])) for row in table)
        first = max((width for width in names if width <= room), default=0)
        lines = _filled(f"{self.title.upper()}  {self.sentence}")
        for name, *cells in (self.header, *self.rows):
            name = shortened(name, _LISTING_WIDTH - 2)
            if cells and _columns(name) > first:
                lines.append(f"  {name}")
                name = ""
            padded = (cell.ljust(width) for cell, width in zip(cells, widths, strict=False))
            lines.append("  ".join(["", name + " " * (first - _columns(name)), *padded]).rstrip())
        return "\n".join([*lines, *_filled(self.remark)])

    def html(self) -> str:
        def row(cells: tuple[str, ...], tag: str) -> str:
            span = f' colspan="{len(self.header)}"' if len(cells) == 1 else ""
            shown = (_escape(shortened(cell, _LISTING_WIDTH)) for cell in cells)
            return f"<tr>{''.join(f'<{tag}{span} {_LEFT}>{cell}</{tag}>' for cell in shown)}</tr>"

        rows = row(self.header, "th") + "".join(row(cells, "td") for cells in self.rows)
        sentence = f"<p><strong>{_escape(self.title)}.</strong> {_escape(self.sentence)}</p>"
        return sentence + _table(rows) + (_remark(self.remark) if self.remark else "")


@dataclass(frozen=True)
class Card:
    sentence: str
    table: tuple[tuple[str, str], ...]
    remarks: tuple[str, ...]
    listings: tuple[Listing, ...] = ()
    then: tuple[str, ...] = ()
    """Further sentences, between the first and the table."""

    def text(self) -> str:
        width = max((len(label) for label, _ in self.table), default=0)
        table = [_row(f"  {label:<{width}}  ", value) for label, value in self.table]
        parts = [
            *map(_wrap, (self.sentence, *self.then)),
            "\n".join(table),
            *(listing.text() for listing in self.listings),
            "\n".join(map(_wrap, self.remarks)),
        ]
        return "\n\n".join(part for part in parts if part)

    def html(self, picture: Picture | None = None) -> str:
        rows = "".join(
            f"<tr><th {_LEFT}>{_escape(label)}</th><td {_LEFT}>{_escape(value)}</td></tr>"
            for label, value in self.table
        )
        parts = [
            f"<p><strong>{_escape(self.sentence)}</strong></p>",
            *(f"<p>{_escape(sentence)}</p>" for sentence in self.then),
            picture.html() if picture else "",
            _table(rows) if rows else "",
            *(listing.html() for listing in self.listings),
            *map(_remark, self.remarks),
        ]
        # Without these classes, MathJax sets what lies between two $ of an error as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _table(rows: str) -> str:
    # JupyterLab would centre the table, away from the rest.
    return f'<table style="margin-left: 0">{rows}</table>'


def _remark(text: str) -> str:
    return f"<p><small>{_escape(text)}</small></p>"


def _row(label: str, value: str) -> str:
    lines = _wrap(value, _WIDTH - len(label)).replace("\n", "\n" + " " * len(label))
    return (printable(label) + lines).rstrip()


def _wrap(text: str, width: int = _WIDTH) -> str:
    return textwrap.fill(printable(text), width, break_long_words=False, break_on_hyphens=False)


def _filled(text: str) -> list[str]:
    """A listing's prose. Unlike ``textwrap``, this knows that some characters are wide."""
    lines: list[str] = []
    for word in printable(text).split(" ") if text else ():
        if lines and _columns(longer := f"{lines[-1]} {word}") <= _LISTING_WIDTH:
            lines[-1] = longer
        else:
            lines.append(word)
    return [line.rstrip() for line in lines]


def _columns(text: str) -> int:
    """How many columns a terminal gives it."""
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me", "Cf"))
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in spacing)


def _escape(text: str) -> str:
    return html.escape(printable(text))
