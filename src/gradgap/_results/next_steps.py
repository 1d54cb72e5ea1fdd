"""What to do after each answer. With ``check``, the reader has flags to set, and no Monitor."""

from gradgap._results.overview import Overview
from gradgap._results.signs import Signs
from gradgap._results.verdict import NO_CONTROL, NOT_DETECTED, UNFIT_CONTROL
from gradgap._results.where_words import named

_CONTROL = "Pass control=, such as your validation set, and run again."
_TRAIN = "Train, and look again: before the first step the losses say little."
_OWN_METRIC = "Pass metric= to see what that means in your own metric."
_MEND_CONTROL = "Mend the control, and run again."


def after_failure(run: Overview) -> str:
    if not run.probes:
        return "Make this page again once the run has a probe."
    # The first of the failures that the run ended in is the nearest to their cause.
    since = run.succeeded[-1].step if run.succeeded else -1
    first = next(probe for probe in run.probes if probe.step > since)
    return f"Mend what stopped the probe at step {first.step:,}, and run again: {first.failure}"


def gap(run: Overview, found: Signs, *, check: bool) -> str:
    if run.outcome.verdict == UNFIT_CONTROL:
        return _MEND_CONTROL
    if found.drop.is_clear or found.group is not None:
        onward = "The next questions ask whether the gradients differ too, and where."
        return onward if check or found.drop.unit.metric else f"{_OWN_METRIC} {onward}"
    cosine, control = run.cosine, run.control_cosine
    unresolved = [each for each in (cosine, control) if each is not None and not each.resolved]
    if needed := max((each.samples_needed or 0 for each in unresolved), default=0):
        which = "the control's cosine" if cosine.resolved else "it"
        option = "--samples " if check else "samples="
        return f"Run again with {option}{needed}, which should roughly resolve {which}."
    if unresolved:
        which = "the control's cosine" if cosine.resolved else "this cosine"
        return f"More samples would not resolve {which}. Go by the scores and the verdict."
    if control is None:
        return "Do not act on this number alone: noise and overfitting lower it too."
    return (
        f"Read it beside the control's {control}, since noise and overfitting lower both. The next "
        "question tests whether the two data sets differ."
    )


def verdict(run: Overview, found: Signs, *, check: bool) -> str:
    if run.outcome.verdict == NO_CONTROL:
        return _CONTROL
    if run.outcome.verdict == UNFIT_CONTROL:
        return _MEND_CONTROL
    if run.outcome.verdict == NOT_DETECTED:
        last = run.succeeded[-1]
        smaller = min(("control", "held_out"), key=last.rows.__getitem__)
        more = f"get more rows: the smaller side has {last.rows[smaller]:,}"
        if last.samples[smaller] < last.rows[smaller]:
            more = f"raise {'--samples' if check else 'samples='}"
        return (
            f"The last probe tested {last.tested:,} rows from each side. To find a smaller shift, "
            f"{more}."
        )
    if check:
        return "A shift need not cost accuracy. Go by the model's errors, under the last question."
    if found.untrained:
        return _TRAIN
    if found.drop.is_clear:
        return "There is a clear drop too, so see where the gap is."
    if found.group is not None:
        return f"The whole shows no clear drop, but {named(found.group)} does. Start there."
    if found.drop.is_ruled_out:
        return "There is probably nothing to fix: this shift costs the latest weights little."
    return "A shift need not cost accuracy. More rows would show whether this one does."


def where(run: Overview, found: Signs, *, check: bool) -> str:
    steps = []
    if found.group is not None:
        steps.append(f"Look at the rows of {named(found.group)} for noise, or for something new.")
    if found.source is not None:
        steps.append(f"Look at the labels of {named(found.source)}.")
    if found.layer is not None:
        steps.append(
            "These layers are the standard model's: to see your own model's, use gradgap split "
            "and a Monitor."
            if check
            else f"Run gradgap.check_structure to see whether {named(found.layer)} gets inputs "
            "that training never gave it."
        )
    if not run.layers:
        steps.append("Record the run again to get its layers, and do not pass layers=0.")
    if check and not run.groups and not run.sources:
        steps.append("To get groups and sources, name columns of few levels with --factors.")
    options = {"groups": "held_out=", "sources": "train="}
    if not check and (lacking := [kind for kind in options if not getattr(run, kind)]):
        steps.append(
            f"To compare {' and '.join(lacking)}, pass a dict of named data sets as "
            f"{' and as '.join(options[kind] for kind in lacking)}."
        )
    if run.outcome.verdict == NO_CONTROL:
        steps.append("Pass control= to have something to hold them against.")
    return " ".join(steps) or "Nothing here calls for a closer look at one place."


def remedy(run: Overview, found: Signs) -> str:
    if run.outcome.verdict == UNFIT_CONTROL:
        return _MEND_CONTROL
    if found.untrained:
        return _TRAIN
    steps = []
    if found.source is not None:
        steps.append(
            f"Train once without {named(found.source)}, or let gradgap.Mixer re-weight the "
            "sources. Score on held-out rows that played no part in that choice."
        )
    if found.drop.is_clear or found.group is not None:
        steps.append(
            "Train on some such rows and score on the rest, to see whether they help; gradgap "
            "check does that for a data file. gradgap.check_structure names the modules that get "
            "unseen inputs, where a change of structure could start."
        )
    if steps:
        return " ".join(steps)
    if run.outcome.verdict == NO_CONTROL:
        return _CONTROL
    if found.drop.unit.metric is not None:
        return "Change nothing for this, unless a drop within that interval would matter to you."
    return "Change nothing for this, unless your own metric is worse on the held-out data."
