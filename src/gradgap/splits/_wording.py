"""Formats a user's column names and levels for notes and error messages."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gradgap._report.text import printable

_MAX_CHARACTERS = 60
_MAX_LISTED = 5


def quote(value: object) -> str:
    """Format a value for a message. Only text is quoted, so the levels 1 and '1' look different."""
    if isinstance(value, str):
        return f"'{_shorten(value)}'"
    return _shorten(value)


def quote_list(values: Sequence[Any]) -> str:
    """Quote the first few values, and say how many more there are."""
    listed = ", ".join(map(quote, values[:_MAX_LISTED]))
    if len(values) > _MAX_LISTED:
        return f"{listed} and {len(values) - _MAX_LISTED:,} more"
    return listed


def format_combination(levels: Mapping[Any, Any]) -> str:
    """Write a combination as ``colour=red, animal=dog``."""
    return ", ".join(f"{_shorten(factor)}={_shorten(level)}" for factor, level in levels.items())


def suggest(wrong: object, choices: Iterable[Any]) -> str:
    """Return a sentence that names the choice most like ``wrong``, or else the first few."""
    listed = list(choices)
    if not listed:
        return "There is none to choose from."
    by_spelling = {_shorten(choice).casefold(): choice for choice in listed}
    matches = difflib.get_close_matches(_shorten(wrong).casefold(), by_spelling, n=1)
    if matches:
        return f"Did you mean {quote(by_spelling[matches[0]])}?"
    return f"Choose from {quote_list(listed)}."


def _shorten(value: object) -> str:
    text = str(value)
    if len(text) > _MAX_CHARACTERS:
        text = text[:_MAX_CHARACTERS] + "..."
    return printable(text)
