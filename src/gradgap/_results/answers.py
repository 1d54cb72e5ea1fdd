"""The four questions, answered from a run's numbers. ``next_steps`` says what to do about each."""

from dataclasses import dataclass

from gradgap._results import next_steps as steps
from gradgap._results.errors import Errors
from gradgap._results.finding import Finding
from gradgap._results.overview import Overview
from gradgap._results.signs import Signs, signs
from gradgap._results.verdict import NO_CONTROL, NOT_DETECTED, SYSTEMATIC, UNFIT_CONTROL
from gradgap._results.where_words import named

QUESTIONS = ("Is there a gap?", "Is it systematic?", "Where is it?", "What helps?")

_SAME, _NEAR = 0.9995, 0.9
"""Cosines: one that is printed as 1, and one above which a gap is at most small."""
_UNKNOWN = "Unknown"


@dataclass(frozen=True)
class Answer:
    short: str
    sentence: str
    next_step: str


def answers(run: Overview, *, check: bool = False) -> tuple[Answer, ...]:
    """One per question. ``check`` is for ``gradgap check``, whose model is not the user's."""
    if run.failure is not None or not run.probes:
        later = Answer(_UNKNOWN, run.verdict_sentence(), "This needs a probe that succeeds.")
        short = _UNKNOWN if run.failure is None else "Unknown, since the last probe failed"
        first = Answer(short, run.failure or later.sentence, steps.after_failure(run))
        return first, later, later, later
    found = signs(run)
    return (
        Answer(*_gap(run, found), steps.gap(run, found, check=check)),
        Answer(_verdict(run), run.verdict_sentence(), steps.verdict(run, found, check=check)),
        Answer(*_where(run, found), steps.where(run, found, check=check)),
        Answer(*_remedy(run, found), steps.remedy(run, found)),
    )


def twin(finding: Finding, errors: Errors) -> Answer:
    """What helps, from ``gradgap check``, which has tried adding rows."""
    sentence = (
        "A twin of the model also trained on half of the held-out rows. On the other half its "
        f"{errors.measure} is {errors.amount(errors.twin_on_half)}, where the model's is "
        f"{errors.amount(errors.model_on_half)}: a gain of {errors.interval(errors.gain)}."
    )
    return Answer(finding.headline.capitalize(), sentence, finding.advice)


def beside_errors(gap: Answer, errors: Errors) -> Answer:
    """The first answer of ``gradgap check``, whose errors can show a gap that no loss does."""
    if gap.short.startswith("Yes") or errors.excess.low <= 0:
        return gap
    excess = errors.interval(errors.excess)
    higher = f"The {errors.measure} is higher on the held-out rows, by {excess}."
    return Answer(f"Yes, in the {errors.measure}", f"{higher} {gap.sentence}", gap.next_step)


def restructured(before: float, after: float) -> Answer:
    """What helps, from the demo's held-out accuracy without a branch per factor, and with one."""
    return Answer(
        "A branch per factor" if after > before else "Not a branch per factor",
        f"On the same unseen pairs this network gets {after:.0%} right, and the standard one "
        f"{before:.0%}. Each was trained once.",
        "If you know your data's factors, try giving each its own part of the model. "
        "gradgap.check_structure says whether each part then gets inputs that it has seen.",
    )


def _gap(run: Overview, found: Signs) -> tuple[str, str]:
    """The drop answers first, and the cosine where there is no clear one."""
    if run.outcome.verdict == UNFIT_CONTROL:
        return "Unknown, since the control is unfit", f"{run.outcome.control_fault} {_pull(run)}"
    sentence = f"{run.drop_sentence()} {_pull(run)}".lstrip()
    drop, cosine = found.drop, run.cosine
    if drop.is_clear:
        assert drop.estimate is not None
        assert drop.estimate.value is not None
        size = drop.unit.size(drop.estimate.value)
        short = f"a drop of {size}" if drop.unit.metric else f"a loss higher by {size}"
        return f"Yes, {short}", sentence
    if found.group is not None:
        return f"Yes, in the group {named(found.group)}", sentence
    shifted = run.outcome.verdict == SYSTEMATIC
    no_drop = drop.estimate is None or drop.is_ruled_out
    if cosine.low >= _NEAR and no_drop:
        return "None found" if cosine.high >= _SAME and not shifted else "A small one", sentence
    if cosine.low < _NEAR and cosine.high < _SAME and run.outcome.verdict != NOT_DETECTED:
        return "Yes, in the gradients", sentence
    if drop.estimate is None or not drop.estimate.resolved:
        return "Not resolved", sentence
    return "No drop found" if drop.is_ruled_out else "No clear drop", sentence


