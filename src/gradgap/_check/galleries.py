"""The rows of the user's data that a check's page shows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gradgap._check.models.data import FeatureData
from gradgap._check.problem import Problem
from gradgap._check.readers.tables import Indices
from gradgap._report.diagnosis import SUSPECTS_TITLE, typical_title
from gradgap._report.result_page import Gallery, ShownRow
from gradgap._report.summary import WHERE, WHY
from gradgap._report.thumbnail import thumbnail
from gradgap._results.check import Shift

if TYPE_CHECKING:
    from gradgap._check.examining import Examination

_MOST_COLUMNS = 12
_LONGEST_CELL = 300


def galleries(
    problem: Problem, found: "Examination", shifts: Sequence[Shift]
) -> tuple[Gallery, ...]:
    """Show each slice's typical rows, or else the hardest rows, and then the suspects."""
    lists = [
        (WHERE, typical_title(own.description), rows)
        for own, rows in zip(found.training.slices, found.typical, strict=True)
    ]
    if not lists:
        lists.append((WHY, "Held-out rows that the model gets most wrong", found.hardest))
    lists.append((WHY, SUSPECTS_TITLE, found.suspects))

    if isinstance(problem.data, FeatureData) and problem.data.images:
        return tuple(Gallery(q, title, _images(problem, rows)) for q, title, rows in lists)
    named = [problem.task.target, *(shift.column for shift in shifts), *problem.task.features]
    columns = tuple(dict.fromkeys(named))[:_MOST_COLUMNS]
    cells = [problem.user_data.fields.texts(name) for name in columns]

    def lines(rows: Indices) -> tuple[ShownRow, ...]:
        return tuple(
            ShownRow(
                _name(problem, row), cells=tuple((c[row] or "")[:_LONGEST_CELL] for c in cells)
            )
            for row in rows
        )

    return tuple(Gallery(question, title, lines(rows), columns) for question, title, rows in lists)


def _images(problem: Problem, rows: Indices) -> tuple[ShownRow, ...]:
    assert isinstance(problem.data, FeatureData)
    labels = problem.user_data.fields.texts(problem.task.target)
    pixels = problem.data.images[0]
    return tuple(
        ShownRow(_name(problem, row), labels[row] or "", image=thumbnail(pixels[row]))
        for row in rows
    )


def _name(problem: Problem, row: int) -> str:
    """Return "line 12", or an image's path."""
    tables = problem.user_data.tables
    table = problem.user_data.fields.table_of(row)
    return table.place(int(row if table is tables[0] else row - len(tables[0])))
