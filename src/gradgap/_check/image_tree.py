"""The image files below a folder, and what else was met on the way."""

import os
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from gradgap._errors import GradgapError, describe
from gradgap._files import images

MAX_DEPTH = 20
MAX_FOLDERS = 100_000
MAX_FILES = 2_000_000

Parts = tuple[str, ...]

_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "icon\r"}
_UNDECODED = {".heic", ".heif", ".avif", ".jxl", ".jp2", ".svg", ".psd", ".dcm", ".ppm", ".pgm"}
_UNDECODED |= {".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"}  # cameras' raw files
_NARROW = "Name the folder that holds only the images."


@dataclass(frozen=True)
class Tree:
    folders: dict[Parts, list[str]]
    """The names of the images in each folder that has any. Both are in order of name."""
    notes: tuple[str, ...]


@dataclass
class _Skipped:
    """Entries of one kind: how many, and the first by name."""

    count: int = 0
    first: Parts = ()

    def add(self, parts: Parts) -> None:
        self.first = min(self.first, parts) if self.count else parts
        self.count += 1


def quoted(parts: Parts) -> str:
    """A path for a message. Its end tells more than its start."""
    text = "/".join(parts)
    if len(text) > 150:
        text = f"...{text[-150:]}"
    try:
        text.encode()
    except UnicodeEncodeError:
        return repr(os.fsencode(text))[1:]
    return repr(text)


def walk(root: Path) -> Tree:
    """Follow links, but not back to a folder that leads to them."""
    found: dict[Parts, list[str]] = {}
    skipped: dict[str, _Skipped] = {}
    waiting: list[tuple[Parts, Parts]] = [((), (os.path.realpath(root),))]
    folder_count = file_count = 0
    while waiting:
        parts, real = waiting.pop()
        try:
            with os.scandir(real[-1]) as entries:
                for entry in entries:
                    file_count += 1
                    if file_count > MAX_FILES:
                        raise _too_many(root, MAX_FILES, "files")
                    if entry.name.startswith(".") or entry.name.lower() in _LITTER:
                        continue
                    kind, here = _kind(entry), (*parts, entry.name)
                    if kind == "image":
                        found.setdefault(parts, []).append(entry.name)
                    elif kind != "folder":
                        skipped.setdefault(kind, _Skipped()).add(here)
                    elif (target := _target(entry, real)) is None:
                        skipped.setdefault("loop", _Skipped()).add(here)
                    else:
                        folder_count += 1
                        _check_limits(root, here, folder_count)
                        waiting.append((here, (*real, target)))
        except OSError as error:
            raise GradgapError(
                f"The folder {root.joinpath(*parts)} cannot be read ({describe(error)}). "
                "Check its permissions, or move it away."
            ) from None
    notes = tuple(_note(kind, skipped[kind]) for kind in sorted(skipped))
    return Tree({parts: sorted(found[parts]) for parts in sorted(found)}, notes)


def _kind(entry: os.DirEntry[str]) -> str:
    """One of folder, image, broken, other, or the suffix of an image that we cannot decode."""
    if entry.is_symlink() and not os.path.exists(entry.path):  # noqa: PTH110 (never raises)
        return "broken"
    if entry.is_dir():
        return "folder"
    suffix = entry.name[entry.name.rfind(".") :].lower()
    if suffix in images.SUFFIXES and entry.is_file():
        return "image"
    return suffix if suffix in _UNDECODED else "other"


def _target(entry: os.DirEntry[str], above: Parts) -> str | None:
    """Where a folder really is. None for a link to a folder that holds one of those above it."""
    if not entry.is_symlink():
        return entry.path
    target = os.path.realpath(entry.path)
    start = target.rstrip(os.sep) + os.sep
    return None if any((real + os.sep).startswith(start) for real in above) else target


def _check_limits(root: Path, folder: Parts, folder_count: int) -> None:
    if folder_count > MAX_FOLDERS:
        raise _too_many(root, MAX_FOLDERS, "folders")
    if len(folder) > MAX_DEPTH:
        raise GradgapError(
            f"{root} has more than {MAX_DEPTH} levels of folders, at {quoted(folder)}. {_NARROW}"
        )


def _too_many(root: Path, limit: int, what: str) -> GradgapError:
    return GradgapError(f"{root} holds more than {limit:,} {what}. {_NARROW}")


def _note(kind: str, skipped: _Skipped) -> str:
    one, many = {
        "other": ("file that is no image", "files that are no images"),
        "broken": ("broken link", "broken links"),
        "loop": ("link that leads in a loop", "links that lead in a loop"),
    }.get(kind, (f"{kind} image", f"{kind} images"))
    what = f"1 {one}:" if skipped.count == 1 else f"{skipped.count:,} {many}, such as"
    fix = " This format cannot be decoded: convert it to JPEG or PNG." if kind in _UNDECODED else ""
    return f"Left out {what} {quoted(skipped.first)}.{fix}"


def plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()
