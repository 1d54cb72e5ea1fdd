"""A column as its different values, spelt as text, so that every form of file is read alike."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]
Codes = NDArray[np.intp]

_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


@dataclass(frozen=True, eq=False)
class Cells:
    values: pa.LargeStringArray
    codes: Codes
    """For each row, its position in ``values``, or -1 where it is empty."""
    counts: Codes
    """For each value, its number of rows."""

    def rows(self, chosen: Mask) -> int:
        return int(self.counts[chosen].sum())

    def first(self, chosen: Mask) -> tuple[int, str]:
        """The first row that holds one of these values, and that value."""
        row = int(np.append(chosen, False)[self.codes].argmax())
        return row, self.values[int(self.codes[row])].as_py()

    def spellings(self, chosen: Mask) -> list[str]:
        return list(self.values.filter(chosen).to_pylist()) if chosen.any() else []

    def among(self, spellings: pa.Array) -> Mask:
        return mask(pc.is_in(self.values, value_set=spellings))


def mask(found: pa.Array) -> Mask:
    return np.asarray(found.to_numpy(zero_copy_only=False), dtype=bool)


def strings(values: list[str]) -> pa.LargeStringArray:
    return pa.array(values, pa.large_string())


def stores_numbers(cells: pa.ChunkedArray) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_duration)
    return any(is_kind(cells.type) for is_kind in kinds)


def distinct(column: pa.ChunkedArray) -> Cells:
    encoded = _hashable(column).combine_chunks().dictionary_encode()
    indices = encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices
    codes = indices.to_numpy().astype(np.intp)
    values = encoded.dictionary.cast(pa.large_string())
    if pa.types.is_timestamp(column.type) or pa.types.is_time(column.type):
        values = pc.replace_substring_regex(values, r"\.0+$| 00:00:00(\.0+)?$", "")
    return Cells(values, codes, np.bincount(codes + 1, minlength=len(values) + 1)[1:])


def joined(parts: list[Cells]) -> Cells:
    """The cells of several files end to end. A value then occurs once for each file that has it."""
    if len(parts) == 1:
        return parts[0]
    codes, before = [], 0
    for part in parts:
        codes.append(np.where(part.codes < 0, -1, part.codes + before))
        before += len(part.values)
    return Cells(
        pa.concat_arrays([part.values for part in parts]),
        np.concatenate(codes),
        np.concatenate([part.counts for part in parts]),
    )


def _hashable(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    if pa.types.is_floating(kind):
        column = column.cast(pa.float32()) if pa.types.is_float16(kind) else column
        # A stored NaN is how pandas and NumPy leave a cell empty.
        is_nan = pc.is_nan(column)
        return pc.if_else(is_nan, None, column) if pc.any(is_nan).as_py() else column
    if pa.types.is_timestamp(kind):
        return column.cast(pa.timestamp(kind.unit))  # in UTC, with no need for a list of zones
    if pa.types.is_duration(kind):
        ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False)
        return pc.divide(ticks, _PER_SECOND[kind.unit])
    return column if pa.types.is_integer(kind) else column.cast(pa.large_string())
