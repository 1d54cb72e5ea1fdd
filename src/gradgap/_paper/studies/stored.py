"""The seeds of a study that a folder holds, read back. docs/reproduce.md describes the files."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from gradgap._errors import DAMAGE, GradgapError, describe
from gradgap._paper.experiments.formats import read_fields
from gradgap._paper.studies.catalogue import Entry
from gradgap._paper.studies.job import FORMAT, VERSION, as_stored
from gradgap._paper.studies.study import Findings, Numbers

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A copy, such as "seed-0 (1).json", must not count as another seed.
_NAME = re.compile(r"seed-(0|[1-9][0-9]*)\.json")

_T = TypeVar("_T")


@dataclass(frozen=True)
class Seed:
    seed: int
    setting: Mapping[str, Any]
    seconds: float
    notes: tuple[str, ...]
    numbers: Numbers


@dataclass(frozen=True)
class Stored:
    """One or more seeds, all with the same setting."""

    entry: Entry
    folder: Path
    seeds: Sequence[Seed]

    @property
    def setting(self) -> Mapping[str, Any]:
        return self.seeds[0].setting

    @property
    def departures(self) -> dict[str, Any]:
        """Where the setting is not that of ``--preset paper``."""
        return differences(self.setting, as_stored(self.entry.study().settings["paper"]))

    def findings(self) -> Findings:
        return self._through(self.entry.study().findings)

    def figure(self) -> "Figure":
        figure = self._through(self.entry.study().draw)
        if self.departures:
            small_print = "A trial: not the setting of --preset paper"
            figure.text(0.995, 0.005, small_print, ha="right", va="bottom", size=7, color="#555555")
        return figure

    def to_dict(self) -> dict[str, Any]:
        findings = self.findings()
        return {
            "name": self.entry.name,
            "title": self.entry.title,
            "seeds": [each.seed for each in self.seeds],
            "setting": dict(self.setting),
            "departures": self.departures,
            "table": [list(row) for row in findings.table],
            "remarks": list(findings.remarks),
            "notes": list(dict.fromkeys(note for each in self.seeds for note in each.notes)),
            "numbers": findings.numbers,
        }

    def _through(self, function: Callable[[Sequence[Numbers]], _T]) -> _T:
        """Only the study knows which numbers it needs, so damage to them shows here."""
        try:
            return function([each.numbers for each in self.seeds])
        except (*DAMAGE, IndexError, ArithmeticError) as error:
            raise GradgapError(
                f"The files in {self.folder} do not hold what {self.entry.name} needs "
                f"({describe(error)}). Restore them from a copy, or delete that folder to have "
                "them made again."
            ) from error


def read(entry: Entry, folder: Path) -> Stored | None:
    """``None`` if the study's own folder holds no seed."""
    files = (file for file in folder.glob("seed-*.json") if _NAME.fullmatch(file.name))
    seeds = sorted((_read(entry, file) for file in files), key=lambda each: each.seed)
    for each in seeds:
        if unlike := differences(each.setting, seeds[0].setting):
            raise GradgapError(
                f"In {folder}, seeds {seeds[0].seed} and {each.seed} differ in "
                f"{', '.join(unlike)}, so they cannot be averaged. Move one of them away."
            )
    return Stored(entry, folder, seeds) if seeds else None


def differences(ours: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, Any]:
    """Our values, where the other's differ. A field that only the other has is ``None``."""
    return {name: ours.get(name) for name in {**ours, **other} if ours.get(name) != other.get(name)}


def _read(entry: Entry, file: Path) -> Seed:
    try:
        fields = read_fields(file, FORMAT, VERSION, parse_constant=_refuse)
        if (fields["name"], f"seed-{int(fields['seed'])}") != (entry.name, file.stem):
            raise ValueError(f"it holds seed {fields['seed']} of {fields['name']}")
        return Seed(
            seed=int(fields["seed"]),
            setting=dict(fields["setting"]),
            seconds=float(fields["seconds"]),
            notes=tuple(map(str, fields["notes"])),
            numbers=dict(fields["numbers"]),
        )
    except (*DAMAGE, OSError) as error:
        raise GradgapError(
            f"{file} is not that seed of {entry.name} ({describe(error)}). Restore it from a copy, "
            "or delete it to have it made again."
        ) from None


def _refuse(constant: str) -> None:
    raise ValueError(f"it holds {constant}")
