"""Finding the image files below a folder, with notes on whatever else is skipped."""

import os
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from gradgap._errors import GradgapError, describe
from gradgap._files import images

MAX_DEPTH = 20
MAX_FOLDERS = 100_000
MAX_FILES = 2_000_000

PathParts = tuple[str, ...]
"""A path below the root, as the names along it."""

_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "icon\r"}
_CAMERA_RAW = {".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"}
_UNSUPPORTED = {".heic", ".heif", ".avif", ".jxl", ".jp2", ".svg", ".psd", ".dcm", ".ppm", ".pgm"}
_UNSUPPORTED |= _CAMERA_RAW
_SINGULAR_AND_PLURAL = {
    "other": ("file that is no image", "files that are no images"),
    "broken": ("broken link", "broken links"),
    "loop": ("link that leads in a loop", "links that lead in a loop"),
}
_TOO_LARGE_FIX = "Name the folder that holds only the images."
_LONGEST_QUOTE = 150


@dataclass(frozen=True)
class ImageTree:
    """The images below a root folder."""

    folders: dict[PathParts, list[str]]
    """The names of the images in each folder that has any. Both are in order of name."""
    notes: tuple[str, ...]
    """A sentence for each kind of entry that was skipped."""


def walk(root: Path) -> ImageTree:
    """Find the images below ``root``. Symbolic links are followed unless they form a loop."""
    return _Walker(root).walk()


def normalized(name: str) -> str:
    """Spell a file name as a table's cell would: with composed accents and no outer spaces."""
    return unicodedata.normalize("NFC", name).strip()


def quoted_path(parts: PathParts) -> str:
    """Quote a path for a message. A long one keeps its end, which says more than its start."""
    text = "/".join(parts)
    if len(text) > _LONGEST_QUOTE:
        text = f"...{text[-_LONGEST_QUOTE:]}"
    try:
        text.encode()
    except UnicodeEncodeError:
        return repr(os.fsencode(text)).removeprefix("b")
    return repr(text)


@dataclass(frozen=True)
class _PendingFolder:
    """A folder that is still to be listed."""

    parts: PathParts
    real_paths: tuple[str, ...]
    """Where each folder from the root down to this one really is, with links resolved."""


@dataclass
class _Skipped:
    """The skipped entries of one kind: how many there are, and the first by name."""

    count: int = 0
    first: PathParts = ()

    def add(self, parts: PathParts) -> None:
        if self.count == 0 or parts < self.first:
            self.first = parts
        self.count += 1


class _Walker:
    """The state of one walk. It counts as it goes, to stop early in a folder that is too large."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._waiting = [_PendingFolder((), (os.path.realpath(root),))]
        self._images: dict[PathParts, list[str]] = defaultdict(list)
        self._skipped: dict[str, _Skipped] = defaultdict(_Skipped)
        self._folder_count = 0
        self._file_count = 0

    def walk(self) -> ImageTree:
        while self._waiting:
            folder = self._waiting.pop()
            try:
                with os.scandir(folder.real_paths[-1]) as entries:
                    for entry in entries:
                        self._visit(entry, folder)
            except OSError as error:
                path = self._root.joinpath(*folder.parts)
                raise GradgapError(
                    f"The folder {path} cannot be read ({describe(error)}). "
                    "Check its permissions, or move it away."
                ) from None
        folders = {parts: sorted(self._images[parts]) for parts in sorted(self._images)}
        notes = tuple(_note(kind, self._skipped[kind]) for kind in sorted(self._skipped))
        return ImageTree(folders, notes)

    def _visit(self, entry: os.DirEntry[str], parent: _PendingFolder) -> None:
        self._file_count += 1
        if self._file_count > MAX_FILES:
            raise self._too_many(MAX_FILES, "files")
        if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_FILES:
            return
        kind = _kind(entry)
        if kind == "image":
            self._images[parent.parts].append(entry.name)
        elif kind == "folder":
            self._add_folder(entry, parent)
        else:
            self._skipped[kind].add((*parent.parts, entry.name))

    def _add_folder(self, entry: os.DirEntry[str], parent: _PendingFolder) -> None:
        parts = (*parent.parts, entry.name)
        real_path = entry.path
        if entry.is_symlink():
            real_path = os.path.realpath(entry.path)
            if any(_contains(real_path, above) for above in parent.real_paths):
                self._skipped["loop"].add(parts)
                return
        self._folder_count += 1
        if self._folder_count > MAX_FOLDERS:
            raise self._too_many(MAX_FOLDERS, "folders")
        if len(parts) > MAX_DEPTH:
            raise GradgapError(
                f"{self._root} has more than {MAX_DEPTH} levels of folders, at "
                f"{quoted_path(parts)}. {_TOO_LARGE_FIX}"
            )
        self._waiting.append(_PendingFolder(parts, (*parent.real_paths, real_path)))

    def _too_many(self, limit: int, what: str) -> GradgapError:
        return GradgapError(f"{self._root} holds more than {limit:,} {what}. {_TOO_LARGE_FIX}")


def _kind(entry: os.DirEntry[str]) -> str:
    """Return "folder", "image", "broken", "other", or the suffix of an unsupported image."""
    if entry.is_symlink() and not os.path.exists(entry.path):  # noqa: PTH110 (never raises)
        return "broken"
    if entry.is_dir():
        return "folder"
    suffix = entry.name[entry.name.rfind(".") :].lower()
    if suffix in images.SUFFIXES and entry.is_file():
        return "image"
    if suffix in _UNSUPPORTED:
        return suffix
    return "other"


def _contains(folder: str, path: str) -> bool:
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


def _note(kind: str, skipped: _Skipped) -> str:
    if kind in _UNSUPPORTED:
        singular, plural = f"{kind} image", f"{kind} images"
        fix = " This format cannot be decoded: convert it to JPEG or PNG."
    else:
        singular, plural = _SINGULAR_AND_PLURAL[kind]
        fix = ""
    example = quoted_path(skipped.first)
    if skipped.count == 1:
        return f"Left out 1 {singular}: {example}.{fix}"
    return f"Left out {skipped.count:,} {plural}, such as {example}.{fix}"
