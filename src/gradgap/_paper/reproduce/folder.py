"""The command's output folder: each finished job, and the figures drawn from all of them."""

import json
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from gradgap._errors import GradgapError
from gradgap._files.output import fresh_folder, require_free, write_whole, writing
from gradgap._files.streams import is_folder
from gradgap._paper.experiments import figures, summary
from gradgap._paper.experiments.aggregate import ExperimentRuns, by_experiment
from gradgap._paper.experiments.job import SPLITS, Job, JobOutput
from gradgap._paper.experiments.overrides import format_assignments
from gradgap._paper.experiments.recipes import BY_NAME
from gradgap._paper.studies import stored
from gradgap._paper.studies.catalogue import STUDIES, Entry
from gradgap._paper.studies.job import StudyJob, as_stored

_DEFAULT_NAME = "gradgap-reproduce"
_SUMMARY = "summary.json"
_UNFINISHED = "unfinished.json"
"""A folder that we chose holds its request's fingerprint in this file, until all of it is done."""


class OutputFolder:
    """Reads and writes the results in one folder, and never overwrites or mixes them.

    The folder is ``out``. Without that, it is the unfinished folder of an earlier request with the
    same ``fingerprint``, or else a fresh one. Opening a folder checks all that it holds, so that
    damage shows before any training.
    """

    def __init__(self, out: Path | None, fingerprint: str) -> None:
        self.is_prepared = False
        self._fingerprint = fingerprint
        self._is_our_choice = out is None
        self._path = out or _find_unfinished(fingerprint)
        if self._path is not None:
            if os.path.lexists(self._path) and not is_folder(self._path):
                raise GradgapError(f"{self._path} is not a folder. Pass a folder as --out.")
            for number in figures.NUMBERS:
                self._check_figure_path(f"figure-{number}")
        self._earlier_runs = {each.recipe.name: each.all_runs for each in self.experiments()}
        self._earlier_studies = {study.entry: study for study in self.studies()}
        for study in self._earlier_studies.values():
            study.findings()  # raises if its numbers are damaged
            self._check_figure_path(study.entry.name)

    @property
    def path(self) -> Path:
        """The folder. A fresh one is created only now, so that bad input leaves none behind."""
        if self._path is None:
            self._path = fresh_folder(_DEFAULT_NAME)
        return self._path

    def prepare(self) -> None:
        """Create the folder, and check before any training that it can be written to."""
        self.is_prepared = True
        if self._is_our_choice:
            write_whole(self.path / _UNFINISHED, self._fingerprint)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path).close()

    def mark_finished(self) -> None:
        """Let the next command with the same request start a fresh folder."""
        marker = self.path / _UNFINISHED
        if _holds_exactly(marker, self._fingerprint):
            with writing(self.path):
                marker.unlink()

    def has(self, job: Job | StudyJob) -> bool:
        """Test whether the job is finished. Raise if its result could not be added here."""
        if self._path is None:
            return False
        if isinstance(job, StudyJob):
            return self._has_seed(job, self._earlier_studies.get(job.entry))
        return self._has_run(job)

    def save(self, job: Job | StudyJob, result: Any) -> None:
        """Store a job's result, which appears whole or not at all.

        If a second command on this folder has stored the same job meanwhile, its result stays.
        """
        if isinstance(job, Job):
            self._save_run(job, result)
        elif not self._has_seed(job, self._read_study(job.entry)):
            write_whole(self.path / f"{job.key}.json", _json_by_field(result))

    def experiments(self) -> list[ExperimentRuns]:
        """Read the runs of all experiments in the folder, also those from earlier commands."""
        if self._path is None:
            return []
        runs = []
        for name in BY_NAME:
            for split in SPLITS:
                for file in (self._path / name).glob(f"{split}-*/{_SUMMARY}"):
                    run = summary.read(file)
                    # A copy, such as "paper-0 (1)", must not count as another seed.
                    if file.parent == self._path / run.recipe.name / f"{run.split}-{run.seed}":
                        runs.append(run)
        return by_experiment(runs)

    def studies(self) -> list[stored.Stored]:
        """Read the seeds of all studies in the folder, also those from earlier commands."""
        studies = [self._read_study(entry) for entry in STUDIES.values()]
        return [study for study in studies if study is not None]

    def draw(
        self, experiments: Sequence[ExperimentRuns], studies: Sequence[stored.Stored] = ()
    ) -> list[Path]:
        """Draw the figures of these experiments and studies, and return their files."""
        files = []
        for number, figure in figures.figures(experiments):
            files.append(self._save_figure(f"figure-{number}", figure))
        for study in studies:
            files.append(self._save_figure(study.entry.name, study.figure()))
        return files

    def _has_run(self, job: Job) -> bool:
        # An experiment's runs are averaged and compared, so all must have the same setting. Only
        # the two splits may differ, in length and in how often they probe.
        for run in self._earlier_runs.get(job.recipe.name, []):
            is_other_split = run.split != job.split
            there = run.setting.differences(job.setting, essential=is_other_split)
            if there:
                here = job.setting.differences(run.setting, essential=is_other_split)
                raise _mixing_error(self.path / job.recipe.name, there, here)
        run_folder = self.path / job.key
        if os.path.lexists(run_folder / _SUMMARY):
            return True
        require_free(run_folder, f"It has no {_SUMMARY}. Move it away, or pass another --out.")
        return False

    def _has_seed(self, job: StudyJob, study: stored.Stored | None) -> bool:
        self._check_figure_path(job.entry.name)
        study_folder = self.path / job.entry.name
        if not study_folder.is_dir():
            require_free(study_folder, "It is not a folder. Move it away, or pass another --out.")
        if study is None:
            return False
        setting = as_stored(job.setting)
        there = stored.differences(study.setting, setting)
        if there:
            raise _mixing_error(study_folder, there, stored.differences(setting, study.setting))
        return any(each.seed == job.seed for each in study.seeds)

    def _save_run(self, job: Job, output: JobOutput) -> None:
        run_folder = self.path / job.key
        draft = run_folder.with_name(f".{run_folder.name}.{os.getpid()}.part")
        files = output.files | {_SUMMARY: _json_by_field(output.summary).encode()}
        with writing(run_folder):
            try:
                draft.mkdir(parents=True, exist_ok=True)
                for name, contents in files.items():
                    # The name may come from another machine, and must not lead out of the draft.
                    _write_to_disk(draft / Path(name).name, contents)
                if not self._has_run(job):
                    draft.rename(run_folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)

    def _read_study(self, entry: Entry) -> stored.Stored | None:
        if self._path is None:
            return None
        return stored.read(entry, self._path / entry.name)

    def _save_figure(self, stem: str, figure: Figure) -> Path:
        file = self._check_figure_path(stem)
        write_whole(file, figures.png(figure))
        return file

    def _check_figure_path(self, stem: str) -> Path:
        """Return a figure's path. Raise if a file that we did not draw is there."""
        file = self.path / f"{stem}.png"
        if not figures.is_ours(file):
            require_free(file, "gradgap did not draw it. Move it away, or pass another --out.")
        return file


def _mixing_error(folder: Path, there: Mapping[str, Any], here: Mapping[str, Any]) -> GradgapError:
    return GradgapError(
        f"{folder} holds runs with {format_assignments(there)}, but this command has "
        f"{format_assignments(here)}. Pass the same --preset and --set as then, or another --out."
    )


def _find_unfinished(fingerprint: str) -> Path | None:
    for marker in sorted(Path().glob(f"{_DEFAULT_NAME}*/{_UNFINISHED}")):
        if _holds_exactly(marker, fingerprint):
            return marker.parent
    return None


def _holds_exactly(file: Path, text: str) -> bool:
    try:
        return file.stat().st_size == len(text) and file.read_bytes() == text.encode()
    except OSError:
        return False


def _write_to_disk(path: Path, contents: bytes) -> None:
    with path.open("wb") as file:
        file.write(contents)
        file.flush()
        os.fsync(file.fileno())


def _json_by_field(fields: Mapping[str, object]) -> str:
    """Write JSON with a line per field, which is easy to compare and keeps a curve short."""
    lines = []
    for name, value in fields.items():
        lines.append(f" {json.dumps(name)}: {json.dumps(value, allow_nan=False)}")
    return "{\n" + ",\n".join(lines) + "\n}\n"
