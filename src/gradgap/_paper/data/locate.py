"""Finding a data set's files below the folder that the user names."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gradgap._errors import GradgapError, describe
from gradgap._files.streams import is_folder

SEARCH_DEPTH = 2


class MissingData(GradgapError):
    """The data set is absent and cannot be fetched. Damaged data never raises this."""


def missing(name: str, data_dir: Path | None, advice: str, cause: str = "") -> MissingData:
    """The error for an absent data set. ``advice`` says where to get it and how it is laid out."""
    where = (
        "was not found: no --data-dir was given" if data_dir is None else f"is not in {data_dir}"
    )
    return MissingData(" ".join(filter(None, [f"{name} {where}.", cause, advice])))


def entries(folder: Path) -> list[Path]:
    """What a folder holds, in order of name, without what file managers and archivers add."""
    try:
        return sorted((p for p in folder.iterdir() if not _is_litter(p.name)), key=lambda p: p.name)
    except OSError as error:
        raise GradgapError(f"The folder {folder} cannot be read ({describe(error)}).") from None


def folders(data_dir: Path | None) -> Iterator[Path]:
    """``data_dir`` and the folders down to two levels below it, nearest first."""
    if data_dir is None:
        return
    level = [Path(data_dir).expanduser()]
    if not is_folder(level[0]):
        problem = "is not a folder" if os.path.lexists(level[0]) else "does not exist"
        raise GradgapError(f"--data-dir {data_dir} {problem}. Name the folder that holds the data.")
    if not _is_open(level[0]):
        raise GradgapError(f"--data-dir {data_dir} cannot be read. Check its permissions.")
    yield from level
    for _ in range(SEARCH_DEPTH):
        level = [child for folder in level for child in _subfolders(folder)]
        yield from level


def find(folder: Path, name: str) -> Path | None:
    """The file or folder ``name`` in ``folder``, also with ``.gz`` or an upper-case extension."""
    stem, extension = os.path.splitext(name)  # noqa: PTH122 (the name may hold folders)
    for spelling in (name, stem + extension.upper()):
        for path in (folder / f"{spelling}{zipped}" for zipped in ("", ".gz", ".GZ")):
            if os.path.lexists(path):
                # Archivers often unpack x.zip to x/x.
                return path / path.name if os.path.lexists(path / path.name) else path
    return None


def together(places: Iterable[Path], names: Sequence[str]) -> list[Path] | None:
    """The named files, from the first of the folders that has any. It must have them all."""
    for folder in places:
        if present := [path for name in names if (path := find(folder, name))]:
            return [require(folder, name, present[0]) for name in names]
    return None


def require(folder: Path, name: str, because_of: Path) -> Path:
    """Like ``find``, for a part of a data set whose other part ``because_of`` is there."""
    if (path := find(folder, name)) is None:
        raise GradgapError(
            f"{folder / name} is missing, although {because_of} is there. "
            "Copy or unpack the whole data set again."
        )
    return path


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _is_open(folder: Path) -> bool:
    return os.access(folder, os.R_OK | os.X_OK)


def _subfolders(folder: Path) -> list[Path]:
    # scandir knows each entry's type, which spares a stat per file in a folder of images.
    try:
        with os.scandir(folder) as found:
            names = [e.name for e in found if not _is_litter(e.name) and e.is_dir()]
    except OSError:
        return []
    return [folder / name for name in sorted(names) if _is_open(folder / name)]
