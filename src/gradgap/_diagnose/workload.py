"""Counts the work of a diagnosis, for its progress display."""

from collections.abc import Callable
from typing import TypeVar

from gradgap._session import Session

_Result = TypeVar("_Result")

Show = Callable[[str, float], None]
"""Takes the present activity, and the share of all work that is done."""

TRAINING_COST = 3.0
"""What training on a row takes, where a forward pass over it takes 1."""


class Workload:
    """Runs the pieces of a diagnosis, and tells ``show(activity, share)`` how far it is."""

    def __init__(self, session: Session, show: Show) -> None:
        self._session = session
        self._show = show
        self.planned = 0.0
        """The forward passes over one row that all pieces together are expected to take."""
        self.row_cost = 1.0
        """What each row that is run from now on counts as."""
        self._done = 0.0

    def run(self, activity: str, work: Callable[[], _Result]) -> _Result:
        """Return ``work()``, which starts again with smaller batches if memory runs out."""
        rows_before = 0

        def advance(rows: int, _: int) -> None:
            nonlocal rows_before
            self._done += max(rows - rows_before, 0) * self.row_cost
            rows_before = rows
            self._show(activity, min(self._done / self.planned, 0.99) if self.planned else 0.0)

        self.row_cost = 1.0
        return self._session.attempt(work, step=0, on_progress=advance)
