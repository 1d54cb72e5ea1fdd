"""The colours and the layout that the paper's figures and those of the studies share."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart.
RED, BLUE, GREEN = "#D55E00", "#0072B2", "#009E73"
ORANGE, SKY, PINK = "#E69F00", "#56B4E9", "#CC79A7"
GREY = "#777777"


def panels(count: int, *, height: float = 3.6, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    """Make a figure with ``count`` panels in a row."""
    figure = Figure(figsize=(max(3.9 * count, 7), height), layout="constrained")
    row = list(figure.subplots(1, count, sharey=sharey, squeeze=False)[0])
    for axes in row:
        style(axes)
    return figure, row


def style(axes: Axes) -> None:
    """Give a panel a light grid, and no frame at the top and on the right."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#EEEEEE")
    axes.set_axisbelow(True)


def legend(figure: Figure, *, columns: int = 3) -> None:
    """Put one legend below all panels, with each label once."""
    handles = {}
    for axes in figure.axes:
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
            handles[label] = handle
    figure.legend(
        list(handles.values()),
        list(handles),
        loc="outside lower center",
        ncols=columns,
        frameon=False,
    )
