"""How fast does logistic descent turn toward the widest margin, plain and normalised?"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gradgap import implicit_bias as ib
from gradgap._evidence import Floats
from gradgap._paper.experiments import drawing
from gradgap._paper.studies.bias import no_data
from gradgap._paper.studies.study import Findings, Numbers, Report, Study, rounded, spread

_WIDTHS, _GAP = (2, 20), 0.3
_KINDS = {"plain": (drawing.RED, "-"), "normalised": (drawing.BLUE, "--")}


@dataclass(frozen=True)
class Setting:
    steps: int = 100_000
    rows: int = field(default=40, metadata={"least": 2, "most": 2000})


def run(setting: Setting, seed: int, _data: None, report: Report) -> Numbers:
    rng, problems = np.random.default_rng(seed), []
    for width in _WIDTHS:
        x, y = separable(setting.rows, width, rng)
        problem: Numbers = {"features": width}
        for kind in _KINDS:
            turn = ib.logistic_descent(x, y, steps=setting.steps, normalised=kind == "normalised")
            shortfalls = 1 - turn.margins / turn.best_margin
            problem[kind] = {
                "steps": list(turn.path_steps),
                "shortfalls": [rounded(value) for value in shortfalls.tolist()],
                "degrees": rounded(float(np.degrees(np.arccos(turn.cosines[-1])))),
                "path": turn.path.round(4).tolist() if width == 2 else None,
            }
        if width == 2:
            widest = ib.max_margin(x, y).tolist()
            problem |= {"x": x.round(4).tolist(), "y": y.tolist(), "widest": widest}
        problems.append(problem)
        report(len(problems) / len(_WIDTHS))
    return {"problems": problems}


def separable(rows: int, width: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The first feature separates the classes. The second differs more between their means, so
    descent sets out in the wrong direction."""
    y, x = np.resize([1.0, -1.0], rows), rng.normal(size=(rows, width))
    x[:, 0] = _GAP + np.abs(x[:, 0])
    x[:, 1] = 1.5 * (1 + x[:, 1])
    return x * y[:, None], y


def _shortfall(turn: Numbers, step: int) -> float:
    """Between the steps that are kept, it is interpolated against their logarithm."""
    return float(np.interp(np.log(step), np.log(turn["steps"]), turn["shortfalls"]))


def findings(seeds: Sequence[Numbers]) -> Findings:
    last = seeds[0]["problems"][0]["plain"]["steps"][-1]
    steps = sorted({max(last // share, 1) for share in (1000, 100, 10, 1)})
    table = [("features", "descent", *(f"step {step:,}" for step in steps), "last angle")]
    rows = []
    for place, width in enumerate(_WIDTHS):
        for kind in _KINDS:
            turns = [seed["problems"][place][kind] for seed in seeds]
            shortfalls = [[_shortfall(turn, step) for turn in turns] for step in steps]
            degrees = [turn["degrees"] for turn in turns]
            cells = (spread(each, ".3%" if kind == "normalised" else ".1%") for each in shortfalls)
            table.append((str(width), kind, *cells, f"{spread(degrees, '.3f')}°"))
            means = {"shortfalls": list(map(fmean, shortfalls)), "degrees": fmean(degrees)}
            rows.append({"features": width, "descent": kind, **means})
    remarks = [
        "Each step's column has the margin's shortfall, as a share of the widest margin. The angle "
        "is between the last weights and the max-margin ones."
    ]
    return Findings(table, remarks, {"steps": steps, "turns": rows})


def draw(seeds: Sequence[Numbers]) -> Figure:
    figure, (plane, *curves) = drawing.panels(1 + len(_WIDTHS), height=4.4)
    _plane(plane, seeds[0]["problems"][0])
    for place, axes in enumerate(curves):
        for kind, (colour, dashes) in _KINDS.items():
            for turn in (seed["problems"][place][kind] for seed in seeds):
                line = turn["steps"], turn["shortfalls"], dashes
                axes.plot(*line, color=colour, linewidth=1.1, label=f"{kind} descent")
        axes.set(title=f"{_WIDTHS[place]} features, a line per seed", xscale="log", yscale="log")
        axes.set(xlabel="step", ylabel="shortfall, as a share of the widest margin")
    drawing.legend(figure)
    return figure


def _plane(axes: Axes, problem: Numbers) -> None:
    x, y, widest = (np.array(problem[name]) for name in ("x", "y", "widest"))
    reach = 1.1 * np.abs(x).max()

    def boundary(weights: Sequence[float]) -> Floats:
        along = np.array([-weights[1], weights[0]]) / np.linalg.norm(weights)
        return np.outer([-2 * reach, 2 * reach], along)

    middle, edge = boundary(problem["widest"]), widest / (widest @ widest)
    band = np.vstack([middle + edge, middle[::-1] - edge])
    axes.fill(*band.T, color="#DDDDDD", label="widest margin")
    axes.plot(*x[y > 0].T, "k+", *x[y < 0].T, "k.", markersize=5)
    plain = problem["plain"]
    for step, dashes in ((1, ":"), (10, "-.")):
        if step in plain["steps"]:
            line = boundary(plain["path"][plain["steps"].index(step)]).T
            label = f"plain, at step {step}"
            axes.plot(*line, dashes, color=drawing.RED, linewidth=1, label=label)
    for kind, (colour, dashes) in _KINDS.items():
        axes.plot(*boundary(problem[kind]["path"][-1]).T, dashes, color=colour, linewidth=1.3)
    axes.set(title="Boundaries, first seed", xlim=(-reach, reach), ylim=(-reach, reach))
    axes.set(xlabel="feature 1", ylabel="feature 2", aspect="equal")


STUDY = Study({"quick": Setting(steps=3000), "paper": Setting()}, no_data, run, findings, draw)
