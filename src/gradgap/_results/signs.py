"""What stands out in a run: the few facts that its answers and next steps turn on."""

from dataclasses import dataclass

from gradgap._results.drop import Drop
from gradgap._results.overview import Overview
from gradgap._results.where import HARMS
from gradgap._results.where_words import worst_first


@dataclass(frozen=True)
class Signs:
    layer: str | None
    """Of those whose cosine is below the control's by more than chance, the furthest."""
    group: str | None
    """Of those that are worse than the control, the one with the largest drop."""
    source: str | None
    """Of those that harm, the one with the lowest cosine."""
    drop: Drop
    """That of the latest weights."""
    untrained: bool


def signs(run: Overview) -> Signs:
    """The run must have a probe that succeeded."""
    lower = [name for name, layer in run.layers.items() if layer.lower]
    harming = [name for name, source in run.sources.items() if source.effect == HARMS]
    return Signs(
        layer=lower[0] if lower and len(run.layers) > 1 else None,
        group=next(iter(worst_first(run.groups)), None),
        source=harming[-1] if harming else None,
        drop=run.drop,
        untrained=run.succeeded[-1] is run.before_training,
    )
