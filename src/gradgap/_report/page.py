"""The report as one HTML file that needs nothing else: no script and no network."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from gradgap._report import figures
from gradgap._report.answers import QUESTIONS, Answer, answers, gap_in_errors, twin_answer
from gradgap._report.card import Card
from gradgap._report.charts import BarChart, bar_chart, dot_charts, pooled_cosines
from gradgap._report.finding import Finding
from gradgap._report.grid import Grid
from gradgap._report.numbers import data_set_label, error_unit, score_unit
from gradgap._report.run import (
    Subject,
    run_card,
    run_drop_sentence,
    run_failure_sentence,
    run_notes,
    run_verdict_sentence,
)
from gradgap._report.sentences import CAVEAT
from gradgap._report.text import printable
from gradgap._report.where import run_breakdown
from gradgap._results import NOT_DETECTED, SYSTEMATIC, UNFIT_CONTROL, Measurement, Overview
from gradgap._results.errors import Errors
from gradgap._results.implicit_bias import BlindSpot
from gradgap._results.measurement import is_exact


@dataclass(frozen=True)
class CommandDetails:
    """What the command that trained a run knows about it, beyond its probes."""

    about: str = ""
    """A description of the run."""
    scores: BarChart | None = None
    """Scores to show in place of the last probe's."""
    remedy: Answer | None = None
    """The answer to "What helps?", if a remedy was tried."""
    errors: Errors | None = None
    """The model's errors, if it is the model of ``gradgap check`` and not the user's."""


@dataclass(frozen=True)
class CheckRun:
    """The results of ``gradgap check`` that exist only if it had enough rows to train."""

    subject: Subject
    errors: Errors
    """The errors that decided the finding."""
    scores: Card
    blind_spot: BlindSpot | None
    blind_spot_card: Card


def page(subjects: Sequence[Subject], extras: Sequence[CommandDetails] = ()) -> str:
    """Return the page for one run, or for several side by side. ``extras`` has one per run."""
    extras = extras or [CommandDetails()] * len(subjects)
    pairs = zip(subjects, extras, strict=True)
    runs = [_template_values(subject, extra, subjects) for subject, extra in pairs]
    return render("page.html", runs=runs)


def check_page(
    name: str, finding: Finding, data: Card, grid: Grid | None, run: CheckRun | None
) -> str:
    """Return the page of ``gradgap check``: the finding, the four questions, and the data.

    ``name`` is that of the data file, and ``data`` says how it was read and split.
    """
    runs = []
    blind_spot = None
    if run is not None:
        extra = check_extra(finding, run.errors)
        runs.append(_template_values(run.subject, extra, [run.subject]))
        blind_spot = _blind_spot_chart(run.blind_spot)
    return render(
        "check.html",
        runs=runs,
        name=name,
        finding=finding,
        data=data,
        grid=grid,
        checked=run,
        blind_spot=blind_spot,
    )


def check_extra(finding: Finding, errors: Errors, about: str = "") -> CommandDetails:
    """Return what ``gradgap check`` adds to its run: the errors of the model and of its twin."""
    amounts = {
        "control": errors.control,
        "held-out": errors.held_out,
        "other half, model": errors.model_on_half,
        "other half, twin": errors.twin_on_half,
    }
    title = f"The {errors.measure}. Lower is better."
    scores = bar_chart(title, amounts, error_unit(errors).score)
    return CommandDetails(about, scores, twin_answer(finding, errors), errors)


def _blind_spot_chart(spot: BlindSpot | None) -> BarChart | None:
    if spot is None or spot.held_out is None or spot.control is None:
        return None
    title = "The share of each gradient's squared length that lies outside the span."
    shares = {"held-out": spot.held_out, "control": spot.control}
    return bar_chart(title, shares, "{:.1%}".format, reach=[1])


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
    return environment.get_template(template).render(questions=QUESTIONS, caveat=CAVEAT, **values)


def _printable_if_text(value: object) -> object:
    # Not isinstance: the HTML that a macro returns is a subclass of str, and has line breaks.
    return printable(value) if type(value) is str else value


def _template_values(
    subject: Subject, extra: CommandDetails, among: Sequence[Subject]
) -> dict[str, Any]:
    """All that the templates show of one run. It shares its axes with the runs in ``among``."""
    run = subject.overview
    gap, verdict, where, remedy = answers(run, check=extra.errors is not None)
    if extra.errors is not None and run.failure is None:
        gap = gap_in_errors(gap, extra.errors)
    return {
        "subject": subject,
        "about": extra.about,
        "overview": run,
        "lead": _lead(run),
        "look": _box_class(run),
        "answers": (gap, verdict, where, extra.remedy or remedy),
        "notes": run_notes(run),
        "card": run_card(run),
        "pooled": pooled_cosines(run),
        "charts": dot_charts(run_breakdown(run)),
        "scores": extra.scores or _last_scores(subject, among),
        "exact": all(is_exact(probe) for probe in run.succeeded),
        "window": max((window.probes for window in subject.windows), default=1),
        "images": _images(subject, among),
    }


def _images(subject: Subject, among: Sequence[Subject]) -> dict[str, str]:
    """The run's panels by name, as SVG in base 64."""
    probes = subject.overview.succeeded
    if not probes:
        return {}
    panels = {"cosines": figures.cosines, "uddr": figures.efficiencies, "losses": figures.losses}
    if any(probe.drop is not None and probe.drop.resolved for probe in probes):
        panels["drops"] = figures.drops
    images = {}
    for name, panel in panels.items():
        images[name] = base64.b64encode(figures.svg(subject, panel, among)).decode()
    return images


def _lead(run: Overview) -> str:
    """The sentence above the four answers."""
    if run.outcome.verdict == UNFIT_CONTROL:
        return run_verdict_sentence(run)
    return run_failure_sentence(run) or run_drop_sentence(run)


def _box_class(run: Overview) -> str:
    """The CSS class that colours the box of answers. It stays grey where nothing is known."""
    if run.failure is not None or run.outcome.verdict == SYSTEMATIC:
        return "alarm"
    if run.outcome.verdict != NOT_DETECTED:
        return ""
    if run.has_clear_drop or any(group.worse for group in run.groups.values()):
        return "alarm"
    return "calm"


def _last_scores(subject: Subject, among: Sequence[Subject]) -> BarChart | None:
    if not subject.overview.succeeded:
        return None
    last = subject.overview.succeeded[-1]
    unit = score_unit(last)
    title = f"Mean {unit.name} in the last probe that succeeded, at step {last.step:,}."
    amounts = {data_set_label(name): score for name, score in _scores(last).items()}
    if unit.rate:
        return bar_chart(title, amounts, unit.score, reach=[1])
    comparable: list[float] = []
    for other in among:
        probes = other.overview.succeeded
        if probes and probes[-1].metric == last.metric:
            comparable += _scores(probes[-1]).values()
    return bar_chart(title, amounts, unit.score, reach=comparable)


def _scores(probe: Measurement) -> Mapping[str, float]:
    """In the metric if there is one, and else in the loss."""
    if probe.metric:
        return probe.scores
    return {**probe.losses, **probe.scores}
