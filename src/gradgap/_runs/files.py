"""Reading a file that may be gone, and preparing one that replaces another in one step."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def read_or_empty(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except FileNotFoundError:
        return b""


@contextmanager
def draft(file: Path, pieces: Iterable[bytes]) -> Iterator[Path]:
    """A complete new version of the file, on disk beside it. It is removed if it is not used."""
    beside = file.with_name(f"{file.name}.part")
    try:
        with beside.open("wb") as new:
            new.writelines(pieces)
            new.flush()
            os.fsync(new.fileno())
        yield beside
    finally:
        beside.unlink(missing_ok=True)
