"""What a DataLoader would load on all ranks together, found without iterating it.

Iterating would advance the user's generators and reset their persistent workers. Trainers' classes,
and the Mixer, are known by name, so that none of them is imported.
"""

import copy
from typing import Any

import numpy as np
from torch.utils.data import (
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from gradgap._errors import GradgapError
from gradgap._probe.ranks.team import job_size
from gradgap._probe.rows import Examples, Indices, Rows
from gradgap._probe.trees import ARRAYS

_LISTS = (list, tuple, range, *ARRAYS)
_SHUFFLING = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)
_TRAINERS = {"accelerate", "lightning", "lightning_fabric", "pytorch_lightning", "transformers"}
_PACKAGES = {*_TRAINERS, "gradgap"}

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


def loader_rows(loader: DataLoader[Any], name: str) -> Rows:
    batch_sampler = _whole(loader.batch_sampler)
    if batch_sampler is None:
        raise GradgapError(
            f"{name} is a DataLoader with batch_size=None, so its dataset holds ready-made "
            "batches. Pass gradgap.Batches(loader) instead."
        )
    if isinstance(batch_sampler, _LISTS):
        batches: list[Any] = list(batch_sampler)
        sampler: Any = [index for batch in batches for index in batch]
        batch_size = max(map(len, batches), default=None)
    else:
        sampler = getattr(batch_sampler, "sampler", batch_sampler)
        batch_size = getattr(batch_sampler, "batch_size", None)

    indices, note = _sampled_rows(sampler, loader.dataset, name)
    return Rows(
        (Examples(loader.dataset, indices, loader.collate_fn),),
        batch_size=batch_size_per_rank(loader, batch_size if isinstance(batch_size, int) else None),
        notes=(note,) if note else (),
    )


def whole_loader(source: Any, name: str) -> Any:
    """A loader of every rank's batches, whose reading the user's own loader will not notice.

    What is not a loader comes back as it is.
    """
    loader = _unwrapped(source)
    if not isinstance(loader, DataLoader):
        return source
    dataset = _unwrapped(loader.dataset)
    # Accelerate wraps a stream to deal it out, unless the stream can shard itself.
    unwrapped_stream = isinstance(dataset, IterableDataset) and dataset is loader.dataset
    if unwrapped_stream and _is(source, "DataLoaderShard") and job_size() > 1:
        raise GradgapError(
            f"The stream of {name} holds only this rank's share of the rows. Pass gradgap.Batches "
            "the loader as it was before accelerator.prepare()."
        )
    # Accelerate gives each rank a generator, and makes them agree only as its own loader starts.
    # Without one, the order follows the seed that all ranks share.
    prepared = _is(source, "DataLoaderAdapter")
    parts = {
        "dataset": dataset,
        "sampler": _whole(loader.sampler, drop_generator=prepared),
        "batch_sampler": _whole(loader.batch_sampler, drop_generator=prepared),
    }
    changes = {key: part for key, part in parts.items() if part is not getattr(loader, key)}
    if prepared:
        # A stateful loader that has loaded a checkpoint would give only the rest of its epoch.
        changes |= {"generator": None, "next_iter_state": None}
    if prepared or loader.persistent_workers:
        changes |= {"persistent_workers": False, "_iterator": None}
    return _changed(loader, **changes) if changes else loader


