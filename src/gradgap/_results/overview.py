"""What a run's probes say together."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gradgap._errors import counted
from gradgap._results.card import Card
from gradgap._results.estimate import Estimate
from gradgap._results.measurement import Measurement, cosine_rows, detail_rows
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
    """A run's headline: the test and the cosines, pooled over all probes that succeeded."""

    probes: tuple[Measurement, ...]
    outcome: Outcome
    cosine: Estimate
    control_cosine: Estimate | None
    layers: Mapping[str, Layer] = field(default_factory=dict)
    groups: Mapping[str, Group] = field(default_factory=dict)
    sources: Mapping[str, Source] = field(default_factory=dict)

    @property
    def succeeded(self) -> list[Measurement]:
        return [probe for probe in self.probes if probe.failure is None]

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
        return Where(*results, self.outcome.verdict, *control, len(succeeded) > 1, thinned)

    def card(self) -> Card:
        succeeded = self.succeeded
        if not succeeded:
            return Card(self.outcome.sentence({}), (), self.notes)
        first, last = succeeded[0], succeeded[-1]
        probes = counted(len(succeeded), "probe")
        table = [
            ("WHOLE RUN", f"{probes}, steps {first.step:,} to {last.step:,}"),
            *cosine_rows(self.cosine, self.control_cosine),
            ("LAST PROBE", ""),
            *cosine_rows(last.cosine, last.control_cosine),
            *detail_rows(last),
        ]
        sentence = self.outcome.sentence(_typical_losses(succeeded), when=" over the run")
        return Card(sentence, tuple(table), (*self.notes, CAVEAT), self.where.listings())

    def to_dict(self) -> dict[str, Any]:
        succeeded = self.succeeded
        summary = {
            **vars(self.outcome),
            "cosine": self.cosine,
            "control_cosine": self.control_cosine,
            "layers": self.layers,
            "groups": self.groups,
            "sources": self.sources,
            "summary": f"{self.card().sentence} {CAVEAT}",
            "notes": self.notes,
            "probes": len(self.probes),
            "failed_probes": len(self.probes) - len(succeeded),
            "last_probe": succeeded[-1] if succeeded else None,
        }
        return dict(encode(summary))


def _typical_losses(probes: list[Measurement]) -> dict[str, float]:
    """Mean losses, weighted as in the test: a probe counts the same however small its losses."""
    names = [name for name in probes[0].losses if name != "train"]
    sizes = [sum(abs(probe.losses[name]) for name in names) or 1.0 for probe in probes]
    weights = [min(sizes) / size for size in sizes]
    return {
        name: sum(w * p.losses[name] for w, p in zip(weights, probes, strict=True)) / sum(weights)
        for name in names
    }
