"""A pandas DataFrame as a table."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from gradgap._check.readers.tables import cells, limits
from gradgap._check.readers.tables.table import Column, Table
from gradgap._errors import GradgapError


def from_frame(frame: pd.DataFrame, name: str = "the DataFrame") -> Table:
    """Convert a frame, with the named levels of its index. Rows count from 0, as in ``iloc``."""
    path = Path(name)
    limits.check_size(path, *frame.shape)
    levels = [level for level in frame.index.names if level is not None and level not in frame]
    if levels:
        frame = frame.reset_index(levels)
    found: list[Column] = []
    for label, series in frame.items():
        parts = label if isinstance(label, tuple) else (label,)
        found += _columns(" ".join(map(str, parts)), series)
    if not found or frame.empty:
        raise GradgapError(f"There are no rows of numbers or text in {name}. Pass one with data.")
    columns, notes = cells.named(path, found, None)
    return Table(path, columns, "DataFrame", "row", np.arange(len(frame)), notes=tuple(notes))


def _columns(name: str, series: pd.Series) -> Iterator[Column]:
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.start_time
    is_categorical = isinstance(series.dtype, pd.CategoricalDtype)
    try:
        if not is_categorical and not isinstance(series.dtype, pd.IntervalDtype):
            yield from cells.from_arrow(name, pa.table([pa.array(series)], [name])[0])
            return
    except (pa.ArrowException, OverflowError, UnicodeError, TypeError):
        pass  # Arrow has no type for mixed objects
    values = series.astype(object).where(series.notna(), None).tolist()
    stored = "categories" if is_categorical else cells.stored_as(set(map(type, values)))
    yield Column(name, pa.chunked_array([cells.spelt(values)]), stored)
