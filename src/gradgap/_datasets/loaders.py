"""Finds out what a DataLoader would load on all ranks together, without iterating it.

Iterating would advance the user's generators and reset their persistent workers. For a sampler of
a known class, the answer follows from its settings. Any other sampler is replayed on a copy.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.optimize import brentq
from torch.utils.data import DataLoader, IterableDataset

from gradgap._datasets.replay import DrawCounts, as_epoch, replayed
from gradgap._datasets.rows import Examples, Indices, Rows
from gradgap._datasets.wrappers import (
    batch_size_per_rank,
    is_known_class,
    iterates_as,
    unsharded_sampler,
    unwrapped,
)
from gradgap._errors import GradgapError
from gradgap._evidence import Floats
from gradgap._trees import ARRAYS

_LISTS = (list, tuple, range, *ARRAYS)

# These treat all rows alike, and some take long over an epoch.
_EVEN_SAMPLERS = ("LengthGroupedSampler", "DistributedLengthGroupedSampler")
_EVEN_BATCH_SAMPLERS = (
    "BatchRebalanceSampler",
    "DistributedUniformWithReplacementSampler",
    "NoDuplicatesBatchSampler",
    "UniformWithReplacementSampler",
)


@dataclass(frozen=True, eq=False)
class _SamplerDesign:
    """How a batch sampler draws from its dataset."""

    rates: Floats
    """How often it draws each row, on any scale."""
    buckets: Indices | None = None
    """Each row's bucket, if it never mixes the rows of two buckets."""
    batch_size: int | None = None


def loader_rows(loader: DataLoader[Any], name: str) -> Rows:
    """Return the rows that a loader's sampler draws, with their weights and buckets."""
    batch_sampler = unwrapped(loader.batch_sampler)
    if batch_sampler is None:
        raise GradgapError(
            f"{name} is a DataLoader with batch_size=None, so its dataset holds ready-made "
            "batches. Pass gradgap.Batches(loader) instead."
        )
    design = _design_of(batch_sampler, loader.dataset, name)
    indices = np.flatnonzero(design.rates)
    rates = design.rates[indices]
    weights = None
    if not np.allclose(rates, rates[:1], rtol=1e-9, atol=0):
        weights = rates / rates.mean()
    buckets = None if design.buckets is None else design.buckets[indices]
    batch_size = getattr(batch_sampler, "batch_size", None)
    if not isinstance(batch_size, int):
        batch_size = design.batch_size
    notes = []
    if is_known_class(unwrapped(getattr(batch_sampler, "sampler", None)), "Mixer"):
        notes.append(
            f"The sampler of {name} is a Mixer, whose weights change as it trains. The results "
            "are for the mix that it drew when gradgap was given the loader."
        )
    return Rows(
        (Examples(loader.dataset, indices, loader.collate_fn, buckets),),
        batch_size=batch_size_per_rank(loader, batch_size),
        weights=weights,
        notes=tuple(notes),
    )


def shuffles(loader: Any, name: str) -> bool:
    """Return whether a loader's rows can come in another order each time."""
    sampler = getattr(loader, "batch_sampler", None)
    if sampler is None:
        sampler = getattr(loader, "sampler", None)
    sampler = unsharded_sampler(sampler)
    while iterates_as(sampler, "BatchSampler"):
        sampler = unsharded_sampler(sampler.sampler)
    dataset = getattr(loader, "dataset", None)
    if sampler is None or dataset is None or isinstance(dataset, IterableDataset):
        return False
    with replayed(sampler, dataset, name) as replay:
        return not np.array_equal(replay.epoch(0).rows, replay.epoch(1).rows)


def _design_of(batch_sampler: Any, dataset: Any, name: str) -> _SamplerDesign:
    if iterates_as(batch_sampler, "BatchSampler"):
        return _SamplerDesign(_rates_of(unsharded_sampler(batch_sampler.sampler), dataset, name))
    if iterates_as(batch_sampler, *_EVEN_BATCH_SAMPLERS):
        # Opacus puts each row into a batch with this probability.
        batch_size = round(getattr(batch_sampler, "sample_rate", 0) * len(dataset))
        return _SamplerDesign(np.ones(len(dataset)), batch_size=batch_size or None)
    if iterates_as(batch_sampler, "ProportionalBatchSampler", "RoundRobinBatchSampler"):
        return _design_over_several_datasets(batch_sampler, name)
    if isinstance(batch_sampler, _LISTS):
        counts = DrawCounts(len(dataset))
        batches: Any = batch_sampler
        counts.add(as_epoch(map(list, batches), len(dataset), name))
    else:
        with replayed(batch_sampler, dataset, name, batched=True) as replay:
            counts = DrawCounts.from_replay(replay)
    return _SamplerDesign(counts.rates(), counts.buckets(), counts.batch_size())


