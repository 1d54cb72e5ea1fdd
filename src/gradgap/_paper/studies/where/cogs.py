"""COGS's 21 cases as groups. Does their ranking by cosine follow their accuracies?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import torch
from matplotlib.figure import Figure
from scipy.stats import spearmanr
from torch import nn

from gradgap._paper.experiments import drawing
from gradgap._paper.studies.study import Findings, Numbers, Report, Study, rounded, spread
from gradgap._paper.studies.where import common, parser
from gradgap._results import SYSTEMATIC

_BATCH_SIZE, _LEARNING_RATE = 32, 0.01

_SCORES = {"exact": "exact match", "tokens": "token accuracy"}
_SIGNS = {
    "cosine": "the run's cosine",
    "first_cosine": "the cosine before training",
    "early_cosine": "the cosine at step {early_step}",
    "last_cosine": "the last cosine",
    "early_loss": "the loss at step {early_step}, negated",
    "loss": "the last loss, negated",
}
"""What may tell of a score."""


@dataclass(frozen=True)
class Setting:
    steps: int = 1200
    every: int = 400
    samples: int = field(default=64, metadata={"least": 8})
    scored: int = 500
    """The most rows per case on which accuracy is counted."""
    width: int = 96

    def __post_init__(self) -> None:
        if self.width % 2:
            raise ValueError("width must be even, since each direction of the encoder has half.")


def run(setting: Setting, seed: int, data: parser.Cogs, report: Report) -> Numbers:
    model = parser.Parser(data.vocabulary, setting.width)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def clip(*_: object) -> None:
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)

    def batches() -> Iterator[parser.Pairs]:
        """The learning rate falls to zero over the second half."""
        endless = parser.batches(data.train, _BATCH_SIZE)
        for done in (step / setting.steps for step in range(setting.steps)):
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min(1, 2 * (1 - done))
            report(done)
            yield next(endless)

    optimizer.register_step_pre_hook(clip)
    sets = {"train": data.train, "held_out": data.cases, "control": data.control}
    options = {"samples": setting.samples, "every": setting.every, "seed": seed}
    found = common.monitored(model, parser.loss_fn, optimizer, batches(), sets | options)

    def scores(rows: parser.Pairs, most: int) -> Numbers:
        shares = parser.accuracy(model, rows, most)
        return dict(zip(_SCORES, map(rounded, shares), strict=True))

    first, early, last = (found.probes[place].groups for place in (0, 1, -1))
    return {
        "early_step": found.probes[1].step,
        "control": scores(data.control, 4 * setting.scored),
        "ranked": {
            case: {
                "cosine": rounded(group.cosine.value),
                "resolved": group.cosine.resolved,
                "flagged": group.verdict == SYSTEMATIC,
                "loss": rounded(group.loss),
                "last_cosine": rounded(last[case].cosine.value),
                "last_resolved": last[case].cosine.resolved,
                "first_cosine": rounded(first[case].cosine.value),
                "early_cosine": rounded(early[case].cosine.value),
                "early_loss": rounded(early[case].loss),
                **scores(data.cases[case], setting.scored),
            }
            for case, group in found.groups.items()
        },
    }


def correlation(cases: Mapping[str, Numbers], sign: str, score: str) -> float | None:
    """Spearman's, over the cases that have the value. ``None`` if either side is constant."""
    known = [case for case in cases.values() if case[sign] is not None]
    direction = -1 if sign.endswith("loss") else 1  # so that 1 is agreement for all signs
    x, y = [direction * case[sign] for case in known], [case[score] for case in known]
    return float(spearmanr(x, y).statistic) if min(len(set(x)), len(set(y))) > 1 else None


def _column(seeds: Sequence[Numbers], case: str, key: str) -> list[Any]:
    return [seed["ranked"][case][key] for seed in seeds]


def _by_cosine(seeds: Sequence[Numbers]) -> list[str]:
    """Lowest first, and those without a cosine last."""
    means = {case: common.known_mean(_column(seeds, case, "cosine")) for case in seeds[0]["ranked"]}
    return sorted(means, key=lambda case: 2 if (mean := means[case]) is None else mean)


def findings(seeds: Sequence[Numbers]) -> Findings:
    table = [("case", "cosine", "flagged", "loss", *_SCORES.values())]
    table += [
        (
            case,
            common.known_spread(_column(seeds, case, "cosine")),
            f"{sum(_column(seeds, case, 'flagged'))} of {len(seeds)}",
            common.known_spread(_column(seeds, case, "loss"), ".3f"),
            spread(_column(seeds, case, "exact"), ".0%"),
            spread(_column(seeds, case, "tokens"), ".1%"),
        )
        for case in _by_cosine(seeds)
    ]
    numbers = {
        sign: {score: [correlation(s["ranked"], sign, score) for s in seeds] for score in _SCORES}
        for sign in _SIGNS
    }
    titles = [title.format(early_step=seeds[0]["early_step"]) for title in _SIGNS.values()]
    remarks = [
        f"Rank correlation of {title}: {common.known_spread(values['exact'])} with exact match, "
        f"{common.known_spread(values['tokens'])} with token accuracy."
        for title, values in zip(titles, numbers.values(), strict=True)
    ]
    cases = [case for seed in seeds for case in seed["ranked"].values()]
    pooled, last = (sum(case[key] for case in cases) for key in ("resolved", "last_resolved"))
    remarks += [
        f"Of {len(cases)} cosines, {pooled} are resolved for the run, and {last} at its end.",
        "On the development set, which is the control, exact match is "
        f"{spread([seed['control']['exact'] for seed in seeds], '.1%')}.",
    ]
    return Findings(table, remarks, {"correlations": numbers})


def draw(seeds: Sequence[Numbers]) -> Figure:
    figure, panels = drawing.panels(3, height=5.6, sharey=True)
    cases = _by_cosine(seeds)
    titles = {"cosine": "cosine, pooled over the run", "loss": "last loss", "exact": "exact match"}
    for axes, (key, title) in zip(panels, titles.items(), strict=True):
        for place, case in enumerate(cases):
            if values := [value for value in _column(seeds, case, key) if value is not None]:
                places = [place] * len(values)
                axes.plot(values, places, "o", color=common.OTHER, alpha=0.5, ms=4, label="a seed")
                axes.plot([fmean(values)], [place], "k|", markersize=11, label="the mean")
        axes.set_xlabel(title)
    panels[1].set_xscale("log")
    panels[2].xaxis.set_major_formatter("{x:.0%}")
    # The names come from the user's file.
    panels[0].set_yticks(range(len(cases)), cases, fontsize=8, parse_math=False)
    panels[0].invert_yaxis()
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
