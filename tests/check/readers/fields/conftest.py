from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from gradgap._check.readers.fields import Fields
from gradgap._check.readers.tables.table import Column, Table


def is_text(cells):
    return pa.types.is_string(pa.array(cells).type)


def _table(columns, name="train.csv", separator=",", stored=()):
    """A table of lists or Arrow arrays, as a reader would give it."""
    made = tuple(
        Column(
            column,
            pa.chunked_array([cells]),
            "numbers" if column in stored or not is_text(cells) else None,
        )
        for column, cells in columns.items()
    )
    return Table(
        Path(name), made, "CSV", "line", np.arange(len(made[0].cells)) + 2, separator=separator
    )


@pytest.fixture(scope="session")
def table():
    return _table


@pytest.fixture(scope="session")
def fields():
    """The fields of one or two tables. A list is a table whose one column is x."""

    def build(*files, separator=",", **options):
        tables = [
            _table(file if isinstance(file, dict) else {"x": file}, name, separator)
            for file, name in zip(files, ("train.csv", "test.csv"), strict=False)
        ]
        return Fields(tables, **options)

    return build
