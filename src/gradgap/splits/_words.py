"""Users' names and counts, as they appear in notes and errors."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gradgap._report.text import printable

_LONGEST = 60
_LISTED = 5


def brief(value: object) -> str:
    text = str(value)
    return printable(text if len(text) <= _LONGEST else text[:_LONGEST] + "...")


def quote(value: object) -> str:
    """Only text gets quotation marks, which tells the level 1 from the level '1'."""
    return f"'{brief(value)}'" if isinstance(value, str) else brief(value)


def some(values: Sequence[Any]) -> str:
    more = f" and {len(values) - _LISTED:,} more" if len(values) > _LISTED else ""
    return ", ".join(map(quote, values[:_LISTED])) + more


def combination(levels: Mapping[Any, Any]) -> str:
    return ", ".join(f"{brief(factor)}={brief(level)}" for factor, level in levels.items())


def advice(wrong: object, choices: Iterable[Any]) -> str:
    """The nearest choice, or failing that the first few."""
    listed = list(choices)
    spelt = {brief(choice).casefold(): choice for choice in listed}
    if nearest := difflib.get_close_matches(brief(wrong).casefold(), spelt, n=1):
        return f"Did you mean {quote(spelt[nearest[0]])}?"
    return f"Choose from {some(listed)}." if listed else "There is none to choose from."