def batch_size_per_rank(loader: Any, batch_size: int | None) -> int | None:
    """With Accelerate's ``split_batches``, a device has room for only its cut of a batch."""
    if batch_size is None:
        return None
    if _is(loader, "DataLoaderDispatcher"):
        return -(-batch_size // (int(loader.state.num_processes) if loader.split_batches else 1))
    for sampler in _samplers(loader):
        while _is(sampler, "SkipBatchSampler"):
            sampler = sampler.batch_sampler
        if _is(sampler, "BatchSamplerShard") and sampler.split_batches:
            return -(-batch_size // int(sampler.num_processes))
    return batch_size


def shuffles(loader: Any) -> bool:
    """Whether its batches come in an order other than that of its rows."""
    samplers = map(_whole, _samplers(loader))
    inner = (getattr(sampler, "sampler", sampler) for sampler in samplers)
    return any(isinstance(s, _SHUFFLING) or _is(s, "LengthGroupedSampler") for s in inner)


def _samplers(loader: Any) -> list[Any]:
    return [getattr(loader, name, None) for name in ("batch_sampler", "sampler")]


def _whole(sampler: Any, *, drop_generator: bool = False) -> Any:
    """The sampler or batch sampler that one process would have, at the start of an epoch."""
    sampler = _unwrapped(sampler)
    if _is(sampler, "Mixer"):  # drawing from it would change which rows training gets
        sizes = [len(source) for source in sampler.dataset.datasets]
        weights: Any = np.repeat(np.divide(list(sampler.weights.values()), sizes), sizes)
        return WeightedRandomSampler(weights, len(sampler))
    if _only_deals_out(sampler):
        rows = range(len(sampler.dataset))
        return RandomSampler(rows) if sampler.shuffle else SequentialSampler(rows)
    if drop_generator and _is(sampler, "SeedableRandomSampler"):
        return RandomSampler(sampler.data_source, sampler.replacement, sampler.num_samples)
    if drop_generator and isinstance(sampler, _SHUFFLING):
        return _changed(sampler, generator=None)
    inner = getattr(sampler, "__dict__", {}).get("sampler")
    whole = inner if inner is None else _whole(inner, drop_generator=drop_generator)
    return sampler if whole is inner else _changed(sampler, sampler=whole)


def _only_deals_out(sampler: Any) -> bool:
    """Whether it deals the first rows out to the ranks. A subclass may choose other rows."""
    if not isinstance(sampler, DistributedSampler):
        return False
    inherited = type(sampler).__iter__ is DistributedSampler.__iter__
    return inherited or _is(sampler, "UnrepeatedDistributedSampler")


def _sampled_rows(sampler: Any, dataset: Any, name: str) -> tuple[Indices, str | None]:
    """The rows that the sampler draws from, and a note if we draw from them differently."""
    length = len(dataset)
    if isinstance(sampler, RandomSampler | SequentialSampler):
        return np.arange(len(sampler.data_source)), None
    if isinstance(sampler, DistributedSampler) and getattr(sampler, "dataset", dataset) is dataset:
        return np.arange(length), None
    if _is(sampler, "LengthGroupedSampler"):
        return np.arange(len(sampler)), None
    if isinstance(sampler, WeightedRandomSampler):
        return np.arange(length), (
            f"The sampler of {name} has weights, but every row counts equally here. So this is "
            "the gradient of the data set as it is, not of the weighted mix."
        )
    subset = sampler if isinstance(sampler, _LISTS) else getattr(sampler, "indices", None)
    if isinstance(subset, _LISTS):
        try:
            # Sorted, since a sampler may keep them in this epoch's order.
            return np.sort(np.array([int(index) for index in subset], dtype=np.intp)), None
        except (TypeError, ValueError):
            raise GradgapError(
                f"The sampler of {name} gives keys that are not row numbers. "
                "Pass a list of the examples, or gradgap.Batches(loader)."
            ) from None
    return np.arange(length), (
        f"The sampler of {name} ({type(sampler).__name__}) is not one that gradgap knows, so all "
        f"{length:,} rows of its dataset are used, equally. If it leaves rows out, pass a "
        "DataLoader over a Subset."
    )


def _unwrapped(value: Any) -> Any:
    for kind, attribute in _WRAPPERS.items():
        if _is(value, kind):
            return _unwrapped(getattr(value, attribute))
    return value


def _is(value: Any, name: str) -> bool:
    """Whether it is of a trainer's class, or one of ours, with this name."""
    # Not __class__, for which Accelerate's loaders give that of the loader inside.
    return any(
        kind.__name__ == name and kind.__module__.partition(".")[0] in _PACKAGES
        for kind in type(value).__mro__
    )


def _changed(value: Any, **attributes: Any) -> Any:
    changed = copy.copy(value)
    vars(changed).update(attributes)  # a DataLoader refuses to have them set
    return changed
