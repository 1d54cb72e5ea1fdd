"""Runs independent pieces of work: in this process, in local processes or on a Dask cluster."""

from collections.abc import Sequence
from importlib.util import find_spec

from gradgap._errors import GradgapError
from gradgap._paper.jobs.processes import run_in_processes
from gradgap._paper.jobs.work import Done, Event, Failed, OnEvent, Progress, WorkItem, execute

__all__ = ["Done", "Event", "Failed", "Progress", "WorkItem", "check_options", "run"]


def check_options(jobs: int, scheduler: str | None) -> None:
    """Refuse a ``--scheduler`` that comes with ``--jobs``, or without Dask being installed."""
    if scheduler is None:
        return
    if jobs > 1:
        raise GradgapError("Pass --jobs or --scheduler, not both. A cluster uses all its workers.")
    if find_spec("distributed") is None:
        raise GradgapError("--scheduler needs Dask. Install it with: pip install 'gradgap[dask]'")


def run(
    items: Sequence[WorkItem], on_event: OnEvent, *, jobs: int = 1, scheduler: str | None = None
) -> None:
    """Run the items in this process, in ``jobs`` processes, or on ``scheduler``'s Dask cluster.

    ``on_event`` is called in this thread with each item's ``Progress``, and then with exactly one
    ``Done`` or ``Failed``. If it raises, or on Ctrl-C, all work stops.
    """
    if scheduler is not None:
        from gradgap._paper.jobs.cluster import run_on_cluster

        run_on_cluster(items, on_event, scheduler)
    elif jobs > 1:
        run_in_processes(items, on_event, jobs)
    else:
        for item in items:
            on_event(execute(item, on_event))
