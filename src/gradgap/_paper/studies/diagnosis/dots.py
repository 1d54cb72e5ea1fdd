"""The one kind of figure that these studies share: a dot for each run, in rows."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from gradgap._paper.experiments import drawing

_COLOURS = (drawing.BLUE, drawing.RED, drawing.GREEN, drawing.ORANGE, drawing.PINK, drawing.GREY)
_MARKERS = "osD^vP"


def dots(values: Mapping[str, Mapping[str, Sequence[float | None]]], quantity: str) -> Figure:
    """Draw ``values[row][series]``, with the series side by side in each row."""
    count = max(map(len, values.values()))
    figure, [axes] = drawing.panels(1, height=1.5 + len(values) * (0.25 + 0.15 * count))
    for place, by_series in enumerate(values.values()):
        for number, (label, own) in enumerate(by_series.items()):
            height = place + 0.7 * ((number + 0.5) / count - 0.5)
            style = {"color": _COLOURS[number], "marker": _MARKERS[number], "alpha": 0.6}
            axes.plot(np.array(own, float), [height] * len(own), ls="", label=label, **style)  # type: ignore[arg-type]
    axes.set_yticks(range(len(values)), list(values))
    axes.set(xlabel=quantity, ylim=(len(values) - 0.5, -0.5))
    drawing.legend(figure)
    return figure
