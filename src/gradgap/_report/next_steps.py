"""What to do after each of the page's answers.

``check`` is true for a run of ``gradgap check``, whose reader has flags to set and no Monitor.
"""

from gradgap._report.text import quoted
from gradgap._results import NO_CONTROL, NOT_DETECTED, UNFIT_CONTROL, Measurement, Overview

_PASS_A_CONTROL = "Pass control=, such as your validation set, and run again."
_PASS_A_METRIC = "Pass metric= to see what that means in your own metric."
_FIX_THE_CONTROL = "Mend the control, and run again."
_TRAIN_FIRST = "Train, and look again: before the first step the losses say little."


def after_failure(run: Overview) -> str:
    """Return the next step for a run whose last probe failed, or that has no probe."""
    if not run.probes:
        return "Make this page again once the run has a probe."
    # The first of the failures that the run ended in is the nearest to their cause.
    last_success = run.succeeded[-1].step if run.succeeded else -1
    first = next(probe for probe in run.probes if probe.step > last_success)
    return f"Mend what stopped the probe at step {first.step:,}, and run again: {first.failure}"


def after_gap(run: Overview, *, check: bool) -> str:
    """Return the next step after "Is there a gap?"."""
    if run.outcome.verdict == UNFIT_CONTROL:
        return _FIX_THE_CONTROL
    if run.has_clear_drop or run.worst_group is not None:
        read_on = "The next questions ask whether the gradients differ too, and where."
        if check or run.probes[-1].metric:
            return read_on
        return f"{_PASS_A_METRIC} {read_on}"

    control = run.control_cosine
    unresolved = [each for each in (run.cosine, control) if each is not None and not each.resolved]
    needed = max((each.samples_needed or 0 for each in unresolved), default=0)
    if needed:
        which = "the control's cosine" if run.cosine.resolved else "it"
        option = f"{_samples_option(check)}{needed}"
        return f"Run again with {option}, which should roughly resolve {which}."
    if unresolved:
        which = "the control's cosine" if run.cosine.resolved else "this cosine"
        return f"More samples would not resolve {which}. Go by the scores and the verdict."
    if control is None:
        return "Do not act on this number alone: noise and overfitting lower it too."
    return (
        f"Read it beside the control's {control}, since noise and overfitting lower both. The next "
        "question tests whether the two data sets differ."
    )


def after_verdict(run: Overview, *, check: bool) -> str:
    """Return the next step after "Is it systematic?"."""
    if run.outcome.verdict == NO_CONTROL:
        return _PASS_A_CONTROL
    if run.outcome.verdict == UNFIT_CONTROL:
        return _FIX_THE_CONTROL
    if run.outcome.verdict == NOT_DETECTED:
        return _find_a_smaller_shift(run.succeeded[-1], check)
    if check:
        return "A shift need not cost accuracy. Go by the model's errors, under the last question."
    if run.is_untrained:
        return _TRAIN_FIRST
    if run.has_clear_drop:
        return "There is a clear drop too, so see where the gap is."
    if run.worst_group is not None:
        return f"The whole shows no clear drop, but {quoted(run.worst_group)} does. Start there."
    if run.rules_out_drop:
        return "There is probably nothing to fix: this shift costs the latest weights little."
    return "A shift need not cost accuracy. More rows would show whether this one does."


def after_where(run: Overview, *, check: bool) -> str:
    """Return the next steps after "Where is it?"."""
    steps = _closer_looks(run, check) + _missing_results(run, check)
    return " ".join(steps) or "Nothing here calls for a closer look at one place."


def after_remedy(run: Overview) -> str:
    """Return the next steps after "What helps?"."""
    if run.outcome.verdict == UNFIT_CONTROL:
        return _FIX_THE_CONTROL
    if run.is_untrained:
        return _TRAIN_FIRST
    steps = []
    if run.worst_source is not None:
        steps.append(
            f"Train once without {quoted(run.worst_source)}, or let gradgap.Mixer re-weight the "
            "sources. Score on held-out rows that played no part in that choice."
        )
    if run.has_clear_drop or run.worst_group is not None:
        steps.append("gradgap.diagnose finds the rows that fail, and tries remedies on this model.")
    if steps:
        return " ".join(steps)
    if run.outcome.verdict == NO_CONTROL:
        return _PASS_A_CONTROL
    if run.probes[-1].metric is not None:
        return "Change nothing for this, unless a drop within that interval would matter to you."
    return "Change nothing for this, unless your own metric is worse on the held-out data."


def _samples_option(check: bool) -> str:
    return "--samples " if check else "samples="


def _find_a_smaller_shift(last: Measurement, check: bool) -> str:
    smaller = min("control", "held_out", key=lambda name: last.rows[name])
    how = f"get more rows: the smaller side has {last.rows[smaller]:,}"
    if last.samples[smaller] < last.rows[smaller]:
        how = f"raise {_samples_option(check).strip()}"
    return (
        f"The last probe tested {last.tested:,} rows from each side. To find a smaller shift, "
        f"{how}."
    )


def _closer_looks(run: Overview, check: bool) -> list[str]:
    steps = []
    if run.worst_group is not None:
        group = quoted(run.worst_group)
        steps.append(f"Look at the rows of {group} for noise, or for something new.")
    if run.worst_source is not None:
        steps.append(f"Look at the labels of {quoted(run.worst_source)}.")
    if run.worst_layer is not None and check:
        steps.append(
            "These layers are the standard model's: to see your own model's, use gradgap split "
            "and a Monitor."
        )
    elif run.worst_layer is not None:
        steps.append(
            f"Run gradgap.check_structure to see whether {quoted(run.worst_layer)} gets inputs "
            "that training never gave it."
        )
    return steps


def _missing_results(run: Overview, check: bool) -> list[str]:
    steps = []
    if not run.layers:
        steps.append("Record the run again to get its layers, and do not pass layers=0.")
    arguments = {}
    if not run.groups:
        arguments["groups"] = "held_out="
    if not run.sources:
        arguments["sources"] = "train="
    if check and not run.groups and not run.sources:
        steps.append("To get groups and sources, name columns of few levels with --factors.")
    if not check and arguments:
        steps.append(
            f"To compare {' and '.join(arguments)}, pass a dict of named data sets as "
            f"{' and as '.join(arguments.values())}."
        )
    if run.outcome.verdict == NO_CONTROL:
        steps.append("Pass control= to have something to hold them against.")
    return steps
