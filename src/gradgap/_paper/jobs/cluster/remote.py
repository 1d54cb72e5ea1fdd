"""What runs on a worker."""

import pickle
from threading import Lock

from distributed import Status, get_worker

from gradgap._paper.jobs.attempt import attempt
from gradgap._paper.jobs.cluster.parcel import Parcel
from gradgap._paper.jobs.task import Progress, Task, failure

PROGRESS_TOPIC = "gradgap-progress"

# Tasks set process-wide state. One client sends a worker one task at a time, but there may be
# several clients, or several workers in one process.
_ONE_AT_A_TIME = Lock()


class _AbandonedError(Exception):
    pass


def execute(key: str, work: bytes, parcel: Parcel) -> bytes | None:
    """The pickled outcome, or None if it was no longer wanted."""
    worker = get_worker()
    dask_key = worker.get_current_task()

    def on_progress(progress: Progress) -> None:
        # Dask cannot stop a thread. It only marks the task, also when the client has died.
        state = worker.state.tasks.get(dask_key)
        closing = worker.status in (Status.closing, Status.closed)
        if closing or state is None or state.state == "cancelled":
            raise _AbandonedError
        worker.log_event(PROGRESS_TOPIC, (dask_key, progress.share))

    with _ONE_AT_A_TIME:
        try:
            return pickle.dumps(attempt(Task(key, parcel.unpack, pickle.loads(work)), on_progress))
        except _AbandonedError:
            return None
        except Exception as error:
            return pickle.dumps(failure(key, error))
