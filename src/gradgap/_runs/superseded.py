"""Sets aside whatever a writer is about to overwrite, in files that are never read as a run."""

import json
from collections.abc import Container
from pathlib import Path
from typing import Any

from gradgap._errors import DAMAGE
from gradgap._runs.files import draft, read_or_empty
from gradgap._runs.format import decode_record, encode_record

SUPERSEDED_LOG_FILE = "superseded.jsonl"
SUPERSEDED_HEADERS_FILE = "superseded-headers.jsonl"


def unknown_lines(log: Path, known: Container[bytes]) -> list[bytes]:
    """Return the log's lines that hold anything but a known probe.

    ``known`` holds lines as ``encode_record`` writes them. A line that holds the same probe in
    another encoding or format version counts as known.
    """
    data = log.read_bytes()
    text = data.decode(json.detect_encoding(data), errors="replace")
    lines = [line.strip().encode() + b"\n" for line in text.split("\n")]
    last = lines.pop()
    if last.strip() and _encoded_again(last) is not None:  # else it was cut off by a kill
        lines.append(last)
    different = [line for line in lines if line.strip() and line not in known]
    return [line for line in different if _encoded_again(line) not in known]


def set_aside(folder: Path, lines: list[bytes], header: bytes) -> None:
    """Keep these lines of the log, and this header with the numbers of its lines.

    Either may be empty.
    """
    line_numbers = None
    if lines:
        last = _extend(folder / SUPERSEDED_LOG_FILE, b"".join(lines))
        line_numbers = [last - len(lines) + 1, last]
    if header:
        entry = {"header": _parsed_or_text(header), "lines": line_numbers}
        _extend(folder / SUPERSEDED_HEADERS_FILE, json.dumps(entry).encode() + b"\n")


def _extend(file: Path, lines: bytes) -> int:
    """Add lines in one atomic step, and return how many the file then has."""
    contents = read_or_empty(file)
    # They are there already if an earlier attempt got this far before a kill or a full disk.
    if not contents.endswith(lines):
        contents += lines
        with draft(file, [contents]) as new:
            new.replace(file)
    return contents.count(b"\n")


def _encoded_again(line: bytes) -> bytes | None:
    try:
        return encode_record(decode_record(json.loads(line)))
    except DAMAGE:
        return None


def _parsed_or_text(header: bytes) -> Any:
    try:
        return json.loads(header)
    except DAMAGE:
        return header.decode(errors="replace")
