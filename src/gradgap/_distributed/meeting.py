"""Finds out whether the other ranks probe too, through the job's key-value store.

A collective cannot ask that: a rank that never calls gradgap would answer it with its gradients.
"""

import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
import torch.distributed as dist

_POLL = 0.005


def job_store(ranks: Sequence[int], *names: str) -> Any:
    """A corner of the store that only these ranks use."""
    corner = uuid.uuid5(uuid.NAMESPACE_OID, str(list(ranks))).hex
    return torch._C._distributed_c10d.PrefixStore(
        "/".join(("gradgap", corner, *names)), dist.distributed_c10d._get_default_store()
    )


def meet(store: Any, topic: str, place: int, size: int, patience: float) -> str | None:
    """A fresh name that all ranks get, or ``None`` if some did not come within ``patience``.

    The store holds a name and a bit per waiting rank, and is only changed by compare-and-set. So
    either the last rank finds all others still waiting, and all have met, or none has.
    """
    me, everyone = 1 << place, (1 << size) - 1

    def swapped(old: str, new: str) -> str:
        return str(store.compare_set(topic, old, new), "ascii")

    def empty() -> str:
        return f"{uuid.uuid4().hex} 0 -"

    # The last field tells our own write from an equal one by another rank.
    mark, state = uuid.uuid4().hex, swapped("", empty())
    while True:
        name, bits, _ = state.split()
        waiting = int(bits, 16) | me
        wanted = empty() if waiting == everyone else f"{name} {waiting:x} {mark}"
        if (state := swapped(state, wanted)) == wanted:
            break
    deadline = time.monotonic() + patience
    while state.startswith(name):
        if time.monotonic() < deadline:
            time.sleep(_POLL * size)
            state = store.get(topic).decode()
            continue
        wanted = f"{name} {int(state.split()[1], 16) & ~me:x} {mark}"
        if (state := swapped(state, wanted)) == wanted:
            return None
    return name


def claim(ranks: Sequence[int], thing: str) -> bool:
    """Whether this rank is the first of them to ask for ``thing``."""
    me = str(dist.get_rank())
    return str(job_store(ranks, "claims").compare_set(thing, "", me), "ascii") == me


def release(ranks: Sequence[int], thing: str) -> None:
    with suppress(RuntimeError, ValueError):  # the job has ended, and its claims with it
        job_store(ranks, "claims").compare_set(thing, str(dist.get_rank()), "")
