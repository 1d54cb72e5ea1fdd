"""Sees through what trainers put around a loader or a sampler, above all to share it among ranks.

Their classes, and the Mixer, are known by name, so that none of them is imported.
"""

import copy
import math
from typing import Any

import numpy as np
from torch.utils.data import (
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from gradgap._distributed import world_size
from gradgap._errors import GradgapError
from gradgap._isolation import package_of

_KNOWN_PACKAGES = {
    "accelerate",
    "gradgap",
    "lightning",
    "lightning_fabric",
    "opacus",
    "pytorch_lightning",
    "sentence_transformers",
    "torch",
    "transformers",
}

# Classes that shard, skip or record what an inner one gives, and the attribute that holds it.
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

_SHUFFLING = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)


def unwrapped(value: Any) -> Any:
    """Return the loader, dataset or sampler inside those that only shard, skip or record it."""
    for class_name, attribute in _WRAPPERS.items():
        if is_known_class(value, class_name):
            return unwrapped(getattr(value, attribute))
    if isinstance(value, DistributedSampler) and isinstance(vars(value).get("sampler"), Sampler):
        return unwrapped(vars(value)["sampler"])  # as Catalyst and Ignite wrap one
    return value


def unsharded_sampler(sampler: Any, *, drop_generator: bool = False) -> Any:
    """Return the sampler or batch sampler that a lone process would have, as an epoch starts.

    With ``drop_generator``, it shuffles by the global generator instead of its own.
    """
    sampler = unwrapped(sampler)
    if is_known_class(sampler, "Mixer"):  # drawing from it would change which rows training gets
        sizes = [len(source) for source in sampler.dataset.datasets]
        weights: Any = np.repeat(np.divide(list(sampler.weights.values()), sizes), sizes)
        return WeightedRandomSampler(weights, len(sampler))
    if _only_shards(sampler):
        rows = range(len(sampler.dataset))
        return RandomSampler(rows) if sampler.shuffle else SequentialSampler(rows)
    if drop_generator and is_known_class(sampler, "SeedableRandomSampler"):
        return RandomSampler(sampler.data_source, sampler.replacement, sampler.num_samples)
    if drop_generator and isinstance(sampler, _SHUFFLING):
        return _copy_with(sampler, generator=None)
    inner = getattr(sampler, "__dict__", {}).get("sampler")
    if inner is None:
        return sampler
    unsharded = unsharded_sampler(inner, drop_generator=drop_generator)
    return sampler if unsharded is inner else _copy_with(sampler, sampler=unsharded)


def unsharded_loader(source: Any, name: str) -> Any:
    """Return a loader of every rank's batches, whose reading the user's own loader won't notice.

    What is not a loader comes back as it is.
    """
    loader = unwrapped(source)
    if not isinstance(loader, DataLoader):
        return source
    dataset = unwrapped(loader.dataset)
    # Accelerate wraps a stream to shard it, unless the stream can shard itself.
    is_bare_stream = isinstance(dataset, IterableDataset) and dataset is loader.dataset
    if is_bare_stream and is_known_class(source, "DataLoaderShard") and world_size() > 1:
        raise GradgapError(
            f"The stream of {name} holds only this rank's share of the rows. Pass gradgap.Batches "
            "the loader as it was before accelerator.prepare()."
        )
    # Accelerate gives each rank a generator, and makes them agree only as its own loader starts.
    # Without one, the order follows the seed that all ranks share.
    is_prepared = is_known_class(source, "DataLoaderAdapter")
    wanted = {
        "dataset": dataset,
        "sampler": unsharded_sampler(loader.sampler, drop_generator=is_prepared),
        "batch_sampler": unsharded_sampler(loader.batch_sampler, drop_generator=is_prepared),
    }
    changes = {key: value for key, value in wanted.items() if value is not getattr(loader, key)}
    if is_prepared:
        # A stateful loader that has loaded a checkpoint would give only the rest of its epoch.
        changes |= {"generator": None, "next_iter_state": None}
    if is_prepared or loader.persistent_workers:
        changes |= {"persistent_workers": False, "_iterator": None}
    return _copy_with(loader, **changes) if changes else loader


def batch_size_per_rank(loader: Any, batch_size: int | None) -> int | None:
    """Return the rows that one device gets. Accelerate's ``split_batches`` divides each batch."""
    if batch_size is None:
        return None
    return math.ceil(batch_size / _ranks_per_batch(loader))


def _ranks_per_batch(loader: Any) -> int:
    if is_known_class(loader, "DataLoaderDispatcher"):
        return int(loader.state.num_processes) if loader.split_batches else 1
    for attribute in ("batch_sampler", "sampler"):
        sampler: Any = getattr(loader, attribute, None)
        while is_known_class(sampler, "SkipBatchSampler"):
            sampler = sampler.batch_sampler
        if is_known_class(sampler, "BatchSamplerShard") and sampler.split_batches:
            return int(sampler.num_processes)
    return 1


def is_known_class(value: Any, class_name: str) -> bool:
    """Return whether the value is an instance of a known package's class with this name."""
    # Not __class__, for which Accelerate's loaders give that of the loader inside.
    return any(_is_named(kind, class_name) for kind in type(value).__mro__)


def iterates_as(sampler: Any, *class_names: str) -> bool:
    """Return whether its ``__iter__`` is a known class's. A subclass's own may draw other rows."""
    for kind in type(sampler).__mro__:
        if "__iter__" in vars(kind):
            return _is_named(kind, *class_names)
    return False


def _is_named(kind: type, *class_names: str) -> bool:
    return kind.__name__ in class_names and package_of(kind) in _KNOWN_PACKAGES


def _only_shards(sampler: Any) -> bool:
    """Return whether it only shares all rows among the ranks. A subclass may choose other rows."""
    if not isinstance(sampler, DistributedSampler):
        return False
    is_inherited = type(sampler).__iter__ is DistributedSampler.__iter__
    return is_inherited or is_known_class(sampler, "UnrepeatedDistributedSampler")


def _copy_with(value: Any, **attributes: Any) -> Any:
    """Return a shallow copy that has these attributes."""
    result = copy.copy(value)
    vars(result).update(attributes)  # a DataLoader refuses to have them set
    return result
