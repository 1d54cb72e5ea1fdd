"""The command's folder: each finished run, and the figures drawn from all of them."""

import json
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn

from gradgap._errors import GradgapError
from gradgap._files.output import fresh_folder, require_free, write_whole, writing
from gradgap._paper.experiments import figures, summary
from gradgap._paper.experiments.changes import spelled
from gradgap._paper.experiments.findings import Experiment, experiments
from gradgap._paper.experiments.job import SPLITS, Job, Outcome
from gradgap._paper.experiments.recipes import BY_NAME
from gradgap._paper.studies import stored
from gradgap._paper.studies.catalogue import STUDIES, Entry
from gradgap._paper.studies.job import StudyJob, as_stored

_STEM = "gradgap-reproduce"
_SUMMARY = "summary.json"
_UNFINISHED = "unfinished.json"
"""Marks a folder that we chose, until all of the request that it holds is done."""


class Folder:
    """Without ``out``, an unfinished folder of the same request, or else a fresh one."""

    def __init__(self, out: Path | None, fingerprint: str) -> None:
        self._fingerprint, self._chosen = fingerprint, out is None
        self._path = out or _unfinished(fingerprint)
        self.begun = False
        if self._path is not None:
            if os.path.lexists(self._path) and not os.path.isdir(self._path):  # noqa: PTH112
                raise GradgapError(f"{self._path} is not a folder. Pass a folder as --out.")
            for number in figures.NUMBERS:
                self._figure(f"figure-{number}")
        self._earlier = {each.recipe.name: each.runs for each in self.experiments()}
        self._earlier_studies = {each.entry: each for each in self.studies()}
        for each in self._earlier_studies.values():
            each.findings()  # refuses damaged numbers now, and not after the training
            self._figure(each.entry.name)

    @property
    def path(self) -> Path:
        """A fresh folder is only made now, so that bad input leaves none behind."""
        self._path = self._path or fresh_folder(_STEM)
        return self._path

    def has(self, job: Job | StudyJob) -> bool:
        """Whether the job is finished. Raises if something else has its place."""
        if self._path is None:
            return False
        if isinstance(job, StudyJob):
            return self._has_seed(job, self._earlier_studies.get(job.entry))
        # An experiment's runs are averaged and compared, so all of them must be alike.
        for split, runs in self._earlier.get(job.recipe.name, {}).items():
            for run in runs:
                if unlike := run.setting.differences(job.setting, essential=split != job.split):
                    here = job.setting.differences(run.setting, essential=split != job.split)
                    _refuse_mixing(self._path / job.recipe.name, unlike, here)
        place = self._path / job.key
        if os.path.lexists(place / _SUMMARY):
            return True
        require_free(place, f"It has no {_SUMMARY}. Move it away, or pass another --out.")
        return False

    def _has_seed(self, job: StudyJob, found: stored.Stored | None) -> bool:
        place, setting = self.path / job.entry.name, as_stored(job.setting)
        self._figure(job.entry.name)
        if not place.is_dir():
            require_free(place, "It is not a folder. Move it away, or pass another --out.")
        if found and (unlike := stored.differences(found.setting, setting)):
            _refuse_mixing(place, unlike, stored.differences(setting, found.setting))
        return found is not None and any(each.seed == job.seed for each in found.seeds)

    def begin(self) -> None:
        """Also finds out, before any training, whether results can be written."""
        self.begun = True
        if self._chosen:
            write_whole(self.path / _UNFINISHED, self._fingerprint)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path).close()

    def end(self) -> None:
        if _holds(self.path / _UNFINISHED, self._fingerprint):
            with writing(self.path):
                (self.path / _UNFINISHED).unlink()

    def save(self, job: Job, outcome: Outcome) -> None:
        """A run's folder appears whole or not at all."""
        place = self.path / job.key
        draft = place.with_name(f".{place.name}.{os.getpid()}.part")
        files = outcome.files | {_SUMMARY: _as_lines(outcome.summary).encode()}
        with writing(place):
            try:
                draft.mkdir(parents=True, exist_ok=True)
                for name, contents in files.items():
                    with (draft / Path(name).name).open("wb") as file:
                        file.write(contents)
                        file.flush()
                        os.fsync(file.fileno())
                if not self.has(job):  # a second command on this folder may have been quicker
                    draft.rename(place)
            finally:
                shutil.rmtree(draft, ignore_errors=True)

    def save_seed(self, job: StudyJob, fields: dict[str, Any]) -> None:
        # Read afresh: a second command on this folder may have been quicker.
        if not self._has_seed(job, self._study(job.entry)):
            write_whole(self.path / f"{job.key}.json", _as_lines(fields))

    def studies(self) -> list[stored.Stored]:
        """All that the folder holds, also from earlier commands."""
        return [found for entry in STUDIES.values() if (found := self._study(entry))]

    def _study(self, entry: Entry) -> stored.Stored | None:
        return None if self._path is None else stored.read(entry, self._path / entry.name)

    def experiments(self) -> list[Experiment]:
        """All that the folder holds, also from earlier commands."""
        if self._path is None:
            return []
        found = []
        for name in BY_NAME:
            for split in SPLITS:
                for file in (self._path / name).glob(f"{split}-*/{_SUMMARY}"):
                    run = summary.read(file)
                    # A copy, such as "paper-0 (1)", must not count as another seed.
                    if file.parent == self._path / run.recipe.name / f"{run.split}-{run.seed}":
                        found.append(run)
        return experiments(found)

    def draw(self, shown: list[Experiment], studies: Sequence[stored.Stored] = ()) -> list[Path]:
        drawn = []
        for stem, figure in chain(
            ((f"figure-{number}", figure) for number, figure in figures.figures(shown)),
            ((each.entry.name, each.figure()) for each in studies),
        ):
            write_whole(self._figure(stem), figures.png(figure))
            drawn.append(self._figure(stem))
        return drawn

    def _figure(self, stem: str) -> Path:
        file = self.path / f"{stem}.png"
        if not figures.is_ours(file):
            require_free(file, "gradgap did not draw it. Move it away, or pass another --out.")
        return file


def _refuse_mixing(place: Path, there: Mapping[str, Any], here: Mapping[str, Any]) -> NoReturn:
    raise GradgapError(
        f"{place} holds runs with {spelled(there)}, but this command has {spelled(here)}. "
        "Pass the same --preset and --set as then, or another --out."
    )


def _unfinished(fingerprint: str) -> Path | None:
    markers = sorted(Path().glob(f"{_STEM}*/{_UNFINISHED}"))
    return next((marker.parent for marker in markers if _holds(marker, fingerprint)), None)


def _holds(marker: Path, fingerprint: str) -> bool:
    try:
        same_size = marker.stat().st_size == len(fingerprint)
        return same_size and marker.read_bytes() == fingerprint.encode()
    except OSError:
        return False


def _as_lines(fields: dict[str, object]) -> str:
    """JSON with a line per field: it can be read and compared, and a curve takes little room."""
    lines = (f" {json.dumps(k)}: {json.dumps(v, allow_nan=False)}" for k, v in fields.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"
