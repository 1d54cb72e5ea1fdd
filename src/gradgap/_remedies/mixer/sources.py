"""Reads a Mixer's sources, both as rows to take gradients on and as one dataset for a loader."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Dataset, Subset

from gradgap._datasets import Batches, Clustered, Columns, Part, Rows, as_rows, names_data_sets
from gradgap._errors import GradgapError
from gradgap._trees import is_array, map_leaves


def read_sources(train: Any) -> Rows:
    """Check the dict of sources, and return it as one data set with a part for each source.

    They are not read one by one, since a source may have fewer rows than a data set must.
    """
    if not isinstance(train, Mapping) or len(train) < 2:
        raise GradgapError(
            "train is not a dict of two or more sources, so there is nothing to mix. "
            'Pass train={"clean": first_set, "scraped": second_set}.'
        )
    for name, source in train.items():
        _require_source(source, f"train[{name!r}]")
    rows = as_rows(train, "train", 0)
    for name, part in zip(train, rows.parts, strict=True):
        if not len(part):
            raise GradgapError(f"train[{name!r}] is empty. Leave that source out.")
    return rows


def concatenate(sources: Rows) -> ConcatDataset[Any]:
    """Return the sources end to end, as a map-style dataset for the user's loader."""
    return ConcatDataset([_as_dataset(part) for part in sources.parts])


def _require_source(source: Any, name: str) -> None:
    while isinstance(source, Clustered):
        source = source.data
    if isinstance(source, Batches):
        raise GradgapError(
            f"{name} holds ready-made batches, but a Mixer draws single rows. "
            "Pass a map-style dataset, a list of examples, or a tuple of tensors."
        )
    if is_array(source):
        raise GradgapError(
            f"{name} is a column, not a source. Pass a data set per name, such as (inputs, labels)."
        )
    if names_data_sets(source):
        raise GradgapError(
            f"{name} is a dict that holds no column. Give each data set a name of its own in train."
        )


def _as_dataset(part: Part) -> Any:
    if isinstance(part, Columns):
        return _ColumnsDataset(part)
    if np.array_equal(part.indices, np.arange(len(part.dataset))):
        return part.dataset
    return Subset(part.dataset, part.indices.tolist())


class _ColumnsDataset(Dataset[Any]):
    """A map-style dataset whose examples are the rows of some tensors, arrays or lists."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns

    def __len__(self) -> int:
        return len(self._columns)

    def __getitem__(self, row: int) -> Any:
        return map_leaves(lambda column: column[row], self._columns.tree)
