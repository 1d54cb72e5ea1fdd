"""The result of one probe."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gradgap._results.card import Card
from gradgap._results.estimate import Estimate, number
from gradgap._results.gauge import gauge
from gradgap._results.strict_json import encode
from gradgap._results.verdict import CAVEAT, SYSTEMATIC, Outcome
from gradgap._results.where import Group, Layer, Source
from gradgap._results.where_text import Where
from gradgap.theory import Comparison, UpdateComparison

_ESTIMATES = ("cosine", "control_cosine", "uddr_train", "uddr_all", "gap")


@dataclass(frozen=True, repr=False)
class Measurement:
    """One look at a model's gradients.

    Attributes:
        step: the optimizer steps taken before the probe.
        cosine: cos(training gradient, held-out gradient).
        control_cosine: cos(training gradient, control gradient): what no shift looks like.
            ``None`` without a control.
        uddr_train: the fall in held-out loss per unit of training loss, along its gradient.
        uddr_all: the same along the gradient of all the data.
        gap: ``uddr_all`` minus ``uddr_train``.
        plain: the paper's own measurement, from the sample means as they are.
        verdict: ``"systematic"``, ``"not_detected"`` or ``"no_control"``.
        p_value: of the test against the control; ``None`` without one.
        fired: the statistics that found the shift: ``"direction"``, ``"loss"``, both or neither.
        losses: data set → mean loss on its sample.
        samples: data set → rows drawn.
        rows: data set → rows that it holds.
        tested: the rows that the test used from each of the held-out data and the control.
        mode: ``"eval"`` or ``"train"``.
        notes: what else bears on reading these numbers.
        failure: why the probe failed, else ``None``. A failed probe has no ``plain`` and no
            ``verdict``, and its estimates have no value.
        optimizer: the efficiencies along the optimizer's updates, from the sample means as they
            are. ``None`` if no optimizer was given, or the probe failed.
        sketch: for a large model, the length of the sketches that stood for the chunks' gradients.
            The intervals include their error. ``None`` if whole gradients were kept.
        layers: name → its cosines and its share of the disagreement. The layer whose cosine lies
            furthest below the control's comes first.
        groups: if ``held_out`` is a dict, name → its cosine and verdict, lowest cosine first.
        sources: if ``train`` is a dict, name → its cosine and effect, most helpful first.
    """

    step: int
    cosine: Estimate
    control_cosine: Estimate | None
    uddr_train: Estimate
    uddr_all: Estimate
    gap: Estimate
    plain: Comparison | None
    verdict: str | None
    p_value: float | None
    fired: tuple[str, ...]
    losses: Mapping[str, float]
    samples: Mapping[str, int]
    rows: Mapping[str, int]
    tested: int
    mode: str
    notes: tuple[str, ...]
    failure: str | None
    optimizer: UpdateComparison | None = None
    sketch: int | None = None
    layers: Mapping[str, Layer] = field(default_factory=dict)
    groups: Mapping[str, Group] = field(default_factory=dict)
    sources: Mapping[str, Source] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Every field, ready for strict JSON: infinities are ``"inf"`` and ``"-inf"``."""
        return dict(encode(self))

    def scalars(self) -> dict[str, float]:
        """A flat dict of floats for a logger. Undefined values are left out.

        So are estimates that are not resolved, since a logger would draw their noise as a curve.
        """
        found: dict[str, Any] = {"failed": self.failure is not None}
        for name in _ESTIMATES:
            estimate = getattr(self, name)
            if estimate is not None and estimate.resolved:
                found |= {
                    name: estimate.value,
                    f"{name}_low": estimate.low,
                    f"{name}_high": estimate.high,
                }
        found |= _plain_columns(self) | _optimizer_columns(self)
        if self.p_value is not None:
            found |= {"p_value": self.p_value, "systematic": self.verdict == SYSTEMATIC}
        return {name: float(value) for name, value in found.items() if value is not None}

    def __str__(self) -> str:
        return self._card().text()

    def __repr__(self) -> str:
        state = "failed" if self.failure else f"cosine {self.cosine}, {self.verdict}"
        return f"<Measurement at step {self.step}: {state}>"

    def _repr_html_(self) -> str:
        failed = self.failure is not None
        return self._card().html(None if failed else gauge(self.cosine, self.control_cosine))

    def _card(self) -> Card:
        if self.failure is not None:
            return Card(f"The probe at step {self.step} failed: {self.failure}", (), self.notes)
        table = [*cosine_rows(self.cosine, self.control_cosine), *detail_rows(self)]
        sentence = Outcome(self.verdict, self.p_value, self.fired).sentence(self.losses)
        control = self.control_cosine, self.losses.get("control")
        where = Where(self.layers, self.groups, self.sources, self.verdict, *control)
        return Card(sentence, tuple(table), (*self.notes, CAVEAT), where.listings())


