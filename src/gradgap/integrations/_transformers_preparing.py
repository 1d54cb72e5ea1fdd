"""Prepares a data set as a trainer that does so for its user prepares its own eval set.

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

_ROW = "gradgap_row"


class Preparer:
    """Changes neither the trainer nor the data that it is given."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        packages = {package_of(kind) for kind in type(trainer).__mro__}
        self._names_rows = "sentence_transformers" in packages
        skips = ("_skip_prepare_dataset", "_is_vision_dataset")
        self._tokenizes = (
            "trl" in packages
            and hasattr(trainer, "_prepare_dataset")
            and not any(getattr(trainer, skip, False) for skip in skips)
        )
        self._done: dict[int, Any] = {}

    def prepared(self, data: Any, name: str) -> Any:
        """The same form of data. What needs no preparing comes back as it is."""
        if self._names_rows:
            return self._named(data)
        return self._tokenized(data, name) if self._tokenizes else data

    def _named(self, data: Any) -> Any:
        if isinstance(data, Clustered):
            return Clustered(self._named(data.data), data.ids)
        if not isinstance(data, Mapping) or not data or not all(map(columns_of, data.values())):
            return data
        if any("dataset_name" in member[0] for member in data.values() if len(member)):
            return data
        # It sets a transform on each data set that it is given.
        copies = {key: copy.copy(member) for key, member in data.items()}
        return self._trainer.preprocess_dataset(sys.modules["datasets"].DatasetDict(copies))

    def _tokenized(self, data: Any, name: str) -> Any:
        if isinstance(data, Clustered):
            return self._clustered(data, name)
        if isinstance(data, Mapping):
            if any(hasattr(value, "ndim") for value in data.values()):
                return data
            return {key: self._tokenized(item, f"{name}[{key!r}]") for key, item in data.items()}
        if not _is_table(data):
            return data
        # Once per data set, so that the probe still notices one that is passed twice.
        if id(data) not in self._done:
            self._done[id(data)] = self._by_trainer(data, name, numbered=False)
        return self._done[id(data)]

    def _clustered(self, data: Clustered, name: str) -> Clustered:
        """The trainer may drop rows, and their ids must go with them."""
        several = isinstance(data.data, Mapping)
        members = data.data if several else {name: data.data}
        listed = isinstance(data.ids, Sized) and not isinstance(data.ids, str | bytes | Mapping)
        tables = all(map(_is_table, members.values()))
        if not (listed and tables) or sum(map(len, members.values())) != len(data.ids):
            return data
        given, start = list(data.ids), 0
        found, ids = {}, []
        for key, member in members.items():
            table = self._by_trainer(member, name, numbered=True)
            rows = range(len(table))
            if _ROW in (columns_of(table) or ()):
                rows, table = table[_ROW], table.remove_columns(_ROW)
            found[key] = table
            ids += [given[start + int(row)] for row in rows]
            start += len(member)
        return Clustered(found if several else found[name], ids)

    def _by_trainer(self, table: Any, name: str, *, numbered: bool) -> Any:
        """``numbered`` rows get a column with their number, and are not packed together."""
        trainer, args = self._trainer, self._trainer.args
        takes = inspect.signature(trainer._prepare_dataset).parameters
        columns = set(columns_of(table) or table[0])
        if getattr(trainer, "precompute_ref_logps", False) and not _ending(columns, "_logps"):
            raise GradgapError(
                f"{name} lacks the reference model's log-probabilities, which this trainer works "
                "out beforehand. Put it in the trainer's eval_dataset, and pass it from "
                "trainer.eval_dataset."
            )
        has_tokens = _ending(columns, "input_ids", "chosen_ids", "completion_ids")
        # Only SFTTrainer has work left on tokens: it adds labels, and cuts or packs long rows.
        if has_tokens and ("packing" not in takes or _is_ready(table, trainer)):
            return table
        packing = getattr(args, "eval_packing", None)
        if packing is None:
            packing = getattr(args, "packing", False)
        options = {
            "processing_class": trainer.processing_class,
            "args": args,
            "packing": packing and not numbered and "seq_lengths" not in columns,
            "formatting_func": None if has_tokens else getattr(trainer, "_formatting_func", None),
            "dataset_name": name,
        }
        try:
            if isinstance(table, list):
                table = sys.modules["datasets"].Dataset.from_list(table)
            with _seeded(args.seed):
                if numbered:
                    table = table.add_column(_ROW, list(range(len(table))))
                taken = {key: value for key, value in options.items() if key in takes}
                return trainer._prepare_dataset(table, **taken)
        except Exception as error:
            raise GradgapError(
                f"{type(trainer).__name__} raised {describe(error)} as it prepared {name}, whose "
                f"columns are {sorted(columns)}. Pass data in the form of its train_dataset."
            ) from error


def _is_table(data: Any) -> bool:
    """A Hugging Face data set, or a list with a dict per row."""
    if isinstance(data, list):
        return bool(data) and isinstance(data[0], Mapping)
    return columns_of(data) is not None and len(data) > 0


def _is_ready(tokens: Any, trainer: Any) -> bool:
    """Whether the trainer has prepared these tokens, or would take them only as they are."""
    if isinstance(tokens, list):
        return "labels" in tokens[0]
    own = trainer.eval_dataset
    known = [trainer.train_dataset, *(own.values() if isinstance(own, Mapping) else [own])]
    return any(tokens is table for table in known) or tokens.format["type"] == "custom"


def _ending(columns: set[str], *endings: str) -> bool:
    return any(column.endswith(endings) for column in columns)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """A formatting function may draw at random, and training must not notice."""
    python, numpy = random.getstate(), np.random.get_state(legacy=False)
    try:
        with torch.random.fork_rng(devices=[]):
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def columns_of(data: Any) -> list[str] | None:
    """The columns of a Hugging Face data set. Whoever has one has imported the package."""
    kind = getattr(sys.modules.get("datasets"), "Dataset", ())
    return list(data.column_names) if isinstance(data, kind) else None
