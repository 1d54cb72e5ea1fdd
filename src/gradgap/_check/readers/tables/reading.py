"""Telling a file's form by its content, and handing it to the reader of that form."""

import difflib
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gradgap._check.readers.tables import (
    delimited,
    encodings,
    excel,
    folders,
    foreign,
    json_objects,
    json_rows,
    parquet,
    scan_lines,
    text,
)
from gradgap._check.readers.tables.input_file import InputFile
from gradgap._check.readers.tables.table import ReadOptions, Table
from gradgap._errors import GradgapError
from gradgap._files import streams

_START = 1 << 16


def read(path: Path, options: ReadOptions = ReadOptions()) -> Table:  # noqa: B008 (it is frozen)
    """A file or a folder of images as a table."""
    if streams.is_folder(path):
        return folders.read(path, options)
    _check_is_file(path)
    with streams.open_bytes(path) as stream:
        start = stream.read(_START)
    is_parquet = start.startswith(b"PAR1") and foreign.is_binary(start[:40].decode("latin-1"))
    if is_parquet or start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        if text.is_gzipped(path):
            raise GradgapError(f"{path} is gzipped but is not text. Unpack it with gunzip.")
        if is_parquet:
            return _noting(parquet.read(InputFile.of(path), options), options)
        foreign.check_workbook(path)
        return _noting(excel.read(InputFile.of(path), options), options, "header", "sheet")
    foreign.check_signature(path, start)
    return _read_text(path, start, options)


def _read_text(path: Path, raw: bytes, options: ReadOptions) -> Table:
    codec = encodings.declared(raw, options.encoding)
    start = raw.decode(codec or "utf-8", errors="replace").removeprefix("\ufeff")
    foreign.check_text(path, start)
    is_free = options.separator is None
    is_json = json_objects.START.match(start) if is_free else None
    is_array = bool(is_json and is_json["array"])
    surveyed = text.survey(InputFile.of(path), codec, has_lines=not is_array)
    is_named_json = surveyed.suffix("").startswith((".jsonl", ".ndjson"))
    if is_json or (is_free and is_named_json and not start.lstrip()[:1].isalpha()):
        table = _noting(json_rows.read(surveyed, options, is_array=is_array), options, "encoding")
    elif is_free and scan_lines.START.match(start):
        table = _noting(scan_lines.read(surveyed, options), options, "encoding")
    else:
        table = _noting(
            delimited.read(surveyed, options), options, "header", "separator", "encoding"
        )
    if codec is None and surveyed.codec == "cp1252":
        return replace(table, notes=(*encodings.doubts(raw), *table.notes))
    return table


def _noting(table: Table, options: ReadOptions, *used: str) -> Table:
    """Flags for another form are no error, since they serve a file and its --held-out."""
    unused = [
        f"--{'no-' * (getattr(options, flag) is False)}{flag} does not apply to {table.path.name}."
        for flag in ("header", "separator", "encoding", "sheet")
        if flag not in used and getattr(options, flag) is not None
    ]
    return replace(table, notes=(*table.notes, *unused))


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
