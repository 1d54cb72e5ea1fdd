"""One HTML file that needs nothing else: no script, no network."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from gradgap._report import figures
from gradgap._report.bars import Bars, bars
from gradgap._report.card import Card
from gradgap._report.grid import Grid
from gradgap._report.subject import Subject
from gradgap._report.text import printable
from gradgap._report.where import charts, pooled
from gradgap._results import NOT_DETECTED, SYSTEMATIC, UNFIT_CONTROL, Overview
from gradgap._results.answers import QUESTIONS, Answer, answers, beside_errors, twin
from gradgap._results.blind_spot import BlindSpot
from gradgap._results.errors import Errors
from gradgap._results.finding import Finding
from gradgap._results.measurement import Measurement, drop_of, is_exact
from gradgap._results.verdict import CAVEAT

_PANELS = {"cosines": figures.cosines, "uddr": figures.efficiencies, "losses": figures.losses}


@dataclass(frozen=True)
class Extra:
    """What a command that trained a run knows of it, beyond its probes."""

    about: str = ""
    scores: Bars | None = None
    """They are shown in place of the last probe's."""
    remedy: Answer | None = None
    """What helps, if a remedy was tried."""
    errors: Errors | None = None
    """If the model is that of ``gradgap check`` and not the user's, its errors."""


@dataclass(frozen=True)
class CheckRun:
    """What ``gradgap check`` has if it trained."""

    subject: Subject
    errors: Errors
    """Those that decided the finding."""
    scores: Card
    blind_spot: BlindSpot | None
    blind_spot_card: Card


def page(subjects: Sequence[Subject], extras: Sequence[Extra] = ()) -> str:
    """The page for one run or several. ``extras`` has one for each run, or none."""
    paired = zip(subjects, extras or [Extra()] * len(subjects), strict=True)
    return _render("page.html", runs=[_section(*each, subjects) for each in paired])


def check_page(
    name: str, finding: Finding, data: Card, grid: Grid | None, run: CheckRun | None
) -> str:
    """The page of ``gradgap check``: the finding, then the four questions, then the data."""
    runs, blind = [], None
    if run is not None:
        runs = [_section(run.subject, checked(finding, run.errors), [run.subject])]
        blind = run.blind_spot and _blind_spot(run.blind_spot)
    values = {"name": name, "finding": finding, "data": data, "grid": grid, "checked": run}
    return _render("check.html", runs=runs, blind=blind, **values)


def checked(finding: Finding, errors: Errors, about: str = "") -> Extra:
    amounts = {
        "control": errors.control,
        "held-out": errors.held_out,
        "other half, model": errors.model_on_half,
        "other half, twin": errors.twin_on_half,
    }
    scores = bars(f"The {errors.measure}. Lower is better.", amounts, errors.amount)
    return Extra(about, scores, twin(finding, errors), errors)


def _blind_spot(spot: BlindSpot) -> Bars | None:
    if spot.held_out is None or spot.control is None:
        return None
    title = "The share of each gradient's squared length that lies outside the span."
    shares = {"held-out": spot.held_out, "control": spot.control}
    return bars(title, shares, "{:.1%}".format, reach=[1])


def _render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("gradgap._report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.get_template(template).render(questions=QUESTIONS, caveat=CAVEAT, **values)


def _section(subject: Subject, extra: Extra, among: Sequence[Subject]) -> dict[str, Any]:
    overview = subject.overview
    drawn = dict(_PANELS) if overview.succeeded else {}
    if any(probe.drop is not None and probe.drop.resolved for probe in overview.succeeded):
        drawn["drops"] = figures.drops
    gap, verdict, place, remedy = answers(overview, check=extra.errors is not None)
    if extra.errors is not None and overview.failure is None:
        gap = beside_errors(gap, extra.errors)
    return {
        "subject": subject,
        "about": extra.about,
        "overview": overview,
        "lead": _lead(overview),
        "look": _look(overview),
        "answers": (gap, verdict, place, extra.remedy or remedy),
        "card": overview.card(),
        "pooled": pooled(overview),
        "charts": charts(overview.where),
        "scores": extra.scores or _last_scores(subject, among),
        "exact": all(map(is_exact, overview.succeeded)),
        "window": max((window.probes for window in subject.windows), default=1),
        "images": {
            name: base64.b64encode(figures.svg(subject, panel, among)).decode()
            for name, panel in drawn.items()
        },
    }


def _lead(run: Overview) -> str:
    """The sentence above the four answers."""
    if run.outcome.verdict == UNFIT_CONTROL:
        return run.verdict_sentence()
    return run.failure or run.drop_sentence()


def _look(run: Overview) -> str:
    """The colour of the box that holds the answers. It is grey where nothing is known."""
    if run.failure is not None:
        return "alarm"
    if run.outcome.verdict not in (SYSTEMATIC, NOT_DETECTED):
        return ""
    worse = run.drop.is_clear or any(group.worse for group in run.groups.values())
    return "alarm" if worse or run.outcome.verdict == SYSTEMATIC else "calm"


def _last_scores(subject: Subject, among: Sequence[Subject]) -> Bars | None:
    """In the metric if there is one, and else in the loss."""
    if not subject.overview.succeeded:
        return None
    last = subject.overview.succeeded[-1]
    unit = drop_of(last).unit
    others = [p for each in among for p in each.overview.succeeded[-1:] if p.metric == last.metric]
    reach = [score for probe in others for score in _scores(probe).values()]
    return bars(
        f"Mean {unit.name} in the last probe that succeeded, at step {last.step:,}.",
        {name.replace("_", "-"): score for name, score in _scores(last).items()},
        unit.score,
        reach=[1] if unit.rate else reach,
    )


def _scores(probe: Measurement) -> Mapping[str, float]:
    return probe.scores if probe.metric else {**probe.losses, **probe.scores}
