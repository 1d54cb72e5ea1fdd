"""Summarises the seeds of one mixing task, as a table and as a figure."""

from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from gradgap._paper.experiments import drawing
from gradgap._paper.studies.study import Findings, Numbers, spread

METHODS = {
    "plain": "plain training",
    "target": "target set alone",
    "balanced": "balanced sampling",
    "balanced_stopped": "balanced, early-stopped",
    "mixer": "Mixer",
    "mixer_stopped": "Mixer, early-stopped",
}
_BASELINES = [name for name in METHODS if not name.startswith("mixer")]

# In this order, red and blue shirts get lines of their own colour.
_LINE_STYLES = [
    (drawing.RED, "-"),
    (drawing.BLUE, "--"),
    (drawing.PINK, "-."),
    (drawing.SKY, ":"),
]


def findings(seeds: Sequence[Numbers]) -> Findings:
    """Compare the methods by their worst group's accuracy."""
    worst = _accuracies(seeds, over_groups=min)
    average = _accuracies(seeds, over_groups=fmean)
    table = [["method", f"worst group ({seeds[0]['scored']} rows)", "mean over groups"]]
    for method, label in METHODS.items():
        table.append([label, spread(worst[method], ".1%"), spread(average[method], ".1%")])

    mean_worst = {method: fmean(values) for method, values in worst.items()}
    best_baseline = max(_BASELINES, key=mean_worst.__getitem__)
    over_plain = _points_ahead(worst["mixer"], worst["plain"])
    over_best = _points_ahead(worst["mixer"], worst[best_baseline])
    time_ratios = [seed["seconds"]["mixer"] / max(seed["seconds"]["plain"], 1e-3) for seed in seeds]
    remarks = [
        f"In the worst group, the Mixer is {_format_lead(over_plain)} plain training.",
        f"It is {_format_lead(over_best)} the best method without a Mixer "
        f"({METHODS[best_baseline]}).",
        f"Training with it took {spread(time_ratios, '.1f')} times as long as plain training.",
    ]
    numbers = {
        "worst_group": mean_worst,
        "best_rival": best_baseline,
        "points_over_plain": fmean(over_plain),
        "points_over_best_rival": fmean(over_best),
        "time_ratio": fmean(time_ratios),
    }
    return Findings(table, remarks, numbers)


def _accuracies(
    seeds: Sequence[Numbers], over_groups: Callable[..., float]
) -> dict[str, list[float]]:
    """Return, for each method and seed, the groups' accuracies reduced to one number."""
    accuracies = {}
    for method in METHODS:
        accuracies[method] = [over_groups(seed["accuracies"][method]) for seed in seeds]
    return accuracies


def _points_ahead(first: Sequence[float], second: Sequence[float]) -> list[float]:
    """Subtract accuracies seed by seed, since the methods of one seed share their rows."""
    return [100 * (a - b) for a, b in zip(first, second, strict=True)]


def _format_lead(points: Sequence[float]) -> str:
    if fmean(points) >= 0:
        return f"{spread(points, '.1f')} points above"
    return f"{spread([-value for value in points], '.1f')} points below"


def draw(seeds: Sequence[Numbers]) -> Figure:
    """Plot each method's worst-group accuracy, and the Mixer's weights over time."""
    figure, (left, right) = drawing.panels(2)
    figure.set_figwidth(10)
    _draw_accuracies(left, seeds)
    _draw_weights(right, seeds)
    return figure


def _draw_accuracies(axes: Axes, seeds: Sequence[Numbers]) -> None:
    for y, (method, values) in enumerate(_accuracies(seeds, over_groups=min).items()):
        colour = "#555555" if method in _BASELINES else drawing.BLUE
        axes.plot(values, [y] * len(values), "o", color=colour, alpha=0.45, markersize=5)
        axes.plot(fmean(values), y, "|", color=colour, markersize=18, markeredgewidth=2)
    axes.set_yticks(range(len(METHODS)), list(METHODS.values()))
    axes.set(xlabel=f"worst group's accuracy on {seeds[0]['scored']} rows")
    axes.set_ylim(len(METHODS) - 0.5, -0.5)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_title("Each seed, and the mean", fontsize=10)


def _draw_weights(axes: Axes, seeds: Sequence[Numbers]) -> None:
    """Plot a line per source. Sources whose names differ only in a number share a style."""
    kinds: list[str] = []
    for source in seeds[0]["weights"]:
        kind = source.rstrip("0123456789").strip()
        label = None
        if kind not in kinds:
            kinds.append(kind)
            label = kind
        colour, dashes = _LINE_STYLES[kinds.index(kind)]
        weights = np.mean([seed["weights"][source] for seed in seeds], axis=0)
        axes.plot(seeds[0]["steps"], weights, dashes, color=colour, label=label)
    axes.set(xlabel="step", ylabel="share of the draws", ylim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    axes.set_title("The Mixer's weight per source, mean over seeds", fontsize=10)
