"""What a DataLoader would load, found without iterating it.

Iterating would advance the user's generators and reset their persistent workers.
"""

from typing import Any

import numpy as np
from torch.utils.data import (
    DataLoader,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    WeightedRandomSampler,
)

from gradgap._errors import GradgapError
from gradgap._probe.rows import Examples, Indices, Rows
from gradgap._probe.trees import ARRAYS

_LISTS = (list, tuple, range, *ARRAYS)


def loader_rows(loader: DataLoader[Any], name: str) -> Rows:
    batch_sampler = loader.batch_sampler
    if batch_sampler is None:
        raise GradgapError(
            f"{name} is a DataLoader with batch_size=None, so its dataset holds ready-made "
            "batches. Pass gradgap.Batches(loader) instead."
        )
    if isinstance(batch_sampler, _LISTS):
        sampler: Any = [index for batch in batch_sampler for index in batch]
        batch_size = max((len(batch) for batch in batch_sampler), default=None)
    else:
        sampler = getattr(batch_sampler, "sampler", batch_sampler)
        batch_size = getattr(batch_sampler, "batch_size", None)

    dataset: Any = loader.dataset
    indices, note = _sampled_rows(sampler, len(dataset), name)
    return Rows(
        (Examples(dataset, indices, loader.collate_fn),),
        batch_size=batch_size if isinstance(batch_size, int) else None,
        notes=(note,) if note else (),
    )


def _sampled_rows(sampler: Any, length: int, name: str) -> tuple[Indices, str | None]:
    """The rows that the sampler draws from, and a note if we draw from them differently."""
    if isinstance(sampler, RandomSampler | SequentialSampler):
        return np.arange(len(sampler.data_source)), None
    if isinstance(sampler, DistributedSampler):
        return np.arange(length), None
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