def flat_row(probe: Measurement, *, optimizer: bool = False) -> dict[str, Any]:
    """A row of a run's table. Every probe of a run has the same columns, with NaN if undefined."""
    row: dict[str, Any] = {"step": probe.step}
    for name in _ESTIMATES:
        if (estimate := getattr(probe, name)) is not None:
            row |= {
                name: estimate.value,
                f"{name}_low": estimate.low,
                f"{name}_high": estimate.high,
                f"{name}_resolved": estimate.resolved,
            }
    row |= _plain_columns(probe) | {"p_value": probe.p_value}
    if optimizer:
        row |= _optimizer_columns(probe)
    words = {"verdict": probe.verdict, "fired": "+".join(probe.fired), "failure": probe.failure}
    return {name: math.nan if value is None else value for name, value in row.items()} | words


def _plain_columns(probe: Measurement) -> dict[str, float | None]:
    """The paper's own measurement and the losses, under flat names."""
    names = ("cosine", "uddr_train", "uddr_all", "gap", "case")
    plain = {f"plain_{name}": getattr(probe.plain, name, None) for name in names}
    return plain | {f"loss_{name}": probe.losses.get(name) for name in probe.rows}


def _optimizer_columns(probe: Measurement) -> dict[str, float | None]:
    names = ("uddr_train", "uddr_all", "gap", "condition")
    return {f"optimizer_{name}": getattr(probe.optimizer, name, None) for name in names}


def is_exact(probe: Measurement) -> bool:
    return probe.samples == probe.rows and probe.mode == "eval"


def cosine_rows(cosine: Estimate, control_cosine: Estimate | None) -> list[tuple[str, str]]:
    rows = [("cosine, held-out", str(cosine))]
    return rows if control_cosine is None else [*rows, ("cosine, control", str(control_cosine))]


def detail_rows(probe: Measurement) -> list[tuple[str, str]]:
    """The table of a probe that succeeded, below its cosines."""
    assert probe.plain is not None
    biased = "biased" if probe.plain.biased else "not biased"
    if is_exact(probe):
        sample = f"exact for these {sum(probe.rows.values()):,} rows"
    elif probe.samples == probe.rows:
        sample = (
            f"all {sum(probe.rows.values()):,} rows, but train mode makes the numbers vary by seed"
        )
    else:
        sample = _per_data_set(
            probe, lambda name: f"{probe.samples[name]:,} of {probe.rows[name]:,}"
        )
    return [
        ("UDDR, training", str(probe.uddr_train)),
        ("UDDR, all data", str(probe.uddr_all)),
        ("gap", str(probe.gap)),
        (
            "plain gap",
            f"{number(float(probe.plain.gap))} (the paper's case {probe.plain.case}, {biased})",
        ),
        *(_optimizer_rows(probe.optimizer) if probe.optimizer else []),
        ("loss", _per_data_set(probe, lambda name: number(probe.losses[name]))),
        ("sample", sample),
        *([("test", f"{probe.tested:,} rows from each side")] if probe.tested else []),
        *([("sketch", _sketch_row(probe, probe.sketch))] if probe.sketch else []),
        ("probe", f"step {probe.step:,}, {probe.mode} mode"),
    ]


def _sketch_row(probe: Measurement, length: int) -> str:
    if probe.samples == probe.rows:
        return f"{length:,} numbers per chunk, for the test only"
    error = math.sqrt(2 / length)  # the standard deviation where it is greatest, at a cosine of 0
    return f"{length:,} numbers per chunk; a plain cosine errs by about {error:.3f} or less"


def _optimizer_rows(along: UpdateComparison) -> list[tuple[str, str]]:
    train, everything = number(float(along.uddr_train)), number(float(along.uddr_all))
    gap = "undefined: the update does not lower the training loss, or the rate is 0"
    if along.gap is not None:
        gap = number(float(along.gap))
    condition = f"condition {along.condition}, biased" if along.condition else "no condition holds"
    return [
        ("optimizer UDDR", f"training {train}, all data {everything}"),
        ("optimizer gap", f"{gap} ({condition})"),
    ]


def _per_data_set(probe: Measurement, show: Callable[[str], str]) -> str:
    return ", ".join(f"{name.replace('_', '-')} {show(name)}" for name in probe.rows)
