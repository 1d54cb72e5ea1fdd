"""What a run's probes say together."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gradgap._errors import counted
from gradgap._report.card import Card
from gradgap._results.drop import Drop, Unit
from gradgap._results.estimate import Estimate
from gradgap._results.measurement import (
    Measurement,
    cosine_rows,
    detail_rows,
    drop_of,
    drop_rows,
    headline,
)
from gradgap._results.strict_json import encode
from gradgap._results.verdict import CAVEAT, Outcome
from gradgap._results.where import Group, Layer, Source
from gradgap._results.where_text import Where


@dataclass(frozen=True)
class Window:
    """Both cosines, pooled over neighbouring probes."""

    step: float
    """The mean of those probes' steps."""
    probes: int
    cosine: Estimate
    control_cosine: Estimate | None


@dataclass(frozen=True)
class Overview:
    """A run's headline: the latest drop, and the test and the cosines over many probes."""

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
    """False for one look at a model, whose step 0 need not be before training."""

    @property
    def succeeded(self) -> list[Measurement]:
        return [probe for probe in self.probes if probe.failure is None]

    @property
    def before_training(self) -> Measurement | None:
        """The probe at step 0, if it succeeded."""
        return next((p for p in self.succeeded[:1] if p.step == 0 and self.watched), None)

    @property
    def drop(self) -> Drop:
        """That of the latest weights, which is not resolved if their probe failed."""
        return drop_of(self.probes[-1]) if self.probes else Drop(None, {}, Unit())

    @property
    def failure(self) -> str | None:
        """If the last probe failed, a sentence that says so."""
        if not self.probes or (last := self.probes[-1]).failure is None:
            return None
        return f"The last probe, at step {last.step:,}, failed: {last.failure}"

    @property
    def notes(self) -> tuple[str, ...]:
        """Each probe's notes, once, and a word on the probes that failed."""
        notes = list(dict.fromkeys(note for probe in self.probes for note in probe.notes))
        if failed := [probe for probe in self.probes if probe.failure is not None]:
            notes.append(
                f"{len(failed):,} of {len(self.probes):,} probes failed and count in no number "
                f"here. The first was at step {failed[0].step:,}: {failed[0].failure}"
            )
        return tuple(notes)

    @property
    def where(self) -> Where:
        succeeded = self.succeeded
        control = self.control_cosine, succeeded[-1].losses.get("control") if succeeded else None
        results = self.layers, self.groups, self.sources
        thinned = {
            kind: (count, len(succeeded))
            for kind in ("groups", "sources")
            if 0 < (count := sum(bool(getattr(p, kind)) for p in succeeded)) < len(succeeded)
        }
        unit = next((drop_of(p).unit for p in reversed(succeeded) if p.groups), Unit())
        return Where(*results, self.outcome.verdict, *control, len(succeeded) > 1, thinned, unit)

    def verdict_sentence(self) -> str:
        succeeded = self.succeeded
        if not succeeded:
            return self.outcome.sentence({})
        if self.failure is not None:
            return (
                "No verdict: the latest weights could not be measured. The numbers here end at "
                f"step {succeeded[-1].step:,}."
            )
        when = " over the run" if len(succeeded) > 1 else ""
        return self.outcome.sentence(_typical_losses(succeeded), when)

    def drop_sentence(self) -> str:
        """With the step of the weights that it is about. Empty if there is no drop to give."""
        if self.failure is not None or not (sentence := self.drop.sentence()):
            return ""
        if not self.watched:
            return sentence
        step = self.probes[-1].step
        when = f"At step {step:,}" if step else "Before training"
        return f"{when}, {sentence[0].lower()}{sentence[1:]}"

    def card(self) -> Card:
        first, *then = self._headline()
        if not self.succeeded:
            return Card(first, (), self.notes, details=tuple(then))
        remarks = *self.notes, CAVEAT
        return Card(first, self._table(), remarks, self.where.listings(), tuple(then))

    def _headline(self) -> tuple[str, ...]:
        if self.failure is not None:
            return self.failure, self.verdict_sentence()
        return headline(self.drop_sentence(), self.outcome, self.verdict_sentence())

    def _table(self) -> tuple[tuple[str, str], ...]:
        last, before = self.succeeded[-1], self.before_training
        alone = [*_probe_rows(last), *detail_rows(last)]
        if len(self.succeeded) == 1:
            return ("BEFORE TRAINING" if before else "ONE PROBE", ""), *alone
        steps = self.pooled or [probe.step for probe in self.succeeded]
        span = f"steps {steps[0]:,} to {steps[-1]:,}" if len(steps) > 1 else f"step {steps[0]:,}"
        table = [
            ("WHOLE RUN", f"{counted(len(steps), 'probe')}, {span}"),
            *cosine_rows(self.cosine, self.control_cosine),
            ("LAST PROBE", "" if self.failure is None else "that succeeded"),
            *alone,
        ]
        if before is not None:
            table += [("BEFORE TRAINING", "step 0, which is in no pooled cosine")]
            table += _probe_rows(before)
        return tuple(table)

    def to_dict(self) -> dict[str, Any]:
        succeeded = self.succeeded
        summary = {
            "drop": self.drop.estimate,
            "metric": self.drop.unit.metric,
            **vars(self.outcome),
            "cosine": self.cosine,
            "control_cosine": self.control_cosine,
            "layers": self.layers,
            "groups": self.groups,
            "sources": self.sources,
            "summary": " ".join([*self._headline(), CAVEAT]),
            "notes": self.notes,
            "probes": len(self.probes),
            "failed_probes": len(self.probes) - len(succeeded),
            "failure": self.probes[-1].failure if self.probes else None,
            "before_training": self.before_training,
            "last_probe": succeeded[-1] if succeeded else None,
        }
        return dict(encode(summary))


def _probe_rows(probe: Measurement) -> list[tuple[str, str]]:
    return [*drop_rows(probe), *cosine_rows(probe.cosine, probe.control_cosine)]


def _typical_losses(probes: list[Measurement]) -> dict[str, float]:
    """Mean losses, weighted as in the test: a probe counts the same however small its losses."""
    names = [name for name in probes[0].losses if name != "train"]
    sizes = [sum(abs(probe.losses[name]) for name in names) or 1.0 for probe in probes]
    weights = [min(sizes) / size for size in sizes]
    return {
        name: sum(w * p.losses[name] for w, p in zip(weights, probes, strict=True)) / sum(weights)
        for name in names
    }
