"""Downloads a data set's file into the cache, and checks its checksum."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import pooch
from filelock import FileLock

from gradgap._errors import GradgapError, describe
from gradgap._paper.data import cache
from gradgap._paper.data.locate import MissingData


def fetch(url: str, sha256: str, data_set: str, absent: Callable[[str], MissingData]) -> Path:
    """Return the cache's copy of the file at ``url``, and download it first if there is none.

    If the download fails, ``absent`` makes the error from a sentence that gives the cause.
    """
    path = cache.root() / "downloads" / data_set / url.rpartition("/")[2]
    has_copy = False
    try:
        has_copy = path.is_file()
        if has_copy and pooch.file_hash(path) == sha256:
            return path
        if not _is_offline():
            _download(url, sha256, path)
            return path
        cause = "GRADGAP_OFFLINE forbids downloading it."
    except (OSError, ValueError) as error:  # pooch reports a wrong checksum as a ValueError
        cause = f"Downloading {url} failed ({describe(error)})."
    if has_copy:
        raise GradgapError(
            f"{path} is damaged: its checksum differs. {cause} "
            "Delete it, and download it again or pass --data-dir."
        )
    raise absent(cause)


def _is_offline() -> bool:
    return os.environ.get("GRADGAP_OFFLINE", "").strip().lower() not in ("", "0", "false", "no")


def _download(url: str, sha256: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        downloader = pooch.HTTPDownloader(_DownloadProgress(path.name), chunk_size=2**16)
        pooch.retrieve(url, sha256, path.name, path.parent, downloader=downloader)


class _DownloadProgress:
    """A progress bar for pooch that prints a line on stderr for each tenth of a large file."""

    def __init__(self, name: str) -> None:
        self.total = 0  # pooch sets it to the file's size
        self._name = name
        self._done = 0
        self._tenths_shown = 0

    def update(self, count: int) -> None:
        self._done += count
        if self.total < 10**6:
            return
        tenths = min(10, 10 * self._done // self.total)
        if tenths > self._tenths_shown:
            self._tenths_shown = tenths
            print(f"{self._name}: {10 * tenths}% of {self.total / 1e6:.0f} MB", file=sys.stderr)

    def reset(self) -> None:
        self._done = 0

    def close(self) -> None:
        pass
