"""How often a sampler draws each row, and which rows a batch sampler keeps apart.

For a sampler of a known class, this follows from its settings. Any other is run on a copy.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import brentq

from gradgap._datasets.draw_counts import Counts
from gradgap._datasets.loader_wrappers import iterates_as, whole_sampler
from gradgap._datasets.replay import as_epoch, replayed
from gradgap._datasets.rows import Indices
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
class Draws:
    """What a loader draws from its dataset."""

    rates: Floats
    """Per row, how often it is drawn, on any scale."""
    buckets: Indices | None = None
    """Per row, a number. Rows with different numbers never share a batch."""
    batch_size: int | None = None


def batch_sampler_draws(batch_sampler: Any, dataset: Any, name: str) -> Draws:
    size = getattr(batch_sampler, "batch_size", None)
    draws = _batched(batch_sampler, dataset, name)
    return replace(draws, batch_size=size) if isinstance(size, int) else draws


def _batched(batch_sampler: Any, dataset: Any, name: str) -> Draws:
    if iterates_as(batch_sampler, "BatchSampler"):
        return Draws(_rates(whole_sampler(batch_sampler.sampler), dataset, name))
    if iterates_as(batch_sampler, *_EVEN_BATCH_SAMPLERS):
        share = getattr(batch_sampler, "sample_rate", 0)
        return Draws(np.ones(len(dataset)), batch_size=round(share * len(dataset)) or None)
    if iterates_as(batch_sampler, "ProportionalBatchSampler", "RoundRobinBatchSampler"):
        return _several_data_sets(batch_sampler, name)
    if isinstance(batch_sampler, _LISTS):
        counts = Counts(len(dataset))
        batches: Any = batch_sampler
        counts.add(as_epoch(map(list, batches), len(dataset), name))
    else:
        with replayed(batch_sampler, dataset, name, batched=True) as replay:
            counts = Counts.of(replay)
    return Draws(counts.rates(), counts.buckets(), counts.batch_size())


def _several_data_sets(batch_sampler: Any, name: str) -> Draws:
    """sentence-transformers takes each batch from one data set: in turn, or by their sizes."""
    rates, buckets, first_bucket = [], [], 0
    for own, dataset in zip(
        batch_sampler.batch_samplers, batch_sampler.dataset.datasets, strict=True
    ):
        draws = _batched(own, dataset, name)
        mass = int(np.count_nonzero(draws.rates))
        if iterates_as(batch_sampler, "RoundRobinBatchSampler"):
            mass = 1
        rates.append(draws.rates * mass / (draws.rates.sum() or 1))
        inner = np.zeros(len(dataset), np.intp) if draws.buckets is None else draws.buckets
        buckets.append(first_bucket + inner)
        first_bucket += len(dataset)
    return Draws(np.concatenate(rates), np.concatenate(buckets))


def _rates(sampler: Any, dataset: Any, name: str) -> Floats:
    length = len(dataset)
    if iterates_as(sampler, "WeightedRandomSampler"):
        return _padded(_weighted_rates(sampler, name), length, name)
    if iterates_as(sampler, "RandomSampler", "SeedableRandomSampler", "SequentialSampler"):
        return _padded(np.ones(len(sampler.data_source)), length, name)
    if iterates_as(sampler, *_EVEN_SAMPLERS):
        return _padded(np.ones(len(sampler.lengths)), length, name)
    if iterates_as(sampler, "SubsetRandomSampler"):
        sampler = sampler.indices
    elif not isinstance(sampler, _LISTS):
        with replayed(sampler, dataset, name) as replay:
            return Counts.of(replay).rates()
    return np.bincount(as_epoch(sampler, length, name).rows, minlength=length).astype(float)


def _padded(rates: Floats, length: int, name: str) -> Floats:
    """A sampler may cover only the first rows."""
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
    return weights if sampler.replacement else _inclusion(weights, sampler.num_samples)


def _inclusion(weights: Floats, drawn: int) -> Floats:
    """The chance that each row is among the first ``drawn``, without replacement.

    The rows arrive after exponential waits, at the rates ``weights``. This takes the time of the
    last arrival to be fixed (Rosén, 1997), with an error of the order of 1 / ``drawn``.
    """
    if drawn >= np.count_nonzero(weights):
        return (weights > 0).astype(float)
    weights = weights / weights.max()

    def arrived(log_time: float) -> Floats:
        chances: Floats = -np.expm1(-weights * np.exp(log_time))
        return chances

    return arrived(brentq(lambda log_time: arrived(log_time).sum() - drawn, -50, 700))
