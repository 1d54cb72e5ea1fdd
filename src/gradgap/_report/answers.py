"""The page's four questions, answered from a run's numbers."""

from dataclasses import dataclass

from gradgap._report import next_steps
from gradgap._report.finding import Finding
from gradgap._report.numbers import error_unit, score_unit
from gradgap._report.run import run_drop_sentence, run_failure_sentence, run_verdict_sentence
from gradgap._report.text import quoted
from gradgap._results import NO_CONTROL, NOT_DETECTED, SYSTEMATIC, UNFIT_CONTROL, Overview
from gradgap._results.errors import Errors

QUESTIONS = ("Is there a gap?", "Is it systematic?", "Where is it?", "What helps?")

_SAME_DIRECTION = 0.9995
"""A cosine that is printed as 1."""
_NEARLY_SAME_DIRECTION = 0.9
"""Above this cosine, a gap is at most small."""

_UNKNOWN = "Unknown"
_UNFIT_CONTROL = "Unknown, since the control is unfit"


@dataclass(frozen=True)
class Answer:
    """The answer to one question: in a few words, in full, and what to do next."""

    short: str
    sentence: str
    next_step: str


def answers(run: Overview, *, check: bool = False) -> tuple[Answer, ...]:
    """Return an answer per question. ``check`` is for a run of ``gradgap check``'s own model."""
    if run.failure is not None or not run.probes:
        return _without_a_probe(run)
    return (
        Answer(_gap_in_short(run), _gap_sentence(run), next_steps.after_gap(run, check=check)),
        Answer(
            _verdict_in_short(run),
            run_verdict_sentence(run),
            next_steps.after_verdict(run, check=check),
        ),
        Answer(*_where(run), next_steps.after_where(run, check=check)),
        Answer(*_remedy(run), next_steps.after_remedy(run)),
    )


def twin_answer(finding: Finding, errors: Errors) -> Answer:
    """Answer "What helps?" for ``gradgap check``, which has tried adding held-out rows."""
    unit = error_unit(errors)
    sentence = (
        "A twin of the model also trained on half of the held-out rows. On the other half its "
        f"{errors.measure} is {unit.score(errors.twin_on_half)}, where the model's is "
        f"{unit.score(errors.model_on_half)}: a gain of {unit.interval(errors.gain)}."
    )
    return Answer(finding.headline.capitalize(), sentence, finding.advice)


def gap_in_errors(gap: Answer, errors: Errors) -> Answer:
    """Amend the first answer if the errors of ``gradgap check`` show a gap that the run missed."""
    if gap.short.startswith("Yes") or errors.excess.low <= 0:
        return gap
    excess = error_unit(errors).interval(errors.excess)
    higher = f"The {errors.measure} is higher on the held-out rows, by {excess}."
    return Answer(f"Yes, in the {errors.measure}", f"{higher} {gap.sentence}", gap.next_step)


def _without_a_probe(run: Overview) -> tuple[Answer, ...]:
    others = Answer(_UNKNOWN, run_verdict_sentence(run), "This needs a probe that succeeds.")
    next_step = next_steps.after_failure(run)
    if run.failure is None:
        first = Answer(_UNKNOWN, others.sentence, next_step)
    else:
        first = Answer("Unknown, since the last probe failed", run_failure_sentence(run), next_step)
    return first, others, others, others


def _gap_in_short(run: Overview) -> str:
    """The drop answers first, and the cosine where there is no clear drop."""
    verdict = run.outcome.verdict
    last = run.probes[-1]
    if verdict == UNFIT_CONTROL:
        return _UNFIT_CONTROL
    if run.has_clear_drop:
        assert last.drop is not None
        assert last.drop.value is not None
        size = score_unit(last).difference(last.drop.value)
        return f"Yes, a drop of {size}" if last.metric else f"Yes, a loss higher by {size}"
    if run.worst_group is not None:
        return f"Yes, in the group {quoted(run.worst_group)}"

    nearly_same = run.cosine.low >= _NEARLY_SAME_DIRECTION
    perhaps_same = run.cosine.high >= _SAME_DIRECTION
    if nearly_same and (last.drop is None or run.rules_out_drop):
        return "None found" if perhaps_same and verdict != SYSTEMATIC else "A small one"
    if not nearly_same and not perhaps_same and verdict != NOT_DETECTED:
        return "Yes, in the gradients"
    if last.drop is None or not last.drop.resolved:
        return "Not resolved"
    return "No drop found" if run.rules_out_drop else "No clear drop"


