"""A cache on disk for what is slow to make from a data set's files, such as decoded images."""

import hashlib
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path

import pooch
from filelock import FileLock

from gradgap._errors import GradgapError, describe

_MANIFEST = "sizes.json"
_VERSION = 1  # raise it when a reader writes something else for the same input files


def root() -> Path:
    """Return the cache folder, which may not exist yet."""
    return Path(os.environ.get("GRADGAP_CACHE") or pooch.os_cache("gradgap")).expanduser()


def entry(
    name: str,
    origin: Path,
    inputs: Iterable[Path],
    build: Callable[[Path], None],
    made_with: str = "",
) -> Path:
    """Return a folder that ``build`` has filled, now or in an earlier call.

    One entry is kept for each ``name`` and ``origin``. It is built again if ``made_with`` changes,
    if an input's name, size or modification time does, or if one of its own files changes size.

    Args:
        name: the start of the folder's name.
        origin: the data set's file or folder.
        inputs: the files that ``build`` reads.
        build: writes the entry's files into the empty folder that it is given.
        made_with: the version of any library that the contents depend on.
    """
    stem = f"{name}-{_digest([str(origin.resolve())])}"
    input_states = (_file_state(path, origin) for path in inputs)
    state = _digest(chain([f"{_VERSION} {made_with}"], input_states))
    folder = root() / f"{stem}-{state}"
    if _is_complete(folder):
        return folder
    try:
        root().mkdir(parents=True, exist_ok=True)
        with FileLock(root() / f"{stem}.lock"):
            if not _is_complete(folder):
                # Remove stale entries, and whatever a killed process left.
                for old in root().glob(f"{stem}-*"):
                    shutil.rmtree(old, ignore_errors=True)
                print(f"Reading {origin} into the cache, {root()}", file=sys.stderr)
                _build_then_rename(build, root() / f"{stem}-unfinished", folder)
    except OSError as error:
        raise GradgapError(
            f"The cache in {root()} cannot be written ({describe(error)}). "
            "Set GRADGAP_CACHE to a writable folder with enough space."
        ) from None
    return folder


def _build_then_rename(build: Callable[[Path], None], draft: Path, folder: Path) -> None:
    draft.mkdir()
    try:
        build(draft)
        for path in draft.iterdir():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        (draft / _MANIFEST).write_text(json.dumps(_sizes(draft)), encoding="utf-8")
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _sizes(folder: Path) -> dict[str, int]:
    return {
        path.name: path.stat().st_size
        for path in folder.iterdir()
        if path.name != _MANIFEST and not path.name.startswith(".")
    }


def _is_complete(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / _MANIFEST).read_bytes()) == _sizes(folder))
    except (OSError, ValueError):
        return False


def _file_state(path: Path, origin: Path) -> str:
    try:
        status = path.stat()
    except OSError as error:
        raise GradgapError(f"{path} cannot be read ({describe(error)}).") from None
    return f"{str(path).removeprefix(str(origin))} {status.st_size} {status.st_mtime_ns}"


def _digest(texts: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for text in texts:
        digest.update(os.fsencode(text) + b"\0")
    return digest.hexdigest()[:16]
