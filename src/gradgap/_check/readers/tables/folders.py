"""Folders of images as a table: a row per image, and a column per level of folders."""

import re
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from gradgap._check.readers import image_tree
from gradgap._check.readers.image_tree import PathParts, normalized, quoted_path
from gradgap._check.readers.tables.table import Column, Indices, ReadOptions, Table
from gradgap._errors import GradgapError, counted, describe
from gradgap._files import images
from gradgap._files.streams import excerpt

# A level exists if more than this share of the images lie in it. The user's naming it lowers that.
_LEVEL_SHARE = 0.25
_NAMED_LEVEL_SHARE = 0.05

Folders = dict[PathParts, list[str]]


def read(path: Path, options: ReadOptions) -> Table:
    """Columns: the levels, then ``file`` (the name without its suffix), and last ``path``."""
    given = _given_names(path, options)
    tree = image_tree.walk(path)
    folders, notes = tree.folders, list(tree.notes)
    if not folders:
        kinds = ", ".join(sorted(images.SUFFIXES))
        fix = "Name a folder such as photos/, with photos/<animal>/<background>/*.jpg in it."
        raise GradgapError(" ".join([f"{path} holds no images ({kinds}).", *notes, fix]))
    paths = _paths(path, folders)
    start, stop = _levels(path, folders, given)
    names = _all_names(given, stop - start)
    notes += _level_notes(folders, given, names, start, stop)

    sizes = [len(files) for files in folders.values()]
    folder_of = np.repeat(np.arange(len(sizes)), sizes)
    cells = [
        _text([parts[level] if level < len(parts) else "" for parts in folders]).take(folder_of)
        for level in range(start, stop)
    ]
    cells.append(_text([name.rpartition(".")[0] for files in folders.values() for name in files]))
    pattern = "".join(f"<{name}>/" for name in names[:-2])
    return Table(
        path=path,
        columns=tuple(Column(*column) for column in zip(names, [*cells, paths], strict=True)),
        form=f"Images in folders: {pattern}*" if pattern else "Images in one folder",
        unit="image",
        numbers=np.arange(1, len(paths) + 1),
        write=partial(_copy, path, paths),
        notes=tuple(notes),
    )


def _given_names(path: Path, options: ReadOptions) -> tuple[str, ...]:
    flags = {
        "--header" if options.header else "--no-header": options.header,
        "--header-row": options.header_row,
        "--separator": options.separator,
        "--encoding": options.encoding,
        "--sheet": options.sheet,
    }
    if unfit := [flag for flag, value in flags.items() if value is not None]:
        raise GradgapError(f"{path} is a folder of images, not a file. Drop {' and '.join(unfit)}.")
    names = tuple(map(normalized, options.columns or ()))
    if "" in names or len(set(names)) < len(names):
        raise GradgapError(
            f"Each level of folders in {path} needs a name of its own, not "
            f"{excerpt(','.join(names))}. Name them from the top down: --columns animal,background."
        )
    # --factors folder2 picks the level that we call so. It does not rename the first.
    return () if all(re.fullmatch(r"(?i)folder\d+", name) for name in names) else names


def _text(names: Sequence[str]) -> pa.ChunkedArray:
    return pa.chunked_array([[normalized(name) or None for name in names]], pa.string())


def _paths(root: Path, folders: Folders) -> pa.ChunkedArray:
    paths = ["/".join((*parts, name)) for parts, files in folders.items() for name in files]
    try:
        return pa.chunked_array([paths], pa.string())
    except UnicodeEncodeError:
        bad = [path for path in paths if re.search("[\ud800-\udfff]", path)]
        more = f" and {len(bad) - 1:,} more" if len(bad) > 1 else ""
        raise GradgapError(
            f"{root} holds names that are not UTF-8: {quoted_path((bad[0],))}{more}. Rename them, "
            "or unpack the archive again with its encoding, as in unzip -O cp437."
        ) from None


def _levels(root: Path, folders: Folders, given: PathParts) -> tuple[int, int]:
    """The range of the levels that become columns."""
    depths = np.bincount([len(parts) for parts in folders], [len(f) for f in folders.values()])
    reaching = np.cumsum(depths[::-1])[::-1] / depths.sum()
    depth = int(np.flatnonzero(reaching > _LEVEL_SHARE)[-1])
    if len(given) > np.flatnonzero(reaching > _NAMED_LEVEL_SHARE)[-1]:
        example = next((*parts, f[0]) for parts, f in folders.items() if len(parts) == depth)
        raise GradgapError(
            f"{root} has {counted(depth, 'level')} of folders, as in {quoted_path(example)}, but "
            f"{excerpt(','.join(given))} names {len(given)}. Give one name per level, or sort "
            "the images into folders such as photos/<animal>/<background>/*.jpg."
        )
    start = 0
    while given and depth - start > len(given) and len(_names_at(folders, start)) == 1:
        start += 1
    return start, max(depth, len(given))


def _names_at(folders: Folders, level: int) -> set[str]:
    return {parts[level] for parts in folders if level < len(parts)}


def _all_names(given: PathParts, levels: int) -> PathParts:
    """The user's names stand. One of ours that is taken gets an underscore."""
    taken = {name.casefold() for name in given}
    names = list(given)
    for ours in [*(f"folder{n + 1}" for n in range(len(given), levels)), "file", "path"]:
        name = ours
        while name in taken:
            name += "_"
        names.append(name)
    return tuple(names)


def _level_notes(
    folders: Folders, given: PathParts, names: PathParts, start: int, stop: int
) -> list[str]:
    notes = []
    if start:
        top = next(parts[:start] for parts in folders if len(parts) >= start)
        notes.append(
            f"The levels are counted from {quoted_path(top)}, the only folder with images."
        )
    if given and (unnamed := names[len(given) : -2]):
        notes.append(
            f"There are {stop - start} levels of folders and {counted(len(given), 'name')}. The "
            f"names go to the first, and the rest is called {', '.join(unnamed)}. "
            "Name them all with --columns."
        )
    for ours, name in zip(("file", "path"), names[-2:], strict=True):
        if name != ours:
            notes.append(f"A level is named {ours}, so each image's {ours} is in column {name}.")
    for where, odd, effect in (
        ("higher up", [p for p in folders if len(p) < stop], "Levels that are lacking stay empty"),
        ("deeper", [p for p in folders if len(p) > stop], "The extra folders are no level"),
    ):
        if odd:
            count = sum(len(folders[parts]) for parts in odd)
            example = quoted_path((*odd[0], folders[odd[0]][0]))
            which = f"{example} lies" if count == 1 else f"{count:,} images, such as {example}, lie"
            notes.append(f"{which} {where} than the others. {effect}.")
    return notes


def _copy(root: Path, paths: pa.ChunkedArray, rows: Indices, folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in paths.take(pa.array(rows, pa.int64())).to_pylist():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (root / name).open("rb") as image, (folder / name).open("xb") as copy:
                shutil.copyfileobj(image, copy)
    except FileExistsError as error:
        raise GradgapError(f"{error.filename} exists already. Choose another --out.") from None
    except OSError as error:
        raise GradgapError(
            f"The images of {root} cannot be copied to {folder} ({describe(error)}). "
            "Check the permissions and the free space, or choose another --out."
        ) from None
    return folder
