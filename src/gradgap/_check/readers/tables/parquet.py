"""A Parquet file, or a folder of Parquet parts."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gradgap._check.readers.tables import cells, limits
from gradgap._check.readers.tables.table import Indices, ReadOptions, Table
from gradgap._errors import GradgapError, counted, describe
from gradgap._files import images, streams


def parts_in(folder: Path) -> list[Path]:
    """List the Parquet files below a folder. A folder that holds images has none."""
    parts = []
    for parent, folders, names in os.walk(folder):
        # Spark and Hive keep their own records under such names.
        folders[:] = [name for name in folders if not name.startswith((".", "_"))]
        paths = [Path(parent, name) for name in names if not name.startswith((".", "_"))]
        if any(path.suffix.lower() in images.SUFFIXES for path in paths):
            return []
        parts += [path for path in paths if path.suffix.lower() in (".parquet", ".parq", ".pq")]
    return sorted(parts)


def read(path: Path, parts: Sequence[Path], options: ReadOptions) -> Table:
    """Read ``parts``, which are the file ``path`` or lie below the folder ``path``."""
    try:
        _check_limits(path, parts)
        stored = _read_parts(path, parts)
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise streams.damaged(path, f"cannot be read as Parquet ({describe(error)})") from None
    found, notes = [], []
    for name, column in zip(stored.column_names, stored.columns, strict=True):
        leaves = list(cells.from_arrow(name, column))
        found += leaves
        if len(leaves) < max(column.type.num_fields, 1):
            notes.append(
                f"The column {streams.excerpt(name)} holds bytes that are not text, which are not "
                "used. To use images, save them as files and give their paths."
            )
    if not found or not stored.num_rows:
        raise GradgapError(f"{path} holds no rows of numbers or text. Export the data again.")
    columns, renamed = cells.named(path, found, options.columns)
    return Table(
        path=path,
        columns=columns,
        form="Parquet" if path in parts else f"Parquet: {counted(len(parts), 'part')}",
        unit="row",
        numbers=np.arange(1, stored.num_rows + 1),
        write=partial(_write, stored),
        suffix=".parquet",
        notes=(*notes, *renamed),
    )


def _read_parts(path: Path, parts: Sequence[Path]) -> pa.Table:
    if path in parts:
        with pq.ParquetFile(path) as file:
            return file.read()
    from pyarrow.dataset import dataset  # slow to import

    # Folders such as year=2022 become columns. Left alone, Arrow reads only the first part's.
    files = list(map(str, parts))
    opened = partial(dataset, files, partitioning="hive", partition_base_dir=str(path))
    schemas = [opened().schema, *map(pq.read_schema, files)]
    return opened(schema=pa.unify_schemas(schemas, promote_options="permissive")).to_table()


def _check_limits(path: Path, parts: Sequence[Path]) -> None:
    rows = values = size = 0
    for part in parts:
        with pq.ParquetFile(part) as file:
            metadata = file.metadata
            rows += metadata.num_rows
            limits.check_size(path, rows, metadata.num_columns)
            leaves = [file.schema.column(index) for index in range(metadata.num_columns)]
            for leaf in leaves:
                limits.check_nesting(path, leaf.max_definition_level - leaf.max_repetition_level)
                size += metadata.num_rows * max(leaf.length, 0)
            for index in range(metadata.num_row_groups):
                group = metadata.row_group(index)
                size += group.total_byte_size
                limits.check_bytes(path, size)
                # Damaged metadata raises an error here, but aborts the process in group.column().
                next(file.iter_batches(1, [index], use_threads=False), None)
                chunks = [group.column(position) for position in range(group.num_columns)]
                values += sum(chunk.num_values for chunk in chunks)
                if values > limits.MAX_CELLS:
                    raise limits.exceeded(path, limits.MAX_CELLS, "cells and items of lists")
                size += sum(_repeated_bytes(part, metadata, index, chunk) for chunk in chunks)
                limits.check_bytes(path, size)


def _repeated_bytes(
    part: Path, metadata: pq.FileMetaData, group: int, chunk: pq.ColumnChunkMetaData
) -> int:
    """Measure a text that many rows repeat. It is stored once, so the metadata does not show it."""
    most = chunk.num_values * chunk.total_uncompressed_size * metadata.num_row_groups
    is_coded = chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page
    if not is_coded or most * metadata.num_columns < limits.MAX_BYTES:
        return 0
    if any(encoding.startswith("DELTA") for encoding in chunk.encodings):
        return 0  # Arrow cannot read those as a dictionary
    names = [chunk.path_in_schema]
    with pq.ParquetFile(part, metadata=metadata, read_dictionary=names) as file:
        columns = file.read_row_group(group, names).columns
    return sum(_decoded_size(array) for column in columns for array in column.chunks)


def _decoded_size(array: pa.Array) -> int:
    if pa.types.is_dictionary(array.type):
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    if pa.types.is_struct(array.type):
        return sum(map(_decoded_size, array.flatten()))
    return _decoded_size(array.values) if pa.types.is_nested(array.type) else 0


def _write(stored: pa.Table, rows: Indices, path: Path) -> None:
    try:
        chosen = stored.take(pa.array(rows, pa.int64()))
    except pa.ArrowNotImplementedError:  # Arrow cannot take from string views
        chosen = pa.concat_tables(stored.slice(row, 1) for row in rows).combine_chunks()
    pq.write_table(chosen, path)
