"""Fitting the work into memory: smaller batches for a full device, a refusal for a full host."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Self

from torch import Tensor

from gradgap._datasets import Rows, default_batch_size
from gradgap._distributed import is_sharded, world_size
from gradgap._errors import GradgapError
from gradgap._evidence import TRAIN

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")

# Where torchrun, Open MPI, MPICH and Slurm say how many ranks they have started on this machine.
_LOCAL_SIZES = (
    "LOCAL_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "SLURM_STEP_TASKS_PER_NODE",
)


@dataclass(frozen=True)
class MemoryPlan:
    """How many rows go into one forward pass, and where the sums of gradients are kept."""

    batch_size: int
    """The size of the batches that are measured. A held-out loader may ask for small ones."""
    training_batch_size: int
    """The size of training's own batches, as far as that is known and fits."""
    row_limit: int | None
    """The limit on every pass, if the user or the device's memory has set one."""
    sums_on_host: bool = False
    """Whether the device has no room for sums of gradients beside a batch."""

    @classmethod
    def for_data(cls, data: Mapping[str, Rows], batch_size: int | None) -> Self:
        """Follow the user's ``batch_size`` if there is one, and else the data sets' loaders."""
        if batch_size is not None:
            return cls(batch_size, batch_size, row_limit=batch_size)
        training = [rows for name, rows in data.items() if name == TRAIN]
        return cls(default_batch_size(data.values()), default_batch_size(training), row_limit=None)

    def smaller(self, first: Self) -> Self | None:
        """Return the next plan to try after running out of memory, or ``None`` if none is left.

        Batches are halved down to one row. Then the sums go to the host, and the sizes start again
        from those of the ``first`` plan.
        """
        if self.batch_size > 1 or self.row_limit != 1:
            limit = max(self.training_batch_size // 2, 1)
            batch_size = max(min(self.batch_size // 2, limit), 1)
            return replace(self, batch_size=batch_size, training_batch_size=limit, row_limit=limit)
        if not self.sums_on_host:
            return replace(first, sums_on_host=True)
        return None


def require_room_for_copies(parameters: Iterable[Tensor]) -> None:
    """Refuse a model whose trainable parameters do not fit into the host's memory twice."""
    on_host = [tensor for tensor in parameters if tensor.is_cpu and not is_sharded(tensor)]
    require_room(
        sum(tensor.numel() * tensor.itemsize for tensor in on_host),
        "Copies of the trainable parameters",
        "measure on a machine with more memory",
    )


def require_room(size: int, what: str, fix: str) -> None:
    """Refuse to take ``size`` bytes on each rank, if the system might kill training for that."""
    memory = min([*_installed_memory(), *_cgroup_limits()], default=None)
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


def _cgroup_limits() -> Iterator[int]:
    """Yield the limits of this process's cgroup and all above it, as Docker and Slurm set them."""
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # version 2
            root, file = _CGROUPS, "memory.max"
        elif "memory" in controllers.split(","):
            root, file = _CGROUPS / "memory", "memory.limit_in_bytes"
        else:
            continue
        # A container may see its own group as the root, though its path names the host's.
        own = PurePosixPath(group.lstrip("/"))
        for folder in (own, *own.parents):
            limit = _read(root / folder / file).strip()
            if limit.isdecimal():
                yield int(limit)


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _local_ranks() -> int:
    """Return how many ranks share this machine's memory."""
    counts = [_number(name) for name in _LOCAL_SIZES]
    # Lightning's launchers and torch's spawn do not say. The last rank here still gets the right
    # count, and if one rank refuses a probe, all do.
    counts.append(_number("LOCAL_RANK") + 1)
    if os.environ.get("MASTER_ADDR") in ("127.0.0.1", "localhost", "::1"):
        counts.append(world_size())
    return max(counts)


def _number(name: str) -> int:
    """Return the number that an environment variable starts with, or 0. Slurm writes "4(x2)"."""
    found = re.match(r"\d+", os.environ.get(name, ""))
    return int(found[0]) if found else 0
