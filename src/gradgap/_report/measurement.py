"""The details of one probe in words, and what a notebook shows of it."""

import math
from collections.abc import Mapping

from gradgap._report.card import Card, folded
from gradgap._report.gauge import gauge
from gradgap._report.numbers import data_set_label, number, score_unit
from gradgap._report.run_summary import probe_summary
from gradgap._report.sentences import CAVEAT, drop_sentence, opening, verdict_sentence
from gradgap._report.where import probe_breakdown, sections
from gradgap._results import Estimate, Measurement, Outcome
from gradgap._results.measurement import is_exact
from gradgap.theory import UpdateComparison

Labelled = list[tuple[str, str]]
"""Lines of a card's table, each a label and its value."""


def measurement_card(probe: Measurement) -> Card:
    """Lay out a probe's details: the drop, the verdict, its numbers, and where the gap is."""
    if probe.failure is not None:
        return Card(f"The probe at step {probe.step} failed: {probe.failure}", remarks=probe.notes)
    outcome = Outcome(probe.verdict, probe.p_value, probe.fired, probe.control_fault)
    verdict = verdict_sentence(outcome, probe.losses)
    sentence, *details = opening(outcome, drop_sentence(probe), verdict)
    return Card(
        sentence,
        details=tuple(details),
        table=(*main_lines(probe), *detail_lines(probe)),
        sections=sections(probe_breakdown(probe)),
        remarks=(*probe.notes, CAVEAT),
    )


def measurement_html(probe: Measurement) -> str:
    """Return the probe's summary for a notebook, with its details and cosines folded away."""
    summary = probe_summary(probe).card().html()
    if probe.failure is not None:
        return summary
    cosines = gauge(probe.cosine, probe.control_cosine)
    return summary + folded(measurement_card(probe).html(cosines))


def measurement_repr(probe: Measurement) -> str:
    """Return the probe in one line."""
    state = "failed" if probe.failure else brief(probe.drop, probe.cosine, probe.verdict)
    return f"<Measurement at step {probe.step}: {state}>"


def brief(drop: Estimate | None, cosine: Estimate, verdict: str | None) -> str:
    """Return the main results of a probe or a run, short enough for a ``repr``."""
    if drop is None:
        return f"cosine {cosine}, {verdict}"
    return f"drop {drop}, cosine {cosine}, {verdict}"


def main_lines(probe: Measurement) -> Labelled:
    """Return the lines for a probe's drop and cosines."""
    cosines = cosine_lines(probe.cosine, probe.control_cosine)
    if probe.drop is None:
        return cosines
    unit = score_unit(probe)
    scored = " and ".join(f"{rows:,} {data_set_label(name)}" for name, rows in probe.scored.items())
    return [("drop", f"{unit.interval(probe.drop)} in the {unit.name}, on {scored} rows"), *cosines]


def cosine_lines(cosine: Estimate, control_cosine: Estimate | None) -> Labelled:
    """Return the lines for the held-out cosine and, if there is one, the control's."""
    lines = [("cosine, held-out", str(cosine))]
    if control_cosine is not None:
        lines.append(("cosine, control", str(control_cosine)))
    return lines


def detail_lines(probe: Measurement) -> Labelled:
    """Return the lines that follow the cosines. The probe must have succeeded."""
    assert probe.plain is not None
    biased = "biased" if probe.plain.biased else "not biased"
    plain_gap = f"{number(float(probe.plain.gap))} (the paper's case {probe.plain.case}, {biased})"
    lines = [
        ("UDDR, training", str(probe.uddr_train)),
        ("UDDR, all data", str(probe.uddr_all)),
        ("gap", str(probe.gap)),
        ("plain gap", plain_gap),
    ]
    if probe.optimizer is not None:
        lines += _optimizer_lines(probe.optimizer)
    losses = {name: number(probe.losses[name]) for name in probe.rows}
    lines.append(("loss", _per_data_set(losses)))
    lines.append(("sample", _sample(probe)))
    if probe.tested:
        lines.append(("test", f"{probe.tested:,} rows from each side"))
    if probe.sketch:
        lines.append(("sketch", _sketch(probe, probe.sketch)))
    lines.append(("probe", f"step {probe.step:,}, {probe.mode} mode"))
    return lines


def rows_drawn(samples: Mapping[str, int], rows: Mapping[str, int]) -> str:
    """Say how many rows were drawn from each data set, such as "train 512 of 60,000"."""
    return _per_data_set({name: f"{samples[name]:,} of {rows[name]:,}" for name in rows})


def _sample(probe: Measurement) -> str:
    total = sum(probe.rows.values())
    if is_exact(probe):
        return f"exact for these {total:,} rows"
    if probe.samples == probe.rows:
        return f"all {total:,} rows, but rounding or the seed sways the numbers"
    return rows_drawn(probe.samples, probe.rows)


def _sketch(probe: Measurement, length: int) -> str:
    if probe.samples == probe.rows:
        return f"{length:,} numbers per chunk, for the test only"
    error = math.sqrt(2 / length)  # the standard deviation where it is greatest, at a cosine of 0
    return f"{length:,} numbers per chunk; a plain cosine errs by about {error:.3f} or less"


def _optimizer_lines(update: UpdateComparison) -> Labelled:
    train = number(float(update.uddr_train))
    all_data = number(float(update.uddr_all))
    gap = "undefined: the update does not lower the training loss, or the rate is 0"
    if update.gap is not None:
        gap = number(float(update.gap))
    condition = "no condition holds"
    if update.condition:
        condition = f"condition {update.condition}, biased"
    return [
        ("optimizer UDDR", f"training {train}, all data {all_data}"),
        ("optimizer gap", f"{gap} ({condition})"),
    ]


def _per_data_set(texts: Mapping[str, str]) -> str:
    return ", ".join(f"{data_set_label(name)} {text}" for name, text in texts.items())
