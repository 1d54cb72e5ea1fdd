"""One seed of one study: what is asked for, and how it is run."""

import json
import warnings
from dataclasses import asdict, dataclass
from time import perf_counter
from typing import Any

from gradgap._errors import GradgapWarning
from gradgap._paper.studies.catalogue import Entry
from gradgap._paper.studies.study import Report
from gradgap._version import __version__

FORMAT, VERSION = "gradgap-study", 1

_USUAL_SECONDS = {"quick": 3, "paper": 60}


@dataclass(frozen=True)
class StudyJob:
    entry: Entry
    preset: str
    setting: Any
    seed: int

    @property
    def key(self) -> str:
        """With .json, also the seed's file, under the command's folder."""
        return f"{self.entry.name}/seed-{self.seed}"

    @property
    def cost(self) -> float:
        return _USUAL_SECONDS[self.preset]


def run(job: StudyJob, data: Any, report: Report) -> dict[str, Any]:
    """The fields of the seed's file. They do not depend on what ran in this process before."""
    import torch  # only now, since --list imports this module

    study, threads = job.entry.study(), torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(job.seed)
    start = perf_counter()
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", GradgapWarning)
            numbers = study.run(job.setting, job.seed, data, report)
    finally:
        torch.set_num_threads(threads)
    ours = (str(each.message) for each in caught if issubclass(each.category, GradgapWarning))
    return {
        "format": FORMAT,
        "format_version": VERSION,
        "gradgap": __version__,
        "name": job.entry.name,
        "seed": job.seed,
        "setting": as_stored(job.setting),
        "seconds": round(perf_counter() - start, 1),
        "notes": list(dict.fromkeys(ours)),
        # What JSON cannot hold fails this run, and not the command that saves it.
        "numbers": json.loads(json.dumps(numbers, allow_nan=False)),
    }


def as_stored(setting: Any) -> dict[str, Any]:
    return dict(json.loads(json.dumps(asdict(setting))))