def _pull(run: Overview) -> str:
    """What the cosine says."""
    cosine = run.cosine
    if not cosine.resolved:
        if cosine.samples_needed is None:
            return "The cosine is not resolved, as when a gradient is zero or mostly noise."
        return "The sample's noise hides which way the gradients point."
    if cosine.low >= _NEAR:
        how = "pull the weights nearly the same way"
    elif cosine.high >= _SAME:
        how = "may or may not pull the weights the same way"
    elif cosine.high < 0:
        how = "pull the weights against each other"
    else:
        how = "pull the weights in different directions"
    their = "Over the run their" if len(run.pooled) > 1 else "Their"
    control = run.control_cosine
    beside = f" The control's is {control}." if control and control.resolved else ""
    return (
        f"Training and the held-out data {how}. {their} cosine is {cosine}, where 1 is full "
        f"agreement.{beside}"
    )


def _verdict(run: Overview) -> str:
    outcome = run.outcome
    if outcome.verdict == NO_CONTROL:
        return "Unknown without a control"
    if outcome.verdict == UNFIT_CONTROL:
        return "Unknown, since the control is unfit"
    if outcome.verdict == NOT_DETECTED:
        return "Not detected"
    return f"Yes, in {' and '.join(outcome.fired)}" if outcome.fired else "Yes"


def _where(run: Overview, found: Signs) -> tuple[str, str]:
    if not (run.layers or run.groups or run.sources):
        return "Not recorded", "This run holds no results per layer, group or source."
    places = [
        (kind, named(name), what)
        for kind, name, what in [
            (
                "layer",
                found.layer,
                "is where agreement with training falls furthest below the control's",
            ),
            ("group", found.group, "has the largest drop"),
            ("source", found.source, "pulls against the held-out data"),
        ]
        if name is not None
    ]
    if places:
        short = ", ".join(f"{kind} {name}" for kind, name, _ in places)
        sentence = " ".join(f"The {kind} {name} {what}." for kind, name, what in places)
        return f"Look first at {short}", sentence
    if run.outcome.verdict in (NO_CONTROL, UNFIT_CONTROL):
        control = "a control" if run.outcome.verdict == NO_CONTROL else "a fit control"
        return _UNKNOWN, f"Without {control}, no layer or group can be singled out."
    lacking = {
        "layer can be singled out": run.layers,
        "group has a clear drop": run.groups,
        "source clearly harms": run.sources,
    }
    none = ", and no ".join(what for what, results in lacking.items() if results)
    return "No place stands out", f"No {none}."


def _remedy(run: Overview, found: Signs) -> tuple[str, str]:
    """A run tries no remedy, so this only says what there is to mend."""
    if found.untrained:
        return "Too early to say", "No probe has succeeded since training began."
    if run.outcome.verdict == UNFIT_CONTROL:
        return _UNKNOWN, "Without a fit control, it is open whether anything needs mending."
    if found.source is not None:
        harm = f"A small step on the source {named(found.source)} raises the held-out loss."
        return "Perhaps another mix of sources", harm
    if run.outcome.verdict == NO_CONTROL:
        return _UNKNOWN, "Without a control, it is open whether anything needs mending."
    if found.drop.is_clear or found.group is not None:
        which = "held-out data" if found.drop.is_clear else f"group {named(found.group or '')}"
        does = "does worse" if found.drop.unit.metric else "has a higher loss"
        return (
            "Perhaps more such data, or another structure",
            f"The model {does} on the {which} than on the control. Those rows may be new to it, "
            "or just harder.",
        )
    if not found.drop.is_ruled_out:
        return "Nothing clear to fix", run.drop_sentence()
    if run.outcome.verdict == NOT_DETECTED:
        return "Nothing to fix was found", run.drop_sentence()
    return "Probably nothing to fix", run.drop_sentence()
