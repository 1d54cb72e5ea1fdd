"""Runs the jobs of a request that are not finished yet, and gathers the results."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import torch

from gradgap._errors import GradgapError, describe
from gradgap._paper.data.locate import check_data_dir
from gradgap._paper.experiments import experiment, models
from gradgap._paper.experiments.job import Job
from gradgap._paper.jobs import Done, Event, Progress, WorkItem, check_options, run
from gradgap._paper.reproduce.folder import OutputFolder
from gradgap._paper.reproduce.plan import CachedLoad, Plan, forget_loaded_data
from gradgap._paper.reproduce.progress import ProgressDisplay, say
from gradgap._paper.reproduce.request import Request
from gradgap._paper.reproduce.result import ReproduceResult
from gradgap._paper.studies import job as study_job
from gradgap._paper.studies.job import StudyJob


def reproduce(
    request: Request, *, data_dir: Path | None, out: Path | None, jobs: int, scheduler: str | None
) -> ReproduceResult:
    """Run what the output folder lacks of the request, and draw the figures of all that it holds.

    The keyword arguments are the command's options of the same names.
    """
    runs_here = scheduler is None
    _check_device(request.device, runs_here=runs_here)
    if data_dir is not None:
        check_data_dir(data_dir)
    check_options(jobs, scheduler)
    folder = OutputFolder(out, request.fingerprint())
    try:
        plan = Plan(request, folder, data_dir)
        _check_plan(plan, runs_here=runs_here)
        for remark in request.remarks:
            say(remark)
        if jobs > 1:
            forget_loaded_data()  # each process reads its own
        failed = _run_and_save(plan.pending, folder, data_dir, jobs, scheduler)
    finally:
        forget_loaded_data()

    experiments = folder.experiments()
    studies = folder.studies()
    figures = folder.draw(experiments, studies)
    if not failed and not plan.without_data:
        folder.mark_finished()
    return ReproduceResult(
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


def _check_device(name: str, *, runs_here: bool) -> None:
    try:
        device = torch.device(name)
        if runs_here:  # a cluster's workers may have a device that this machine lacks
            torch.zeros(1, device=device).item()
    except Exception as error:  # torch raises several kinds, by backend
        raise GradgapError(
            f"--device {name} cannot be used ({describe(error)}). Pass cpu, or a device that this "
            "machine and its build of torch have."
        ) from None


def _check_plan(plan: Plan, *, runs_here: bool) -> None:
    """Name the data that is missing. Raise if nothing is left, or if a model lacks its library."""
    causes = list(dict.fromkeys(plan.without_data.values()))
    if not plan.pending and not plan.finished:
        raise GradgapError(" ".join(causes))
    for cause in causes:
        say(f"{cause} The other experiments go on.")
    for job in plan.pending.values():
        if runs_here and isinstance(job, Job):
            models.require_library(job.recipe.model)


def _run_and_save(
    pending: Mapping[str, Job | StudyJob],
    folder: OutputFolder,
    data_dir: Path | None,
    jobs: int,
    scheduler: str | None,
) -> dict[str, str]:
    """Run the jobs, and save each as soon as it ends. Return the cause for each that failed."""
    if not pending:
        return {}
    failed: dict[str, str] = {}
    display = ProgressDisplay({key: job.cost for key, job in pending.items()})

    def on_event(event: Event) -> None:
        # This waits for the first event, so that a bad --scheduler leaves no folder behind.
        if not folder.is_prepared:
            folder.prepare()
            display.say(f"Writing to {folder.path}. After an interruption, run this command again.")
        if isinstance(event, Progress):
            display.advance(event.key, event.share)
        elif isinstance(event, Done):
            folder.save(pending[event.key], event.result)
            display.finish(event.key)
        else:
            failed[event.key] = event.cause
            display.fail(event.key, event.cause)

    items = [_work_item(job, data_dir) for job in pending.values()]
    with display:
        run(items, on_event, jobs=jobs, scheduler=scheduler)
    return failed


def _work_item(job: Job | StudyJob, data_dir: Path | None) -> WorkItem:
    if isinstance(job, StudyJob):
        return WorkItem(job.key, CachedLoad(job.entry, data_dir), partial(study_job.run, job))
    return WorkItem(job.key, CachedLoad(job.recipe.data, data_dir), partial(experiment.run, job))
