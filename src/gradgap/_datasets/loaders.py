"""What a DataLoader would load on all ranks together, found without iterating it.

Iterating would advance the user's generators and reset their persistent workers.
"""

from typing import Any

import numpy as np
from torch.utils.data import DataLoader, IterableDataset

from gradgap._datasets.draws import batch_sampler_draws
from gradgap._datasets.loader_wrappers import (
    changed,
    is_named,
    iterates_as,
    unwrapped,
    whole_sampler,
)
from gradgap._datasets.replay import replayed
from gradgap._datasets.rows import Examples, Rows
from gradgap._distributed import world_size
from gradgap._errors import GradgapError


def loader_rows(loader: DataLoader[Any], name: str) -> Rows:
    """The rows that its sampler draws, with their weights and buckets."""
    batch_sampler = unwrapped(loader.batch_sampler)
    if batch_sampler is None:
        raise GradgapError(
            f"{name} is a DataLoader with batch_size=None, so its dataset holds ready-made "
            "batches. Pass gradgap.Batches(loader) instead."
        )
    draws = batch_sampler_draws(batch_sampler, loader.dataset, name)
    indices = np.flatnonzero(draws.rates)
    rates = draws.rates[indices]
    weights = None
    if not np.allclose(rates, rates[:1], rtol=1e-9, atol=0):
        weights = rates / rates.mean()
    buckets = None if draws.buckets is None else draws.buckets[indices]
    notes = []
    if is_named(unwrapped(getattr(batch_sampler, "sampler", None)), "Mixer"):
        notes.append(
            f"The sampler of {name} is a Mixer, whose weights change as it trains. The results "
            "are for the mix that it drew when gradgap was given the loader."
        )
    return Rows(
        (Examples(loader.dataset, indices, loader.collate_fn, buckets),),
        batch_size=batch_size_per_rank(loader, draws.batch_size),
        weights=weights,
        notes=tuple(notes),
    )


def whole_loader(source: Any, name: str) -> Any:
    """A loader of every rank's batches, whose reading the user's own loader will not notice.

    What is not a loader comes back as it is.
    """
    loader = unwrapped(source)
    if not isinstance(loader, DataLoader):
        return source
    dataset = unwrapped(loader.dataset)
    # Accelerate wraps a stream to deal it out, unless the stream can shard itself.
    unwrapped_stream = isinstance(dataset, IterableDataset) and dataset is loader.dataset
    if unwrapped_stream and is_named(source, "DataLoaderShard") and world_size() > 1:
        raise GradgapError(
            f"The stream of {name} holds only this rank's share of the rows. Pass gradgap.Batches "
            "the loader as it was before accelerator.prepare()."
        )
    # Accelerate gives each rank a generator, and makes them agree only as its own loader starts.
    # Without one, the order follows the seed that all ranks share.
    prepared = is_named(source, "DataLoaderAdapter")
    parts = {
        "dataset": dataset,
        "sampler": whole_sampler(loader.sampler, drop_generator=prepared),
        "batch_sampler": whole_sampler(loader.batch_sampler, drop_generator=prepared),
    }
    changes = {key: part for key, part in parts.items() if part is not getattr(loader, key)}
    if prepared:
        # A stateful loader that has loaded a checkpoint would give only the rest of its epoch.
        changes |= {"generator": None, "next_iter_state": None}
    if prepared or loader.persistent_workers:
        changes |= {"persistent_workers": False, "_iterator": None}
    return changed(loader, **changes) if changes else loader


def batch_size_per_rank(loader: Any, batch_size: int | None) -> int | None:
    """With Accelerate's ``split_batches``, a device has room for only its cut of a batch."""
    if batch_size is None:
        return None
    if is_named(loader, "DataLoaderDispatcher"):
        return -(-batch_size // (int(loader.state.num_processes) if loader.split_batches else 1))
    for sampler in _samplers(loader):
        while is_named(sampler, "SkipBatchSampler"):
            sampler = sampler.batch_sampler
        if is_named(sampler, "BatchSamplerShard") and sampler.split_batches:
            return -(-batch_size // int(sampler.num_processes))
    return batch_size


def shuffles(loader: Any, name: str) -> bool:
    """Whether its batches can come in another order each time."""
    batch_sampler, sampler = map(whole_sampler, _samplers(loader))
    inner = sampler if batch_sampler is None else batch_sampler
    while iterates_as(inner, "BatchSampler"):
        inner = whole_sampler(inner.sampler)
    dataset = getattr(loader, "dataset", None)
    if inner is None or dataset is None or isinstance(dataset, IterableDataset):
        return False
    with replayed(inner, dataset, name) as replay:
        return not np.array_equal(replay.epoch(0).rows, replay.epoch(1).rows)


def _samplers(loader: Any) -> list[Any]:
    return [getattr(loader, name, None) for name in ("batch_sampler", "sampler")]
