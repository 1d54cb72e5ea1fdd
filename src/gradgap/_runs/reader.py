"""Reads a run's folder, finished or not."""

import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from gradgap._errors import DAMAGE, GradgapError, describe
from gradgap._results import Measurement
from gradgap._runs.format import HEADER_FILE, LOG_FILE, NAME, VERSION, decode_record
from gradgap._runs.record import Record
from gradgap._runs.run import Run

_LONGEST = 2**23
"""The most bytes in run.json, or in one line of the log."""


def load(path: str | os.PathLike[str]) -> Run:
    """Open the run that a Monitor wrote, or is still writing, to the folder ``path``."""
    if not isinstance(path, str | os.PathLike):
        raise GradgapError(f"path is {path!r}. Pass the folder that a Monitor was given as out.")
    folder = Path(os.path.expanduser(path))  # noqa: PTH111 (never raises)
    if folder.name in (HEADER_FILE, LOG_FILE) and os.path.isfile(folder):  # noqa: PTH113 (as above)
        folder = folder.parent
    return Run(*read(folder), folder.absolute())


def read(folder: Path) -> tuple[dict[str, Any], list[Record]]:
    try:
        if not (folder / HEADER_FILE).is_file():
            raise _no_run(folder)
        return _header(folder / HEADER_FILE), list(_records(folder / LOG_FILE))
    except OSError as error:
        raise GradgapError(
            f"Cannot read {error.filename or folder}: {error.strerror}. "
            f"A run needs both {HEADER_FILE} and {LOG_FILE}, and the right to read them."
        ) from error


def _no_run(folder: Path) -> GradgapError:
    fix = "Pass the folder that a Monitor was given as out."
    if not folder.is_dir():
        cause = "it is a file, not a folder" if folder.exists() else "it does not exist"
        return GradgapError(f"{folder} is not a gradgap run: {cause}. {fix}")
    if (folder / LOG_FILE).exists():
        fix = f"Restore that file. If {LOG_FILE} is empty, the run never began: delete it."
    elif inside := sorted(str(found.parent) for found in folder.glob(f"*/{HEADER_FILE}")):
        more = f" and {len(inside) - 3} more" if len(inside) > 3 else ""
        fix = f"Pass one of the runs inside it: {', '.join(inside[:3])}{more}."
    return GradgapError(f"{folder} is not a gradgap run: it has no {HEADER_FILE}. {fix}")


def _header(file: Path) -> dict[str, Any]:
    def refusal(cause: str) -> GradgapError:
        return GradgapError(
            f"{file} is not the header of a gradgap run: {cause}. "
            "Pass the folder that a Monitor was given as out, or restore the file from a copy."
        )

    if file.stat().st_size > _LONGEST:
        raise refusal("it is over 8 MiB")
    try:
        header = json.loads(file.read_bytes())
        json.dumps(header, allow_nan=False)  # its settings go into our own strict JSON
    except DAMAGE as error:
        raise refusal(f"it is not strict JSON ({describe(error)})") from None
    if not isinstance(header, dict) or header.get("format") != NAME:
        raise refusal(f'its "format" is not "{NAME}"')
    version = header.get("format_version")
    if type(version) is not int or version < 1:
        raise refusal('its "format_version" is not a whole number from 1 up')
    if version > VERSION:
        raise GradgapError(
            f"{file.parent} is stored in format version {version}, which is newer than this "
            f"gradgap reads (up to version {VERSION}). Upgrade gradgap to open it."
        )
    for section in ("settings", "versions"):
        if not isinstance(header.get(section), dict):
            raise refusal(f'it has no "{section}"')
    return header


def _records(file: Path) -> Iterator[Record]:
    last: Measurement | None = None
    for number, line in enumerate(_lines(file), start=1):
        if len(line) > _LONGEST:
            raise _damaged(file, number, "it is over 8 MiB")
        if line.isspace():
            continue
        try:
            record = decode_record(json.loads(line))
        except DAMAGE as error:
            if line.endswith("\n"):
                raise _damaged(file, number, describe(error)) from None
            return  # being written, or cut off by a kill
        now = record.measurement
        if last is not None and (now.step <= last.step or now.rows != last.rows):
            raise _damaged(file, number, "it repeats a step, or belongs to another run")
        last = now
        yield record


def _lines(file: Path) -> Iterator[str]:
    """We write ASCII, but an editor or a shell may have saved the file again in its own way."""
    with file.open("rb") as log:
        encoding = json.detect_encoding(log.read(4))
    with file.open(encoding=encoding, errors="replace") as log:
        for line in iter(partial(log.readline, _LONGEST + 1), ""):
            yield line
            if not line.endswith("\n"):
                return  # what a writer adds from now on is the rest of this line


def _damaged(file: Path, number: int, cause: str) -> GradgapError:
    return GradgapError(
        f"Line {number} of {file} is not a probe's record ({cause}). Restore the file from a "
        "copy, or delete that line to open the run without it."
    )
