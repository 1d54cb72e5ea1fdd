"""The analysis as a table and in words."""

from collections.abc import Sequence
from statistics import fmean

from gradgap._paper.studies.prediction.analysis import HARD, HARMLESS, LOOKS, analyse
from gradgap._paper.studies.prediction.scores import PREDICTORS
from gradgap._paper.studies.study import Findings, Numbers, spread


def findings(seeds: Sequence[Numbers]) -> Findings:
    numbers = analyse(seeds)
    rows = {f"all, at {LOOKS[look]:.0%}": row for look, row in numbers["looks"].items()}
    table = [["runs", *PREDICTORS.values(), "cosine's lead on loss gap"]]
    for scope, row in (rows | numbers["within"]).items():
        lead = f"{fmean(row['lead']):+.2f} {_ends(row['interval'])}" if row["lead"] else "undefined"
        table.append([scope, *(_spread(row[name]) for name in PREDICTORS), lead])
    hard = numbers["partial_hard"]
    remarks = [
        f"Spearman's correlation with the final drop in accuracy, over {numbers['configurations']} "
        f"runs per seed. Rows for a part of the runs are at {LOOKS['early']:.0%} of the steps, as "
        "is all that follows. The 95% intervals resample configurations.",
        _winner(numbers),
        _partial(numbers["partial"]),
        f"The row '{HARD}' was chosen after the results were seen. There, the partial correlation "
        f"of 1 − cosine is {_spread(hard['values'])} {_ends(hard['interval'])}.",
        _unresolved(numbers),
        _verdicts(numbers["verdicts"]["early"]),
    ]
    return Findings(table, remarks, numbers)


def _winner(numbers: Numbers) -> str:
    ends = numbers["looks"]["early"]["interval"]
    if ends is None:
        return "The predictors cannot be compared: one of them, or the drop, never varies."
    how = "neither clearly better nor clearly worse"
    if ends[0] > 0 or ends[1] < 0:
        how = "better" if ends[0] > 0 else "worse"
    return (
        f"The cosine ranks the runs {how} than the loss gap does. Resampling whole families "
        f"(data × model), its lead lies in {_ends(numbers['lead_by_family'])}."
    )


def _partial(partial: Numbers) -> str:
    cosine, cosine_gap, loss_gap = (
        f"{_spread(partial[name]['values'])} {_ends(partial[name]['interval'])}"
        for name in ("cosine", "cosine_gap", "loss_gap")
    )
    return (
        f"Given the loss gap, the partial correlation is {cosine} for 1 − cosine, and {cosine_gap} "
        f"for the control's cosine − cosine. Given the cosine, the loss gap's is {loss_gap}."
    )


def _unresolved(numbers: Numbers) -> str:
    counts, kept = numbers["unresolved"]["early"], numbers["resolved_only"]
    return (
        f"Of {numbers['runs']} runs, {counts['cosine']['unresolved']} had an unresolved cosine, "
        f"and {counts['control_cosine']['unresolved']} an unresolved control's cosine. These count "
        "at their point estimates, or at the seed's median if they have none. Without those runs, "
        f"1 − cosine gets {_spread(kept['cosine'])} and the loss gap {_spread(kept['loss_gap'])}."
    )


def _verdicts(counts: Numbers) -> str:
    harmless, harmed = counts["harmless"], counts["harmed"]
    return (
        f"The verdict was systematic in {harmless['systematic']} of the {harmless['runs']} runs "
        f"whose final drop was under {100 * HARMLESS:.0f} points. It was not detected in "
        f"{harmed['runs'] - harmed['systematic']} of the {harmed['runs']} others."
    )


def _spread(values: Sequence[float]) -> str:
    return spread(values) if values else "undefined"


def _ends(ends: Sequence[float] | None) -> str:
    return "[no interval]" if ends is None else f"[{ends[0]:+.2f}, {ends[1]:+.2f}]"
