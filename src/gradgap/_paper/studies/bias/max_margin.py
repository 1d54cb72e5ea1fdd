"""How fast does gradient descent on the logistic loss turn toward the max-margin classifier?

Plain descent is compared with normalised descent. The *shortfall* is how far the margin lies below
the widest possible one, as a share of that.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gradgap import implicit_bias
from gradgap._paper.experiments import drawing
from gradgap._paper.studies.bias.learners import Floats
from gradgap._paper.studies.study import (
    Findings,
    Numbers,
    OnProgress,
    Study,
    no_data,
    pluck,
    rounded,
    spread,
)

_FEATURE_COUNTS = (2, 20)
_LEAST_MARGIN = 0.3
_METHODS = ("plain", "normalised")
_STYLES = {"plain": (drawing.RED, "-"), "normalised": (drawing.BLUE, "--")}
_SHORTFALL_FORMATS = {"plain": ".1%", "normalised": ".3%"}


@dataclass(frozen=True)
class Setting:
    """The options of this study."""

    steps: int = 100_000
    rows: int = field(default=40, metadata={"least": 2, "most": 2000})


def run(setting: Setting, seed: int, _data: None, on_progress: OnProgress) -> Numbers:
    rng = np.random.default_rng(seed)
    problems = []
    for features in _FEATURE_COUNTS:
        x, y = _separable_data(setting.rows, features, rng)
        problem: Numbers = {"features": features}
        for method in _METHODS:
            problem[method] = _descend(x, y, setting.steps, normalised=method == "normalised")
        if features == 2:  # this problem is drawn in the plane
            problem["x"] = x.round(4).tolist()
            problem["y"] = y.tolist()
            problem["widest"] = implicit_bias.max_margin(x, y).tolist()
        problems.append(problem)
        on_progress(len(problems) / len(_FEATURE_COUNTS))
    return {"problems": problems}


def _separable_data(rows: int, features: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Draw two classes that the first feature separates.

    Their means differ more in the second feature, so descent sets out in the wrong direction.
    """
    y = np.resize([1.0, -1.0], rows)
    x = rng.normal(size=(rows, features))
    x[:, 0] = _LEAST_MARGIN + np.abs(x[:, 0])
    x[:, 1] = 1.5 * (1 + x[:, 1])
    return x * y[:, None], y


def _descend(x: Floats, y: Floats, steps: int, *, normalised: bool) -> Numbers:
    descent = implicit_bias.logistic_descent(x, y, steps=steps, normalised=normalised)
    shortfalls = 1 - descent.margins / descent.best_margin
    path = None
    if x.shape[1] == 2:
        path = descent.path.round(4).tolist()
    return {
        "steps": list(descent.path_steps),
        "shortfalls": [rounded(value) for value in shortfalls.tolist()],
        "degrees": rounded(float(np.degrees(np.arccos(descent.cosines[-1])))),
        "path": path,
    }


def _shortfall_at(descent: Numbers, step: int) -> float:
    """Interpolate between the recorded steps, on a logarithmic scale of steps."""
    return float(np.interp(np.log(step), np.log(descent["steps"]), descent["shortfalls"]))


def findings(seeds: Sequence[Numbers]) -> Findings:
    last_step = seeds[0]["problems"][0]["plain"]["steps"][-1]
    steps = sorted({max(last_step // divisor, 1) for divisor in (1000, 100, 10, 1)})
    step_headings = [f"step {step:,}" for step in steps]
    table = [["features", "descent", *step_headings, "last angle"]]
    means = []
    for index, features in enumerate(_FEATURE_COUNTS):
        for method in _METHODS:
            descents = [seed["problems"][index][method] for seed in seeds]
            cells = []
            mean_shortfalls = []
            for step in steps:
                shortfalls = [_shortfall_at(descent, step) for descent in descents]
                cells.append(spread(shortfalls, _SHORTFALL_FORMATS[method]))
                mean_shortfalls.append(fmean(shortfalls))
            degrees = pluck(descents, "degrees")
            table.append([str(features), method, *cells, f"{spread(degrees, '.3f')}°"])
            means.append(
                {
                    "features": features,
                    "descent": method,
                    "shortfalls": mean_shortfalls,
                    "degrees": fmean(degrees),
                }
            )
    remarks = [
        "Each step's column has the margin's shortfall, as a share of the widest margin. The angle "
        "is between the last weights and the max-margin ones."
    ]
    return Findings(table, remarks, {"steps": steps, "turns": means})


def draw(seeds: Sequence[Numbers]) -> Figure:
    figure, (plane, *curves) = drawing.panels(1 + len(_FEATURE_COUNTS), height=4.4)
    _draw_plane(plane, seeds[0]["problems"][0])
    for index, axes in enumerate(curves):
        _draw_shortfalls(axes, [seed["problems"][index] for seed in seeds])
    drawing.legend(figure)
    return figure


def _draw_shortfalls(axes: Axes, problems: Sequence[Numbers]) -> None:
    for method, (colour, dashes) in _STYLES.items():
        for descent in pluck(problems, method):
            axes.plot(
                descent["steps"],
                descent["shortfalls"],
                dashes,
                color=colour,
                linewidth=1.1,
                label=f"{method} descent",
            )
    axes.set(title=f"{problems[0]['features']} features, a line per seed")
    axes.set(xlabel="step", xscale="log")
    axes.set(ylabel="shortfall, as a share of the widest margin", yscale="log")


def _draw_plane(axes: Axes, problem: Numbers) -> None:
    """Draw the rows, the widest margin, and the decision boundaries at a few steps."""
    x = np.array(problem["x"])
    y = np.array(problem["y"])
    widest = np.array(problem["widest"])
    reach = 1.1 * np.abs(x).max()

    def boundary(weights: Sequence[float]) -> Floats:
        """Return two points of the decision boundary, on opposite sides beyond the panel."""
        direction = np.array([-weights[1], weights[0]]) / np.linalg.norm(weights)
        return np.outer([-2 * reach, 2 * reach], direction)

    middle = boundary(problem["widest"])
    half_width = widest / (widest @ widest)
    band = np.vstack([middle + half_width, middle[::-1] - half_width])
    axes.fill(*band.T, color="#DDDDDD", label="widest margin")
    axes.plot(*x[y > 0].T, "k+", markersize=5)
    axes.plot(*x[y < 0].T, "k.", markersize=5)

    weights_at_step = dict(zip(problem["plain"]["steps"], problem["plain"]["path"], strict=True))
    for step, dashes in [(1, ":"), (10, "-.")]:
        if step in weights_at_step:
            line = boundary(weights_at_step[step])
            label = f"plain, at step {step}"
            axes.plot(*line.T, dashes, color=drawing.RED, linewidth=1, label=label)
    for method, (colour, dashes) in _STYLES.items():
        line = boundary(problem[method]["path"][-1])
        axes.plot(*line.T, dashes, color=colour, linewidth=1.3)
    axes.set(title="Boundaries, first seed", xlim=(-reach, reach), ylim=(-reach, reach))
    axes.set(xlabel="feature 1", ylabel="feature 2", aspect="equal")


STUDY = Study(
    settings={"quick": Setting(steps=3000), "paper": Setting()},
    load=no_data,
    run=run,
    findings=findings,
    draw=draw,
)
