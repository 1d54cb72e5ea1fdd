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
    """Return a loader of the rows that the trainer trains on, if a probe can read them too."""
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
    if trainer.fast_dev_run:
        return loader
    return _limited(loader, trainer.num_training_batches)


def batched_like(data: Any, loader: Any) -> Any:
    """Give each data set of single examples the loader's collate function and batch size."""
    if not isinstance(loader, DataLoader) or loader.batch_sampler is None:
        return data
    if isinstance(data, Clustered):
        return Clustered(batched_like(data.data, loader), data.ids)
    if isinstance(data, Mapping) and not any(map(_is_column, data.values())):
        return {name: batched_like(member, loader) for name, member in data.items()}
    if not _holds_examples(data):
        return data
    batch_size = getattr(loader.batch_sampler, "batch_size", None)
    if not isinstance(batch_size, int):
        batch_size = BATCH_SIZE
    return DataLoader(data, batch_size, collate_fn=loader.collate_fn)


def _limited(loader: DataLoader[Any], batches: float) -> DataLoader[Any]:
    """Leave out the rows that training never sees, if each epoch has the same few ``batches``."""
    batch_sampler = loader.batch_sampler
    if type(batch_sampler) is not BatchSampler or batches >= len(batch_sampler):
        return loader
    sampler: Any = batch_sampler.sampler
    count = int(batches) * batch_sampler.batch_size
    seen_rows: Any
    if type(sampler) is DistributedSampler and not sampler.shuffle:
        seen_rows = range(count * sampler.num_replicas)
    elif type(sampler) is SequentialSampler:
        seen_rows = range(count)
    elif isinstance(sampler, list | tuple | range | np.ndarray | torch.Tensor):
        seen_rows = sampler[:count]
    else:  # it may shuffle, so that training sees all rows in time
        return loader
    return DataLoader(
        loader.dataset, batch_sampler.batch_size, sampler=seen_rows, collate_fn=loader.collate_fn
    )


def _holds_examples(data: Any) -> bool:
    """Return whether this is a map-style dataset or a list, and not another form of data."""
    if isinstance(data, tuple | Mapping | IterableDataset | str | bytes | os.PathLike):
        return False
    return hasattr(data, "__getitem__") and hasattr(data, "__len__") and not _is_column(data)


def _is_column(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray) or hasattr(value, "to_numpy")
