"""A sentence each on the layers, the groups and the sources. It claims only what they show."""

from collections.abc import Mapping

from gradgap._errors import counted
from gradgap._results.card import shortened
from gradgap._results.estimate import number
from gradgap._results.verdict import NO_CONTROL, NOT_DETECTED, SYSTEMATIC
from gradgap._results.where import HARMS, HELPS, TOO_SMALL, UNCLEAR, Group, Layer, Source

_LONGEST_NAME = 48


def layers(results: Mapping[str, Layer], verdict: str | None) -> str:
    """``verdict`` is the whole model's. Nothing tests a layer's own difference."""
    name, first = next(iter(results.items()))
    if len(results) == 1:
        return "There is only one layer, so there is no other to compare it with."
    if first.control_cosine is None:
        return "Without a control, a layer's low cosine cannot be told from noise or overfitting."
    if first.difference is None:
        return "No layer has both of its cosines resolved, so none can be said to lead."
    unknown = sum(layer.difference is None for layer in results.values())
    aside = f"; {unknown:,} of {len(results):,} cannot be compared" if unknown else ""
    if first.difference <= 0:
        return f"No layer's held-out cosine was found to be below the control's{aside}."
    if not is_clearly_lower(first):
        return f"No layer clearly leads: the largest difference has overlapping intervals{aside}."
    # An interval is about these rows. With all of them drawn it has no width, shift or no shift.
    doubt = (
        "" if verdict == SYSTEMATIC else ", which may be chance, as the whole shows no clear shift"
    )
    both = f"{number(first.cosine.value)} against {number(first.control_cosine.value)}"
    lower = sum(map(is_clearly_lower, results.values()))
    where = f"clearly below the control's in {lower:,} of {len(results):,} layers"
    where += ", furthest in" if lower > 1 else ":"
    return f"The held-out cosine is {where} {named(name)} ({both}){doubt}{aside}."


def is_clearly_lower(layer: Layer) -> bool:
    control = layer.control_cosine
    return control is not None and layer.difference is not None and layer.cosine.high < control.low


def groups(results: Mapping[str, Group], control_loss: float | None, *, pooled: bool) -> str:
    verdicts = [group.verdict for group in results.values()]
    flagged = verdicts.count(SYSTEMATIC)
    if not (tested := flagged + verdicts.count(NOT_DETECTED)):
        if NO_CONTROL in verdicts:
            return "Without a control no group has a verdict, and a low cosine alone is no shift."
        return f"No group has a verdict: {_why_none(verdicts)}."
    among = counted(tested, "group" if tested == len(results) else "tested group")
    if not flagged:
        none = "The one group tested does not differ" if tested == 1 else f"None of {among} differs"
        return f"{none} from the control by more than chance, which is no proof of no shift."
    found = f"{flagged:,} of {among} {'differs' if flagged == 1 else 'differ'} from the control"
    if not (higher := with_higher_loss(results)):
        return (
            f"{found}, but only in direction, as a subgroup nearly always does: no loss is "
            "clearly higher."
        )
    name, loss = higher[0], results[higher[0]].loss
    some = f"{len(higher):,} " if len(higher) < flagged else "each " * (flagged > 1)
    found += f" by more than chance, {some}with a higher loss"
    # A run's test pools its probes, so the last one alone need not show what it found.
    if loss is None or control_loss is None or loss <= control_loss:
        return f"{found} {'over the run' if pooled else 'on the rows tested'}."
    return (
        f"{found}{':' if len(higher) == 1 else ', above all'} {named(name)} ({number(loss)} "
        f"against the control's {number(control_loss)}{' in the last probe' * pooled})."
    )


def with_higher_loss(results: Mapping[str, Group]) -> list[str]:
    """The groups whose loss the test found to be higher than the control's, the highest first."""
    found = {n: g.loss for n, g in results.items() if g.verdict == SYSTEMATIC and "loss" in g.fired}
    return sorted(found, key=lambda name: (found[name] is None, -(found[name] or 0.0)))


def sources(results: Mapping[str, Source]) -> str:
    effects = [source.effect for source in results.values()]
    helping, harming = (
        [name for name, source in results.items() if source.effect == effect]
        for effect in (HELPS, HARMS)
    )
    if not helping and not harming:
        if UNCLEAR not in effects:
            return f"No source has a known effect: {_why_none(effects)}."
        return "For no source is it clear whether a small step on it lowers the held-out loss."

    def some(names: list[str], end: int, word: str) -> str:
        return f" ({f'{word} cosine: ' * (len(names) > 1)}{named(names[end])})" if names else ""

    return (
        f"A small training step clearly lowers the held-out loss for {len(helping) or 'none'} of "
        f"{counted(len(results), 'source')}{some(helping, 0, 'highest')}, and clearly raises it "
        f"for {len(harming) or 'none'}{some(harming, -1, 'lowest')}."
    )


def differ(count: int) -> str:
    return "1 differs" if count == 1 else f"{count:,} differ"


def _why_none(outcomes: list[str | None]) -> str:
    reasons = {TOO_SMALL: "is too small", None: "could not be measured"}
    return "each " + " or ".join(text for outcome, text in reasons.items() if outcome in outcomes)


def named(name: str) -> str:
    return f'"{shortened(name, _LONGEST_NAME)}"'
