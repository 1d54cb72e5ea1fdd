"""The page of a diagnosis: the four answers, two figures, and the rows to look at."""

import base64
import io

import numpy as np
from matplotlib import style
from matplotlib.figure import Figure

from gradgap._report import diagnosis as words
from gradgap._report.card import Row
from gradgap._report.gauge import CONTROL_COLOUR, HELD_OUT_COLOUR
from gradgap._report.measurement import measurement_card
from gradgap._report.numbers import number, score_unit
from gradgap._report.page import render
from gradgap._report.text import shortened
from gradgap._results.diagnosis import Diagnosis
from gradgap._results.finding import NO_WORSE

_LISTED_ROWS = 10
_LISTED_SLICE_ROWS = 200
_MOST_DRAWN_ROWS = 5000


def diagnosis_page(diagnosis: Diagnosis, name: str) -> str:
    """Return one HTML page that needs nothing else. ``name`` is its title."""
    influence = diagnosis.rows["influence"].dropna().sort_values(ascending=False, kind="stable")
    return render(
        "diagnosis.html",
        runs=[],
        name=name,
        look=_box_class(diagnosis),
        card=words.diagnosis_card(diagnosis),
        slices=diagnosis.slices,
        most_listed=_LISTED_SLICE_ROWS,
        suspects=_listed(diagnosis, diagnosis.suspects[:_LISTED_ROWS].tolist()),
        helpful=_listed(diagnosis, influence[influence > 0].index[:_LISTED_ROWS].tolist()),
        has_sources=bool(diagnosis.sources),
        rows_image=_image(_rows_figure(diagnosis)) if len(influence) else None,
        remedies_image=_image(_remedies_figure(diagnosis)) if len(influence) else None,
        gradients=measurement_card(diagnosis.measurement),
    )


def _box_class(diagnosis: Diagnosis) -> str:
    if diagnosis.slices or (diagnosis.finding != NO_WORSE and diagnosis.drop.low > 0):
        return "alarm"
    return "calm" if diagnosis.finding == NO_WORSE else ""


def _listed(diagnosis: Diagnosis, rows: list[int]) -> list[Row]:
    table = diagnosis.rows.iloc[rows]
    columns = [map(str, rows), map(number, table["influence"]), map(number, table["loss"])]
    if "source" in table:
        columns.append(map(str, table["source"]))
    return list(zip(*columns, strict=True))


@style.context("default")
def _remedies_figure(diagnosis: Diagnosis) -> Figure:
    """Draw each remedy's gain and its change on the control, with their intervals."""
    remedies = [item for item in words.ranked_remedies(diagnosis) if item[1].failure is None]
    is_rate = score_unit(diagnosis.measurement).rate
    scale = 100 if is_rate else 1
    figure = Figure(figsize=(6.4, 1.3 + 0.45 * len(remedies)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0, color="#888888", linewidth=0.8)
    series = [
        ("held-out", "gain", HELD_OUT_COLOUR, "o", -0.12),
        ("control", "control_change", CONTROL_COLOUR, "s", 0.12),
    ]
    for label, field, colour, marker, offset in series:
        estimates = [getattr(remedy, field) for _, remedy in remedies]
        value, low, high = scale * np.array([(e.value, e.low, e.high) for e in estimates]).T
        places = np.arange(len(remedies)) + offset
        axes.hlines(places, low, high, color=colour)
        axes.plot(value, places, marker, color=colour, label=label)
    labels = [shortened(words.remedy_label(*item), 32) for item in remedies]
    axes.set_yticks(range(len(remedies)), labels, parse_math=False)
    axes.set_ylim(len(remedies) - 0.5, -0.5)
    axes.set_xlabel("gain, in points" if is_rate else "gain in the metric")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


@style.context("default")
def _rows_figure(diagnosis: Diagnosis) -> Figure:
    """Draw the training rows by loss and influence: the extreme ones, and a sample of the rest."""
    table = diagnosis.rows.dropna(subset=["influence", "loss"])
    extreme = table["influence"].abs().nlargest(_MOST_DRAWN_ROWS // 5).index
    usual = table.index[:: len(table) // _MOST_DRAWN_ROWS + 1]
    drawn = table.loc[usual.union(extreme)]
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.axhline(0, color="#888888", linewidth=0.8)
    axes.plot(
        drawn["loss"],
        drawn["influence"],
        ".",
        color="#555555",
        alpha=0.3,
        markeredgewidth=0,
        rasterized=True,
    )
    axes.set(xlabel="a training row's loss", ylabel="its influence (above 0 helps)")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _image(figure: Figure) -> str:
    image = io.BytesIO()
    with style.context("default"):
        figure.savefig(image, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return base64.b64encode(image.getvalue()).decode()
