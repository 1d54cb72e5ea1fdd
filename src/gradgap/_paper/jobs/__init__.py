"""Runs independent tasks: in this process, in local processes or on a Dask cluster."""

from gradgap._paper.jobs.runner import check_place, run
from gradgap._paper.jobs.task import Done, Event, Failed, Progress, Task

__all__ = ["Done", "Event", "Failed", "Progress", "Task", "check_place", "run"]
