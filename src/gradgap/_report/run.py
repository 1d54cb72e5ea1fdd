"""The details of a run in words, its JSON, and what a notebook shows of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gradgap._errors import counted
from gradgap._report.card import Card, folded
from gradgap._report.measurement import Labelled, brief, cosine_lines, detail_lines, main_lines
from gradgap._report.run_summary import run_summary
from gradgap._report.sentences import (
    CAVEAT,
    opening,
    run_drop_sentence,
    run_failure_sentence,
    verdict_sentence,
)
from gradgap._report.where import run_breakdown, sections
from gradgap._results import Overview, Window
from gradgap._results.strict_json import encode


@dataclass(frozen=True)
class Subject:
    """The run that a figure or a page is about, as plain values."""

    name: str
    overview: Overview
    windows: tuple[Window, ...]
    """The points of the cosine curves."""
    settings: Mapping[str, Any]
    versions: Mapping[str, Any]


def run_card(run: Overview) -> Card:
    """Lay out a run's details: the latest drop, the verdict, the numbers, and where the gap is."""
    sentence, *details = _opening(run)
    if not run.succeeded:
        return Card(sentence, details=tuple(details), remarks=run_notes(run))
    return Card(
        sentence,
        details=tuple(details),
        table=tuple(_table(run)),
        sections=sections(run_breakdown(run)),
        remarks=(*run_notes(run), CAVEAT),
    )


def run_html(subject: Subject) -> str:
    """Return the run's summary for a notebook, with its details and curves folded away."""
    from gradgap._report.figures import picture

    run = subject.overview
    summary = run_summary(run).card().html()
    if not run.succeeded:
        return summary
    return summary + folded(run_card(run).html(picture(subject)))


def run_repr(run: Overview) -> str:
    """Return the run in one line."""
    drop = run.probes[-1].drop if run.probes else None
    state = brief(drop, run.cosine, run.outcome.verdict)
    if run.failure is not None:
        state = "the last one failed"
    return f"<Run of {len(run.probes)} probes: {state}>"


def run_dict(run: Overview) -> dict[str, Any]:
    """Return the run's results and their summary in words, ready for strict JSON."""
    succeeded = run.succeeded
    summary: dict[str, Any] = {"drop": None, "metric": None}
    if run.probes:
        summary = {"drop": run.probes[-1].drop, "metric": run.probes[-1].metric}
    summary |= {
        **vars(run.outcome),
        "cosine": run.cosine,
        "control_cosine": run.control_cosine,
        "layers": run.layers,
        "groups": run.groups,
        "sources": run.sources,
        "summary": " ".join([*_opening(run), CAVEAT]),
        "notes": run_notes(run),
        "probes": len(run.probes),
        "failed_probes": len(run.probes) - len(succeeded),
        "failure": run.failure,
        "before_training": run.before_training,
        "last_probe": succeeded[-1] if succeeded else None,
    }
    return dict(encode(summary))


def run_notes(run: Overview) -> tuple[str, ...]:
    """Return each probe's notes once, and a note on the probes that failed."""
    notes = list(dict.fromkeys(note for probe in run.probes for note in probe.notes))
    failed = [probe for probe in run.probes if probe.failure is not None]
    if failed:
        notes.append(
            f"{len(failed):,} of {len(run.probes):,} probes failed and count in no number "
            f"here. The first was at step {failed[0].step:,}: {failed[0].failure}"
        )
    return tuple(notes)


def run_verdict_sentence(run: Overview) -> str:
    """Say what the test over the whole run found."""
    succeeded = run.succeeded
    if not succeeded:
        return verdict_sentence(run.outcome, {})
    if run.failure is not None:
        return (
            "No verdict: the latest weights could not be measured. The numbers here end at "
            f"step {succeeded[-1].step:,}."
        )
    when = " over the run" if len(succeeded) > 1 else ""
    return verdict_sentence(run.outcome, run.typical_losses(), when)


def _opening(run: Overview) -> tuple[str, ...]:
    if run.failure is not None:
        return run_failure_sentence(run), run_verdict_sentence(run)
    return opening(run.outcome, run_drop_sentence(run), run_verdict_sentence(run))


def _table(run: Overview) -> Labelled:
    """A label in capitals is the heading of the lines below it."""
    last = run.succeeded[-1]
    last_probe = main_lines(last) + detail_lines(last)
    if run.is_untrained:
        return [("BEFORE TRAINING", ""), *last_probe]
    if len(run.succeeded) == 1:
        return [("ONE PROBE", ""), *last_probe]

    table = [("WHOLE RUN", _pooled_probes(run))]
    table += cosine_lines(run.cosine, run.control_cosine)
    table.append(("LAST PROBE", "" if run.failure is None else "that succeeded"))
    table += last_probe
    if run.before_training is not None:
        table.append(("BEFORE TRAINING", "step 0, which is in no pooled cosine"))
        table += main_lines(run.before_training)
    return table


def _pooled_probes(run: Overview) -> str:
    steps = run.pooled or [probe.step for probe in run.succeeded]
    probes = counted(len(steps), "probe")
    if len(steps) == 1:
        return f"{probes}, step {steps[0]:,}"
    return f"{probes}, steps {steps[0]:,} to {steps[-1]:,}"
