"""The work of ``gradgap show`` and ``gradgap report``, which open stored runs and diagnoses."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradgap._errors import GradgapError
from gradgap._files.output import PAGE, fresh_folder, require_free, write_whole
from gradgap._report.card import Card
from gradgap._report.text import printable
from gradgap._results.diagnosis import Diagnosis
from gradgap._runs import Run, load, subject
from gradgap._runs.stored_check import StoredCheck, stored_check


@dataclass(frozen=True)
class OpenedRun:
    """A stored run, with the finding of ``gradgap check`` if that command made it."""

    folder: Path
    run: Run
    check: StoredCheck | None
    notes: tuple[str, ...] = ()
    """Why a stored finding is left out. The run opens all the same."""

    def to_dict(self) -> dict[str, Any]:
        summary = self.run.to_dict()
        summary["notes"] = [*self.notes, *summary["notes"]]
        if self.check is None:
            return summary
        return self.check.finding.to_dict() | summary

    def __str__(self) -> str:
        if self.check is not None:
            return f"{self.check.finding.card().text()}\n\n{self.run}"
        if self.notes:
            return f"{Card(remarks=self.notes).text()}\n\n{self.run}"
        return str(self.run)


@dataclass(frozen=True)
class Report:
    """The page that ``gradgap report`` wrote, and the runs on it."""

    folders: tuple[Path, ...]
    runs: tuple[OpenedRun | Diagnosis, ...]
    page: Path

    def to_dict(self) -> dict[str, Any]:
        pairs = zip(self.folders, self.runs, strict=True)
        runs = [{"folder": str(folder), **opened.to_dict()} for folder, opened in pairs]
        return {"runs": runs, "page": str(self.page)}

    def __str__(self) -> str:
        return f"Wrote {printable(str(self.page))}"


def open_stored(folder: Path) -> OpenedRun | Diagnosis:
    """Load a diagnosis, or a run and any finding beside it. A damaged finding becomes a note."""
    run = load(folder)
    if isinstance(run, Diagnosis):
        return run
    try:
        return OpenedRun(folder, run, stored_check(run))
    except GradgapError as error:
        return OpenedRun(folder, run, None, notes=(str(error),))


def write_report(folders: Sequence[Path], out: Path | None, *, overwrite: bool) -> Report:
    """Write the page into the folder ``out``, or to ``out`` itself if that names an HTML file."""
    runs = tuple(open_stored(folder) for folder in folders)
    file = None
    if out is not None:
        file = out if out.suffix.lower() in (".html", ".htm") else out / PAGE
        if not overwrite:
            require_free(file, "Pass --overwrite to replace it, or another --out.")

    text = _page(folders, runs)
    if file is None:  # only now, so that a failure leaves no empty folder
        file = fresh_folder("gradgap-report") / PAGE
    write_whole(file, text)
    return Report(tuple(folders), runs, file)


def _page(folders: Sequence[Path], stored: Sequence[OpenedRun | Diagnosis]) -> str:
    # The pages are imported late, so that gradgap show does not wait for Matplotlib.
    from gradgap._report.diagnosis_page import diagnosis_page

    for folder, opened in zip(folders, stored, strict=True):
        if isinstance(opened, Diagnosis) and len(stored) == 1:
            return diagnosis_page(opened, folder.resolve().name)
        if isinstance(opened, Diagnosis):
            raise GradgapError(
                f"{folder} holds a diagnosis, and only runs can be compared. Pass it alone."
            )
    return _page_of_runs([opened for opened in stored if isinstance(opened, OpenedRun)])


def _page_of_runs(runs: Sequence[OpenedRun]) -> str:
    from gradgap._report.page import CommandDetails, check_extra, page

    subjects = [subject(opened.run) for opened in runs]
    names = {each.name for each in subjects}
    if len(names) < len(subjects):  # folders of one name are told apart by their paths
        subjects = [subject(opened.run, str(opened.folder)) for opened in runs]

    extras = []
    for opened in runs:
        if opened.check is None:
            extras.append(CommandDetails(about=" ".join(opened.notes)))
        else:
            finding = opened.check.finding
            about = f"The finding of gradgap check: {finding.headline}. {finding.reason}"
            extras.append(check_extra(finding, opened.check.errors, about))
    return page(subjects, extras)