def _gap_sentence(run: Overview) -> str:
    if run.outcome.verdict == UNFIT_CONTROL:
        return f"{run.outcome.control_fault} {_cosine_sentence(run)}"
    return f"{run_drop_sentence(run)} {_cosine_sentence(run)}".lstrip()


def _cosine_sentence(run: Overview) -> str:
    cosine = run.cosine
    if not cosine.resolved:
        if cosine.samples_needed is None:
            return "The cosine is not resolved, as when a gradient is zero or mostly noise."
        return "The sample's noise hides which way the gradients point."
    if cosine.low >= _NEARLY_SAME_DIRECTION:
        how = "pull the weights nearly the same way"
    elif cosine.high >= _SAME_DIRECTION:
        how = "may or may not pull the weights the same way"
    elif cosine.high < 0:
        how = "pull the weights against each other"
    else:
        how = "pull the weights in different directions"
    their = "Over the run their" if len(run.pooled) > 1 else "Their"
    sentence = (
        f"Training and the held-out data {how}. {their} cosine is {cosine}, where 1 is full "
        "agreement."
    )
    if run.control_cosine is not None and run.control_cosine.resolved:
        sentence += f" The control's is {run.control_cosine}."
    return sentence


def _verdict_in_short(run: Overview) -> str:
    outcome = run.outcome
    if outcome.verdict == NO_CONTROL:
        return "Unknown without a control"
    if outcome.verdict == UNFIT_CONTROL:
        return _UNFIT_CONTROL
    if outcome.verdict == NOT_DETECTED:
        return "Not detected"
    if outcome.fired:
        return f"Yes, in {' and '.join(outcome.fired)}"
    return "Yes"


def _where(run: Overview) -> tuple[str, str]:
    """The short answer and its sentence."""
    if not (run.layers or run.groups or run.sources):
        return "Not recorded", "This run holds no results per layer, group or source."

    places = {}
    if run.worst_layer is not None:
        finding = "is where agreement with training falls furthest below the control's"
        places[f"layer {quoted(run.worst_layer)}"] = finding
    if run.worst_group is not None:
        places[f"group {quoted(run.worst_group)}"] = "has the largest drop"
    if run.worst_source is not None:
        places[f"source {quoted(run.worst_source)}"] = "pulls against the held-out data"
    if places:
        sentence = " ".join(f"The {place} {finding}." for place, finding in places.items())
        return f"Look first at {', '.join(places)}", sentence

    if run.outcome.verdict == NO_CONTROL:
        return _UNKNOWN, "Without a control, no layer or group can be singled out."
    if run.outcome.verdict == UNFIT_CONTROL:
        return _UNKNOWN, "Without a fit control, no layer or group can be singled out."
    not_found = []
    if run.layers:
        not_found.append("layer can be singled out")
    if run.groups:
        not_found.append("group has a clear drop")
    if run.sources:
        not_found.append("source clearly harms")
    return "No place stands out", f"No {', and no '.join(not_found)}."


def _remedy(run: Overview) -> tuple[str, str]:
    """The short answer and its sentence. A run tries no remedy, so they say what needs one."""
    verdict = run.outcome.verdict
    if run.is_untrained:
        return "Too early to say", "No probe has succeeded since training began."
    if verdict == UNFIT_CONTROL:
        return _UNKNOWN, "Without a fit control, it is open whether anything needs mending."
    if run.worst_source is not None:
        harm = f"A small step on the source {quoted(run.worst_source)} raises the held-out loss."
        return "Perhaps another mix of sources", harm
    if verdict == NO_CONTROL:
        return _UNKNOWN, "Without a control, it is open whether anything needs mending."
    if run.has_clear_drop:
        return _more_data(run, "held-out data")
    if run.worst_group is not None:
        return _more_data(run, f"group {quoted(run.worst_group)}")
    if not run.rules_out_drop:
        return "Nothing clear to fix", run_drop_sentence(run)
    if verdict == NOT_DETECTED:
        return "Nothing to fix was found", run_drop_sentence(run)
    return "Probably nothing to fix", run_drop_sentence(run)


def _more_data(run: Overview, rows: str) -> tuple[str, str]:
    does_worse = "does worse" if run.probes[-1].metric else "has a higher loss"
    return (
        "Perhaps more such data, or another structure",
        f"The model {does_worse} on the {rows} than on the control. Those rows may be new to it, "
        "or just harder.",
    )
