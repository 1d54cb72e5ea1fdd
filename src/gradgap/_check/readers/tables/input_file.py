"""The file that a table came from, which is read again when its rows are written."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from gradgap._check.readers.tables import limits
from gradgap._errors import GradgapError, describe


@dataclass(frozen=True)
class InputFile:
    path: Path
    location: Path
    """Absolute, since the working folder may change before rows are written."""
    fingerprint: tuple[int, int]

    @classmethod
    def of(cls, path: Path) -> "InputFile":
        return cls(path, path.absolute(), _fingerprint(path))

    @contextmanager
    def creating(self, stem: Path, suffix: str) -> Iterator[tuple[Path, IO[bytes]]]:
        """A new file for some of our rows. It is removed unless it is completed."""
        self._check_unchanged()
        target = stem.with_name(stem.name + suffix)
        try:
            file = target.open("xb")
        except FileExistsError:
            raise GradgapError(f"{target} already exists. Move it, or change --out.") from None
        try:
            with file:
                yield target, file
            self._check_unchanged()
        except BaseException:
            target.unlink()
            raise

    def _check_unchanged(self) -> None:
        if _fingerprint(self.location) != self.fingerprint:
            raise GradgapError(f"{self.path} has changed since it was read. Run the command again.")


def _fingerprint(path: Path) -> tuple[int, int]:
    checksum = 0
    try:
        if (size := path.stat().st_size) > limits.MAX_BYTES:
            raise limits.exceeded(path, limits.MAX_BYTES, "bytes")
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                checksum = zlib.crc32(block, checksum)
    except OSError as error:
        raise GradgapError(f"{path} cannot be read ({describe(error)}).") from None
    return size, checksum
