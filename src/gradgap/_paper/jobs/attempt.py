"""One try at one task, the same wherever it runs."""

from collections.abc import Callable
from time import monotonic

from gradgap._paper.jobs.task import Done, Failed, Progress, Task, failure

_SECONDS_BETWEEN_REPORTS = 0.25


class _ListenerError(BaseException):
    """Carries the listener's error past every ``except Exception`` in the work."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def attempt(task: Task, on_progress: Callable[[Progress], None]) -> Done | Failed:
    """An error of the task is its outcome. An error of ``on_progress`` is raised."""
    due = 0.0

    def tell(share: float) -> None:
        progress = Progress(task.key, float(share))
        try:
            on_progress(progress)
        except Exception as error:
            raise _ListenerError(error) from None

    def report(share: float) -> None:
        nonlocal due
        if monotonic() >= due:
            tell(share)
            due = monotonic() + _SECONDS_BETWEEN_REPORTS

    try:
        data = task.load()
        tell(0.0)
        return Done(task.key, task.work(data, report))
    except Exception as error:
        return failure(task.key, error)
    except _ListenerError as carrier:
        listener_error = carrier.error
    raise listener_error
