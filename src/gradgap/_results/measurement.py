"""The result of one probe."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gradgap._report.card import Card
from gradgap._results.drop import Drop, Unit
from gradgap._results.estimate import Estimate, number
from gradgap._results.gauge import gauge
from gradgap._results.strict_json import encode
from gradgap._results.verdict import CAVEAT, SYSTEMATIC, Outcome
from gradgap._results.where import Group, Layer, Source
from gradgap._results.where_text import Where
from gradgap.theory import Comparison, UpdateComparison

_ESTIMATES = ("drop", "cosine", "control_cosine", "uddr_train", "uddr_all", "gap")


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
        verdict: ``"systematic"``, ``"not_detected"``, ``"no_control"`` or ``"unfit_control"``.
        p_value: of the test against the control; ``None`` without a fit one.
        fired: the statistics that found the shift: ``"direction"``, ``"loss"``, both or neither.
        losses: data set → mean loss on its sample.
        samples: data set → rows drawn.
        rows: data set → rows that it holds.
        tested: the rows that the test used from each of the held-out data and the control.
        mode: ``"auto"``, ``"eval"`` or ``"train"``.
        notes: what else bears on reading these numbers.
        failure: why the probe failed, else ``None``. A failed probe has no ``plain`` and no
            ``verdict``, and its estimates have no value.
        optimizer: the efficiencies along the optimizer's updates, from the sample means as they
            are. ``None`` if no optimizer was given, or the probe failed.
        sketch: for a large model, the length of the sketches that stood for the chunks' gradients.
            The intervals include their error. ``None`` if whole gradients were kept.
        layers: name → its cosines and its share of the disagreement. The layer whose cosine lies
            furthest below the control's comes first.
        groups: if ``held_out`` is a dict, name → its drop, cosine and verdict, lowest cosine first.
        sources: if ``train`` is a dict, name → its cosine and effect, most helpful first.
        drop: the control's mean metric minus the held-out one, or without a metric the held-out
            loss minus the control's. Above 0, the model does worse on the held-out data. Its
            interval treats the rows as samples. ``None`` without a control.
        metric: the name of the metric, or ``None`` if the drop is in the loss.
        scores: ``"held_out"`` and ``"control"`` → the mean metric or loss that the drop is from.
        scored: the same → the rows that were scored.
        rate: whether the metric was 0 or 1 on every row, as an accuracy is.
        exact: whether the gradients are those of all rows, with nothing random in them.
        control_fault: if the verdict is ``"unfit_control"``, the cause and its fix.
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
    drop: Estimate | None = None
    metric: str | None = None
    scores: Mapping[str, float] = field(default_factory=dict)
    scored: Mapping[str, int] = field(default_factory=dict)
    rate: bool = False
    exact: bool = False
    control_fault: str | None = None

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
        state = "failed" if self.failure else brief(self.drop, self.cosine, self.verdict)
        return f"<Measurement at step {self.step}: {state}>"

    def _repr_html_(self) -> str:
        failed = self.failure is not None
        return self._card().html(None if failed else gauge(self.cosine, self.control_cosine))

    def _card(self) -> Card:
        if self.failure is not None:
            return Card(f"The probe at step {self.step} failed: {self.failure}", (), self.notes)
        table = *drop_rows(self), *cosine_rows(self.cosine, self.control_cosine), *detail_rows(self)
        outcome = Outcome(self.verdict, self.p_value, self.fired, self.control_fault)
        first, *then = headline(drop_of(self).sentence(), outcome, outcome.sentence(self.losses))
        control = self.control_cosine, self.losses.get("control")
        results = self.layers, self.groups, self.sources
        where = Where(*results, self.verdict, *control, unit=drop_of(self).unit)
        return Card(first, table, (*self.notes, CAVEAT), where.listings(), tuple(then))


def drop_of(probe: Measurement) -> Drop:
    return Drop(probe.drop, probe.scores, Unit(probe.metric, probe.rate))


def headline(drop: str, outcome: Outcome, verdict: str) -> tuple[str, ...]:
    """The sentences that a result starts with. A drop from an unfit control would mislead."""
    return (drop, verdict) if drop and outcome.control_fault is None else (verdict,)


def brief(drop: Estimate | None, cosine: Estimate, verdict: str | None) -> str:
    rest = f"cosine {cosine}, {verdict}"
    return rest if drop is None else f"drop {drop}, {rest}"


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
    """The paper's own measurement, the losses and the metric, under flat names."""
    names = ("cosine", "uddr_train", "uddr_all", "gap", "case")
    plain = {f"plain_{name}": getattr(probe.plain, name, None) for name in names}
    losses = {f"loss_{name}": probe.losses.get(name) for name in probe.rows}
    metrics = {f"metric_{name}": mean for name, mean in probe.scores.items() if probe.metric}
    return plain | losses | metrics


def _optimizer_columns(probe: Measurement) -> dict[str, float | None]:
    names = ("uddr_train", "uddr_all", "gap", "condition")
    return {f"optimizer_{name}": getattr(probe.optimizer, name, None) for name in names}


def is_exact(probe: Measurement) -> bool:
    return probe.exact and probe.mode != "train"


def drop_rows(probe: Measurement) -> list[tuple[str, str]]:
    if probe.drop is None:
        return []
    unit = drop_of(probe).unit
    scored = " and ".join(f"{n:,} {name.replace('_', '-')}" for name, n in probe.scored.items())
    return [("drop", f"{unit.interval(probe.drop)} in the {unit.name}, on {scored} rows")]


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
            f"all {sum(probe.rows.values()):,} rows, but rounding or the seed sways the numbers"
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
