"""The sentence above each table of layers, groups or sources. It claims only what they show."""

from collections.abc import Mapping, Sequence

from gradgap._errors import counted
from gradgap._report.numbers import Unit, number
from gradgap._report.text import quoted
from gradgap._results import NO_CONTROL, NOT_DETECTED, SYSTEMATIC, UNFIT_CONTROL
from gradgap._results.where import (
    HARMS,
    HELPS,
    TOO_SMALL,
    UNCLEAR,
    Group,
    Layer,
    Source,
    worse_groups,
)


def layers_sentence(layers: Mapping[str, Layer], verdict: str | None) -> str:
    """Say in which layers the cosine is below the control's. ``verdict`` is the whole model's."""
    first = next(iter(layers.values()))
    if len(layers) == 1:
        return "There is only one layer, so there is no other to compare it with."
    if first.control_cosine is None:
        return "Without a control, a layer's low cosine cannot be told from noise or overfitting."
    if verdict == UNFIT_CONTROL:
        return "No layer is judged, since the control is unfit."
    if first.difference is None:
        return "No layer has both of its cosines resolved, so none can be said to lead."

    unknown = sum(layer.difference is None for layer in layers.values())
    aside = f"; {unknown:,} of {len(layers):,} cannot be compared" if unknown else ""
    lower = [name for name, layer in layers.items() if layer.lower]
    if not lower:
        return f"No layer's held-out cosine is below the control's by more than chance{aside}."

    lowest = layers[lower[0]]
    control = lowest.control_cosine.value if lowest.control_cosine else None
    which = f"{quoted(lower[0])} ({number(lowest.cosine.value)} against {number(control)})"
    below = f"clearly below the control's in {len(lower):,} of {len(layers):,} layers"
    if len(lower) == 1:
        return f"The held-out cosine is {below}: {which}{aside}."
    return f"The held-out cosine is {below}, furthest in {which}{aside}."


def groups_sentence(groups: Mapping[str, Group], unit: Unit, *, pooled: bool) -> str:
    """Say which groups have a clear drop or, if none has, how many differ in the test.

    ``pooled`` is for a run of several probes, whose drops are those of the last.
    """
    verdicts = [group.verdict for group in groups.values()]
    differing = verdicts.count(SYSTEMATIC)
    tested = differing + verdicts.count(NOT_DETECTED)
    if not tested:
        if NO_CONTROL in verdicts:
            return "Without a control no group has a verdict, and a low cosine alone is no shift."
        if UNFIT_CONTROL in verdicts:
            return "No group has a verdict, since the control is unfit."
        return f"No group has a verdict: {_why_none_is_measured(verdicts)}."

    a_drop = "a clearly higher loss than the control" if unit.metric is None else "a clear drop"
    if pooled:
        a_drop += " in the last probe"
    worse = worse_groups(groups)
    if worse:
        drop = groups[worse[0]].drop
        assert drop is not None
        among = counted(tested, "group" if tested == len(groups) else "tested group")
        worst = f"{quoted(worse[0])}, {unit.drop(drop)}"
        if len(worse) == 1:
            return f"1 of {among} has {a_drop}: {worst}."
        return f"{len(worse):,} of {among} have {a_drop}, above all {worst}."
    if differing:
        return (
            f"No group has {a_drop}. {how_many_differ(differing)} from the control in the test, "
            "as a subgroup nearly always does."
        )
    return (
        f"No group has {a_drop}. Nor does the test find a shift in any, which is no proof of no "
        "shift."
    )


def sources_sentence(sources: Mapping[str, Source]) -> str:
    """Say how many sources help and harm, and which does so most."""
    helping = [name for name, source in sources.items() if source.effect == HELPS]
    harming = [name for name, source in sources.items() if source.effect == HARMS]
    if not helping and not harming:
        effects = [source.effect for source in sources.values()]
        if UNCLEAR not in effects:
            return f"No source has a known effect: {_why_none_is_measured(effects)}."
        return "No source clearly helps, and none harms more than random training rows would."
    best = _first_of(helping, "highest cosine")
    worst = _first_of(harming[::-1], "lowest cosine")
    return (
        f"A small training step clearly lowers the held-out loss for {len(helping) or 'none'} of "
        f"{counted(len(sources), 'source')}{best}, and raises it more than a step on random rows "
        f"would for {len(harming) or 'none'}{worst}."
    )


def how_many_differ(count: int) -> str:
    """Return "1 differs" or, for example, "3 differ"."""
    return "1 differs" if count == 1 else f"{count:,} differ"


def _first_of(names: Sequence[str], rank: str) -> str:
    if not names:
        return ""
    if len(names) == 1:
        return f" ({quoted(names[0])})"
    return f" ({rank}: {quoted(names[0])})"


def _why_none_is_measured(outcomes: Sequence[str | None]) -> str:
    reasons = {TOO_SMALL: "is too small", None: "could not be measured"}
    return "each " + " or ".join(text for outcome, text in reasons.items() if outcome in outcomes)
