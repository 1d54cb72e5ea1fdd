"""Fetching a file into the cache, and checking it."""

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
    """The file at ``url``, from the cache if it is there. ``absent`` words a failure's cause."""
    path = cache.root() / "downloads" / data_set / url.rpartition("/")[2]
    present = False
    try:
        if (present := path.is_file()) and pooch.file_hash(path) == sha256:
            return path
        if os.environ.get("GRADGAP_OFFLINE", "").strip().lower() not in ("", "0", "false", "no"):
            cause = "GRADGAP_OFFLINE forbids downloading it."
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{path}.lock"):
                downloader = pooch.HTTPDownloader(_Progress(path.name), chunk_size=2**16)
                pooch.retrieve(url, sha256, path.name, path.parent, downloader=downloader)
            return path
    except (OSError, ValueError) as error:  # pooch reports a wrong checksum as a ValueError
        cause = f"Downloading {url} failed ({describe(error)})."
    if present:
        raise GradgapError(
            f"{path} is damaged: its checksum differs. {cause} "
            "Delete it, and download it again or pass --data-dir."
        )
    raise absent(cause)


class _Progress:
    """The progress bar that pooch drives: a line on stderr per tenth of a large file."""

    def __init__(self, name: str) -> None:
        self.total = 0
        self._name, self._done, self._shown = name, 0, 0

    def update(self, count: int) -> None:
        self._done += count
        tenths = min(10, 10 * self._done // self.total) if self.total >= 10**6 else 0
        if tenths > self._shown:
            self._shown = tenths
            print(f"{self._name}: {10 * tenths}% of {self.total / 1e6:.0f} MB", file=sys.stderr)

    def reset(self) -> None:
        self._done = 0

    def close(self) -> None:
        pass
