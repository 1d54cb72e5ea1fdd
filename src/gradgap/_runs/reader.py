"""Reads a run's folder, whether the run has finished or not.

This module imports pydantic, so the modules that a Monitor needs import it only when they read.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import JsonValue
from typing_extensions import TypedDict

from gradgap._errors import DAMAGE, GradgapError
from gradgap._runs.format import HEADER_FILE, LOG_FILE, NAME, VERSION, Record, decode_record
from gradgap._schema import Damaged, parse_json, read_object, reading, validate

# The most that the header, or one line of the log, may take.
_MOST_MIB = 8
_MOST_BYTES = _MOST_MIB * 2**20

_PASS_THE_FOLDER = "Pass the folder that a Monitor was given as out"


class _HeaderFields(TypedDict):
    settings: dict[str, JsonValue]
    versions: dict[str, JsonValue]


def read(folder: Path) -> tuple[dict[str, Any], list[Record]]:
    """Return the header and the probes of the run in ``folder``."""
    try:
        return _read_header(folder), _read_log(folder / LOG_FILE)
    except OSError as error:
        raise GradgapError(
            f"Cannot read {error.filename or folder}: {error.strerror}. "
            f"A run needs both {HEADER_FILE} and {LOG_FILE}, and the right to read them."
        ) from error


def _read_header(folder: Path) -> dict[str, Any]:
    file = folder / HEADER_FILE
    if not file.is_file():
        raise _not_a_run(folder)
    fix = f"{_PASS_THE_FOLDER}, or restore the file from a copy."
    with reading(file, "is not the header of a gradgap run", fix=fix):
        header = read_object(file, NAME, VERSION, most_mib=_MOST_MIB)
        validate(_HeaderFields, header)
    return header  # with every field, since it may be written again


def _not_a_run(folder: Path) -> GradgapError:
    cause = f"it has no {HEADER_FILE}"
    fix = f"{_PASS_THE_FOLDER}."
    if not folder.exists():
        cause = "it does not exist"
    elif not folder.is_dir():
        cause = "it is a file, not a folder"
    elif (folder / LOG_FILE).exists():
        fix = f"Restore that file. If {LOG_FILE} is empty, the run never began: delete it."
    elif inside := sorted(str(file.parent) for file in folder.glob(f"*/{HEADER_FILE}")):
        listed = ", ".join(inside[:3])
        if len(inside) > 3:
            listed += f" and {len(inside) - 3} more"
        fix = f"Pass one of the runs inside it: {listed}."
    return GradgapError(f"{folder} is not a gradgap run: {cause}. {fix}")


def _read_log(file: Path) -> list[Record]:
    fix = "Restore the file from a copy, or delete that line to open the run without it."
    records: list[Record] = []
    for number, line in enumerate(_lines(file), start=1):
        with reading(f"Line {number} of {file}", "is not a probe's record", fix=fix):
            record = _decode_line(line)
            if record is None:
                continue
            if records:
                _require_in_order(records[-1], record)
            records.append(record)
    return records


def _decode_line(line: str) -> Record | None:
    """``None`` for a blank line, and for one that is being written or was cut off by a kill."""
    if len(line) > _MOST_BYTES:
        raise Damaged(f"it is over {_MOST_MIB} MiB")
    if line.isspace():
        return None
    try:
        return decode_record(parse_json(line))
    except DAMAGE:
        if line.endswith("\n"):
            raise
        return None


def _require_in_order(earlier: Record, later: Record) -> None:
    before, after = earlier.measurement, later.measurement
    if after.step <= before.step or after.rows != before.rows:
        raise Damaged("it repeats a step, or belongs to another run")


def _lines(file: Path) -> Iterator[str]:
    # We write ASCII, but an editor or a shell may have saved the file again in another encoding.
    with file.open("rb") as log:
        encoding = json.detect_encoding(log.read(4))
    with file.open(encoding=encoding, errors="replace") as log:
        while line := log.readline(_MOST_BYTES + 1):
            yield line
            if not line.endswith("\n"):
                return  # whatever a writer adds from now on is the rest of this line
