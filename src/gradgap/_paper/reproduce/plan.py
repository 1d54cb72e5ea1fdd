"""Works out which of the requested jobs are finished, which can run, and which lack their data.

All data is read here, before any training, so that nobody waits hours to hear that some is bad.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradgap._errors import GradgapError
from gradgap._paper.data.locate import MissingData
from gradgap._paper.experiments import data_sets
from gradgap._paper.experiments.job import Job
from gradgap._paper.experiments.recipes import DataSpec, Recipe
from gradgap._paper.reproduce.folder import OutputFolder
from gradgap._paper.reproduce.request import Request
from gradgap._paper.studies.catalogue import Entry
from gradgap._paper.studies.job import StudyJob

_loaded: dict["CachedLoad", Any] = {}


@dataclass(frozen=True)
class CachedLoad:
    """A function that reads a recipe's or a study's data, once in each process."""

    data: DataSpec | Entry
    data_dir: Path | None

    def __call__(self) -> Any:
        if self not in _loaded:
            if isinstance(self.data, Entry):
                _loaded[self] = self.data.study().load(self.data_dir)
            else:
                _loaded[self] = data_sets.load(self.data.name, self.data_dir)
        return _loaded[self]


def forget_loaded_data() -> None:
    """Free the memory of all that ``CachedLoad`` has read in this process."""
    _loaded.clear()


class Plan:
    """The jobs of a request, sorted by what has to happen to them.

    Attributes:
        pending: the jobs to run, by key.
        finished: the jobs whose results the folder already holds, by key.
        stand_ins: for each recipe whose data is missing, the name of the one run in its place.
        without_data: for each recipe or study that cannot run, why its data could not be read.
    """

    def __init__(self, request: Request, folder: OutputFolder, data_dir: Path | None) -> None:
        self.pending: dict[str, Job | StudyJob] = {}
        self.finished: dict[str, Job | StudyJob] = {}
        self.stand_ins: dict[str, str] = {}
        self.without_data: dict[str, str] = {}
        self._request = request
        self._folder = folder
        self._data_dir = data_dir
        self._load_errors: dict[DataSpec | Entry, GradgapError] = {}

        for recipe in request.recipes:
            self._add_recipe(recipe)
        for entry in request.studies:
            error = self._add_jobs(request.study_jobs(entry), entry)
            if error is not None:
                self.without_data[entry.name] = str(error)

    def _add_recipe(self, recipe: Recipe) -> None:
        error = self._add_jobs(self._request.jobs(recipe), recipe.data)
        if error is None:
            return
        if not isinstance(error, MissingData) or recipe.stand_in is None:
            self.without_data[recipe.name] = str(error)
        elif self._request.preset == "quick":
            self.stand_ins[recipe.name] = recipe.stand_in.name
            self._add_recipe(recipe.stand_in)
        else:
            self.without_data[recipe.name] = f"{error} Or run a stand-in: --list has their names."

    def _add_jobs(
        self, jobs: Sequence[Job | StudyJob], data: DataSpec | Entry
    ) -> GradgapError | None:
        """Add jobs that share their data. If some need it and it cannot be read, return why."""
        unfinished = {}
        for job in jobs:
            if self._folder.has(job):
                self.finished[job.key] = job
            else:
                unfinished[job.key] = job
        if not unfinished:
            return None
        error = self._try_loading(data)
        if error is None:
            self.pending.update(unfinished)
        return error

    def _try_loading(self, data: DataSpec | Entry) -> GradgapError | None:
        if data not in self._load_errors:
            try:
                CachedLoad(data, self._data_dir)()
            except GradgapError as error:
                self._load_errors[data] = error
        return self._load_errors.get(data)
