"""Refuses a probe before the system would run out of memory, and kill the training process."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from gradgap._distributed.ranks import job_size
from gradgap._errors import GradgapError

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

# Where torchrun, Open MPI, MPICH and Slurm say how many ranks they have started on this machine.
_LOCAL_SIZES = (
    *("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"),
    "SLURM_STEP_TASKS_PER_NODE",
)


def require_room(size: int, what: str, fix: str) -> None:
    """``size`` is the bytes of host memory that ``what`` needs on each rank."""
    memory = min([*_installed_memory(), *_group_limits()], default=None)
    ranks = _local_ranks()
    if memory is not None and size * ranks > memory / 2:
        shared = f" for the {ranks} ranks here" if ranks > 1 else ""
        raise GradgapError(
            f"{what} need {size * ranks / 2**30:,.1f} GiB{shared}, over half of this machine's "
            f"{memory / 2**30:,.1f} GiB (or its container's). Freeze part of the model, or {fix}."
        )


def _installed_memory() -> Iterator[int]:
    with suppress(AttributeError, ValueError, OSError):  # Windows
        yield os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _group_limits() -> Iterator[int]:
    """Those of this process's control group and all above it, as Docker and Slurm set them."""
    for line in _read(_OWN_GROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # version 2
            root, file = _GROUPS, "memory.max"
        elif "memory" in controllers.split(","):
            root, file = _GROUPS / "memory", "memory.limit_in_bytes"
        else:
            continue
        # A container may see its own group as the root, though its path names the host's.
        own = PurePosixPath(group.lstrip("/"))
        for folder in (own, *own.parents):
            if (limit := _read(root / folder / file).strip()).isdecimal():
                yield int(limit)


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _local_ranks() -> int:
    """How many ranks share this machine's memory."""
    counts = [_number(name) for name in _LOCAL_SIZES]
    # Lightning's launchers and torch's spawn do not say. The last rank here still gets the right
    # count, and if one rank refuses a probe, all do.
    counts.append(_number("LOCAL_RANK") + 1)
    if os.environ.get("MASTER_ADDR") in ("127.0.0.1", "localhost", "::1"):
        counts.append(job_size())
    return max(counts)


def _number(name: str) -> int:
    """The one that an environment variable starts with, or 0. Slurm writes "4(x2)"."""
    found = re.match(r"\d+", os.environ.get(name, ""))
    return int(found[0]) if found else 0
