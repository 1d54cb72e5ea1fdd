"""Opening an Excel workbook within the limits, and choosing its sheet."""

import difflib
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from gradgap._check.readers.tables import cells, limits
from gradgap._errors import GradgapError, describe
from gradgap._files import streams

_LAST_ROW = 1_048_576
_MOST_LISTED = 10


@contextmanager
def opened(path: Path, *, formulas: bool = False) -> Iterator[Any]:
    """The workbook. Any error in reading it becomes ours."""
    import openpyxl  # slow to import

    try:
        # A file object, because openpyxl judges a path by its extension.
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles and extensions
            _check_size(path, zipfile.ZipFile(file))
            book = openpyxl.load_workbook(
                file, read_only=True, data_only=not formulas, keep_links=False
            )
            with closing(book):
                yield book
    except (GradgapError, MemoryError):
        raise
    except Exception as error:  # openpyxl raises whatever damaged XML happens to cause
        raise streams.damaged(path, f"cannot be read as a workbook ({describe(error)})") from None


def rows(path: Path, sheet: Any) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Each row that has cells, with its number."""
    sheet.reset_dimensions()  # many programs store wrong ones
    count = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        if number > _LAST_ROW:
            raise limits.exceeded(path, _LAST_ROW, "rows in a sheet", "Save the data as CSV.")
        if (count := count + len(row)) > limits.MAX_WORKBOOK_CELLS:
            raise too_many_cells(path)
        if row:
            yield number, row


def too_many_cells(path: Path) -> GradgapError:
    fix = "Empty cells to the left of a used one count too. Save the data as CSV or Parquet."
    return limits.exceeded(path, limits.MAX_WORKBOOK_CELLS, "cells in a sheet", fix)


def choose(path: Path, book: Any, asked: str | None) -> tuple[Any, list[str]]:
    """The sheet with the data, and a note if there was a choice."""
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if asked is not None:
        title = _match(path, asked, list(sheets))
        notes = [f"--sheet {streams.excerpt(asked)} matches {streams.excerpt(title)}."]
        return sheets[title], notes * (title != asked)
    ranks = {title: _rank(path, sheet) for title, sheet in sheets.items()}
    if not any(rank[0] for rank in ranks.values()):
        return book.worksheets[0], []
    best = [title for title, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) > 1:
        raise GradgapError(
            f"{path} has several sheets that look like data: {_listed(best)}. "
            "Choose one with --sheet."
        )
    others = [title for title, rank in ranks.items() if rank[0] and title != best[0]]
    note = f"Read the sheet {_listed(best)}, not {_listed(others)}. --sheet chooses another."
    return sheets[best[0]], [note] * bool(others)


def _rank(path: Path, sheet: Any) -> tuple[bool, bool, bool]:
    """Whether it has any values, has a table of them, and is shown."""
    filled = (sum(cell.value is not None for cell in row) for _, row in rows(path, sheet))
    counts = list(islice(filter(None, filled), 200))
    return bool(counts), sum(count > 1 for count in counts) > 1, sheet.sheet_state == "visible"


def _match(path: Path, asked: str, titles: list[str]) -> str:
    if asked in titles:
        return asked
    wanted, folded = cells.tidy(asked).casefold(), {t: cells.tidy(t).casefold() for t in titles}
    for found in (
        [title for title in titles if folded[title] == wanted],
        [title for title in titles if folded[title].startswith(wanted)],
        [title for number, title in enumerate(titles, 1) if str(number) == wanted],
    ):
        if len(found) == 1:
            return found[0]
    near = "".join(f" Did you mean {t!r}?" for t in difflib.get_close_matches(asked, titles, 1))
    raise GradgapError(
        f"--sheet {streams.excerpt(asked)} does not name one sheet of {path}, "
        f"which has {_listed(titles)}.{near}"
    )


def _listed(titles: list[str]) -> str:
    more = f" and {len(titles) - _MOST_LISTED} more" * (len(titles) > _MOST_LISTED)
    return ", ".join(map(streams.excerpt, titles[:_MOST_LISTED])) + more


def _check_size(path: Path, archive: zipfile.ZipFile) -> None:
    """By the archive's index. Python never unzips more of a member than the index declares."""
    size = sum(member.file_size for member in archive.infolist())
    fix = "Save the data as CSV or Parquet."
    if size > limits.MAX_WORKBOOK_BYTES:
        raise limits.exceeded(path, limits.MAX_WORKBOOK_BYTES, "bytes once unzipped", fix)
    if size > max(limits.MAX_RECORD, limits.MAX_WORKBOOK_RATIO * path.stat().st_size):
        raise limits.exceeded(path, limits.MAX_WORKBOOK_RATIO, "times its size once unzipped", fix)
