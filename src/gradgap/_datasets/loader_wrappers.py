"""What trainers put around a loader or a sampler, and how to see through it.

Their classes, and the Mixer, are known by name, so that none of them is imported.
"""

import copy
from typing import Any

import numpy as np
from torch.utils.data import (
    DistributedSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

_SHUFFLING = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)
_PACKAGES = {
    *("accelerate", "lightning", "lightning_fabric", "pytorch_lightning", "transformers"),
    *("gradgap", "opacus", "sentence_transformers", "torch"),
}

# Classes that deal out, skip or record what another one gives, and where they keep that other one.
_WRAPPERS = {
    "DataLoaderAdapter": "base_dataloader",
    "IterableDatasetShard": "dataset",
    "BatchSamplerShard": "batch_sampler",
    "SkipBatchSampler": "batch_sampler",
    "_FabricDataLoader": "_dataloader",
    "_IndexBatchSamplerWrapper": "_batch_sampler",
    "DistributedSamplerWrapper": "dataset",
    "UnrepeatedDistributedSamplerWrapper": "dataset",
    "_DatasetSamplerWrapper": "_sampler",
}


def whole_sampler(sampler: Any, *, drop_generator: bool = False) -> Any:
    """The sampler or batch sampler that one process would have, at the start of an epoch."""
    sampler = unwrapped(sampler)
    if is_named(sampler, "Mixer"):  # drawing from it would change which rows training gets
        sizes = [len(source) for source in sampler.dataset.datasets]
        weights: Any = np.repeat(np.divide(list(sampler.weights.values()), sizes), sizes)
        return WeightedRandomSampler(weights, len(sampler))
    if _only_deals_out(sampler):
        rows = range(len(sampler.dataset))
        return RandomSampler(rows) if sampler.shuffle else SequentialSampler(rows)
    if drop_generator and is_named(sampler, "SeedableRandomSampler"):
        return RandomSampler(sampler.data_source, sampler.replacement, sampler.num_samples)
    if drop_generator and isinstance(sampler, _SHUFFLING):
        return changed(sampler, generator=None)
    inner = getattr(sampler, "__dict__", {}).get("sampler")
    whole = inner if inner is None else whole_sampler(inner, drop_generator=drop_generator)
    return sampler if whole is inner else changed(sampler, sampler=whole)


def _only_deals_out(sampler: Any) -> bool:
    """Whether it deals the first rows out to the ranks. A subclass may choose other rows."""
    if not isinstance(sampler, DistributedSampler):
        return False
    inherited = type(sampler).__iter__ is DistributedSampler.__iter__
    return inherited or is_named(sampler, "UnrepeatedDistributedSampler")


def unwrapped(value: Any) -> Any:
    """The loader, dataset or sampler inside those that only deal it out, skip or record it."""
    for kind, attribute in _WRAPPERS.items():
        if is_named(value, kind):
            return unwrapped(getattr(value, attribute))
    if isinstance(value, DistributedSampler) and isinstance(vars(value).get("sampler"), Sampler):
        return unwrapped(vars(value)["sampler"])  # as Catalyst and Ignite wrap one
    return value


def is_named(value: Any, name: str) -> bool:
    """Whether it is of a class with this name in one of the packages that we know."""
    # Not __class__, for which Accelerate's loaders give that of the loader inside.
    return any(
        kind.__name__ == name and kind.__module__.partition(".")[0] in _PACKAGES
        for kind in type(value).__mro__
    )


def iterates_as(sampler: Any, *names: str) -> bool:
    """Whether its ``__iter__`` is that of a known class. A subclass's own may draw other rows."""
    owner = next((kind for kind in type(sampler).__mro__ if "__iter__" in vars(kind)), object)
    return owner.__name__ in names and owner.__module__.partition(".")[0] in _PACKAGES


def changed(value: Any, **attributes: Any) -> Any:
    """A shallow copy with these attributes."""
    result = copy.copy(value)
    vars(result).update(attributes)  # a DataLoader refuses to have them set
    return result
