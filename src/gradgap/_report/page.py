"""One HTML file that needs nothing else: no script, no network."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from gradgap._report import figures
from gradgap._report.grid import Grid
from gradgap._report.subject import Subject
from gradgap._report.where import charts
from gradgap._results.card import Card, printable
from gradgap._results.finding import Finding
from gradgap._results.measurement import is_exact
from gradgap._results.verdict import CAVEAT

_PANELS = {"cosines": figures.cosines, "uddr": figures.efficiencies, "losses": figures.losses}


def page(subjects: Sequence[Subject], facts: Sequence[Mapping[str, str]] = ()) -> str:
    """The page for one run or several. ``facts`` adds columns, per run, to their comparison."""
    return _render("page.html", subjects, facts=facts)


def check_page(
    name: str,
    finding: Finding,
    scores: Card | None,
    data: Card,
    grid: Grid | None,
    subject: Subject | None,
) -> str:
    """The page of ``gradgap check``: the finding, the grid and the scores, and then the run."""
    values = {"name": name, "finding": finding, "scores": scores, "data": data, "grid": grid}
    return _render("check.html", [subject] if subject else [], **values)


def _render(template: str, subjects: Sequence[Subject], **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("gradgap._report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    runs = [_section(subject) for subject in subjects]
    return environment.get_template(template).render(runs=runs, caveat=CAVEAT, **values)


def _section(subject: Subject) -> dict[str, Any]:
    drawn = _PANELS if subject.overview.succeeded else {}
    return {
        "subject": subject,
        "overview": subject.overview,
        "card": subject.overview.card(),
        "charts": charts(subject.overview.where),
        "exact": all(map(is_exact, subject.overview.succeeded)),
        "window": max((window.probes for window in subject.windows), default=1),
        "images": {
            name: base64.b64encode(figures.svg(subject, panel)).decode()
            for name, panel in drawn.items()
        },
    }
