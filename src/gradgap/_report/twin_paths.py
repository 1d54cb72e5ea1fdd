"""The paper's Figure 1, from two twins: where training on takes the two losses."""

import io
from collections.abc import Mapping

from matplotlib import style
from matplotlib.figure import Figure

from gradgap._report.gauge import HELD_OUT_COLOUR
from gradgap._results.diagnosis import PLAIN, LossPath


@style.context(["default", {"svg.hashsalt": "gradgap"}])  # so that a page is the same each time
def paths_svg(paths: Mapping[str, LossPath]) -> bytes:
    """Draw each twin's path, from the model's own losses to its last."""
    figure = Figure(figsize=(3.9, 3.3), layout="constrained")
    axes = figure.subplots()
    for name, path in paths.items():
        colour, label = HELD_OUT_COLOUR, "with held-out rows"
        if name == PLAIN:
            colour, label = "#555555", "as before"
        axes.plot(path.train, path.held_out, ".-", color=colour, label=label)
        axes.plot(path.train[-1:], path.held_out[-1:], "D", color=colour)
        start = path.train[:1], path.held_out[:1]
    axes.plot(*start, "o", color="black", markerfacecolor="white", label="the model")
    axes.set(xlabel="training loss", ylabel="held-out loss")
    axes.update_datalim([(0, 0)])  # so that a trace of change does not look large
    axes.locator_params(nbins=5)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return image.getvalue()
