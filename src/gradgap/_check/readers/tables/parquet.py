"""Parquet."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gradgap._check.readers.tables import cells, limits, names
from gradgap._check.readers.tables.input_file import InputFile
from gradgap._check.readers.tables.table import Column, Indices, ReadOptions, Table
from gradgap._errors import GradgapError, describe
from gradgap._files import streams

_BATCH = 65_536


def read(input_file: InputFile, options: ReadOptions) -> Table:
    path = input_file.path
    found, notes = [], []
    with _opened(path) as file:
        _check_limits(path, file)
        stored = file.read()
        for name, column in zip(stored.column_names, stored.columns, strict=True):
            for leaf, values in _leaves(name, column):
                if (converted := _cells(values)) is not None:
                    found.append((leaf, converted))
                else:
                    notes.append(
                        f"The column {streams.excerpt(leaf)} holds bytes that are not text, so it "
                        "is not used. To use images, save them as files and give their paths."
                    )
    if not found or not stored.num_rows:
        raise GradgapError(f"{path} holds no rows of numbers or text. Export the data again.")
    settled, changes = names.settle(path, [name for name, _ in found], options.columns)
    return Table(
        path,
        tuple(Column(name, values) for name, (_, values) in zip(settled, found, strict=True)),
        "Parquet",
        lambda row: f"row {row + 1}",
        partial(_write, input_file),
        ".parquet",
        notes=(*notes, *changes),
    )


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with path.open("rb") as raw, pq.ParquetFile(raw) as file:
            yield file
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise streams.damaged(path, f"cannot be read as Parquet ({describe(error)})") from None


def _check_limits(path: Path, file: pq.ParquetFile) -> None:
    metadata = file.metadata
    limits.check_size(path, metadata.num_rows, metadata.num_columns)
    for field in file.schema_arrow:
        level, depth = [field.type], 0
        while level:
            limits.check_nesting(path, depth := depth + 1)
            level = [kind.field(i).type for kind in level for i in range(kind.num_fields)]
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    widths = [max(file.schema.column(i).length, 0) for i in range(metadata.num_columns)]
    size = max(sum(group.total_byte_size for group in groups), metadata.num_rows * sum(widths))
    _check_bytes(path, size)
    for index in range(len(groups)):
        # Damaged metadata raises an error here, but aborts the process in group.column().
        next(file.iter_batches(1, [index], use_threads=False), None)
    chunks = [[group.column(i) for i in range(group.num_columns)] for group in groups]
    if sum(chunk.num_values for group in chunks for chunk in group) > limits.MAX_CELLS:
        raise limits.exceeded(path, limits.MAX_CELLS, "cells and items of lists")
    for index, group in enumerate(chunks):
        # A long text that every row repeats is stored once, so the metadata does not show it.
        coded = [
            chunk.path_in_schema
            for chunk in group
            if chunk.physical_type == "BYTE_ARRAY"
            and chunk.has_dictionary_page
            and chunk.num_values * chunk.total_uncompressed_size > limits.MAX_BYTES // len(chunks)
            and not any(encoding.startswith("DELTA") for encoding in chunk.encodings)
        ]
        if coded:
            with (
                path.open("rb") as raw,
                pq.ParquetFile(raw, metadata=metadata, read_dictionary=coded) as compact,
            ):
                columns = compact.read_row_group(index, coded).columns
            size += sum(_decoded_size(chunk) for column in columns for chunk in column.chunks)
            _check_bytes(path, size)


def _check_bytes(path: Path, size: int) -> None:
    if size > limits.MAX_BYTES:
        raise limits.exceeded(path, limits.MAX_BYTES, "bytes once decompressed")


def _decoded_size(array: pa.Array) -> int:
    if pa.types.is_dictionary(array.type):
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    if pa.types.is_struct(array.type):
        return sum(map(_decoded_size, array.flatten()))
    return _decoded_size(array.values) if pa.types.is_nested(array.type) else 0


def _leaves(name: str, column: pa.ChunkedArray) -> Iterator[tuple[str, pa.ChunkedArray]]:
    if isinstance(column.type, pa.BaseExtensionType):
        if column.type.extension_name == "arrow.uuid":
            column = pa.chunked_array([cells.spelt(column.to_pylist())])
        else:
            column = pa.chunked_array([c.storage for c in column.chunks], column.type.storage_type)
    if pa.types.is_struct(column.type):
        for field, child in zip(column.type, column.flatten(), strict=True):
            yield from _leaves(f"{name}.{field.name}", child)
    else:
        yield name, column


def _cells(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """``None`` for bytes that are not text."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_decimal(column.type):  # through text, which gives the nearest float
        column = column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_float16(column.type):
        column = column.cast(pa.float32())
    kind = column.type
    if pa.types.is_floating(kind):
        return pc.if_else(pc.is_nan(column), pa.scalar(None, kind), column)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_temporal(kind):
        return column
    parts = (c.slice(at, _BATCH) for c in column.chunks for at in range(0, len(c), _BATCH))
    try:
        return pa.chunked_array([cells.clean(_text(part)) for part in parts], pa.string())
    except pa.ArrowInvalid:
        return None


def _text(array: pa.Array) -> pa.Array:
    if not pa.types.is_nested(array.type):
        text = array.cast(pa.string())
        text.validate(full=True)
        return text
    item = getattr(array.type, "value_type", pa.null())
    is_text = pa.types.is_string(item) or pa.types.is_large_string(item)
    if is_text and not array.flatten().null_count:
        return pc.binary_join(array.cast(pa.list_(pa.string())), " ")
    return cells.spelt(map(_nested_text, array.to_pylist()))


def _nested_text(value: list[object] | None) -> str | None:
    if value is None or all(isinstance(token, str) for token in value):
        return " ".join(map(str, value or ()))
    return json.dumps(value, ensure_ascii=False, default=str)


def _write(input_file: InputFile, rows: Indices, stem: Path) -> Path:
    with input_file.creating(stem, ".parquet") as (target, out):
        with _opened(input_file.location) as file:
            stored = file.read()
        try:
            chosen = stored.take(pa.array(rows, pa.int64()))
        except pa.ArrowNotImplementedError:  # Arrow cannot take from string views
            slices = [stored.slice(row, 1) for row in rows]
            chosen = pa.concat_tables([stored.slice(0, 0), *slices]).combine_chunks()
        pq.write_table(chosen, out)
    return target
