"""Support for jobs with several processes, under DistributedDataParallel (DDP) or FSDP2.

The rest of gradgap is written as if there were always several ranks, against two classes:

- ``Ranks`` is the group of processes that share a probe. It has the usual collectives, and turns an
  error on one rank into the same error on all. ``Ranks()`` is this process alone.
- ``Shards`` describes how FSDP2 has sharded a model. It is empty for any other model.

No other package calls ``torch.distributed``. Besides a few small functions, the other names here
are for ``_isolation`` alone, which uses them to make a model run as it would in one process.

The files:

- ``ranks``: the class ``Ranks``, which is built on the next two.
- ``rendezvous``: finds out through the job's store whether the other ranks call gradgap too.
- ``connection``: a gloo process group of gradgap's own, which training does not use.
- ``shards``: the class ``Shards``, and the refusal of all other kinds of sharding.
- ``unsharded_weights``: lets an FSDP2 model run as a plain one during a probe.
- ``collective_guard``: keeps the user's model and loss from calling collectives during a probe.
"""

from gradgap._distributed.collective_guard import CollectiveGuard, disable_sync_batch_norm
from gradgap._distributed.ranks import Ranks, world_size
from gradgap._distributed.shards import (
    Shards,
    full_tensors,
    is_fsdp_module,
    is_sharded,
    unsupported_model,
)
from gradgap._distributed.unsharded_weights import UnshardedWeights

__all__ = [
    "CollectiveGuard",
    "Ranks",
    "Shards",
    "UnshardedWeights",
    "disable_sync_batch_norm",
    "full_tensors",
    "is_fsdp_module",
    "is_sharded",
    "unsupported_model",
    "world_size",
]
