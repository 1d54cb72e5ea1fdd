"""What stands out in a run: the few facts that its answers and next steps turn on."""

from dataclasses import dataclass

from gradgap._results.estimate import number
from gradgap._results.overview import Overview
from gradgap._results.verdict import SYSTEMATIC
from gradgap._results.where import HARMS
from gradgap._results.where_words import is_clearly_lower, with_higher_loss


@dataclass(frozen=True)
class Signs:
    layer: str | None
    """The one furthest below the control, if clearly so, and the whole shows a shift."""
    group: str | None
    """Of those whose loss the test found higher than the control's, the highest."""
    source: str | None
    """Of those that harm, the one with the lowest cosine."""
    loss_fired: bool
    ends_higher: bool
    """Whether the last probe's held-out loss is above the control's. That is not tested."""
    losses: str
    """Those two, such as "0.9 against the control's 0.4"."""
    untrained: bool

    @property
    def worse(self) -> bool:
        return self.loss_fired and self.ends_higher

    @property
    def caught_up(self) -> bool:
        return self.loss_fired and not self.ends_higher


def signs(run: Overview) -> Signs:
    """The run must have a probe that succeeded."""
    last, shifted = run.succeeded[-1], run.outcome.verdict == SYSTEMATIC
    held_out, control = last.losses["held_out"], last.losses.get("control")
    against = "" if control is None else f" against the control's {number(control)}"
    first = next(iter(run.layers), None)
    leads = shifted and len(run.layers) > 1 and is_clearly_lower(run.layers[first or ""])
    harming = [name for name, source in run.sources.items() if source.effect == HARMS]
    return Signs(
        layer=first if leads else None,
        group=next(iter(with_higher_loss(run.groups)), None),
        source=harming[-1] if harming else None,
        loss_fired=shifted and "loss" in run.outcome.fired,
        ends_higher=control is not None and held_out > control,
        losses=number(held_out) + against,
        untrained=last.step == 0,
    )
