"""The work of ``gradgap show`` and ``gradgap report``, which open stored results."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradgap._cli.gate import Gate, Limit, judge_check, judge_diagnosis, judge_run
from gradgap._errors import GradgapError
from gradgap._files.output import PAGE, fresh_folder, require_free, write_whole
from gradgap._report.card import Card
from gradgap._report.diagnosis import diagnosis_page
from gradgap._report.finding import Finding
from gradgap._report.result_page import ResultPage
from gradgap._report.text import printable
from gradgap._results.diagnosis import Diagnosis
from gradgap._runs import Run, load, origin, stored_check, subject
from gradgap._runs.stored_check import StoredCheck


@dataclass(frozen=True)
class OpenedRun:
    """A stored run, with the result of ``gradgap check`` if that command made it."""

    folder: Path
    run: Run
    check: StoredCheck | Finding | None
    """A check of format version 1 has stored only its finding."""
    notes: tuple[str, ...] = ()
    """Why a stored finding is left out. The run opens all the same."""

    def to_dict(self) -> dict[str, Any]:
        summary = self.run.to_dict()
        summary["notes"] = [*self.notes, *summary["notes"]]
        if self.check is None:
            return summary
        return summary | self.check.to_dict()

    def details(self) -> str:
        if isinstance(self.check, StoredCheck):
            return self.check.details()
        return self._after_finding(self.run.details())

    def __str__(self) -> str:
        if isinstance(self.check, StoredCheck):
            return str(self.check)
        return self._after_finding(str(self.run))

    def _after_finding(self, text: str) -> str:
        if isinstance(self.check, Finding):
            return f"{self.check.card().text()}\n\n{text}"
        if self.notes:
            return f"{Card(remarks=self.notes).text()}\n\n{text}"
        return text


Opened = OpenedRun | Diagnosis | StoredCheck
"""A check stands alone if it has no run: with ``--each``, or if it trained nothing."""


@dataclass(frozen=True)
class Shown:
    """What ``gradgap show`` prints: a result, and the gate's decision if there is a limit."""

    opened: Opened
    details: bool
    gate: Gate | None

    def to_dict(self) -> dict[str, Any]:
        if self.gate is None:
            return self.opened.to_dict()
        return self.opened.to_dict() | {"gate": self.gate.to_dict()}

    def __str__(self) -> str:
        text = self.opened.details() if self.details else str(self.opened)
        if self.gate is None:
            return text
        return f"{text}\n\n{self.gate}"


@dataclass(frozen=True)
class Report:
    """The page that ``gradgap report`` wrote, and the runs on it."""

    folders: tuple[Path, ...]
    runs: tuple[Opened, ...]
    page: Path

    def to_dict(self) -> dict[str, Any]:
        pairs = zip(self.folders, self.runs, strict=True)
        runs = [{"folder": str(folder), **opened.to_dict()} for folder, opened in pairs]
        return {"runs": runs, "page": str(self.page)}

    def __str__(self) -> str:
        return f"Wrote {printable(str(self.page))}"


def open_stored(folder: Path) -> Opened:
    """Load what a folder holds. Beside a run, a damaged check becomes a note."""
    try:
        run = load(folder)
    except GradgapError:
        check = stored_check.read(folder, None)
        if isinstance(check, StoredCheck) and check.values.get("run") is None:
            return check
        raise
    if isinstance(run, Diagnosis):
        return run
    own_folder = folder if folder.is_dir() else origin(run)[0] or folder
    try:
        return OpenedRun(folder, run, stored_check.read(own_folder, run))
    except GradgapError as error:
        return OpenedRun(folder, run, None, notes=(str(error),))


def show_stored(folder: Path, *, details: bool, max_drop: str | None) -> Shown:
    """Open a result, and judge it if ``max_drop`` is given."""
    if max_drop is None:
        return Shown(open_stored(folder), details, None)
    limit = Limit.parse(max_drop)
    opened = open_stored(folder)
    if isinstance(opened, Diagnosis):
        return Shown(opened, details, judge_diagnosis(opened, limit))
    if isinstance(opened, StoredCheck):
        return Shown(opened, details, judge_check(opened, None, limit))
    if isinstance(opened.check, StoredCheck):
        return Shown(opened, details, judge_check(opened.check, opened.run, limit))
    return Shown(opened, details, judge_run(opened.run, limit))


def write_report(
    folders: Sequence[Path], out: Path | None, *, overwrite: bool, rows: bool
) -> Report:
    """Write the page into the folder ``out``, or to ``out`` itself if that names an HTML file."""
    runs = tuple(open_stored(folder) for folder in folders)
    file = None
    if out is not None:
        file = out if out.suffix.lower() in (".html", ".htm") else out / PAGE
        if not overwrite:
            require_free(file, "Pass --overwrite to replace it, or another --out.")

    text = _page(folders, runs, rows)
    if file is None:  # only now, so that a failure leaves no empty folder
        file = fresh_folder("gradgap-report") / PAGE
    write_whole(file, text)
    return Report(tuple(folders), runs, file)


def _page(folders: Sequence[Path], stored: Sequence[Opened], rows: bool) -> str:
    if len(stored) == 1 and (page := _own_page(folders[0], stored[0])):
        return (page if rows else page.without_rows()).html()
    runs = []
    for folder, opened in zip(folders, stored, strict=True):
        if not isinstance(opened, OpenedRun):
            raise GradgapError(
                f"{folder} holds no run, and only runs can be compared. Pass it alone."
            )
        runs.append(opened)
    return _page_of_runs(runs)


def _own_page(folder: Path, opened: Opened) -> ResultPage | None:
    """Return the page that ``diagnose`` or ``check`` made."""
    if isinstance(opened, Diagnosis):
        return diagnosis_page(
            opened, (opened.page.parent if opened.page else folder).resolve().name
        )
    check = opened.check if isinstance(opened, OpenedRun) else opened
    return check.contents if isinstance(check, StoredCheck) else None


def _page_of_runs(runs: Sequence[OpenedRun]) -> str:
    from gradgap._report.page import page  # it imports Matplotlib

    subjects = [subject(opened.run) for opened in runs]
    names = {each.name for each in subjects}
    if len(names) < len(subjects):  # folders of one name are told apart by their paths
        subjects = [subject(opened.run, str(opened.folder)) for opened in runs]

    about = []
    for opened in runs:
        if isinstance(opened.check, StoredCheck):
            about.append(f"The finding of gradgap check: {opened.check.contents.summary.headline}")
        elif isinstance(opened.check, Finding):
            lead = f"The finding of gradgap check: {opened.check.headline}."
            about.append(f"{lead} {opened.check.reason} {opened.check.advice}")
        else:
            about.append(" ".join(opened.notes))
    return page(subjects, about)
