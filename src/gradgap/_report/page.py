"""The report as one HTML file that needs nothing else: no script and no network."""

import base64
from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from gradgap._report import figures
from gradgap._report.charts import dot_charts, pooled_cosines, score_chart
from gradgap._report.run import Subject, run_card
from gradgap._report.run_summary import run_summary
from gradgap._report.text import printable
from gradgap._report.where import run_breakdown
from gradgap._results.measurement import is_exact


def page(subjects: Sequence[Subject], about: Sequence[str] = ()) -> str:
    """Return the page for one run, or for several side by side. ``about`` describes each."""
    pairs = zip(subjects, about or [""] * len(subjects), strict=True)
    runs = [_template_values(subject, text, subjects) for subject, text in pairs]
    return render("run.html", runs=runs)


def render(template: str, **values: Any) -> str:
    """Fill in one of the templates. All text is escaped."""
    environment = Environment(
        loader=PackageLoader("gradgap._report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable_if_text,
    )
    return environment.get_template(template).render(**values)


def _printable_if_text(value: object) -> object:
    # Not isinstance: the HTML that a macro returns is a subclass of str, and has line breaks.
    return printable(value) if type(value) is str else value


def _template_values(subject: Subject, about: str, among: Sequence[Subject]) -> dict[str, Any]:
    """All that the templates show of one run. It shares its axes with the runs in ``among``."""
    run = subject.overview
    images = {}
    for name, panel in figures.panels_with_a_curve(subject).items():
        images[name] = base64.b64encode(figures.svg(subject, panel, among)).decode()
    return {
        "subject": subject,
        "about": about,
        "overview": run,
        "summary": run_summary(run),
        "scores": score_chart(run, [other.overview for other in among]),
        "images": images,
        "card": run_card(run),
        "pooled": pooled_cosines(run),
        "charts": dot_charts(run_breakdown(run)),
        "exact": all(is_exact(probe) for probe in run.succeeded),
        "window": max((window.probes for window in subject.windows), default=1),
    }
