"""What the probes of a run say together."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gradgap._results.estimate import Estimate
from gradgap._results.measurement import Measurement, has_clear_drop, rules_out_drop
from gradgap._results.verdict import Outcome
from gradgap._results.where import Group, Layer, Source, worse_groups


@dataclass(frozen=True)
class Window:
    """The held-out and control cosines, pooled over neighbouring probes: a point on a curve."""

    step: float
    """The mean of those probes' steps."""
    probes: int
    cosine: Estimate
    control_cosine: Estimate | None


@dataclass(frozen=True)
class Overview:
    """A run's probes, with the test and the cosines that are pooled over them."""

    probes: tuple[Measurement, ...]
    outcome: Outcome
    cosine: Estimate
    control_cosine: Estimate | None
    layers: Mapping[str, Layer] = field(default_factory=dict)
    groups: Mapping[str, Group] = field(default_factory=dict)
    sources: Mapping[str, Source] = field(default_factory=dict)
    pooled: tuple[int, ...] = ()
    """The steps of the probes that the cosines pool."""
    watched: bool = True
    """Whether a Monitor made the run. The step 0 of ``measure`` need not be before training."""

    @property
    def succeeded(self) -> list[Measurement]:
        return [probe for probe in self.probes if probe.failure is None]

    @property
    def before_training(self) -> Measurement | None:
        """The probe at step 0, if it succeeded."""
        succeeded = self.succeeded
        if self.watched and succeeded and succeeded[0].step == 0:
            return succeeded[0]
        return None

    @property
    def is_untrained(self) -> bool:
        """Whether the only probe that succeeded is the one before training."""
        return self.before_training is not None and len(self.succeeded) == 1

    @property
    def failure(self) -> str | None:
        """Why the last probe failed, if it did."""
        return self.probes[-1].failure if self.probes else None

    @property
    def has_clear_drop(self) -> bool:
        """Whether the latest weights clearly do worse on the held-out data."""
        return bool(self.probes) and has_clear_drop(self.probes[-1])

    @property
    def rules_out_drop(self) -> bool:
        """Whether the latest weights do at most slightly worse on the held-out data."""
        return bool(self.probes) and rules_out_drop(self.probes[-1])

    @property
    def failing_groups(self) -> list[str]:
        """The groups on which the latest weights clearly do worse, the largest drop first."""
        if not self.probes or self.is_untrained or self.outcome.control_fault is not None:
            return []
        return worse_groups(self.probes[-1].groups)

    @property
    def is_worse(self) -> bool:
        """Whether the trained model clearly does worse than on a fit control, or a group does."""
        if self.is_untrained or self.outcome.control_fault is not None:
            return False
        return self.has_clear_drop or bool(self.failing_groups)

    def typical_losses(self) -> dict[str, float]:
        """Return the mean held-out and control losses over the probes that succeeded.

        They are weighted as in the test, where a probe counts the same however small its losses.
        """
        probes = self.succeeded
        names = [name for name in probes[0].losses if name != "train"]
        sizes = [sum(abs(probe.losses[name]) for name in names) or 1.0 for probe in probes]
        smallest = min(sizes)
        weights = [smallest / size for size in sizes]
        losses = {}
        for name in names:
            pairs = zip(weights, probes, strict=True)
            total = sum(weight * probe.losses[name] for weight, probe in pairs)
            losses[name] = total / sum(weights)
        return losses