def _design_over_several_datasets(batch_sampler: Any, name: str) -> _SamplerDesign:
    """Read a sampler of sentence-transformers, which takes each batch from one of its datasets."""
    takes_turns = iterates_as(batch_sampler, "RoundRobinBatchSampler")
    datasets = batch_sampler.dataset.datasets
    rates = []
    buckets = []
    first_bucket = 0
    for inner_sampler, dataset in zip(batch_sampler.batch_samplers, datasets, strict=True):
        design = _design_of(inner_sampler, dataset, name)
        share = 1 if takes_turns else int(np.count_nonzero(design.rates))
        rates.append(design.rates * share / (design.rates.sum() or 1))
        own_buckets = design.buckets
        if own_buckets is None:
            own_buckets = np.zeros(len(dataset), np.intp)
        buckets.append(first_bucket + own_buckets)
        first_bucket += len(dataset)
    return _SamplerDesign(np.concatenate(rates), np.concatenate(buckets))


def _rates_of(sampler: Any, dataset: Any, name: str) -> Floats:
    """Return how often a sampler of single rows draws each row, on any scale."""
    length = len(dataset)
    if iterates_as(sampler, "WeightedRandomSampler"):
        return _padded(_weighted_rates(sampler, name), length, name)
    if iterates_as(sampler, "RandomSampler", "SeedableRandomSampler", "SequentialSampler"):
        return _padded(np.ones(len(sampler.data_source)), length, name)
    if iterates_as(sampler, *_EVEN_SAMPLERS):
        return _padded(np.ones(len(sampler.lengths)), length, name)
    if iterates_as(sampler, "SubsetRandomSampler"):
        return _counts_in(sampler.indices, length, name)
    if isinstance(sampler, _LISTS):
        return _counts_in(sampler, length, name)
    with replayed(sampler, dataset, name) as replay:
        return DrawCounts.from_replay(replay).rates()


def _counts_in(indices: Any, length: int, name: str) -> Floats:
    return np.bincount(as_epoch(indices, length, name).rows, minlength=length).astype(float)


def _padded(rates: Floats, length: int, name: str) -> Floats:
    """Return a rate for each of ``length`` rows. A sampler may cover only the first ones."""
    if rates[length:].any():
        raise GradgapError(
            f"The sampler of {name} draws from {len(rates):,} rows, but its dataset has only "
            f"{length:,}. For a Subset, give the sampler only the Subset's rows or weights."
        )
    return np.pad(rates[:length], (0, max(length - len(rates), 0)))


def _weighted_rates(sampler: Any, name: str) -> Floats:
    weights: Floats = torch.as_tensor(sampler.weights, dtype=torch.float64).numpy(force=True)
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise GradgapError(
            f"The sampler of {name} has weights that are negative, not finite or all 0. "
            "Give each row a weight of 0 or more."
        )
    if sampler.replacement:
        return weights
    return _inclusion_probabilities(weights, sampler.num_samples)


def _inclusion_probabilities(weights: Floats, count: int) -> Floats:
    """Return the chance that each row is among ``count`` drawn by weight without replacement.

    The rows arrive after exponential waits, at the rates ``weights``. This takes the time of the
    last arrival to be fixed (Rosén, 1997), with an error of the order of 1 / ``count``.
    """
    if count >= np.count_nonzero(weights):
        return (weights > 0).astype(float)
    weights = weights / weights.max()

    def arrived_by(log_time: float) -> Floats:
        chances: Floats = -np.expm1(-weights * np.exp(log_time))
        return chances

    last_arrival = brentq(lambda log_time: arrived_by(log_time).sum() - count, -50, 700)
    return arrived_by(last_arrival)
