"""The paper's figures, from whichever of their experiments have been run."""

import io
import textwrap
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from gradgap._paper.experiments import drawing
from gradgap._paper.experiments.changes import spelled
from gradgap._paper.experiments.findings import Experiment, paper_curve
from gradgap._paper.experiments.recipes import STAND_INS

NUMBERS = (1, 4, 5, 6, 7, 8)

_SIGNATURE = "gradgap reproduce"

_TRAINING, _ALTERNATIVE = drawing.RED, drawing.BLUE
_UDDRS = {
    "uddr_all": (_ALTERNATIVE, "alternative gradient"),
    "uddr_train": (_TRAINING, "training gradient"),
}


def figures(experiments: Sequence[Experiment]) -> Iterator[tuple[int, Figure]]:
    """Each figure that has something to show, with its number in the paper."""
    if twinned := [experiment for experiment in experiments if _twinned(experiment)]:
        yield 1, _figure(twinned, _paths)
    for number in NUMBERS[1:]:
        if shown := [each for each in experiments if each.recipe.figure == number]:
            yield number, _figure(shown, _uddrs)


def png(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=100, metadata={"Software": _SIGNATURE})
    return image.getvalue()


def is_ours(file: Path) -> bool:
    try:
        with Image.open(file, formats=["PNG"]) as image:
            return image.info.get("Software") == _SIGNATURE
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def _figure(shown: Sequence[Experiment], panel: Callable[[Axes, Experiment], None]) -> Figure:
    columns = 2 if len(shown) == 4 else min(len(shown), 3)
    rows = -(-len(shown) // columns)
    figure = Figure(figsize=(max(4 * columns, 6), 3.3 * rows + 0.6), layout="constrained")
    for place, experiment in enumerate(shown, start=1):
        axes = figure.add_subplot(rows, columns, place)
        panel(axes, experiment)
        _title(axes, experiment)
        drawing.style(axes)
    drawing.legend(figure, columns=2)
    return figure


def _title(axes: Axes, experiment: Experiment) -> None:
    """With a line of small print, so that a trial cannot pass for the paper's setting."""
    recipe = experiment.recipe
    data = f"{'stand-in: ' * (recipe in STAND_INS)}{recipe.data.title}"
    seeds = ", ".join(
        f"{'random split: ' * (split == 'random')}{len(runs)} seed{'s' * (len(runs) > 1)}"
        for split, runs in experiment.runs.items()
    )
    small = textwrap.wrap("; ".join(filter(None, [seeds, spelled(experiment.departures)])), 60)
    axes.set_title(f"{data}\n{recipe.title}", fontsize=10, pad=7 + 10 * len(small))
    axes.annotate(
        "\n".join(small),
        (0.5, 1),
        (0, 4),
        "axes fraction",
        "offset points",
        ha="center",
        fontsize=7.5,
        color="#555555",
    )


def _uddrs(axes: Axes, experiment: Experiment) -> None:
    axes.axhline(0, color="#BBBBBB", linewidth=0.8)
    for split, runs in experiment.runs.items():
        random = split == "random"
        for name, (colour, label) in _UDDRS.items():
            steps, mean, deviation = paper_curve(runs, name)
            axes.plot(
                steps,
                mean,
                color=colour,
                linestyle=":" if random else "-",
                linewidth=1.2 if random else 1.6,
                marker=("x" if random else "o") if len(steps) <= 4 else "",
                markersize=4,
                label=f"{label}{', random split' * random}",
            )
            band = mean - deviation, mean + deviation
            axes.fill_between(steps, *band, color=colour, alpha=0.1 if random else 0.2, linewidth=0)
    last = max(run.steps for runs in experiment.runs.values() for run in runs)
    axes.set(xlabel="step", ylabel="UDDR, as sign(x)·ln(|x| + 1)", xlim=(0, 1.03 * max(last, 1)))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))


def _twinned(experiment: Experiment) -> bool:
    return any(run.paths for run in experiment.runs.get("paper", []))


def _paths(axes: Axes, experiment: Experiment) -> None:
    looks = {
        ("paper", "model"): (_TRAINING, "-", "trained on the training data"),
        ("paper", "twin"): (_ALTERNATIVE, "-", "its twin, trained on all the data"),
        ("random", "model"): (_TRAINING, ":", "trained on a random split"),
    }
    for (split, name), (colour, dashes, label) in reversed(looks.items()):
        for path in (run.paths[name] for run in experiment.runs.get(split, []) if run.paths):
            x, y = path["train"], path["held_out"]
            axes.plot(x, y, dashes, color=colour, linewidth=1.1, alpha=0.75, label=label)
            axes.plot(x[-1:], y[-1:], "o", color=colour, markersize=4)
            axes.plot(x[:1], y[:1], "ks", markersize=4, zorder=3, label="the first weights")
    axes.set(xlabel="training loss (falls to the right)", ylabel="held-out loss")
    axes.invert_xaxis()
