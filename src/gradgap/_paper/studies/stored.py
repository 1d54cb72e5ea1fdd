"""Reads a study's results, one file per seed. docs/research/reproduce.md describes them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import FiniteFloat
from typing_extensions import TypedDict

from gradgap._errors import DAMAGE, GradgapError, describe
from gradgap._paper.studies.catalogue import Entry
from gradgap._paper.studies.job import FORMAT, VERSION, as_stored
from gradgap._paper.studies.study import Findings, Numbers
from gradgap._schema import Damaged, WholeNumber, read_object, reading, validate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A copy, such as "seed-0 (1).json", must not count as another seed.
_FILE_NAME = re.compile(r"seed-(0|[1-9][0-9]*)\.json")

_T = TypeVar("_T")


@dataclass(frozen=True)
class Seed:
    """The result of running a study with one seed."""

    seed: int
    setting: Mapping[str, Any]
    seconds: float
    notes: tuple[str, ...]
    """The warnings that gradgap gave during the run."""
    numbers: Numbers


class _SeedFields(TypedDict):
    name: str
    seed: WholeNumber
    setting: dict[str, Any]
    seconds: FiniteFloat
    notes: list[str]
    numbers: dict[str, Any]


@dataclass(frozen=True)
class Stored:
    """A study's stored results: one or more seeds, all with the same setting."""

    entry: Entry
    folder: Path
    seeds: Sequence[Seed]

    @property
    def setting(self) -> Mapping[str, Any]:
        return self.seeds[0].setting

    @property
    def departures(self) -> dict[str, Any]:
        """The fields of the setting that are not those of ``--preset paper``."""
        return differences(self.setting, as_stored(self.entry.study().settings["paper"]))

    def findings(self) -> Findings:
        """Compute the study's table and remarks from all seeds."""
        return self._apply(self.entry.study().findings)

    def figure(self) -> "Figure":
        """Draw the study's figure, with a note in its corner if this was only a trial."""
        figure = self._apply(self.entry.study().draw)
        if self.departures:
            small_print = "A trial: not the setting of --preset paper"
            figure.text(0.995, 0.005, small_print, ha="right", va="bottom", size=7, color="#555555")
        return figure

    def to_dict(self) -> dict[str, Any]:
        """Return what ``gradgap reproduce --json`` prints for this study."""
        findings = self.findings()
        notes = [note for each in self.seeds for note in each.notes]
        return {
            "name": self.entry.name,
            "title": self.entry.title,
            "seeds": [each.seed for each in self.seeds],
            "setting": dict(self.setting),
            "departures": self.departures,
            "table": [list(row) for row in findings.table],
            "remarks": list(findings.remarks),
            "notes": list(dict.fromkeys(notes)),
            "numbers": findings.numbers,
        }

    def _apply(self, function: Callable[[Sequence[Numbers]], _T]) -> _T:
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
    """Read every seed in a study's own folder, or return ``None`` if it holds none."""
    files = [file for file in folder.glob("seed-*.json") if _FILE_NAME.fullmatch(file.name)]
    if not files:
        return None
    seeds = sorted((_read_seed(entry, file) for file in files), key=lambda each: each.seed)
    first = seeds[0]
    for each in seeds:
        different = differences(each.setting, first.setting)
        if different:
            raise GradgapError(
                f"In {folder}, seeds {first.seed} and {each.seed} differ in "
                f"{', '.join(different)}, so they cannot be averaged. Move one of them away."
            )
    return Stored(entry, folder, seeds)


def differences(setting: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of ``setting`` that differ in ``other``. One that it lacks is ``None``."""
    names = {**setting, **other}
    return {name: setting.get(name) for name in names if setting.get(name) != other.get(name)}


def _read_seed(entry: Entry, file: Path) -> Seed:
    fix = "Restore it from a copy, or delete it to have it made again."
    with reading(file, f"is not that seed of {entry.name}", fix=fix):
        fields = validate(_SeedFields, read_object(file, FORMAT, VERSION))
        if fields["name"] != entry.name or f"seed-{fields['seed']}" != file.stem:
            raise Damaged(f"it holds seed {fields['seed']} of {fields['name']}")
    return Seed(
        seed=fields["seed"],
        setting=fields["setting"],
        seconds=fields["seconds"],
        notes=tuple(fields["notes"]),
        numbers=fields["numbers"],
    )
