"""Chooses where the tasks run."""

from collections.abc import Sequence
from importlib import import_module

from gradgap._errors import GradgapError
from gradgap._paper.jobs.attempt import attempt
from gradgap._paper.jobs.processes import run_in_processes
from gradgap._paper.jobs.task import OnEvent, Task


def run(
    tasks: Sequence[Task], on_event: OnEvent, *, jobs: int = 1, scheduler: str | None = None
) -> None:
    """Start the tasks in order: here, in ``jobs`` processes, or on ``scheduler``'s Dask cluster.

    ``on_event`` is called in this thread. It gets each task's ``Progress`` and then exactly one
    ``Done`` or ``Failed``. If it raises, all work stops and the error is raised here.
    """
    if len({task.key for task in tasks}) < len(tasks):
        raise ValueError("Each task needs a key of its own.")
    check_place(jobs, scheduler)
    if scheduler is not None:
        _run_on_cluster(tasks, on_event, scheduler)
    elif jobs > 1:
        run_in_processes(tasks, on_event, jobs)
    else:
        for task in tasks:
            on_event(attempt(task, on_event))


def check_place(jobs: int, scheduler: str | None) -> None:
    if jobs < 1:
        raise GradgapError(f"--jobs must be at least 1, not {jobs}.")
    if scheduler is not None and jobs > 1:
        raise GradgapError("Pass --jobs or --scheduler, not both. A cluster uses all its workers.")


def _run_on_cluster(tasks: Sequence[Task], on_event: OnEvent, address: str) -> None:
    try:
        import_module("distributed")
    except ImportError as error:
        raise GradgapError(
            "--scheduler needs Dask. Install it with: pip install 'gradgap[dask]'"
        ) from error
    from gradgap._paper.jobs.cluster.connection import run_on_cluster

    run_on_cluster(tasks, on_event, address)
