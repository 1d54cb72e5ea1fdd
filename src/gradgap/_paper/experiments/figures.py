"""Draws the paper's figures, from whichever of their experiments have been run."""

import io
import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from gradgap._errors import counted
from gradgap._paper.experiments import drawing
from gradgap._paper.experiments.aggregate import ExperimentRuns, paper_curve
from gradgap._paper.experiments.overrides import format_assignments
from gradgap._paper.experiments.recipes import STAND_INS

NUMBERS = (1, 4, 5, 6, 7, 8)
"""The paper's figures that show experiments. Figure 1 shows losses, and the others UDDRs."""

_SIGNATURE = "gradgap reproduce"
_MAX_MARKED_POINTS = 4

_TRAINING_COLOUR = drawing.RED
_ALTERNATIVE_COLOUR = drawing.BLUE

_UDDR_CURVES = (
    ("uddr_all", _ALTERNATIVE_COLOUR, "alternative gradient"),
    ("uddr_train", _TRAINING_COLOUR, "training gradient"),
)

# The split, the name of the path, and its colour, line style and label. The last is drawn on top.
_LOSS_PATHS = (
    ("random", "model", _TRAINING_COLOUR, ":", "trained on a random split"),
    ("paper", "twin", _ALTERNATIVE_COLOUR, "-", "its twin, trained on all the data"),
    ("paper", "model", _TRAINING_COLOUR, "-", "trained on the training data"),
)


@dataclass(frozen=True)
class _SplitStyle:
    line_style: str
    line_width: float
    marker: str
    band_opacity: float
    label_suffix: str


_SPLIT_STYLES = {
    "paper": _SplitStyle("-", line_width=1.6, marker="o", band_opacity=0.2, label_suffix=""),
    "random": _SplitStyle(
        ":", line_width=1.2, marker="x", band_opacity=0.1, label_suffix=", random split"
    ),
}


def figures(experiments: Sequence[ExperimentRuns]) -> Iterator[tuple[int, Figure]]:
    """Yield each figure that has something to show, with its number in the paper."""
    with_twins = [experiment for experiment in experiments if _has_twin(experiment)]
    if with_twins:
        yield 1, _figure(with_twins, _draw_loss_paths)
    for number in NUMBERS[1:]:
        shown = [experiment for experiment in experiments if experiment.recipe.figure == number]
        if shown:
            yield number, _figure(shown, _draw_uddrs)


def png(figure: Figure) -> bytes:
    """Render the figure as a PNG file that ``is_ours`` recognises."""
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=100, metadata={"Software": _SIGNATURE})
    return image.getvalue()


def is_ours(file: Path) -> bool:
    """Test whether ``png`` made this file, so that it may be replaced."""
    try:
        with Image.open(file, formats=["PNG"]) as image:
            return image.info.get("Software") == _SIGNATURE
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def _figure(
    experiments: Sequence[ExperimentRuns], draw_panel: Callable[[Axes, ExperimentRuns], None]
) -> Figure:
    columns = 2 if len(experiments) == 4 else min(len(experiments), 3)
    rows = math.ceil(len(experiments) / columns)
    figure = Figure(figsize=(max(4 * columns, 6), 3.3 * rows + 0.6), layout="constrained")
    for position, experiment in enumerate(experiments, start=1):
        axes = figure.add_subplot(rows, columns, position)
        draw_panel(axes, experiment)
        _draw_title(axes, experiment)
        drawing.style(axes)
    drawing.legend(figure, columns=2)
    return figure


def _draw_title(axes: Axes, experiment: ExperimentRuns) -> None:
    recipe = experiment.recipe
    title = f"{recipe.data.title}\n{recipe.title}"
    if recipe in STAND_INS:
        title = f"stand-in: {title}"
    small_print = textwrap.wrap(_small_print(experiment), 60)
    axes.set_title(title, fontsize=10, pad=7 + 10 * len(small_print))
    axes.annotate(
        "\n".join(small_print),
        xy=(0.5, 1),
        xycoords="axes fraction",
        xytext=(0, 4),
        textcoords="offset points",
        ha="center",
        fontsize=7.5,
        color="#555555",
    )


def _small_print(experiment: ExperimentRuns) -> str:
    """Name the seeds and the changed settings, so that a trial cannot pass for the paper's run."""
    seeds = []
    for split, runs in experiment.runs.items():
        prefix = "random split: " if split == "random" else ""
        seeds.append(prefix + counted(len(runs), "seed"))
    text = ", ".join(seeds)
    if experiment.departures:
        text += f"; {format_assignments(experiment.departures)}"
    return text


def _draw_uddrs(axes: Axes, experiment: ExperimentRuns) -> None:
    axes.axhline(0, color="#BBBBBB", linewidth=0.8)
    for split, runs in experiment.runs.items():
        style = _SPLIT_STYLES[split]
        for name, colour, label in _UDDR_CURVES:
            steps, mean, deviation = paper_curve(runs, name)
            axes.plot(
                steps,
                mean,
                color=colour,
                linestyle=style.line_style,
                linewidth=style.line_width,
                marker=style.marker if len(steps) <= _MAX_MARKED_POINTS else "",
                markersize=4,
                label=label + style.label_suffix,
            )
            low = mean - deviation
            high = mean + deviation
            axes.fill_between(steps, low, high, color=colour, alpha=style.band_opacity, linewidth=0)
    last_step = max(run.steps for run in experiment.all_runs)
    axes.set_xlim(0, 1.03 * max(last_step, 1))
    axes.set(xlabel="step", ylabel="UDDR, as sign(x)·ln(|x| + 1)")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))


def _has_twin(experiment: ExperimentRuns) -> bool:
    return any(run.paths for run in experiment.runs.get("paper", []))


def _draw_loss_paths(axes: Axes, experiment: ExperimentRuns) -> None:
    for split, name, colour, line_style, label in _LOSS_PATHS:
        for run in experiment.runs.get(split, []):
            if not run.paths:
                continue
            x = run.paths[name]["train"]
            y = run.paths[name]["held_out"]
            axes.plot(x, y, line_style, color=colour, linewidth=1.1, alpha=0.75, label=label)
            axes.plot(x[-1:], y[-1:], "o", color=colour, markersize=4)
            axes.plot(x[:1], y[:1], "ks", markersize=4, zorder=3, label="the first weights")
    axes.set(xlabel="training loss (falls to the right)", ylabel="held-out loss")
    axes.invert_xaxis()
