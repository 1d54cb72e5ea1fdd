"""Keeps what a writer is about to overwrite, in files that gradgap never reads as a run."""

import json
from collections.abc import Container
from pathlib import Path
from typing import Any

from gradgap._errors import DAMAGE
from gradgap._runs.files import draft, read_or_empty
from gradgap._runs.format import SUPERSEDED_FILE, decode_record, encode_record

HEADERS_FILE = "superseded-headers.jsonl"


def lines_not_among(log: Path, known: Container[bytes]) -> list[bytes]:
    """The log's lines that hold anything but a known probe, however that is spelt."""
    data = log.read_bytes()
    text = data.decode(json.detect_encoding(data), errors="replace")
    *lines, last = (line.strip().encode() + b"\n" for line in text.split("\n"))
    if _as_written_today(last) is not None:  # else it was cut off by a kill
        lines.append(last)
    unknown = (line for line in lines if line.strip() and line not in known)
    return [line for line in unknown if _as_written_today(line) not in known]


def set_aside(folder: Path, lines: list[bytes], header: bytes) -> None:
    """Keep these lines of the log, and the header, if any, with the place of its lines."""
    last = _extend(folder / SUPERSEDED_FILE, b"".join(lines)) if lines else 0
    if header:
        place = [last - len(lines) + 1, last] if lines else None
        entry = {"header": _as_json(header), "lines": place}
        _extend(folder / HEADERS_FILE, json.dumps(entry).encode() + b"\n")


def _extend(file: Path, lines: bytes) -> int:
    """Add lines in one step, and return how many the file then has."""
    contents = read_or_empty(file)
    # They are there already if an earlier attempt was killed, or met a full disk, after this step.
    if not contents.endswith(lines):
        contents += lines
        with draft(file, [contents]) as new:
            new.replace(file)
    return contents.count(b"\n")


def _as_written_today(line: bytes) -> bytes | None:
    try:
        return encode_record(decode_record(json.loads(line)))
    except DAMAGE:
        return None


def _as_json(header: bytes) -> Any:
    """A damaged header is kept as text."""
    try:
        return json.loads(header)
    except DAMAGE:
        return header.decode(errors="replace")
