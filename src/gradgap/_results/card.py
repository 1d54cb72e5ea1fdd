"""A result laid out for people: a sentence, a table and remarks, as text or as HTML."""

import base64
import html
import re
import textwrap
from dataclasses import dataclass

_WIDTH = 96

# Control characters, marks that reorder text, and the lone surrogates of undecodable file names.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey, or choke on."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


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
class Card:
    sentence: str
    table: tuple[tuple[str, str], ...]
    remarks: tuple[str, ...]

    def text(self) -> str:
        width = max((len(label) for label, _ in self.table), default=0)
        table = [_row(f"  {label:<{width}}  ", value) for label, value in self.table]
        parts = [_wrap(self.sentence), "\n".join(table), "\n".join(map(_wrap, self.remarks))]
        return "\n\n".join(part for part in parts if part)

    def html(self, picture: Picture | None = None) -> str:
        left = 'style="text-align: left"'
        rows = "".join(
            f"<tr><th {left}>{_escape(label)}</th><td {left}>{_escape(value)}</td></tr>"
            for label, value in self.table
        )
        parts = [
            f"<p><strong>{_escape(self.sentence)}</strong></p>",
            picture.html() if picture else "",
            # JupyterLab would centre the table, away from the rest.
            f'<table style="margin-left: 0">{rows}</table>' if rows else "",
            *map(_remark, self.remarks),
        ]
        # Without these classes, MathJax sets what lies between two $ of an error as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _remark(text: str) -> str:
    return f"<p><small>{_escape(text)}</small></p>"


def _row(label: str, value: str) -> str:
    lines = _wrap(value, _WIDTH - len(label)).replace("\n", "\n" + " " * len(label))
    return (printable(label) + lines).rstrip()


def _wrap(text: str, width: int = _WIDTH) -> str:
    return textwrap.fill(printable(text), width, break_long_words=False, break_on_hyphens=False)


def _escape(text: str) -> str:
    return html.escape(printable(text))
