"""Shares the work of a probe among the processes of a DDP or FSDP2 job."""

from gradgap._distributed.gathering import Gathering
from gradgap._distributed.ranks import Ranks, job_size
from gradgap._distributed.shards import Shards, is_sharded, unsupported, whole
from gradgap._distributed.silence import Collectives, unsynchronise

__all__ = [
    "Collectives",
    "Gathering",
    "Ranks",
    "Shards",
    "is_sharded",
    "job_size",
    "unsupported",
    "unsynchronise",
    "whole",
]
