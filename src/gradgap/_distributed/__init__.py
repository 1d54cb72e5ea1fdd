"""Shares the work of a probe among the processes of a DDP or FSDP2 job."""

from gradgap._distributed.gathering import UnshardedWeights
from gradgap._distributed.ranks import Ranks, world_size
from gradgap._distributed.shards import Shards, full_tensors, is_sharded, unsupported_model
from gradgap._distributed.silence import CollectiveGuard, disable_sync_batch_norm

__all__ = [
    "CollectiveGuard",
    "Ranks",
    "Shards",
    "UnshardedWeights",
    "disable_sync_batch_norm",
    "full_tensors",
    "is_sharded",
    "unsupported_model",
    "world_size",
]
