"""The data that a Lightning trainer trains on, read off the loader that it has already made."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    SequentialSampler,
)

from gradgap import Clustered, GradgapError
from gradgap._options import BATCH_SIZE

_SECOND_STREAM = "Open it a second time, and pass train=gradgap.Batches(second_loader, limit=100)."


def training_data(trainer: Any) -> DataLoader[Any]:
    loader = trainer.train_dataloader
    if isinstance(loader, list | tuple | Mapping):
        raise GradgapError(
            f"The trainer reads a {type(loader).__name__} of loaders or batches, not one "
            "DataLoader. Pass the data that loss_fn should get as train=, such as "
            "train={'a': loader_a, 'b': loader_b} or train=gradgap.Batches(batches)."
        )
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
        raise GradgapError(
            "The trainer reads a stream, and a probe would take rows away from training. "
            f"{_SECOND_STREAM}"
        )
    if loader.batch_sampler is None:
        raise GradgapError(
            "The trainer's loader has batch_size=None, so its dataset holds ready-made batches. "
            f"{_SECOND_STREAM}"
        )
    if trainer.reload_dataloaders_every_n_epochs:
        raise GradgapError(
            "With reload_dataloaders_every_n_epochs, the training data can change, and a run "
            "follows one data set. Pass the one to follow as train=."
        )
    return loader if trainer.fast_dev_run else _reached(loader, trainer.num_training_batches)


def _reached(loader: DataLoader[Any], batches: float) -> DataLoader[Any]:
    """With a limit on batches and no shuffling, training only ever sees the first rows."""
    grouper = loader.batch_sampler
    if type(grouper) is not BatchSampler or batches >= len(grouper):
        return loader
    sampler: Any = grouper.sampler
    rows = int(batches) * grouper.batch_size
    first: Any
    if type(sampler) is DistributedSampler and not sampler.shuffle:
        first = range(rows * sampler.num_replicas)
    elif type(sampler) is SequentialSampler:
        first = range(rows)
    elif isinstance(sampler, list | tuple | range | np.ndarray | torch.Tensor):
        first = sampler[:rows]
    else:
        return loader
    return DataLoader(
        loader.dataset, grouper.batch_size, sampler=first, collate_fn=loader.collate_fn
    )


def batched_like(data: Any, loader: Any) -> Any:
    """Give each data set of bare examples the loader's collate function and batch size."""
    if not isinstance(loader, DataLoader) or loader.batch_sampler is None:
        return data
    if isinstance(data, Clustered):
        return Clustered(batched_like(data.data, loader), data.ids)
    if isinstance(data, Mapping) and not any(map(_is_column, data.values())):
        return {name: batched_like(member, loader) for name, member in data.items()}
    indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    other_forms = (tuple, Mapping, IterableDataset, str, bytes, os.PathLike)
    if not indexed or isinstance(data, other_forms) or _is_column(data):
        return data
    size = getattr(loader.batch_sampler, "batch_size", None)
    return DataLoader(
        data, size if isinstance(size, int) else BATCH_SIZE, collate_fn=loader.collate_fn
    )


def _is_column(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray) or hasattr(value, "to_numpy")
