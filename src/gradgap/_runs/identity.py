"""Tells whose ``run.json`` a folder holds.

Each job that starts or resumes a run adds a random ``id`` to the header. Times would not do, since
two jobs can start in the same second.
"""

import json
import uuid
from collections.abc import Mapping
from typing import Any

from gradgap._errors import DAMAGE
from gradgap._runs.format import NAME


def with_new_id(header: Mapping[str, Any]) -> dict[str, Any]:
    return {**header, "id": uuid.uuid4().hex}


def has_id(header: Mapping[str, Any]) -> bool:
    return isinstance(_jobs(header)[-1], str)


def is_header(stored: bytes) -> bool:
    return bool(_stored_jobs(stored))


def is_earlier_state(stored: bytes, header: Mapping[str, Any]) -> bool:
    """Whether ``stored`` is this run's header, as it is now or as it was before a resume."""
    jobs = _stored_jobs(stored)
    return bool(jobs) and jobs == _jobs(header)[: len(jobs)]


def is_another_run(stored: bytes, header: Mapping[str, Any]) -> bool:
    """Whether ``stored`` is the header of a different run, or of a later resume of this one."""
    return is_header(stored) and not is_earlier_state(stored, header)


def _stored_jobs(stored: bytes) -> list[Any]:
    """Empty if the bytes are not a run's header."""
    try:
        header = json.loads(stored)
        return _jobs(header) if header["format"] == NAME else []
    except DAMAGE:
        return []


def _jobs(header: Mapping[str, Any]) -> list[Any]:
    """The job that began the run, and each that resumed it. Format version 1 has no ids."""
    resumes = header.get("resumes")
    jobs = [header, *resumes] if isinstance(resumes, list) else [header]
    return [
        job.get("id") or [job.get("created"), job.get("settings")]
        for job in jobs
        if isinstance(job, Mapping)
    ]
