"""Finds out whether the other ranks call gradgap too, through the job's key-value store.

A collective cannot find that out: a rank that never calls gradgap would answer it with the next
collective of its training step.
"""

import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

_POLL_SECONDS_PER_RANK = 0.005


def store_of(global_ranks: Sequence[int], *path: str) -> Any:
    """Return a part of the job's store that only these ranks use."""
    group_name = uuid.uuid5(uuid.NAMESPACE_OID, str(list(global_ranks))).hex
    prefix = "/".join(["gradgap", group_name, *path])
    job_store = dist.distributed_c10d._get_default_store()
    return torch._C._distributed_c10d.PrefixStore(prefix, job_store)


def rendezvous(store: Any, key: str, index: int, size: int, timeout: float) -> str | None:
    """Wait up to ``timeout`` seconds for all ``size`` ranks to call this with the same key.

    The state under the key is only changed by compare-and-set. So either the last rank finds all
    others still waiting, and the rendezvous succeeds on all, or it succeeds on none.

    Returns:
        A new id that is the same on all ranks, or ``None`` if some did not arrive in time.
    """
    own_bit = 1 << index
    all_bits = (1 << size) - 1
    writer = _new_id()

    def compare_set(expected: _State, desired: _State) -> _State:
        return _State.parse(store.compare_set(key, str(expected), str(desired)))

    # An expected value of "" creates the key if it is missing.
    state = _State.parse(store.compare_set(key, "", str(_State(_new_id()))))
    while True:
        rendezvous_id = state.id
        waiting = state.waiting | own_bit
        desired = _State(rendezvous_id, waiting, writer)
        if waiting == all_bits:  # the last to arrive releases the others by changing the id
            desired = _State(_new_id())
        state = compare_set(state, desired)
        if state == desired:
            break

    deadline = time.monotonic() + timeout
    while state.id == rendezvous_id:
        if time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS_PER_RANK * size)
            state = _State.parse(store.get(key))
            continue
        withdrawn = _State(rendezvous_id, state.waiting & ~own_bit, writer)
        state = compare_set(state, withdrawn)
        if state == withdrawn:
            return None
    return rendezvous_id


def claim(global_ranks: Sequence[int], name: str) -> bool:
    """Return whether this rank is the first of these ranks to claim ``name``."""
    own_rank = str(dist.get_rank())
    owner: bytes = store_of(global_ranks, "claims").compare_set(name, "", own_rank)
    return owner.decode() == own_rank


def release(global_ranks: Sequence[int], name: str) -> None:
    """Give up the claim on ``name``, if this rank holds it."""
    with suppress(RuntimeError, ValueError):  # the job has ended, and its claims with it
        store_of(global_ranks, "claims").compare_set(name, str(dist.get_rank()), "")


@dataclass(frozen=True)
class _State:
    """What the store holds about the rendezvous that is under way."""

    id: str
    waiting: int = 0
    """Has one bit set for each rank that is waiting."""
    writer: str = "-"
    """Lets a rank tell its own write from an otherwise equal one by another rank."""

    def __str__(self) -> str:
        return f"{self.id} {self.waiting:x} {self.writer}"

    @staticmethod
    def parse(stored: bytes) -> "_State":
        rendezvous_id, waiting, writer = stored.decode().split()
        return _State(rendezvous_id, int(waiting, 16), writer)


def _new_id() -> str:
    return uuid.uuid4().hex
