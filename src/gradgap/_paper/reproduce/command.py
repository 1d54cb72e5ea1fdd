"""Finds the data, runs the jobs that are not finished, and gathers the results."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from gradgap._errors import GradgapError, describe
from gradgap._paper import jobs as _jobs
from gradgap._paper.data.locate import MissingData, folders
from gradgap._paper.experiments import data_sets, experiment, models
from gradgap._paper.experiments.job import Job
from gradgap._paper.experiments.recipes import Data, Recipe
from gradgap._paper.reproduce.folder import Folder
from gradgap._paper.reproduce.progress import Display, say
from gradgap._paper.reproduce.request import Request
from gradgap._paper.reproduce.result import Result
from gradgap._paper.studies import job as study_job
from gradgap._paper.studies.catalogue import Entry
from gradgap._paper.studies.job import StudyJob


@cache
def _loaded(data: Data | Entry, data_dir: Path | None) -> Any:
    if isinstance(data, Entry):
        return data.study().load(data_dir)
    return data_sets.load(data.name, data_dir)


@dataclass(frozen=True)
class _Loader:
    data: Data | Entry
    data_dir: Path | None

    def __call__(self) -> Any:
        return _loaded(self.data, self.data_dir)


def reproduce(
    request: Request, *, data_dir: Path | None, out: Path | None, jobs: int, scheduler: str | None
) -> Result:
    _check_device(request.device, here=scheduler is None)
    next(folders(data_dir), None)  # refuses a --data-dir that is no folder
    _jobs.check_place(jobs, scheduler)
    folder = Folder(out, request.fingerprint())
    try:
        plan = _Plan(request, folder, data_dir)
        if scheduler is None:
            for job in plan.pending.values():
                if isinstance(job, Job):
                    models.require_library(job.recipe.model)
        for remark in request.remarks:
            say(remark)
        if jobs > 1:
            _loaded.cache_clear()  # each process reads its own
        failed = _run(list(plan.pending.values()), folder, data_dir, jobs, scheduler)
    finally:
        _loaded.cache_clear()
    experiments, studies = folder.experiments(), folder.studies()
    figures = folder.draw(experiments, studies)
    if not failed and not plan.without_data:
        folder.end()
    return Result(
        folder=folder.path,
        experiments=experiments,
        studies=studies,
        figures=figures,
        ran=[key for key in plan.pending if key not in failed],
        skipped=list(plan.finished),
        stand_ins=plan.stand_ins,
        without_data=plan.without_data,
        failed=failed,
    )


@dataclass
class _Plan:
    """All data is read before any training, so that nobody waits hours to hear that some is bad."""

    request: Request
    folder: Folder
    data_dir: Path | None
    pending: dict[str, Job | StudyJob] = field(default_factory=dict)
    finished: dict[str, Job | StudyJob] = field(default_factory=dict)
    stand_ins: dict[str, str] = field(default_factory=dict)
    without_data: dict[str, str] = field(default_factory=dict)
    _problems: dict[Data | Entry, GradgapError | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for recipe in self.request.recipes:
            self._add(recipe)
        for entry in self.request.studies:
            if problem := self._sort(self.request.study_jobs(entry), entry):
                self.without_data[entry.name] = str(problem)
        causes = list(dict.fromkeys(self.without_data.values()))
        if not self.pending and not self.finished:
            raise GradgapError(" ".join(causes))
        for cause in causes:
            say(f"{cause} The other experiments go on.")

    def _add(self, recipe: Recipe) -> None:
        if (problem := self._sort(self.request.jobs(recipe), recipe.data)) is None:
            return
        if not isinstance(problem, MissingData) or recipe.stand_in is None:
            self.without_data[recipe.name] = str(problem)
        elif self.request.preset == "quick":
            self.stand_ins[recipe.name] = recipe.stand_in.name
            self._add(recipe.stand_in)
        else:
            self.without_data[recipe.name] = f"{problem} Or run a stand-in: --list has their names."

    def _sort(self, jobs: Sequence[Job | StudyJob], data: Data | Entry) -> GradgapError | None:
        """Into finished and pending. Returns why the data cannot be read, if it is needed."""
        finished = {job.key: job for job in jobs if self.folder.has(job)}
        problem = self._problem(data) if len(finished) < len(jobs) else None
        self.finished |= finished
        if problem is None:
            self.pending |= {job.key: job for job in jobs if job.key not in finished}
        return problem

    def _problem(self, data: Data | Entry) -> GradgapError | None:
        if data not in self._problems:
            try:
                _loaded(data, self.data_dir)
                self._problems[data] = None
            except GradgapError as error:
                self._problems[data] = error
        return self._problems[data]


def _run(
    pending: Sequence[Job | StudyJob],
    folder: Folder,
    data_dir: Path | None,
    jobs: int,
    scheduler: str | None,
) -> dict[str, str]:
    """Saves each run as soon as it ends. Returns the cause for each that failed."""
    if not pending:
        return {}
    by_key = {job.key: job for job in pending}
    failed: dict[str, str] = {}

    def on_event(event: _jobs.Event) -> None:
        # Only now, so that a bad --scheduler leaves no folder behind.
        if not folder.begun:
            folder.begin()
            display.say(f"Writing to {folder.path}. After an interruption, run this command again.")
        if isinstance(event, _jobs.Progress):
            display.advance(event.key, event.share)
        elif isinstance(event, _jobs.Done):
            if isinstance(job := by_key[event.key], Job):
                folder.save(job, event.result)
            else:
                folder.save_seed(job, event.result)
            display.end(event.key)
        else:
            failed[event.key] = event.cause
            display.end(event.key, failure=event.cause)

    tasks = [_task(job, data_dir) for job in pending]
    with Display({job.key: job.cost for job in pending}) as display:
        _jobs.run(tasks, on_event, jobs=jobs, scheduler=scheduler)
    return failed


def _task(job: Job | StudyJob, data_dir: Path | None) -> _jobs.Task:
    if isinstance(job, StudyJob):
        return _jobs.Task(job.key, _Loader(job.entry, data_dir), partial(study_job.run, job))
    return _jobs.Task(job.key, _Loader(job.recipe.data, data_dir), partial(experiment.run, job))


def _check_device(name: str, *, here: bool) -> None:
    """A cluster's workers may have a device that this machine lacks."""
    try:
        device = torch.device(name)
        if here:
            torch.zeros(1, device=device).item()
    except Exception as error:  # torch raises several kinds, by backend
        raise GradgapError(
            f"--device {name} cannot be used ({describe(error)}). Pass cpu, or a device that this "
            "machine and its build of torch have."
        ) from None
