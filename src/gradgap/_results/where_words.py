"""A sentence each on the layers, the groups and the sources. It claims only what they show."""

from collections.abc import Mapping

from gradgap._errors import counted
from gradgap._report.text import shortened
from gradgap._results.drop import Unit
from gradgap._results.estimate import number
from gradgap._results.verdict import NO_CONTROL, NOT_DETECTED, SYSTEMATIC, UNFIT_CONTROL
from gradgap._results.where import HARMS, HELPS, TOO_SMALL, UNCLEAR, Group, Layer, Source

_LONGEST_NAME = 48


def layers(results: Mapping[str, Layer], verdict: str | None) -> str:
    """``verdict`` is the whole model's."""
    first = next(iter(results.values()))
    if len(results) == 1:
        return "There is only one layer, so there is no other to compare it with."
    if first.control_cosine is None:
        return "Without a control, a layer's low cosine cannot be told from noise or overfitting."
    if verdict == UNFIT_CONTROL:
        return "No layer is judged, since the control is unfit."
    if first.difference is None:
        return "No layer has both of its cosines resolved, so none can be said to lead."
    unknown = sum(layer.difference is None for layer in results.values())
    aside = f"; {unknown:,} of {len(results):,} cannot be compared" if unknown else ""
    lower = [name for name, layer in results.items() if layer.lower]
    if not lower:
        return f"No layer's held-out cosine is below the control's by more than chance{aside}."
    name, layer = lower[0], results[lower[0]]
    control = layer.control_cosine.value if layer.control_cosine else None
    both = f"{number(layer.cosine.value)} against {number(control)}"
    where = f"clearly below the control's in {len(lower):,} of {len(results):,} layers"
    where += ", furthest in" if len(lower) > 1 else ":"
    return f"The held-out cosine is {where} {named(name)} ({both}){aside}."


def groups(results: Mapping[str, Group], unit: Unit, *, pooled: bool) -> str:
    """Which do worse, by their own drops, and then how many the test found to differ."""
    verdicts = [group.verdict for group in results.values()]
    flagged = verdicts.count(SYSTEMATIC)
    if not (tested := flagged + verdicts.count(NOT_DETECTED)):
        if NO_CONTROL in verdicts:
            return "Without a control no group has a verdict, and a low cosine alone is no shift."
        if UNFIT_CONTROL in verdicts:
            return "No group has a verdict, since the control is unfit."
        return f"No group has a verdict: {_why_none(verdicts)}."
    among = counted(tested, "group" if tested == len(results) else "tested group")
    does = "a clearly higher loss than the control" if unit.metric is None else "a clear drop"
    does += " in the last probe" if pooled else ""
    if worse := worst_first(results):
        drop = results[worse[0]].drop
        assert drop is not None
        count, which = f"{len(worse):,} of {among}", f"{named(worse[0])}, {unit.phrase(drop)}"
        if len(worse) == 1:
            return f"{count} has {does}: {which}."
        return f"{count} have {does}, above all {which}."
    none = f"No group has {does}."
    if not flagged:
        return f"{none} Nor does the test find a shift in any, which is no proof of no shift."
    return (
        f"{none} {differ(flagged)} from the control in the test, as a subgroup nearly always does."
    )


def worst_first(results: Mapping[str, Group]) -> list[str]:
    """The groups that are worse than the control, the largest drop first."""
    drops = {n: g.drop.value or 0.0 for n, g in results.items() if g.worse and g.drop is not None}
    return sorted(drops, key=drops.__getitem__, reverse=True)


def sources(results: Mapping[str, Source]) -> str:
    effects = [source.effect for source in results.values()]
    helping, harming = (
        [name for name, source in results.items() if source.effect == effect]
        for effect in (HELPS, HARMS)
    )
    if not helping and not harming:
        if UNCLEAR not in effects:
            return f"No source has a known effect: {_why_none(effects)}."
        return "No source clearly helps, and none harms more than random training rows would."

    def some(names: list[str], end: int, word: str) -> str:
        return f" ({f'{word} cosine: ' * (len(names) > 1)}{named(names[end])})" if names else ""

    return (
        f"A small training step clearly lowers the held-out loss for {len(helping) or 'none'} of "
        f"{counted(len(results), 'source')}{some(helping, 0, 'highest')}, and raises it more than "
        f"a step on random rows would for {len(harming) or 'none'}{some(harming, -1, 'lowest')}."
    )


def differ(count: int) -> str:
    return "1 differs" if count == 1 else f"{count:,} differ"


def _why_none(outcomes: list[str | None]) -> str:
    reasons = {TOO_SMALL: "is too small", None: "could not be measured"}
    return "each " + " or ".join(text for outcome, text in reasons.items() if outcome in outcomes)


def named(name: str) -> str:
    return f'"{shortened(name, _LONGEST_NAME)}"'
