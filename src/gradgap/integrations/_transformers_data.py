"""Data in the trainer's forms, made into loaders that batch it as training does."""

import os
from collections.abc import Mapping
from typing import Any

from torch.utils.data import DataLoader, IterableDataset
from transformers import Trainer
from transformers.trainer_utils import RemoveColumnsCollator

from gradgap import Clustered, GradgapError
from gradgap.integrations._transformers_preparing import Preparer, columns_of
from gradgap.integrations._transformers_setup import override
from gradgap.integrations._transformers_shield import shielded_collator

_LOADER_METHODS = ("get_train_dataloader", "_get_dataloader", "_get_train_sampler")


class _Collate:
    def __init__(self, collator: Any) -> None:
        self._collator = collator

    def __call__(self, examples: list[Any]) -> Any:
        with shielded_collator(self._collator):
            return self._collator(examples)


class Loaders:
    """Makes loaders like ``training``, the one that the trainer is about to read."""

    def __init__(self, trainer: Trainer, training: Any, batch_size: int) -> None:
        self._trainer: Any = trainer
        self._training, self._batch_size = training, batch_size
        self._stock = not any(override(trainer, method) for method in _LOADER_METHODS)
        self._preparer = Preparer(trainer)
        self._trimmed: dict[int, Any] = {}
        collator: Any = getattr(training, "collate_fn", trainer.data_collator)
        wrapped = isinstance(collator, RemoveColumnsCollator)
        self.collator = collator.data_collator if wrapped else collator
        # A loader of the user's own may keep columns that their compute_loss needs.
        read = columns_of(getattr(training, "dataset", None))
        self._trims = (
            self._stock or wrapped or read not in (None, columns_of(trainer.train_dataset))
        )

    def train(self) -> DataLoader[Any]:
        training = self._training
        dataset: Any = getattr(training, "dataset", None)
        if self._stock:
            dataset = self._trainer.train_dataset
        if not _is_map_style(dataset) or not (self._stock or isinstance(training, DataLoader)):
            raise GradgapError(
                "The trainer's training data is a stream, and reading it would take rows away "
                "from training. Open it a second time and pass GradgapCallback some of its "
                "examples: train=list(itertools.islice(second_stream, 10_000))."
            )
        if self._stock:  # each of the trainer's own samplers visits every row once
            return self._loader(dataset)
        if training.batch_sampler is None:
            own: DataLoader[Any] = training
            return own
        collate = _Collate(training.collate_fn)
        return DataLoader(dataset, batch_sampler=training.batch_sampler, collate_fn=collate)

    def of(self, data: Any, name: str) -> Any:
        """Data sets of examples get the collator. Any other form is the Monitor's to read."""
        return self._batched(self._preparer.prepared(data, name), name)

    def _batched(self, data: Any, name: str) -> Any:
        if isinstance(data, Clustered):
            return Clustered(self._batched(data.data, name), data.ids)
        if not isinstance(data, Mapping):
            return self._loader(data) if _is_map_style(data) else data
        if any(hasattr(value, "ndim") for value in data.values()):
            return data
        if "input_ids" in data:
            raise GradgapError(
                f"{name} is a dict of lists, as a tokenizer returns it. Pass a list with a dict "
                "per example, or a datasets.Dataset."
            )
        return {key: self._batched(member, f"{name}[{key!r}]") for key, member in data.items()}

    def _loader(self, dataset: Any) -> DataLoader[Any]:
        trainer, collator = self._trainer, self.collator
        if self._trims and columns_of(dataset) is None:
            collator = trainer._get_collator_with_removed_columns(collator, "gradgap")
        elif self._trims:
            # Once per data set, so that the probe still notices one that is passed twice.
            if id(dataset) not in self._trimmed:
                self._trimmed[id(dataset)] = _without_unused_columns(trainer, dataset)
            dataset = self._trimmed[id(dataset)]
        return DataLoader(dataset, self._batch_size, collate_fn=_Collate(collator))


def _without_unused_columns(trainer: Any, dataset: Any) -> Any:
    try:
        return trainer._remove_unused_columns(dataset, "gradgap")
    except ValueError as error:
        raise GradgapError(
            f"A data set has the columns {dataset.column_names}, and the model takes none of them. "
            "Tokenize it as you did the training data."
        ) from error


def _is_map_style(data: Any) -> bool:
    other = isinstance(data, IterableDataset | tuple | str | bytes | os.PathLike)
    indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    return indexed and not other and not hasattr(data, "ndim")
