"""Preprocesses a data set as the trainers of TRL and sentence-transformers do with their own.

TRL's trainers tokenize text. Those of sentence-transformers mark each row with its data set's name.
"""

import copy
import inspect
import random
import sys
from collections.abc import Iterator, Mapping, Sized
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from gradgap import Clustered, GradgapError
from gradgap._errors import describe
from gradgap._isolation import package_of

_ROW_COLUMN = "gradgap_row"
_TOKEN_COLUMNS = ("input_ids", "chosen_ids", "completion_ids")


class Preprocessor:
    """Runs a trainer's own preprocessing. It changes neither the trainer nor the given data."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        packages = {package_of(base) for base in type(trainer).__mro__}
        self._marks_rows = "sentence_transformers" in packages
        self._tokenizes = (
            "trl" in packages
            and hasattr(trainer, "_prepare_dataset")
            and not getattr(trainer, "_skip_prepare_dataset", False)
            and not getattr(trainer, "_is_vision_dataset", False)
        )
        self._tokenized_by_id: dict[int, Any] = {}

    def apply(self, data: Any, name: str) -> Any:
        """Return the data in the same form. What needs no preprocessing comes back as it is."""
        if self._marks_rows:
            return self._with_dataset_names(data)
        if self._tokenizes:
            return self._tokenized(data, name)
        return data

    def _with_dataset_names(self, data: Any) -> Any:
        """Mark each row in a dict of data sets with its key, which chooses the row's loss."""
        if isinstance(data, Clustered):
            return Clustered(self._with_dataset_names(data.data), data.ids)
        if not isinstance(data, Mapping) or not data or not all(map(columns_of, data.values())):
            return data
        if any("dataset_name" in member[0] for member in data.values() if len(member) > 0):
            return data
        # The trainer sets a transform on each data set that it is given.
        copies = {key: copy.copy(member) for key, member in data.items()}
        return self._trainer.preprocess_dataset(sys.modules["datasets"].DatasetDict(copies))

    def _tokenized(self, data: Any, name: str) -> Any:
        if isinstance(data, Clustered):
            return self._tokenized_clusters(data, name)
        if isinstance(data, Mapping):
            if any(hasattr(value, "ndim") for value in data.values()):  # columns of tensors
                return data
            return {key: self._tokenized(item, f"{name}[{key!r}]") for key, item in data.items()}
        if not _is_table(data):
            return data
        # Once per data set, so that the probe still notices one that is passed twice.
        if id(data) not in self._tokenized_by_id:
            self._tokenized_by_id[id(data)] = self._tokenize(data, name, number_rows=False)
        return self._tokenized_by_id[id(data)]

    def _tokenized_clusters(self, data: Clustered, name: str) -> Clustered:
        """The trainer may shuffle and drop rows, and their ids must go with them."""
        is_dict = isinstance(data.data, Mapping)
        tables = data.data
        if not is_dict:
            tables = {name: data.data}
        if not all(map(_is_table, tables.values())):
            return data
        if not _has_one_per_row(data.ids, sum(map(len, tables.values()))):
            return data

        given_ids = list(data.ids)
        kept_ids = []
        tokenized = {}
        first_row = 0
        for key, table in tables.items():
            numbered = self._tokenize(table, name, number_rows=True)
            tokenized[key], kept_rows = _split_off_row_numbers(numbered)
            kept_ids += [given_ids[first_row + row] for row in kept_rows]
            first_row += len(table)
        if is_dict:
            return Clustered(tokenized, kept_ids)
        return Clustered(tokenized[name], kept_ids)

    def _tokenize(self, table: Any, name: str, *, number_rows: bool) -> Any:
        """Run TRL's ``_prepare_dataset``. Numbered rows get a column for it, and are not packed."""
        trainer = self._trainer
        columns = set(columns_of(table) or table[0])
        has_log_probabilities = any(column.endswith("_logps") for column in columns)
        if getattr(trainer, "precompute_ref_logps", False) and not has_log_probabilities:
            raise GradgapError(
                f"{name} lacks the reference model's log-probabilities, which this trainer works "
                "out beforehand. Put it in the trainer's eval_dataset, and pass it from "
                "trainer.eval_dataset."
            )

        # Each of TRL's trainers takes other arguments.
        accepted = inspect.signature(trainer._prepare_dataset).parameters
        formatting_func = getattr(trainer, "_formatting_func", None)
        if any(column.endswith(_TOKEN_COLUMNS) for column in columns):
            # Only SFTTrainer has work left on tokens: it adds labels, and cuts or packs long rows.
            is_sft = "packing" in accepted
            if not is_sft or _is_prepared(table, trainer):
                return table
            formatting_func = None
        may_pack = not number_rows and "seq_lengths" not in columns
        offered = {
            "processing_class": trainer.processing_class,
            "args": trainer.args,
            "packing": may_pack and _packs_eval_data(trainer.args),
            "formatting_func": formatting_func,
            "dataset_name": name,
        }
        arguments = {key: value for key, value in offered.items() if key in accepted}

        try:
            if isinstance(table, list):
                table = sys.modules["datasets"].Dataset.from_list(table)
            with _seeded(trainer.args.seed):
                if number_rows:
                    table = table.add_column(_ROW_COLUMN, list(range(len(table))))
                return trainer._prepare_dataset(table, **arguments)
        except Exception as error:
            raise GradgapError(
                f"{type(trainer).__name__} raised {describe(error)} as it prepared {name}, whose "
                f"columns are {sorted(columns)}. Pass data in the form of its train_dataset."
            ) from error


def columns_of(data: Any) -> list[str] | None:
    """Return the columns of a Hugging Face data set, or ``None`` for any other data."""
    # The package is optional and slow to import. Whoever has such a data set has imported it.
    dataset_class = getattr(sys.modules.get("datasets"), "Dataset", ())
    if isinstance(data, dataset_class):
        return list(data.column_names)
    return None


def _is_table(data: Any) -> bool:
    """Return whether this is a Hugging Face data set or a list of dicts, with at least one row."""
    if isinstance(data, list):
        return len(data) > 0 and isinstance(data[0], Mapping)
    return columns_of(data) is not None and len(data) > 0


def _has_one_per_row(ids: Any, rows: int) -> bool:
    if not isinstance(ids, Sized) or isinstance(ids, str | bytes | Mapping):
        return False
    return len(ids) == rows


def _split_off_row_numbers(table: Any) -> tuple[Any, list[int]]:
    """Return the table without its column of row numbers, and the number that each row had."""
    if _ROW_COLUMN not in (columns_of(table) or ()):
        return table, list(range(len(table)))
    return table.remove_columns(_ROW_COLUMN), [int(row) for row in table[_ROW_COLUMN]]


def _is_prepared(table: Any, trainer: Any) -> bool:
    """Return whether the trainer has prepared these tokens, or would take them only as they are."""
    if isinstance(table, list):
        return "labels" in table[0]
    prepared = [trainer.train_dataset, trainer.eval_dataset]
    if isinstance(trainer.eval_dataset, Mapping):
        prepared += trainer.eval_dataset.values()
    has_transform = table.format["type"] == "custom"
    return has_transform or any(table is other for other in prepared)


def _packs_eval_data(args: Any) -> bool:
    if getattr(args, "eval_packing", None) is not None:
        return bool(args.eval_packing)
    return bool(getattr(args, "packing", False))


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the global generators for a block, since a formatting function may draw from them."""
    python_state = random.getstate()
    numpy_state = np.random.get_state(legacy=False)
    try:
        with torch.random.fork_rng(devices=[]):
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
