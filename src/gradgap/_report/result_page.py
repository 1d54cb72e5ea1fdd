"""All that is shown of a diagnosis or a check: its summary, its rows, its figures and its details.

It holds only words and numbers, so a check stores it, and ``show`` and ``report`` draw it again.
"""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gradgap._report.card import Card, Row
from gradgap._report.grid import Grid
from gradgap._report.summary import Summary
from gradgap._results import Estimate
from gradgap._results.diagnosis import LossPath


@dataclass(frozen=True)
class ShownRow:
    """One row of the user's data. It has a text or an image, or else cells."""

    name: str
    """What the user knows it by, such as "row 17" or "line 18"."""
    label: str = ""
    text: str = ""
    image: str = ""
    """A PNG in base 64."""
    cells: Row = ()


@dataclass(frozen=True)
class Gallery:
    """Rows to look at, below the answer to ``question``."""

    question: str
    title: str
    rows: tuple[ShownRow, ...]
    columns: Row = ()
    """The names of the rows' cells, if they are lines of a table."""


@dataclass(frozen=True)
class Gain:
    """What one remedy does on the held-out rows and on the control."""

    label: str
    held_out: Estimate
    control: Estimate
    held_out_text: str
    control_text: str


@dataclass(frozen=True)
class ResultPage:
    """The contents of the page.

    Attributes:
        gains: the remedies, the best first.
        paths: the losses of the two twins, for the paper's Figure 1.
        details: what folds away, by its title.
        grid: the rows in each combination of a check's factors.
    """

    name: str
    summary: Summary
    galleries: tuple[Gallery, ...] = ()
    gains: tuple[Gain, ...] = ()
    paths: Mapping[str, LossPath] = field(default_factory=dict)
    details: Mapping[str, Card] = field(default_factory=dict)
    grid: Grid | None = None

    def details_text(self) -> str:
        """Return the long form for a terminal."""
        parts = [self.summary.card().text()]
        parts += [f"{title.upper()}\n{card.text()}" for title, card in self.details.items()]
        return "\n\n".join(parts)

    def without_rows(self) -> "ResultPage":
        """Return the same, with only the number of each of the user's rows."""
        galleries = [
            replace(gallery, rows=tuple(ShownRow(row.name) for row in gallery.rows), columns=())
            for gallery in self.galleries
        ]
        return replace(self, galleries=tuple(galleries))

    def html(self) -> str:
        """Return one HTML file that needs nothing else: no script and no network."""
        # These import Matplotlib and Jinja, which printing a result does not wait for.
        from gradgap._report.page import render
        from gradgap._report.twin_paths import paths_svg

        paths = None
        if len(self.paths) > 1:
            paths = base64.b64encode(paths_svg(self.paths)).decode()
        rows = [row for gallery in self.galleries for row in gallery.rows]
        return render(
            "result.html",
            page=self,
            holds_rows=any(row != ShownRow(row.name) for row in rows),
            paths=paths,
            place=_Axis(self.gains).place,
        )


class _Axis:
    """The scale that the remedies' intervals share. It takes in 0."""

    def __init__(self, gains: tuple[Gain, ...]) -> None:
        ends = [0.0]
        for gain in gains:
            ends += [gain.held_out.low, gain.held_out.high, gain.control.low, gain.control.high]
        self._low = min(ends)
        self._width = max(ends) - self._low or 1.0

    def place(self, value: float) -> str:
        """Return a position in percent, with a margin on both sides."""
        return f"{2 + 96 * (value - self._low) / self._width:.2f}%"
