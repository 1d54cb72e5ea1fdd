"""Does the cosine rank COGS's 21 generalisation cases as their accuracies do?

Each case is a held-out group. The cosine is compared with the loss, which costs nothing.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from matplotlib.figure import Figure
from scipy.stats import spearmanr
from torch import nn

from gradgap._paper.experiments import drawing
from gradgap._paper.studies.study import (
    Findings,
    Numbers,
    OnProgress,
    Study,
    mean_of_defined,
    pluck,
    rounded,
    spread,
)
from gradgap._paper.studies.training import clipped_adam, train_monitored, with_rate_schedule
from gradgap._paper.studies.where import parser
from gradgap._results import SYSTEMATIC

_BATCH_SIZE = 32
_LEARNING_RATE = 0.01

_PREDICTORS = {
    "cosine": "the run's cosine",
    "first_cosine": "the cosine before training",
    "early_cosine": "the cosine at step {early_step}",
    "last_cosine": "the last cosine",
    "early_loss": "the loss at step {early_step}, negated",
    "loss": "the last loss, negated",
}
"""The numbers that might predict a case's accuracy."""


@dataclass(frozen=True)
class Setting:
    """The options of this study. ``every`` and ``samples`` are the ``Monitor``'s."""

    steps: int = 1200
    every: int = 400
    samples: int = field(default=64, metadata={"least": 8})
    scored: int = 500
    """The most rows per case on which accuracy is counted."""
    width: int = 96

    def __post_init__(self) -> None:
        if self.width % 2:
            raise ValueError("width must be even, since each direction of the encoder has half.")


def run(setting: Setting, seed: int, data: parser.Cogs, on_progress: OnProgress) -> Numbers:
    model = parser.Parser(data.vocabulary, setting.width)
    optimizer = clipped_adam(model)
    batches = with_rate_schedule(
        parser.endless_batches(data.train, _BATCH_SIZE),
        optimizer,
        rate=_LEARNING_RATE,
        steps=setting.steps,
        on_progress=on_progress,
    )
    result = train_monitored(
        model,
        parser.loss_fn,
        optimizer,
        batches,
        train=data.train,
        held_out=data.cases,
        control=data.control,
        samples=setting.samples,
        every=setting.every,
        seed=seed,
    )

    first = result.probes[0].groups
    early = result.probes[1].groups
    last = result.probes[-1].groups
    control = _scores(model, data.control, 4 * setting.scored)
    ranked = {}
    for case, group in result.groups.items():
        ranked[case] = {
            "cosine": rounded(group.cosine.value),
            "resolved": group.cosine.resolved,
            "flagged": group.verdict == SYSTEMATIC,
            "loss": rounded(group.loss),
            "last_cosine": rounded(last[case].cosine.value),
            "last_resolved": last[case].cosine.resolved,
            "first_cosine": rounded(first[case].cosine.value),
            "early_cosine": rounded(early[case].cosine.value),
            "early_loss": rounded(early[case].loss),
            **_scores(model, data.cases[case], setting.scored),
        }
    return {"early_step": result.probes[1].step, "control": control, "ranked": ranked}


def _scores(model: nn.Module, data: parser.Parses, most_rows: int) -> Numbers:
    exact_match, token_accuracy = parser.accuracy(model, data, most_rows)
    return {"exact": rounded(exact_match), "tokens": rounded(token_accuracy)}


def correlation(cases: Mapping[str, Numbers], predictor: str, score: str) -> float | None:
    """Return Spearman's correlation of a predictor with a score, over the cases that have both.

    A loss is negated, so that 1 always means agreement. A constant side gives ``None``.
    """
    defined = [case for case in cases.values() if case[predictor] is not None]
    predictions = pluck(defined, predictor)
    if predictor.endswith("loss"):
        predictions = [-loss for loss in predictions]
    scores = pluck(defined, score)
    if len(set(predictions)) < 2 or len(set(scores)) < 2:
        return None
    return float(spearmanr(predictions, scores).statistic)


def _results_per_case(seeds: Sequence[Numbers]) -> dict[str, list[Numbers]]:
    """Return each case's results in all seeds. The lowest mean cosine comes first."""
    rankings = pluck(seeds, "ranked")
    results = {case: pluck(rankings, case) for case in rankings[0]}

    def mean_cosine(case: str) -> float:
        mean = mean_of_defined(pluck(results[case], "cosine"))
        return math.inf if mean is None else mean

    return {case: results[case] for case in sorted(results, key=mean_cosine)}


def findings(seeds: Sequence[Numbers]) -> Findings:
    table = [("case", "cosine", "flagged", "loss", "exact match", "token accuracy")]
    all_results = []
    for case, results in _results_per_case(seeds).items():
        row = (
            case,
            spread(pluck(results, "cosine")),
            f"{sum(pluck(results, 'flagged'))} of {len(seeds)}",
            spread(pluck(results, "loss"), ".3f"),
            spread(pluck(results, "exact"), ".0%"),
            spread(pluck(results, "tokens"), ".1%"),
        )
        table.append(row)
        all_results += results

    correlations = {}
    remarks = []
    for predictor, template in _PREDICTORS.items():
        with_exact = [correlation(seed["ranked"], predictor, "exact") for seed in seeds]
        with_tokens = [correlation(seed["ranked"], predictor, "tokens") for seed in seeds]
        correlations[predictor] = {"exact": with_exact, "tokens": with_tokens}
        title = template.format(early_step=seeds[0]["early_step"])
        remarks.append(
            f"Rank correlation of {title}: {spread(with_exact)} with exact match, "
            f"{spread(with_tokens)} with token accuracy."
        )
    resolved = sum(pluck(all_results, "resolved"))
    resolved_at_end = sum(pluck(all_results, "last_resolved"))
    remarks += [
        f"Of {len(all_results)} cosines, {resolved} are resolved for the run, and "
        f"{resolved_at_end} at its end.",
        "On the development set, which is the control, exact match is "
        f"{spread([seed['control']['exact'] for seed in seeds], '.1%')}.",
    ]
    return Findings(table, remarks, {"correlations": correlations})


def draw(seeds: Sequence[Numbers]) -> Figure:
    figure, panels = drawing.panels(3, height=5.6, sharey=True)
    cases = _results_per_case(seeds)
    titles = {"cosine": "cosine, pooled over the run", "loss": "last loss", "exact": "exact match"}
    for axes, key in zip(panels, titles, strict=True):
        for y, results in enumerate(cases.values()):
            values = [value for value in pluck(results, key) if value is not None]
            if values:
                ys = [y] * len(values)
                axes.plot(values, ys, "o", color=drawing.BLUE, alpha=0.5, ms=4, label="a seed")
                axes.plot([fmean(values)], [y], "k|", markersize=11, label="the mean")
        axes.set_xlabel(titles[key])
    cosine_axes, loss_axes, exact_axes = panels
    loss_axes.set_xscale("log")
    exact_axes.xaxis.set_major_formatter("{x:.0%}")
    # The names come from the user's file, so a dollar sign in one must not start a formula.
    cosine_axes.set_yticks(range(len(cases)), list(cases), fontsize=8, parse_math=False)
    cosine_axes.invert_yaxis()
    figure.suptitle("COGS's cases, lowest cosine first")
    drawing.legend(figure)
    return figure


STUDY = Study(
    settings={"quick": Setting(steps=40, every=40, samples=16, scored=20), "paper": Setting()},
    load=parser.load,
    run=run,
    findings=findings,
    draw=draw,
)
