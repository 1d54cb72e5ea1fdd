"""``gradgap report``: stored runs → one page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradgap._cli.showing import Shown, show
from gradgap._files.output import PAGE, fresh_folder, require_free, write_whole
from gradgap._report.page import Extra, check_extra, page
from gradgap._report.text import printable
from gradgap._runs import subject


@dataclass(frozen=True)
class Report:
    runs: tuple[tuple[Path, Shown], ...]
    page: Path

    def to_dict(self) -> dict[str, Any]:
        runs = [{"folder": str(folder)} | run.to_dict() for folder, run in self.runs]
        return {"runs": runs, "page": str(self.page)}

    def __str__(self) -> str:
        return f"Wrote {printable(str(self.page))}"


def report(paths: Sequence[Path], out: Path | None, *, overwrite: bool) -> Report:
    """Write the page into the folder ``out``, or to ``out`` itself if that names an HTML file."""
    runs = [show(path) for path in paths]
    target = None
    if out is not None:
        target = out if out.suffix.lower() in (".html", ".htm") else out / PAGE
        if not overwrite:
            require_free(target, "Pass --overwrite to replace it, or another --out.")

    subjects = [subject(each.run) for each in runs]
    if len({each.name for each in subjects}) < len(subjects):
        subjects = [subject(each.run, str(path)) for each, path in zip(runs, paths, strict=True)]
    text = page(subjects, [_extra(each) for each in runs])
    target = target or fresh_folder("gradgap-report") / PAGE
    write_whole(target, text)
    return Report(tuple(zip(paths, runs, strict=True)), target)


def _extra(shown: Shown) -> Extra:
    if (check := shown.check) is None:
        return Extra(" ".join(shown.notes))
    finding = check.finding
    about = f"The finding of gradgap check: {finding.headline}. {finding.reason}"
    return check_extra(finding, check.errors, about)
