"""Finds a data set's files below the folder that the user names."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path

from gradgap._errors import GradgapError, describe
from gradgap._files.streams import is_folder

_SEARCH_DEPTH = 2


class MissingData(GradgapError):
    """The data set is absent and cannot be fetched. Damaged data never raises this."""


def missing(name: str, data_dir: Path | None, advice: str, cause: str = "") -> MissingData:
    """Make the error for an absent data set.

    ``advice`` says where to get it and how it is laid out, and ``cause`` why it was not downloaded.
    """
    if data_dir is None:
        sentences = [f"{name} was not found: no --data-dir was given."]
    else:
        sentences = [f"{name} is not in {data_dir}."]
    if cause:
        sentences.append(cause)
    return MissingData(" ".join([*sentences, advice]))


def entries(folder: Path) -> list[Path]:
    """List a folder in order of name, without the files that file managers and archivers add."""
    try:
        names = sorted(path.name for path in folder.iterdir())
    except OSError as error:
        raise GradgapError(f"The folder {folder} cannot be read ({describe(error)}).") from None
    return [folder / name for name in names if not _is_hidden(name)]


def check_data_dir(data_dir: Path) -> None:
    """Refuse a ``--data-dir`` that is not a folder which can be read."""
    folder = Path(data_dir).expanduser()
    if not is_folder(folder):
        problem = "is not a folder" if os.path.lexists(folder) else "does not exist"
        raise GradgapError(f"--data-dir {data_dir} {problem}. Name the folder that holds the data.")
    if not _is_readable(folder):
        raise GradgapError(f"--data-dir {data_dir} cannot be read. Check its permissions.")


def folders(data_dir: Path | None) -> Iterator[Path]:
    """Yield ``data_dir`` and the folders down to two levels below it, nearest first."""
    if data_dir is None:
        return
    check_data_dir(data_dir)
    level = [Path(data_dir).expanduser()]
    yield from level
    for _ in range(_SEARCH_DEPTH):
        level = [child for folder in level for child in _subfolders(folder)]
        yield from level


def find(folder: Path, name: str) -> Path | None:
    """Find the file or folder ``name`` in ``folder``, also as .gz or with a capital extension."""
    stem, extension = os.path.splitext(name)  # noqa: PTH122 (the name may hold folders)
    for spelling, suffix in product((name, stem + extension.upper()), ("", ".gz", ".GZ")):
        path = folder / (spelling + suffix)
        if os.path.lexists(path / path.name):  # archivers often unpack x.zip to x/x
            return path / path.name
        if os.path.lexists(path):
            return path
    return None


def find_each(places: Iterable[Path], names: Iterable[str]) -> list[Path]:
    """List those of the named files or folders that are in any of the places."""
    paths = [find(folder, name) for folder, name in product(places, names)]
    return [path for path in paths if path is not None]


def find_all(places: Iterable[Path], names: Sequence[str]) -> list[Path] | None:
    """Find the named files in the first of the places that has any. It must have them all."""
    for folder in places:
        present = find_each([folder], names)
        if present:
            return [require(folder, name, present[0]) for name in names]
    return None


def require(folder: Path, name: str, because_of: Path) -> Path:
    """Find a file that must be there, because the data set's other file ``because_of`` is."""
    path = find(folder, name)
    if path is None:
        raise GradgapError(
            f"{folder / name} is missing, although {because_of} is there. "
            "Copy or unpack the whole data set again."
        )
    return path


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _is_readable(folder: Path) -> bool:
    return os.access(folder, os.R_OK | os.X_OK)


def _subfolders(folder: Path) -> list[Path]:
    # scandir knows each entry's type, which spares a stat per file in a folder of images.
    try:
        with os.scandir(folder) as found:
            names = [each.name for each in found if not _is_hidden(each.name) and each.is_dir()]
    except OSError:
        return []
    return [folder / name for name in sorted(names) if _is_readable(folder / name)]
