import gzip
from itertools import count

import numpy as np
import pytest

from gradgap._check.readers.tables import ReadOptions, read
from gradgap._errors import GradgapError


@pytest.fixture
def saved(tmp_path):
    """Save text or bytes in a new folder. A name that ends in .gz is gzipped."""
    numbers = count()

    def save(content, name="data.csv"):
        path = tmp_path / str(next(numbers)) / name
        path.parent.mkdir()
        raw = content.encode() if isinstance(content, str) else content
        path.write_bytes(gzip.compress(raw, 1) if name.lower().endswith(".gz") else raw)
        return path

    return save


@pytest.fixture
def table(saved):
    return lambda content, name="data.csv", **options: read(
        saved(content, name), ReadOptions(**options)
    )


@pytest.fixture
def rejection(table):
    def message(*arguments, **options):
        with pytest.raises(GradgapError) as caught:
            table(*arguments, **options)
        return str(caught.value)

    return message


@pytest.fixture(scope="session")
def cells():
    return lambda table: {column.name: column.cells.to_pylist() for column in table.columns}


@pytest.fixture
def written(tmp_path):
    """Write some rows of a table, and return the path."""

    def write(table, rows):
        path = tmp_path / f"part{len(rows)}{table.suffix}"
        table.write(np.array(rows, np.intp), path)
        return path

    return write
