"""What the seeds of one task show together, as a table and as a figure."""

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
_RIVALS = [name for name in METHODS if not name.startswith("mixer")]

# In this order, red and blue shirts get lines of their own colour.
_COLOURS = (drawing.RED, drawing.BLUE, drawing.PINK, drawing.SKY)


def findings(seeds: Sequence[Numbers]) -> Findings:
    worst, average = _per_seed(seeds, min), _per_seed(seeds, fmean)
    table = [
        ["method", f"worst group ({seeds[0]['scored']} rows)", "mean over groups"],
        *(
            [label, spread(worst[name], ".1%"), spread(average[name], ".1%")]
            for name, label in METHODS.items()
        ),
    ]
    rival = max(_RIVALS, key=lambda name: fmean(worst[name]))
    leads = {
        name: [100 * (a - b) for a, b in zip(worst["mixer"], worst[name], strict=True)]
        for name in ("plain", rival)
    }
    ratios = [seed["seconds"]["mixer"] / max(seed["seconds"]["plain"], 1e-3) for seed in seeds]
    remarks = [
        f"In the worst group, the Mixer is {_lead(leads['plain'])} plain training.",
        f"It is {_lead(leads[rival])} the best method without a Mixer ({METHODS[rival]}).",
        f"Training with it took {spread(ratios, '.1f')} times as long as plain training.",
    ]
    numbers = {
        "worst_group": {name: fmean(values) for name, values in worst.items()},
        "best_rival": rival,
        "points_over_plain": fmean(leads["plain"]),
        "points_over_best_rival": fmean(leads[rival]),
        "time_ratio": fmean(ratios),
    }
    return Findings(table, remarks, numbers)


def draw(seeds: Sequence[Numbers]) -> Figure:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    for place, panel in enumerate((_scores, _weights), start=1):
        axes = figure.add_subplot(1, 2, place)
        panel(axes, seeds)
        drawing.style(axes)
    return figure


def _per_seed(
    seeds: Sequence[Numbers], over_groups: Callable[..., float]
) -> dict[str, list[float]]:
    return {name: [over_groups(seed["accuracies"][name]) for seed in seeds] for name in METHODS}


def _lead(points: Sequence[float]) -> str:
    """Seed by seed, since the methods of one seed share their rows."""
    sign = 1 if fmean(points) >= 0 else -1
    return f"{spread([sign * p for p in points], '.1f')} points {'above' if sign > 0 else 'below'}"


def _scores(axes: Axes, seeds: Sequence[Numbers]) -> None:
    for place, (name, values) in enumerate(_per_seed(seeds, min).items()):
        colour = "#555555" if name in _RIVALS else drawing.BLUE
        axes.plot(values, [place] * len(values), "o", color=colour, alpha=0.45, markersize=5)
        axes.plot(fmean(values), place, "|", color=colour, markersize=18, markeredgewidth=2)
    axes.set_yticks(range(len(METHODS)), list(METHODS.values()))
    axes.set(xlabel=f"worst group's accuracy on {seeds[0]['scored']} rows")
    axes.set_ylim(len(METHODS) - 0.5, -0.5)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_title("Each seed, and the mean", fontsize=10)


def _weights(axes: Axes, seeds: Sequence[Numbers]) -> None:
    """Sources that differ only in their number share a colour."""
    kinds: list[str] = []
    for name in seeds[0]["weights"]:
        kind = name.rstrip("0123456789").strip()
        label = None if kind in kinds else kind
        kinds += [label] if label else []
        place = kinds.index(kind)
        weights = np.mean([seed["weights"][name] for seed in seeds], axis=0)
        dashes = ("-", "--", "-.", ":")[place]
        axes.plot(seeds[0]["steps"], weights, dashes, color=_COLOURS[place], label=label)
    axes.set(xlabel="step", ylabel="share of the draws", ylim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    axes.set_title("The Mixer's weight per source, mean over seeds", fontsize=10)
