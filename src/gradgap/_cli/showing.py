"""``gradgap show``: a stored run, led by its finding if ``gradgap check`` made it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradgap._errors import GradgapError
from gradgap._report.card import Card
from gradgap._runs import Run, load
from gradgap._runs.stored_check import StoredCheck, stored_check


@dataclass(frozen=True)
class Shown:
    run: Run
    check: StoredCheck | None
    notes: tuple[str, ...] = ()
    """Why a stored finding is left out. The run opens all the same."""

    def to_dict(self) -> dict[str, Any]:
        finding, run = self.check.finding.to_dict() if self.check else {}, self.run.to_dict()
        return finding | run | {"notes": [*self.notes, *run["notes"]]}

    def __str__(self) -> str:
        lead = self.check.finding.card() if self.check else Card("", (), self.notes)
        return f"{lead.text()}\n\n{self.run}" if self.check or self.notes else str(self.run)


def show(path: Path) -> Shown:
    run = load(path)
    try:
        return Shown(run, stored_check(run))
    except GradgapError as error:
        return Shown(run, None, (str(error),))
