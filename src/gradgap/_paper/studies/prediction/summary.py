"""Presents the analysis of the predictors as a table, as sentences and as a figure."""

from collections.abc import Sequence
from itertools import cycle
from statistics import fmean

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gradgap._paper.experiments import drawing
from gradgap._paper.studies.prediction.analysis import (
    HARD_SUBSET,
    HARMLESS_DROP,
    PREDICTORS,
    STAGES,
    analyse,
    columns_by,
    final_drops,
    predictors,
)
from gradgap._paper.studies.prediction.correlations import spearman, without_nan
from gradgap._paper.studies.study import Findings, Numbers, spread

_COLOURS = (drawing.ORANGE, drawing.SKY, drawing.BLUE, drawing.RED, "black")


def findings(seeds: Sequence[Numbers]) -> Findings:
    """Tabulate each predictor's correlation with the drop, and say which predicts better."""
    numbers = analyse(seeds)
    table = [["runs", *PREDICTORS.values(), "cosine's lead on loss gap"]]
    for stage, comparison in numbers["looks"].items():
        table.append(_table_row(f"all, at {STAGES[stage]:.0%}", comparison))
    for subset, comparison in numbers["within"].items():
        table.append(_table_row(subset, comparison))
    remarks = [
        f"Spearman's correlation with the final drop in accuracy, over {numbers['configurations']} "
        f"runs per seed. Rows for a part of the runs are at {STAGES['early']:.0%} of the steps, as "
        "is all that follows. The 95% intervals resample configurations.",
        _describe_winner(numbers),
        _describe_partial_correlations(numbers["partial"]),
        f"The row '{HARD_SUBSET}' was chosen after the results were seen. There, the partial "
        f"correlation of 1 − cosine is {_format_partial(numbers['partial_hard'])}.",
        _describe_unresolved(numbers),
        _describe_verdicts(numbers["verdicts"]["early"]),
    ]
    return Findings(table, remarks, numbers)


def _table_row(label: str, comparison: Numbers) -> list[str]:
    correlations = [_format_correlations(comparison[name]) for name in PREDICTORS]
    lead = "undefined"
    if comparison["lead"]:
        lead = f"{fmean(comparison['lead']):+.2f} {_format_interval(comparison['interval'])}"
    return [label, *correlations, lead]


def _describe_winner(numbers: Numbers) -> str:
    interval = numbers["looks"]["early"]["interval"]
    if interval is None:
        return "The predictors cannot be compared: one of them, or the drop, never varies."
    low, high = interval
    if low > 0:
        how = "better"
    elif high < 0:
        how = "worse"
    else:
        how = "neither clearly better nor clearly worse"
    return (
        f"The cosine ranks the runs {how} than the loss gap does. Resampling whole families "
        f"(data × model), its lead lies in {_format_interval(numbers['lead_by_family'])}."
    )


def _describe_partial_correlations(partial: Numbers) -> str:
    return (
        f"Given the loss gap, the partial correlation is {_format_partial(partial['cosine'])} for "
        f"1 − cosine, and {_format_partial(partial['cosine_gap'])} for the control's cosine − "
        f"cosine. Given the cosine, the loss gap's is {_format_partial(partial['loss_gap'])}."
    )


def _describe_unresolved(numbers: Numbers) -> str:
    counts = numbers["unresolved"]["early"]
    cosine = _format_correlations(numbers["resolved_only"]["cosine"])
    loss_gap = _format_correlations(numbers["resolved_only"]["loss_gap"])
    return (
        f"Of {numbers['runs']} runs, {counts['cosine']['unresolved']} had an unresolved cosine, "
        f"and {counts['control_cosine']['unresolved']} an unresolved control's cosine. These count "
        "at their point estimates, or at the seed's median if they have none. Without those runs, "
        f"1 − cosine gets {cosine} and the loss gap {loss_gap}."
    )


def _describe_verdicts(counts: Numbers) -> str:
    harmless = counts["harmless"]
    harmed = counts["harmed"]
    return (
        f"The verdict was systematic in {harmless['systematic']} of the {harmless['runs']} runs "
        f"whose final drop was under {100 * HARMLESS_DROP:.0f} points. It was not detected in "
        f"{harmed['runs'] - harmed['systematic']} of the {harmed['runs']} others."
    )


def _format_correlations(values: Sequence[float]) -> str:
    return spread(values, if_none="undefined")


def _format_interval(interval: Sequence[float] | None) -> str:
    if interval is None:
        return "[no interval]"
    low, high = interval
    return f"[{low:+.2f}, {high:+.2f}]"


def _format_partial(partial: Numbers) -> str:
    return f"{_format_correlations(partial['values'])} {_format_interval(partial['interval'])}"


def draw(seeds: Sequence[Numbers]) -> Figure:
    """Plot each early predictor against the final drop, with a point per trained model."""
    drop = final_drops(seeds)
    models = [model for (model,) in columns_by(seeds, "model")]
    data_sets = [data for (data,) in columns_by(seeds, "data")]
    colours = dict(zip(models, cycle(_COLOURS)))
    markers = dict(zip(data_sets, cycle("o^s")))

    figure = Figure(figsize=(9, 7.4), layout="constrained")
    panels = figure.subplots(2, 2, sharey=True, squeeze=False)
    for axes, (name, score) in zip(panels.flat, predictors(seeds, "early").items(), strict=True):
        for (data, model), columns in columns_by(seeds, "data", "model").items():
            x = score[:, columns].ravel()
            y = 100 * drop[:, columns].ravel()
            axes.plot(x, y, markers[data], color=colours[model], markersize=4, alpha=0.7, mew=0)
        correlations = without_nan(spearman(score, drop))
        axes.set_title(f"rank correlation {_format_correlations(correlations)}", fontsize=10)
        axes.set_xlabel(f"{PREDICTORS[name]}, at {STAGES['early']:.0%} of the steps")
        drawing.style(axes)
    for axes in panels[:, 0]:
        axes.set_ylabel("final drop in accuracy, in points")

    handles = []
    for model, colour in colours.items():
        handles.append(Line2D([], [], color=colour, linewidth=5, label=model))
    for data, marker in markers.items():
        handles.append(Line2D([], [], color=drawing.GREY, linestyle="", marker=marker, label=data))
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
    return figure
