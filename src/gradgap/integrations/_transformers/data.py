"""Makes loaders that batch a data set as the trainer batches its training data."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch.utils.data import DataLoader, IterableDataset
from transformers import DataCollatorForLanguageModeling
from transformers.trainer_utils import RemoveColumnsCollator

from gradgap import Clustered, GradgapError
from gradgap._isolation import Attributes, undone
from gradgap.integrations._transformers.preprocessing import Preprocessor, columns_of
from gradgap.integrations._transformers.support import overridden_name

_LOADER_METHODS = ("get_train_dataloader", "_get_dataloader", "_get_train_sampler")


class TrainerData:
    """The trainer's way of reading data: its preprocessing, its collator and its batch size.

    ``loader`` is the one that training is about to read. It is looked at, and never iterated.
    """

    def __init__(self, trainer: Any, loader: Any) -> None:
        self._trainer = trainer
        self._trainers_loader = loader
        self._batch_size = max(1, trainer._train_batch_size // max(1, trainer.args.n_gpu))
        self._preprocessor = Preprocessor(trainer)
        self._has_custom_loader = any(overridden_name(trainer, name) for name in _LOADER_METHODS)
        self._trimmed_by_id: dict[int, Any] = {}

        self.collator: Any = getattr(loader, "collate_fn", trainer.data_collator)
        """The user's collator, without the trainer's wrapper that removes unused columns."""
        # A custom loader may keep columns that a custom compute_loss needs.
        self._removes_columns = not self._has_custom_loader or _has_lost_columns(loader, trainer)
        if isinstance(self.collator, RemoveColumnsCollator):
            self.collator = self.collator.data_collator
            self._removes_columns = True

    def training_loader(self) -> DataLoader[Any]:
        """Return a loader of the rows that the trainer trains on, if a probe can read them too."""
        if not self._has_custom_loader:
            if not _is_map_style(self._trainer.train_dataset):
                raise _stream_error()
            # Each of the trainer's own samplers visits every row once, so none is needed.
            return self._loader_of(self._trainer.train_dataset)

        loader = self._trainers_loader
        if not isinstance(loader, DataLoader) or not _is_map_style(loader.dataset):
            raise _stream_error()
        if loader.batch_sampler is None:
            return loader
        collate = _Collate(loader.collate_fn)
        return DataLoader(loader.dataset, batch_sampler=loader.batch_sampler, collate_fn=collate)

    def like_training(self, data: Any, name: str) -> Any:
        """Preprocess and collate each data set of examples. Other forms of data are left alone."""
        return self._batched(self._preprocessor.apply(data, name), name)

    def _batched(self, data: Any, name: str) -> Any:
        if isinstance(data, Clustered):
            return Clustered(self._batched(data.data, name), data.ids)
        if not isinstance(data, Mapping):
            if _is_map_style(data):
                return self._loader_of(data)
            return data
        if any(hasattr(value, "ndim") for value in data.values()):  # columns of tensors
            return data
        if "input_ids" in data:
            raise GradgapError(
                f"{name} is a dict of lists, as a tokenizer returns it. Pass a list with a dict "
                "per example, or a datasets.Dataset."
            )
        return {key: self._batched(member, f"{name}[{key!r}]") for key, member in data.items()}

    def _loader_of(self, dataset: Any) -> DataLoader[Any]:
        collator = self.collator
        if self._removes_columns:
            if columns_of(dataset) is None:
                collator = self._trainer._get_collator_with_removed_columns(collator, "gradgap")
            else:
                dataset = self._without_unused_columns(dataset)
        return DataLoader(dataset, self._batch_size, collate_fn=_Collate(collator))

    def _without_unused_columns(self, dataset: Any) -> Any:
        # Once per data set, so that the probe still notices one that is passed twice.
        if id(dataset) not in self._trimmed_by_id:
            try:
                trimmed = self._trainer._remove_unused_columns(dataset, "gradgap")
            except ValueError as error:
                raise GradgapError(
                    f"A data set has the columns {dataset.column_names}, and the model takes none "
                    "of them. Tokenize it as you did the training data."
                ) from error
            self._trimmed_by_id[id(dataset)] = trimmed
        return self._trimmed_by_id[id(dataset)]


@contextmanager
def without_own_seed(collator: Any) -> Iterator[None]:
    """Make a collator draw its masks from the probe's seed, and not from training's generator."""
    inner = getattr(collator, "data_collator", collator)  # inside one that removes columns
    if not isinstance(inner, DataCollatorForLanguageModeling):
        yield
        return
    with undone(Attributes([inner])):
        vars(inner).update(seed=None, generator=None)
        yield


class _Collate:
    """Calls a collator under ``without_own_seed``."""

    def __init__(self, collator: Any) -> None:
        self._collator = collator

    def __call__(self, examples: list[Any]) -> Any:
        with without_own_seed(self._collator):
            return self._collator(examples)


def _has_lost_columns(loader: Any, trainer: Any) -> bool:
    """Return whether the loader reads other columns than the trainer's data set has."""
    columns = columns_of(getattr(loader, "dataset", None))
    return columns is not None and columns != columns_of(trainer.train_dataset)


def _is_map_style(data: Any) -> bool:
    if isinstance(data, IterableDataset | tuple | str | bytes | os.PathLike):
        return False
    return hasattr(data, "__getitem__") and hasattr(data, "__len__") and not hasattr(data, "ndim")


def _stream_error() -> GradgapError:
    return GradgapError(
        "The trainer's training data is a stream, and reading it would take rows away "
        "from training. Open it a second time and pass GradgapCallback some of its "
        "examples: train=list(itertools.islice(second_stream, 10_000))."
    )
