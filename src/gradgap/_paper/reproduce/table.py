"""Columns of text, each as wide as its widest cell."""

from collections.abc import Container, Sequence


def table(rows: Sequence[Sequence[str]], *, right: Container[int] = ()) -> str:
    """``right`` holds the places of the columns to align on the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if place in right else cell.ljust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )
