"""The result of one probe."""

import math
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gradgap._results.estimate import Estimate
from gradgap._results.strict_json import encode
from gradgap._results.verdict import SYSTEMATIC
from gradgap._results.where import HARMS, Group, Layer, Source
from gradgap.theory import Comparison, UpdateComparison

_ESTIMATES = ("drop", "cosine", "control_cosine", "uddr_train", "uddr_all", "gap")

_UNSAFE_IN_KEY = re.compile(r"[^\w-]")
_LONGEST_NAME_IN_KEY = 64

# The largest drop that counts as slight: in a rate, and as a share of any other control score.
_SLIGHT_DROP_IN_RATE = 0.05
_SLIGHT_DROP_SHARE = 0.10


@dataclass(frozen=True, repr=False)
class Measurement:
    """The result of one probe: how the training and held-out gradients compare at one step.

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
        losses: for each data set, the mean loss on its sample.
        samples: for each data set, the number of rows drawn.
        rows: for each data set, the number of rows that it holds.
        tested: the rows that the test used from each of the held-out data and the control.
        mode: ``"auto"``, ``"eval"`` or ``"train"``.
        notes: what else bears on reading these numbers.
        failure: why the probe failed, else ``None``. A failed probe has no ``plain`` and no
            ``verdict``, and its estimates have no value.
        optimizer: the efficiencies along the optimizer's updates, from the sample means as they
            are. ``None`` if no optimizer was given, or the probe failed.
        sketch: for a large model, the length of the sketches that stood for the chunks' gradients.
            The intervals include their error. ``None`` if whole gradients were kept.
        layers: each layer's cosines and share of the disagreement. The layer whose cosine lies
            furthest below the control's comes first.
        groups: if ``held_out`` is a dict, each group's drop, cosine and verdict, lowest cosine
            first.
        sources: if ``train`` is a dict, each source's cosine and effect, most helpful first.
        drop: the control's mean metric minus the held-out one, or without a metric the held-out
            loss minus the control's. Above 0, the model does worse on the held-out data. Its
            interval treats the rows as samples. ``None`` without a control.
        metric: the name of the metric, or ``None`` if the drop is in the loss.
        scores: for ``"held_out"`` and ``"control"``, the mean metric or loss behind the drop.
        scored: for the same two, the number of rows that were scored.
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
        """Return every field, ready for strict JSON: infinities are ``"inf"`` and ``"-inf"``."""
        return dict(encode(self))

    def scalars(self) -> dict[str, float]:
        """Return a flat dict of floats for a logger. Undefined values are left out.

        So are estimates that are not resolved, since a logger would draw their noise as a curve.
        The keys of groups and sources come last, such as ``"groups/night/drop"``.
        """
        values: dict[str, Any] = {"failed": self.failure is not None}
        for name in _ESTIMATES:
            values |= _resolved_columns(name, getattr(self, name))
        values |= _plain_columns(self)
        values |= _optimizer_columns(self)
        if self.p_value is not None:
            values["p_value"] = self.p_value
            values["systematic"] = self.verdict == SYSTEMATIC
        values |= _member_columns(self)
        return {name: float(value) for name, value in values.items() if value is not None}

    def details(self) -> str:
        """Return the text behind the printed summary: the test, the cosines, UDDR and all parts."""
        from gradgap._report.measurement import measurement_card

        return measurement_card(self).text()

    def __str__(self) -> str:
        from gradgap._report.run_summary import probe_summary

        return probe_summary(self).text()

    def __repr__(self) -> str:
        from gradgap._report.measurement import measurement_repr

        return measurement_repr(self)

    def _repr_html_(self) -> str:
        from gradgap._report.measurement import measurement_html

        return measurement_html(self)


def has_clear_drop(probe: Measurement) -> bool:
    """Return whether the whole interval of the drop lies above 0."""
    return probe.drop is not None and probe.drop.resolved and probe.drop.low > 0


def rules_out_drop(probe: Measurement) -> bool:
    """Return whether the interval of the drop includes 0 or less, and at most a slight drop."""
    if probe.drop is None or "control" not in probe.scores or has_clear_drop(probe):
        return False
    if probe.rate:
        return probe.drop.high <= _SLIGHT_DROP_IN_RATE
    return probe.drop.high <= _SLIGHT_DROP_SHARE * abs(probe.scores["control"])


def group_score(probe: Measurement, group: Group) -> float | None:
    """Return the mean metric or loss behind a group's drop, if that is resolved."""
    if group.drop is None or group.drop.value is None or "control" not in probe.scores:
        return None
    if probe.metric is None:
        return probe.scores["control"] + group.drop.value
    return probe.scores["control"] - group.drop.value


