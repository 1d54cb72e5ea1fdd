"""Making a user's text, such as the name of a group or a file, safe to print."""

import re

from rich.cells import cell_len

# Control characters, line separators, marks that reorder text, and the lone surrogates of
# undecodable file names.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_ELLIPSIS = "..."
_LONGEST_QUOTED_NAME = 48


def printable(text: str) -> str:
    """Replace the characters that a terminal would obey, or fail on, with escape sequences."""
    return _UNPRINTABLE.sub(_escape_sequence, text)


def shortened(name: str, columns: int) -> str:
    """Return the name, printable and at most ``columns`` wide in a terminal.

    A longer name loses its middle, since names often differ only at one end.
    """
    name = printable(name)
    # Combining characters take no column, so the length needs a limit of its own.
    if cell_len(name) <= columns and len(name) <= 2 * columns:
        return name
    half = (columns - len(_ELLIPSIS)) // 2
    start = name[:half]
    while cell_len(start) > half:
        start = start[:-1]
    end = name[len(name) - half :]
    while cell_len(end) > half:
        end = end[1:]
    return start + _ELLIPSIS + end


def quoted(name: str) -> str:
    """Return the name in quotes, short enough to stand in a sentence."""
    return f'"{shortened(name, _LONGEST_QUOTED_NAME)}"'


def _escape_sequence(character: re.Match[str]) -> str:
    return ascii(character[0]).strip("'")
