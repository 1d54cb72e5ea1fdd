"""The four questions, answered from a run's numbers. ``next_steps`` says what to do about each."""

from dataclasses import dataclass

from gradgap._results import next_steps as steps
from gradgap._results.errors import Errors
from gradgap._results.finding import Finding
from gradgap._results.overview import Overview
from gradgap._results.signs import Signs, signs
from gradgap._results.verdict import NO_CONTROL, NOT_DETECTED
from gradgap._results.where_words import named

QUESTIONS = ("Is there a gap?", "Is it systematic?", "Where is it?", "What helps?")

_SAME, _NEAR = 0.9995, 0.9
"""Cosines: one that is printed as 1, and one above which a gap is called small."""
_UNKNOWN = "Unknown"


@dataclass(frozen=True)
class Answer:
    short: str
    sentence: str
    next_step: str


def answers(run: Overview, *, check: bool = False) -> tuple[Answer, ...]:
    """One per question. ``check`` is for ``gradgap check``, whose model is not the user's."""
    if not run.succeeded:
        sentence = "No probe has succeeded, so nothing was measured."
        later = Answer(_UNKNOWN, sentence, "This needs a probe that succeeds.")
        return Answer(_UNKNOWN, sentence, steps.after_failure(run)), later, later, later
    found = signs(run)
    return (
        Answer(*_gap(run), steps.gap(run, check=check)),
        Answer(_verdict(run), run.card().sentence, steps.verdict(run, found, check=check)),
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


def restructured(before: float, after: float) -> Answer:
    """What helps, from the demo's held-out accuracy without a branch per factor, and with one."""
    return Answer(
        "A branch per factor" if after > before else "Not a branch per factor",
        f"On the same unseen pairs this network gets {after:.0%} right, and the standard one "
        f"{before:.0%}. Each was trained once.",
        "If you know your data's factors, try giving each its own part of the model. "
        "gradgap.check_structure says whether each part then gets inputs that it has seen.",
    )


def _gap(run: Overview) -> tuple[str, str]:
    cosine = run.cosine
    if not cosine.resolved:
        if cosine.value is None and cosine.samples_needed is None:
            return _UNKNOWN, "The cosine is undefined, as it is when a gradient is zero."
        return "Not resolved", "The sample's noise hides which way the gradients point."
    numbers = f"Over the run their cosine is {cosine}, where 1 is full agreement."
    subject = "Training and the held-out data pull the weights"
    if cosine.high >= _SAME:
        return "None found", f"{subject} in ways that cannot be told apart. {numbers}"
    if cosine.low >= _NEAR:
        return "A small one", f"{subject} nearly the same way. {numbers}"
    if cosine.high < 0:
        return "Yes", f"{subject} against each other. {numbers}"
    control = run.control_cosine
    alike = control and control.resolved and control.low <= cosine.high and control.high < _SAME
    short = "Yes, as for the control" if alike else "Yes"
    return short, f"{subject} in different directions. {numbers}"


def _verdict(run: Overview) -> str:
    outcome = run.outcome
    if outcome.verdict == NO_CONTROL:
        return "Unknown without a control"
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
            ("group", found.group, "had a higher loss than the control over the run"),
            ("source", found.source, "pulls against the held-out data"),
        ]
        if name is not None
    ]
    if places:
        short = ", ".join(f"{kind} {name}" for kind, name, _ in places)
        sentence = " ".join(f"The {kind} {name} {what}." for kind, name, what in places)
        return f"Look first at {short}", sentence
    if run.outcome.verdict == NO_CONTROL:
        return _UNKNOWN, "Without a control, no layer or group can be singled out."
    lacking = {
        "layer can be singled out": run.layers,
        "group has a clearly higher loss": run.groups,
        "source clearly harms": run.sources,
    }
    none = ", and no ".join(what for what, results in lacking.items() if results)
    return "No place stands out", f"No {none}."


def _remedy(run: Overview, found: Signs) -> tuple[str, str]:
    """A run tries no remedy, so this only says what there is to mend."""
    if found.untrained:
        return "Too early to say", "No probe has succeeded since training began."
    losses = f"In the last probe, the loss on all held-out data is {found.losses}."
    if found.source is not None:
        harm = f"A small step on the source {named(found.source)} raises the held-out loss."
        return "Perhaps another mix of sources", f"{harm} {losses}"
    if run.outcome.verdict == NO_CONTROL:
        return _UNKNOWN, f"{losses} Without a control, it is open whether anything needs mending."
    if found.worse or found.group is not None:
        which = "the held-out data" if found.worse else f"the group {named(found.group or '')}"
        return (
            "Perhaps more such data, or another structure",
            f"Over the run, the model did worse on {which} than on the control. Those rows may be "
            f"new to it, or just harder. {losses}",
        )
    if found.caught_up:
        return "Perhaps nothing more", f"The test found a higher loss over the run. {losses}"
    sentence = f"The test found no higher loss on the held-out data. {losses}"
    if run.outcome.verdict == NOT_DETECTED:
        return "Nothing to fix was found", sentence
    return "Nothing clear to fix" if found.ends_higher else "Probably nothing to fix", sentence
