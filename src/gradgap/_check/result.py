"""The result of ``gradgap check``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradgap._files.output import PAGE
from gradgap._report.check import blind_spot_failure, check_html, check_notes, check_text
from gradgap._report.finding import Finding
from gradgap._report.grid import Grid
from gradgap._report.run import Subject
from gradgap._results.check import CheckPlan, CheckTraining
from gradgap._results.strict_json import encode
from gradgap._runs import Run, subject


@dataclass(frozen=True, eq=False)
class CheckResult:
    """All that a check found. If it had too few rows to train, it has no training and no run."""

    plan: CheckPlan
    finding: Finding
    folder: Path
    training: CheckTraining | None = None
    run: Run | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the result for strict JSON, with the same keys whether or not it trained."""
        notes = list(check_notes(self.plan, self.training, self._subject()))
        if self.training is not None and isinstance(self.training.blind_spot, str):
            notes.append(blind_spot_failure(self.training.blind_spot))
        run_folder = None
        if self.run is not None:
            run_folder = str(self.folder)
        return {
            **self.finding.to_dict(),
            **_run_dict(self.run),
            **_training_dict(self.training),
            **self.plan.to_dict(),
            "notes": notes,
            "run": run_folder,
            "page": str(self.folder / PAGE),
        }

    def html(self, grid: Grid | None) -> str:
        """Return the page, which shows the combinations of the factors if ``grid`` is given."""
        return check_html(self.plan, self.finding, self.training, self._subject(), grid)

    def __str__(self) -> str:
        page = self.folder / PAGE
        return check_text(self.plan, self.finding, self.training, self._subject(), page)

    def _subject(self) -> Subject | None:
        if self.run is None:
            return None
        return subject(self.run)


def _run_dict(run: Run | None) -> dict[str, Any]:
    without_run: dict[str, Any] = {
        "verdict": None,
        "p_value": None,
        "fired": None,
        "cosine": None,
        "control_cosine": None,
        "layers": {},
        "groups": {},
        "sources": {},
    }
    if run is None:
        return without_run
    values = run.to_dict()
    return {key: values[key] for key in without_run}


def _training_dict(training: CheckTraining | None) -> dict[str, Any]:
    if training is None:
        return {"blind_spot": None, "scores": [], "training": None}
    blind_spot = None
    if not isinstance(training.blind_spot, str):
        blind_spot = training.blind_spot.to_dict()
    return {
        "blind_spot": blind_spot,
        "scores": encode(training.errors),
        "training": {
            "model": training.model,
            "steps": training.steps,
            "repeats": training.repeats,
            "added_rows": training.added_rows,
            "scored_rows": training.scored_rows,
        },
    }
