"""A run's header, which is stored as ``run.json``, and how to find out whose header a file is.

Each job that starts or resumes a run adds a random ``id`` to the header. Times would not do, since
two jobs can start in the same second.
"""

import json
import platform
import sys
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from gradgap._errors import DAMAGE
from gradgap._runs.format import NAME, VERSION
from gradgap._version import __version__


def new_header(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the header of a run that starts now. The caller has imported torch and NumPy."""
    libraries = {name: str(sys.modules[name].__version__) for name in ("torch", "numpy")}
    return {
        "format": NAME,
        "format_version": VERSION,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "settings": dict(settings),
        "versions": {"gradgap": __version__, "python": platform.python_version(), **libraries},
    }


def with_new_id(header: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of the header that has a random ``id``."""
    return {**header, "id": uuid.uuid4().hex}


def has_id(header: Mapping[str, Any]) -> bool:
    """Return whether the latest job that wrote this run had an ``id``."""
    return isinstance(_jobs(header)[-1], str)


def is_header(stored: bytes) -> bool:
    """Return whether a file's contents are the header of any run."""
    return bool(_stored_jobs(stored))


def is_earlier_state(stored: bytes, header: Mapping[str, Any]) -> bool:
    """Return whether ``stored`` is this ``header``, as it is now or as it was before a resume."""
    jobs = _stored_jobs(stored)
    return bool(jobs) and jobs == _jobs(header)[: len(jobs)]


def is_another_run(stored: bytes, header: Mapping[str, Any]) -> bool:
    """Return whether ``stored`` belongs to a different run, or to a later resume of this one."""
    return is_header(stored) and not is_earlier_state(stored, header)


def _stored_jobs(stored: bytes) -> list[Any]:
    """Return the ``_jobs`` of a stored header, or an empty list if the bytes are no header."""
    try:
        header = json.loads(stored)
        if header["format"] == NAME:
            return _jobs(header)
    except DAMAGE:
        pass
    return []


def _jobs(header: Mapping[str, Any]) -> list[Any]:
    """What identifies the job that began the run, and each job that resumed it."""
    jobs = [header]
    if isinstance(header.get("resumes"), list):
        jobs += [resume for resume in header["resumes"] if isinstance(resume, Mapping)]
    return [_identity(job) for job in jobs]


def _identity(job: Mapping[str, Any]) -> Any:
    if job.get("id"):
        return job["id"]
    return [job.get("created"), job.get("settings")]  # format version 1 has no ids
