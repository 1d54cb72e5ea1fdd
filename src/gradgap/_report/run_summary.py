"""The summary of a run or of one probe: is the model worse, where, why, and what helps?"""

import re

from gradgap._errors import counted
from gradgap._report.numbers import score_unit
from gradgap._report.sentences import (
    drop_sentence,
    run_drop_sentence,
    run_failure_sentence,
)
from gradgap._report.summary import WHAT_HELPS, WHERE, WHY, Answer, Summary, Tone
from gradgap._report.text import quoted
from gradgap._results import SYSTEMATIC, Measurement, Outcome, Overview
from gradgap._results.measurement import group_score
from gradgap._results.where import HARMS

_CLOSING = "For the gradients and the tests, call details(), or pass --details to gradgap show."

_ABOUT_DETAILS = re.compile(r"\b(UDDR|optimizer)\b")
"""Finds the notes on numbers that only the details show. A stored note is nothing but text."""


def probe_summary(probe: Measurement) -> Summary:
    """Return the summary of one probe, which is that of a run with no other."""
    if probe.failure is not None:
        headline = f"The probe at step {probe.step:,} failed: {probe.failure}"
        return Summary(headline, "alarm", notes=probe.notes)
    run = Overview(
        (probe,),
        Outcome(probe.verdict, probe.p_value, probe.fired, probe.control_fault),
        probe.cosine,
        probe.control_cosine,
        groups=probe.groups,
        sources=probe.sources,
        watched=False,
    )
    return run_summary(run)


def run_summary(run: Overview) -> Summary:
    """Return the summary of a run, which is about its latest weights."""
    if not run.probes:
        return Summary("Nothing is known yet, since no probe has succeeded.", "open")
    if run.failure is not None:
        return _failed(run)
    if run.outcome.control_fault is not None:
        headline = "The control is unfit, so it is not known whether the model is worse."
        fix = Answer(WHAT_HELPS, (run.outcome.control_fault,))
        return Summary(headline, "open", (fix,), _probe_notes(run), _CLOSING)

    answers = (_where(run), _why(run), _what_helps(run))
    found = tuple(answer for answer in answers if answer.sentences)
    notes = (*_caveats(run), *_probe_notes(run))
    return Summary(_headline(run), _tone(run), found, notes, _CLOSING)


def _failed(run: Overview) -> Summary:
    """The first of the failures that the run ends in is the nearest to their cause."""
    last_success = run.succeeded[-1].step if run.succeeded else -1
    first = next(probe for probe in run.probes if probe.step > last_success)
    answers = []
    if first is not run.probes[-1]:
        since = f"Every probe has failed since step {first.step:,}"
        if first.failure == run.failure:
            answers.append(Answer(WHY, (f"{since}.",)))
        else:
            answers.append(Answer(WHY, (f"{since}, where the cause was: {first.failure}",)))
    closing = _CLOSING if run.succeeded else ""
    return Summary(run_failure_sentence(run), "alarm", tuple(answers), _notes_on_data(run), closing)


def _headline(run: Overview) -> str:
    last = run.probes[-1]
    if last.drop is None:
        unknown = "There is no control, so it is not known whether the model is worse."
        return f"{unknown} {drop_sentence(last)}".strip()
    headline = run_drop_sentence(run)
    if run.failing_groups and not run.has_clear_drop:
        return f"{headline} But a part of the held-out data does worse."
    return headline


def _tone(run: Overview) -> Tone:
    if run.is_worse:
        return "alarm"
    if run.rules_out_drop and not run.is_untrained:
        return "calm"
    return "open"


def _where(run: Overview) -> Answer:
    names = run.failing_groups
    if not names:
        return Answer(WHERE)
    last = run.probes[-1]
    unit = score_unit(last)
    rows = []
    for name in names:
        group = last.groups[name]
        score = group_score(last, group)
        assert group.drop is not None
        assert score is not None
        rows.append((name, f"{group.rows:,}", unit.score(score), unit.interval(group.drop)))
    verb = "does" if len(names) == 1 else "do"
    among = counted(len(last.groups), "group")
    sentence = f"{len(names):,} of {among} {verb} clearly worse than the control."
    header = ("group", "rows", "score", "drop")
    if last.metric is None:
        header = ("group", "rows", "loss", "higher by")
    return Answer(WHERE, (sentence,), header, tuple(rows))


def _why(run: Overview) -> Answer:
    sentences = []
    harming = _harming_sources(run)
    if len(harming) == 1:
        sentences.append(f"Source {quoted(harming[0])} works against the held-out data.")
    elif harming:
        sentences.append(
            f"{len(harming):,} sources work against the held-out data, above all "
            f"{quoted(harming[0])}."
        )
    if run.is_worse and "direction" in run.outcome.fired:
        sentences.append(
            "The held-out data is unlike the control: it pulls the model's weights another way."
        )
    return Answer(WHY, tuple(sentences))


def _what_helps(run: Overview) -> Answer:
    sentences = []
    if run.probes[-1].drop is None:
        sentences.append(
            "Pass control=, data like the training data that the model is not trained on, such as "
            "your validation set."
        )
    if run.is_worse:
        sentences.append(
            "gradgap.diagnose finds the rows that fail, tells whether they are new to the model or "
            "only hard, and tries remedies on it."
        )
    harming = _harming_sources(run)
    if harming:
        sentences.append(f"Check the labels of {quoted(harming[0])}, and try training without it.")
    return Answer(WHAT_HELPS, tuple(sentences))


def _harming_sources(run: Overview) -> list[str]:
    """The most harmful comes first."""
    return [name for name, source in run.sources.items() if source.effect == HARMS][::-1]


def _caveats(run: Overview) -> list[str]:
    last = run.probes[-1]
    if last.drop is None:
        return []
    caveats = []
    if run.is_untrained:
        caveats.append("The scores of an untrained model say little. Look again after training.")
    elif run.is_worse and last.metric is None:
        caveats.append("A higher loss need not mean worse answers. Pass metric= to find out.")
    elif not run.is_worse and not run.rules_out_drop:
        caveats.append(f"A drop that matters is not ruled out. {_how_to_narrow(last)}")
    if not run.is_worse and run.outcome.verdict == SYSTEMATIC:
        caveats.append(
            "The held-out data differs from the control by more than chance, which need not cost "
            "anything."
        )
    return caveats


def _how_to_narrow(probe: Measurement) -> str:
    if any(scored < probe.rows[name] for name, scored in probe.scored.items()):
        return "Raise samples= to score more rows."
    return "That takes more held-out and control rows."


def _probe_notes(run: Overview) -> tuple[str, ...]:
    failed = [probe for probe in run.probes if probe.failure is not None]
    if not failed:
        return _notes_on_data(run)
    failures = (
        f"{len(failed):,} of {len(run.probes):,} probes failed, first at step "
        f"{failed[0].step:,}: {failed[0].failure}"
    )
    return *_notes_on_data(run), failures


def _notes_on_data(run: Overview) -> tuple[str, ...]:
    return tuple(note for note in run.probes[-1].notes if not _ABOUT_DETAILS.search(note))
