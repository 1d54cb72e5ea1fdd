"""Telling a file's form by its content, and handing it to the reader of that form."""

import difflib
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gradgap._check.readers.tables import (
    delimited,
    excel,
    folders,
    foreign,
    json_rows,
    parquet,
    scan_lines,
    text,
)
from gradgap._check.readers.tables.table import ReadOptions, Table
from gradgap._errors import GradgapError
from gradgap._files import streams

_START = 1 << 16


def read(path: Path, options: ReadOptions = ReadOptions()) -> Table:  # noqa: B008 (it is frozen)
    """Read a file, a folder of Parquet parts or a folder of images."""
    if is_image_folder(path):
        return folders.read(path, options)
    if streams.is_folder(path):
        return _noting(parquet.read(path, parquet.parts_in(path), options), options)
    _check_is_file(path)
    with streams.open_bytes(path) as stream:
        start = stream.read(_START)
    is_parquet = start.startswith(b"PAR1") and foreign.is_binary(start[:40].decode("latin-1"))
    if is_parquet or start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        with path.open("rb") as file:
            if file.read(2) != start[:2]:
                raise GradgapError(f"{path} is gzipped but is not text. Unpack it with gunzip.")
        if is_parquet:
            return _noting(parquet.read(path, [path], options), options)
        foreign.check_workbook(path)
        return _noting(excel.read(path, options), options, "header", "header_row", "sheet")
    foreign.check_signature(path, start)

    # The characters that show a form are ASCII, whatever the encoding.
    plain = start.replace(b"\0", b"").decode("ascii", "ignore")
    is_json = options.separator is None and json_rows.START.match(plain)
    is_array = bool(is_json and is_json["array"])
    content = text.read(path, options.encoding, is_json_array=is_array)
    foreign.check_text(path, content.content[:_START])
    if is_json or (path.suffix.lower() in (".jsonl", ".ndjson") and not plain[:1].isalpha()):
        return _noting(json_rows.read(content, options, is_array=is_array), options, "encoding")
    if options.separator is None and scan_lines.START.match(plain):
        return _noting(scan_lines.read(content, options), options, "encoding")
    table = delimited.read(content, options)
    return _noting(table, options, "header", "header_row", "separator", "encoding")


def is_image_folder(path: Path) -> bool:
    return streams.is_folder(path) and not parquet.parts_in(path)


def _noting(table: Table, options: ReadOptions, *used: str) -> Table:
    """Note the flags for another form. They are no error, since they also serve ``--held-out``."""
    notes = list(table.notes)
    for name in ("header", "header_row", "separator", "encoding", "sheet"):
        value = getattr(options, name)
        if name not in used and value is not None:
            flag = "no-header" if value is False else name.replace("_", "-")
            notes.append(f"--{flag} does not apply to {table.path.name}.")
    return replace(table, notes=tuple(notes))


def _check_is_file(path: Path) -> None:
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        near: list[str] = []
        with suppress(OSError, ValueError):
            near = difflib.get_close_matches(path.name, os.listdir(path.parent), 1)  # noqa: PTH208
        fix = f"Did you mean {path.with_name(near[0])}?" if near else "Check the path."
        raise GradgapError(f"{path} does not exist. {fix}") from None
    except OSError:
        return  # opening it says why
    if not path.is_file():
        raise GradgapError(f"{path} is a pipe or a device. Save the data to a file and pass that.")