def is_exact(probe: Measurement) -> bool:
    """Return whether the probe's numbers would be the same with any other seed."""
    return probe.exact and probe.mode != "train"


def flat_row(probe: Measurement, *, optimizer: bool = False) -> dict[str, Any]:
    """Return the probe as a row of ``Run.to_frame()``, with NaN for an undefined number.

    ``optimizer`` adds the optimizer's columns, so that every probe of a run has the same ones.
    """
    numbers: dict[str, Any] = {"step": probe.step}
    for name in _ESTIMATES:
        estimate = getattr(probe, name)
        if estimate is not None:
            numbers |= _estimate_columns(name, estimate)
    numbers |= _plain_columns(probe)
    numbers["p_value"] = probe.p_value
    if optimizer:
        numbers |= _optimizer_columns(probe)
    words = {"verdict": probe.verdict, "fired": "+".join(probe.fired), "failure": probe.failure}
    return _nan_for_none(numbers) | words


def flat_part(step: int, name: str, part: Layer | Group | Source) -> dict[str, Any]:
    """Return a layer, group or source as a row of ``Run.to_frame(of=...)``."""
    row: dict[str, Any] = {"step": step, "name": name}
    for column, value in vars(part).items():
        if isinstance(value, Estimate):
            row |= _estimate_columns(column, value)
        elif isinstance(value, tuple):
            row[column] = "+".join(value)
        else:
            row[column] = value
    if isinstance(part, Layer):
        row["difference"] = part.difference
    return _nan_for_none(row)


def _estimate_columns(name: str, estimate: Estimate) -> dict[str, float | None]:
    return {
        name: estimate.value,
        f"{name}_low": estimate.low,
        f"{name}_high": estimate.high,
        f"{name}_resolved": estimate.resolved,
    }


def _resolved_columns(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    if estimate is None or not estimate.resolved:
        return {}
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}


def _member_columns(probe: Measurement) -> dict[str, float | None]:
    """The numbers of groups and sources, in order of name, since their ranking keeps changing."""
    columns: dict[str, float | None] = {}
    for name, group in sorted(probe.groups.items()):
        start = f"groups/{_key(name)}"
        columns[f"{start}/loss"] = group.loss
        if probe.metric is not None:
            columns[f"{start}/metric"] = group_score(probe, group)
        columns |= _resolved_columns(f"{start}/drop", group.drop)
        if group.drop is not None:
            columns[f"{start}/worse"] = group.worse
        columns |= _resolved_columns(f"{start}/cosine", group.cosine)
    for name, source in sorted(probe.sources.items()):
        start = f"sources/{_key(name)}"
        columns[f"{start}/loss"] = source.loss
        if source.loss is not None:
            columns[f"{start}/harms"] = source.effect == HARMS
        columns |= _resolved_columns(f"{start}/cosine", source.cosine)
    return columns


def _key(name: str) -> str:
    """Return a user's name in a form that loggers accept. A checksum keeps changed names apart.

    >>> _key("night"), _key("a/b"), _key("a b")
    ('night', 'a_b_07f4401c', 'a_b_806c5cd3')
    """
    key = _UNSAFE_IN_KEY.sub("_", name)[:_LONGEST_NAME_IN_KEY]
    if name and key == name:
        return key
    return f"{key}_{zlib.crc32(name.encode(errors='backslashreplace')):08x}"


def _plain_columns(probe: Measurement) -> dict[str, float | None]:
    """The paper's own measurement, the losses and the metric, under flat names."""
    names = ("cosine", "uddr_train", "uddr_all", "gap", "case")
    columns = {f"plain_{name}": getattr(probe.plain, name, None) for name in names}
    columns |= {f"loss_{name}": probe.losses.get(name) for name in probe.rows}
    if probe.metric:
        columns |= {f"metric_{name}": mean for name, mean in probe.scores.items()}
    return columns


def _optimizer_columns(probe: Measurement) -> dict[str, float | None]:
    names = ("uddr_train", "uddr_all", "gap", "condition")
    return {f"optimizer_{name}": getattr(probe.optimizer, name, None) for name in names}


def _nan_for_none(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: math.nan if value is None else value for name, value in row.items()}
