"""Paragraphs and tables as plain text, laid out by Rich.

The text has no colours, and is the same in every terminal, notebook and log file. Whatever is
passed in reaches Rich as ``Text``, so it is never read as markup or as an emoji code.
"""

import io
import random
from collections.abc import Container, Sequence
from typing import TextIO

from gradgap._report.text import printable

# Importing Rich draws a number from Python's global generator, which the user's run may rely on.
_generator_state = random.getstate()
try:
    from rich.console import Console
    from rich.progress_bar import ProgressBar
    from rich.table import Column, Table
    from rich.text import Text
finally:
    random.setstate(_generator_state)

WIDTH = 96
"""The columns that a paragraph fills."""

COLUMN_GAP = 2

_UNLIMITED_WIDTH = 1_000_000
_BAR_WIDTH = 20


def wrapped(text: str, width: int = WIDTH) -> list[str]:
    """Break a paragraph into lines. A longer word stays whole, so that a path can be copied."""
    if not text:
        return []
    lines = Text(printable(text), overflow="ignore").wrap(_plain_console(), width)
    return [line.plain.rstrip() for line in lines]


def plain_table(
    rows: Sequence[Sequence[str]], *, right: Container[int] = (), indent: int = 0
) -> str:
    """Lay out a table with a line per row, and each column as wide as its widest cell.

    Args:
        rows: the cells, headings included. All rows have the same length.
        right: the indices of the columns to align on the right.
        indent: the spaces before each line.
    """
    if not rows:
        return ""
    columns = [Column(no_wrap=True) for _ in rows[0]]
    for index, column in enumerate(columns):
        if index in right:
            column.justify = "right"
    table = Table.grid(*columns, padding=(0, COLUMN_GAP, 0, 0))
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))

    console = _plain_console()
    with console.capture() as capture:
        console.print(table)
    lines = capture.get().removesuffix("\n").split("\n")
    return "\n".join((" " * indent + line).rstrip() for line in lines)


def progress_line(stream: TextIO, title: str, share: float, status: str) -> str:
    """Return one line with a progress bar, that fills the width of the terminal of ``stream``."""
    console = Console(file=stream, color_system=None, force_jupyter=False)
    bar = ProgressBar(total=1, completed=share, width=_BAR_WIDTH)
    drawn = "".join(segment.text for segment in console.render(bar))
    line = Text(f"{printable(title)} [{drawn:<{_BAR_WIDTH}}] {status}")
    # A line that reached the last column would wrap, and could then not be drawn over.
    line.truncate(console.width - 1, overflow="crop", pad=True)
    return line.plain


def _plain_console() -> Console:
    """A console that writes to memory, and takes no setting from the environment."""
    return Console(
        file=io.StringIO(),
        width=_UNLIMITED_WIDTH,
        height=1,
        color_system=None,
        force_terminal=False,
        force_jupyter=False,
        legacy_windows=False,
    )
