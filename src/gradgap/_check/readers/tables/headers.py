"""Where the header of a sheet or a delimited file is, and what stands around it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from gradgap._check.readers.tables.likeness import Likeness
from gradgap._check.readers.tables.table import ReadOptions
from gradgap._check.readers.tables.text import FENCE
from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt

_MOST_ABOVE = 100


@dataclass(frozen=True)
class Row:
    number: int
    cells: tuple[str, ...]
    is_spaced: bool = False
    """A space follows every separator, as in prose."""

    @property
    def quoted(self) -> str:
        return excerpt(", ".join(filter(None, self.cells)))


@dataclass(frozen=True)
class Heading:
    names: tuple[str, ...] | None
    """As the file gives them: some may be empty or repeated."""
    numbers: tuple[int, ...]
    """Of the header's rows."""
    first: int
    """The number of the first row of data."""
    notes: tuple[str, ...]
    is_pairs: bool = False

    def form(self, unit: str) -> str:
        return f"header on {unit} {self.numbers[0]}" if self.numbers else "no header"


def usual_width(widths: Sequence[int]) -> int:
    """The commonest number of cells, where titles do not count."""
    return max(Counter(w for w in widths if w > 1).items(), key=lambda p: p[::-1], default=(1,))[0]


def find(path: Path, rows: Sequence[Row], options: ReadOptions, unit: str) -> Heading:
    """From the first rows that are not empty. ``unit`` is "line" or "row"."""
    if not rows:
        raise GradgapError(f"{path} holds no rows. Export the data again.")
    has_header = False if options.header is None and options.columns is not None else options.header
    start = _count_above(rows, has_header)
    notes = [_skipped(rows[:start], unit)] if start else []
    head, *below = rows[start:]
    if has_header is False:
        return Heading(None, (), head.number, tuple(notes), _compare(rows, start).is_pair())
    names = head.cells
    if _lacks_index_name(head, below):
        names = ("", *names)
        notes.append("The header is one cell short, so the first column is read as row names.")
    elif has_header is None:
        likeness = _compare(rows, start)
        if likeness.is_pair():
            notes.append(
                f"{unit.capitalize()} {head.number} is a pair of sequences like the others, so "
                "the file is read without a header. If it names the columns, pass --header."
            )
            return Heading(None, (), head.number, tuple(notes), is_pairs=True)
        if likeness.is_data():
            raise GradgapError(
                f"{path} seems to have no header: {unit} {head.number} ({head.quoted}) is like "
                "the data below it. Name the columns with --columns a,b,c, or pass --no-header "
                "to number them. If these are their names, pass --header."
            )
    if not below or (len(below) == 1 and FENCE.fullmatch(below[0].cells[0])):
        raise GradgapError(
            f"{path} has a header ({head.quoted}) but no rows. Export the data again, or pass "
            "--no-header if this is its only row."
        )
    second = below[0]
    likeness = _compare(rows, start + 1)
    if len(second.cells) == len(names) and likeness.is_second_header():
        notes.append(
            f"{unit.capitalize()} {second.number} ({second.quoted}) is read as units or a "
            "second row of the header, not as data."
        )
        numbers = (head.number, second.number)
        return Heading(_joined(names, second.cells), numbers, below[1].number, tuple(notes))
    if likeness.is_names():
        notes.append(
            f"{unit.capitalize()} {second.number} ({second.quoted}) has words where the rows below "
            "have numbers. It is read as data. If the header has two rows, delete one."
        )
    return Heading(names, (head.number,), second.number, tuple(notes))


def _compare(rows: Sequence[Row], index: int) -> Likeness:
    return Likeness(rows[index].cells, [row.cells for row in rows[index + 1 :]])


