"""Each early predictor against the final drop, a point per run."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gradgap._paper.experiments import drawing
from gradgap._paper.studies.prediction.analysis import LOOKS
from gradgap._paper.studies.prediction.ranks import spearman
from gradgap._paper.studies.prediction.scores import PREDICTORS, drops, levels, predictors
from gradgap._paper.studies.study import Numbers, spread

_COLOURS = (drawing.ORANGE, drawing.SKY, drawing.BLUE, drawing.RED, "black")


def draw(seeds: Sequence[Numbers]) -> Figure:
    drop = drops(seeds)
    colours = {model: c for (model,), c in zip(levels(seeds, "model"), cycle(_COLOURS))}
    markers = {data: marker for (data,), marker in zip(levels(seeds, "data"), cycle("o^s"))}
    figure = Figure(figsize=(9, 7.4), layout="constrained")
    panels = figure.subplots(2, 2, sharey=True, squeeze=False)
    for axes, (name, score) in zip(panels.flat, predictors(seeds, "early").items(), strict=True):
        for (data, model), places in levels(seeds, "data", "model").items():
            x, y = score[:, places].ravel(), 100 * drop[:, places].ravel()
            axes.plot(x, y, markers[data], color=colours[model], markersize=4, alpha=0.7, mew=0)
        correlations = [float(each) for each in spearman(score, drop) if not np.isnan(each)]
        title = spread(correlations) if correlations else "undefined"
        axes.set_title(f"rank correlation {title}", fontsize=10)
        axes.set_xlabel(f"{PREDICTORS[name]}, at {LOOKS['early']:.0%} of the steps")
        drawing.style(axes)
    for axes in panels[:, 0]:
        axes.set_ylabel("final drop in accuracy, in points")
    keys = [Line2D([], [], color=c, linewidth=5, label=model) for model, c in colours.items()]
    keys += [
        Line2D([], [], color=drawing.GREY, linestyle="", marker=marker, label=data)
        for data, marker in markers.items()
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    return figure
