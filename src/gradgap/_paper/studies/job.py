"""Runs one seed of one study, and returns the contents of that seed's file."""

import json
import warnings
from dataclasses import asdict, dataclass
from time import perf_counter
from typing import Any

from gradgap._errors import GradgapWarning
from gradgap._paper.studies.catalogue import Entry
from gradgap._paper.studies.study import OnProgress
from gradgap._version import __version__

FORMAT = "gradgap-study"
VERSION = 1

_USUAL_SECONDS = {"quick": 3, "paper": 60}


@dataclass(frozen=True)
class StudyJob:
    """The request to run one seed of a study with a given setting."""

    entry: Entry
    preset: str
    setting: Any
    seed: int

    @property
    def key(self) -> str:
        """The job's name. With ``.json``, it is also the file's path within the output folder."""
        return f"{self.entry.name}/seed-{self.seed}"

    @property
    def cost(self) -> float:
        """A rough number of seconds, from which the time left is estimated."""
        return _USUAL_SECONDS[self.preset]


def run(job: StudyJob, data: Any, on_progress: OnProgress) -> dict[str, Any]:
    """Run the job, and return the fields of its file.

    The results do not depend on what ran in this process before.
    """
    import torch  # only now, since --list imports this module

    study = job.entry.study()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(job.seed)
    start = perf_counter()
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", GradgapWarning)
            numbers = study.run(job.setting, job.seed, data, on_progress)
    finally:
        torch.set_num_threads(threads)
    notes = [str(each.message) for each in caught if issubclass(each.category, GradgapWarning)]
    return {
        "format": FORMAT,
        "format_version": VERSION,
        "gradgap": __version__,
        "name": job.entry.name,
        "seed": job.seed,
        "setting": as_stored(job.setting),
        "seconds": round(perf_counter() - start, 1),
        "notes": list(dict.fromkeys(notes)),
        # A value that JSON cannot hold should fail this job, and not the command that saves it.
        "numbers": json.loads(json.dumps(numbers, allow_nan=False)),
    }


def as_stored(setting: Any) -> dict[str, Any]:
    """Return a setting as it reads back from JSON, so that it can be compared with a file's."""
    return dict(json.loads(json.dumps(asdict(setting))))