def _count_above(rows: Sequence[Row], has_header: bool | None) -> int:
    """How many rows are titles, comments or export details."""
    width = usual_width([len(row.cells) for row in rows])
    body = [row.cells for row in rows[len(rows) // 2 :] if len(row.cells) == width]
    used = [i for i, column in enumerate(zip(*body, strict=True)) if any(column)]
    named = used[1:] or used  # a row index has no name

    def is_full(row: Row) -> bool:
        if not used or len(row.cells) <= used[-1] or FENCE.fullmatch(row.cells[0]):
            return False
        # A title's commas can make it as wide as the table. Comments come before the header.
        return all(row.cells[i] for i in named) and not row.cells[0].startswith("# ")

    full = next((i for i, row in enumerate(rows[:_MOST_ABOVE]) if is_full(row)), 0)
    likeness = _compare(rows, full)
    may_be_header = has_header is not False and full + 1 < len(rows) and not likeness.is_data()
    is_header = may_be_header and likeness.is_names()
    is_set_off = _is_set_off(rows, full)

    def is_aside(index: int) -> bool:
        cells = rows[index].cells
        filled = sum(map(bool, cells))
        if FENCE.fullmatch(cells[0]) or len(cells) == 1 < width:
            return True
        if cells[0].startswith("#") and (filled == 1 or len(cells) != width):
            return True
        if filled == 1 and _is_set_off(rows, index + 1):
            return True
        if filled == 1 and has_header is None and len(used) > 2 and any(cells[: used[0] + 1]):
            return True
        # Directly above words, a row of names is R's header, or a header that lacks a name.
        if index + 1 == full and not (is_header or is_set_off or rows[index].is_spaced):
            return may_be_header and (filled == 1 or cells[0].startswith("# "))
        is_minor = filled == 1 or len(cells) < width or cells[0].startswith("# ")
        return is_header or (may_be_header and (is_set_off or is_minor))

    start = next((i for i in range(full) if not is_aside(i)), full)
    if start == full and has_header is not False:
        start += _count_wide_titles(rows[start:])
    return start


def _count_wide_titles(rows: Sequence[Row]) -> int:
    """Titles and details that are as wide as the table show by how they differ from its header."""
    for index, (above, row) in enumerate(pairwise(rows[: min(len(rows) - 1, 20)]), 1):
        is_title = above.is_spaced != rows[-1].is_spaced or above.cells[0].endswith(":")
        if not is_title and Likeness(above.cells, [rows[-1].cells]).is_data():
            break
        is_prose = above.is_spaced and not row.is_spaced
        is_detail = above.cells[0].endswith(":") and not row.cells[0].endswith(":")
        if is_prose or is_detail or _is_set_off(rows, index):
            likeness = _compare(rows, index)
            is_named = all(any(map(str.isalpha, cell)) for cell in row.cells)
            is_unlike = likeness.is_names() or bool(likeness.strangers())
            is_header = is_unlike or (is_prose and _is_set_off(rows, index))
            return index * (is_named and is_header and not likeness.recurring())
    return 0


def _is_set_off(rows: Sequence[Row], index: int) -> bool:
    """An empty row is above this one, but not below it as well."""
    steps = [b.number - a.number for a, b in pairwise(rows[max(index - 1, 0) : index + 2])]
    return len(steps) == 2 and steps[0] > 1 == steps[1]


def _lacks_index_name(head: Row, below: Sequence[Row]) -> bool:
    """R's write.table gives the column of row names no cell in the header."""
    if not below or any(len(row.cells) != len(head.cells) + 1 for row in below):
        return False
    is_index = len({row.cells[0] for row in below}) == len(below)
    return is_index and any(row.cells[-1] for row in below)


def _joined(upper: Sequence[str], lower: Sequence[str]) -> tuple[str, ...]:
    """Names from two rows. The lower one counts only where the upper does not tell them apart."""
    spread = list(upper)
    for i in range(1, len(spread)):
        if not spread[i] and lower[i] and lower[i - 1]:  # a merged cell
            spread[i] = spread[i - 1]
    counts = Counter(spread)
    return tuple(
        top if top and counts[top] == 1 else f"{top} {bottom}".strip()
        for top, bottom in zip(spread, lower, strict=True)
    )


def _skipped(rows: Sequence[Row], unit: str) -> str:
    first, last = rows[0].number, rows[-1].number
    where = f"{unit} {first}" if first == last else f"{unit}s {first} to {last}"
    return f"Skipped {where}, above the table: {rows[0].quoted}."
