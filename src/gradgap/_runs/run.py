"""``Run``, which holds a training run's probes and pools them, and ``load``, which opens one."""

import copy
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from gradgap import _stats
from gradgap._errors import GradgapError
from gradgap._evidence import Evidence
from gradgap._report.run import Subject, run_card, run_dict, run_html, run_repr
from gradgap._report.run_summary import run_summary
from gradgap._results import Estimate, Measurement, Overview
from gradgap._results.diagnosis import Diagnosis
from gradgap._results.measurement import flat_part, flat_row
from gradgap._results.where import Group, Layer, Source
from gradgap._runs.format import DIAGNOSIS_FILE, HEADER_FILE, LOG_FILE, Packed, Record
from gradgap._runs.writer import holds_a_run

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Run:
    """The probes of a training run, and the results that they give together.

    Get one from ``monitor.run`` or ``gradgap.load(path)``. The drop is that of the latest weights.
    The verdict pools all probes that succeeded. So do the cosines, but they leave out step 0 once
    there are later probes.
    """

    def __init__(
        self, header: Mapping[str, Any], records: Sequence[Record | Packed], folder: Path | None
    ) -> None:
        self._header = header
        self._folder = folder
        self._probes = tuple(record.measurement for record in records)
        self._records = tuple(records)

    @property
    def probes(self) -> tuple[Measurement, ...]:
        """Every probe in order of step, failed ones included."""
        return self._probes

    @property
    def before_training(self) -> Measurement | None:
        """The probe at step 0, or ``None`` if none succeeded there."""
        return self._overview.before_training

    @property
    def drop(self) -> Estimate | None:
        """The last probe's drop. It is not resolved if that failed; ``None`` without a control."""
        return self._probes[-1].drop if self._probes else None

    @property
    def metric(self) -> str | None:
        """The name of the metric that the drop is in, or ``None`` if it is in the loss."""
        return self._probes[-1].metric if self._probes else None

    @property
    def verdict(self) -> str | None:
        """The verdict of one test over the whole run, or ``None`` if the last probe failed."""
        return self._overview.outcome.verdict

    @property
    def p_value(self) -> float | None:
        """The p-value of that test, or ``None`` without a control."""
        return self._overview.outcome.p_value

    @property
    def fired(self) -> tuple[str, ...]:
        """The statistics that found the shift: ``"direction"``, ``"loss"``, both or neither."""
        return self._overview.outcome.fired

    @property
    def cosine(self) -> Estimate:
        """The cosine of the training and held-out gradients. Read it beside ``control_cosine``."""
        return self._overview.cosine

    @property
    def control_cosine(self) -> Estimate | None:
        """The cosine of the training and control gradients: what no shift looks like here."""
        return self._overview.control_cosine

    @property
    def layers(self) -> Mapping[str, Layer]:
        """Each layer over the whole run, the one furthest below the control's cosine first."""
        return self._overview.layers

    @property
    def groups(self) -> Mapping[str, Group]:
        """If ``held_out`` is a dict: each group over the whole run, lowest cosine first."""
        return self._overview.groups

    @property
    def sources(self) -> Mapping[str, Source]:
        """If ``train`` is a dict: each source over the whole run, most helpful first."""
        return self._overview.sources

    def to_dict(self) -> dict[str, Any]:
        """Return the summary that ``gradgap show --json`` prints, ready for strict JSON."""
        about = {key: copy.deepcopy(self._header[key]) for key in ("settings", "versions")}
        return run_dict(self._overview) | about

    def to_frame(
        self, *, of: Literal["probes", "layers", "groups", "sources"] = "probes"
    ) -> "pd.DataFrame":
        """Return a table with a row per probe, or per probe and layer, group or source.

        An undefined number is NaN.
        """
        import pandas as pd

        if of not in ("probes", "layers", "groups", "sources"):
            raise GradgapError(f"of is {of!r}. Pass 'probes', 'layers', 'groups' or 'sources'.")
        if of == "probes":
            # A resumed run may have gained an optimizer that its header does not name.
            followed = any(probe.optimizer is not None for probe in self._probes)
            optimizer = followed or "optimizer" in self._header["settings"]
            return pd.DataFrame([flat_row(probe, optimizer=optimizer) for probe in self._probes])
        rows = []
        for probe in self._probes:
            for name, part in getattr(probe, of).items():
                rows.append(flat_part(probe.step, name, part))
        return pd.DataFrame(rows)

    def plot(self) -> "Figure":
        """Draw both cosines with their bands, both UDDRs and the losses in a Matplotlib figure."""
        from gradgap._report.figures import figure

        return figure(subject(self))

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the run to the folder ``path``, for ``load``, ``show`` and ``report``.

        Returns that folder. It may hold an earlier state of this run, but no other run.
        """
        from gradgap._runs.saving import save  # imported late, since it imports the reader

        return save(path, self._header, self._records)

    def details(self) -> str:
        """Return the text behind the printed summary: the test, the cosines, UDDR and all parts."""
        return run_card(self._overview).text()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Run):
            return NotImplemented
        # A run that is saved again in a later format stays the same run.
        ignored = {"format_version": None}
        same_header = {**self._header, **ignored} == {**other._header, **ignored}
        return same_header and self._probes == other._probes

    def __str__(self) -> str:
        return run_summary(self._overview).text()

    def __repr__(self) -> str:
        return run_repr(self._overview)

    def _repr_html_(self) -> str:
        return run_html(subject(self))

    @property
    def _evidence(self) -> list[Evidence]:
        found = (record.evidence for record in self._records)
        return [evidence for evidence in found if evidence is not None]

    @cached_property
    def _overview(self) -> Overview:
        watched = self._header["settings"].get("every") is not None
        return _stats.overview(self._probes, self._evidence, watched=watched)


def load(path: str | os.PathLike[str]) -> Run | Diagnosis:
    """Open the folder that ``Monitor``, ``measure`` or ``diagnose`` was given as ``out``.

    A Monitor may still be writing to it.
    """
    if not isinstance(path, str | os.PathLike):
        raise GradgapError(f"path is {path!r}. Pass the folder that a Monitor was given as out.")
    folder = _expanded(path)
    if folder.name == DIAGNOSIS_FILE and os.path.isfile(folder):  # noqa: PTH113
        folder = folder.parent
    elif holds_a_run(folder) or not os.path.lexists(folder / DIAGNOSIS_FILE):
        return load_run(folder)
    from gradgap._runs import stored_diagnosis

    return stored_diagnosis.read(folder)


def load_run(path: str | os.PathLike[str]) -> Run:
    """Open a folder that must hold a run."""
    from gradgap._runs.reader import read

    folder = _expanded(path)
    if folder.name in (HEADER_FILE, LOG_FILE) and os.path.isfile(folder):  # noqa: PTH113
        folder = folder.parent
    header, records = read(folder)
    return Run(header, records, folder.absolute())


def _expanded(path: str | os.PathLike[str]) -> Path:
    # Unlike their counterparts in pathlib, the functions of os.path never raise.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def origin(run: Run) -> tuple[Path | None, str | None]:
    """Return the run's folder, and its start time, in which it differs from a later run there."""
    return run._folder, run._header.get("created")


def subject(run: Run, name: str | None = None) -> Subject:
    """Return the values that figures and pages are drawn from. ``name`` is the run's title."""
    if not name:
        name = "run" if run._folder is None else run._folder.resolve().name
    steps = [probe.step for probe in run._overview.succeeded]
    return Subject(
        name=name,
        overview=run._overview,
        windows=tuple(_stats.windows(steps, run._evidence)),
        settings=run._header["settings"],
        versions=run._header["versions"],
    )
