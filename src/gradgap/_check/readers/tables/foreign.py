"""Files that are not tables that we read, and what to do with each."""

import re
import zipfile
from pathlib import Path

from gradgap._errors import GradgapError, describe
from gradgap._files import streams

_EXPORT = "Save the table as CSV or Parquet."
_UNPACK = "Unpack it and pass the folder, or the file inside."
_SAVE = "Save it as .xlsx or CSV."
_PICKLE = "a pickle, which is never loaded because it can run code"
_SIGNATURES = (
    (rb"\xd0\xcf\x11\xe0", "an old or password-protected Excel workbook", _SAVE),
    (rb"\x80[\x02-\x05]", _PICKLE, _EXPORT),
    (
        rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|BM....\0\0\0\0",
        "one image",
        "Pass the folder of images, or a table with a column of their paths.",
    ),
    (
        rb"BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|\x1f\x8b|.{257}ustar[\0 ]",
        "an archive",
        _UNPACK,
    ),
    (rb"ARROW1\0|\xff\xff\xff\xff", "an Arrow or Feather file", _EXPORT),
    (rb"\x93NUMPY", "a NumPy array", _EXPORT),
    (rb"\x89HDF", "an HDF5 file", _EXPORT),
    (rb"SQLite format 3\0", "an SQLite database", _EXPORT),
    (rb"%PDF-", "a PDF document", _EXPORT),
    (
        rb"version https://git-lfs",
        "a Git LFS pointer, not the data",
        "Fetch the data with git lfs pull.",
    ),
    (
        rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:!doctype |\?xml |html[ >]|table[ >])",
        "a web page or XML",
        "Download the raw file, or save the table as CSV.",
    ),
)
_CONTROL = re.compile(r"[\0-\x08\x0e-\x19\x1c-\x1e]")


def check_signature(path: Path, start: bytes) -> None:
    for signature, what, fix in _SIGNATURES:
        if re.match(signature, start, re.DOTALL):
            raise GradgapError(f"{path} is {what}. {fix}")
    if path.suffix.lower() in (".pkl", ".pickle"):
        raise GradgapError(f"{path} is {_PICKLE}. {_EXPORT}")


def is_binary(start: str) -> bool:
    return len(_CONTROL.findall(start)) > max(len(start) / 20, 1)


def check_text(path: Path, start: str) -> None:
    if is_binary(start):
        raise GradgapError(
            f"{path} is not text, Parquet or an Excel workbook. {_EXPORT} "
            "If it is text, name its --encoding."
        )


def check_workbook(path: Path) -> None:
    """Many kinds of file are zip archives."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = set(archive.namelist())
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
        raise streams.damaged(path, f"is damaged or cut short ({describe(error)})") from None
    if "xl/workbook.bin" in members:
        raise GradgapError(f"{path} is a binary Excel workbook. {_SAVE}")
    if "[Content_Types].xml" in members:
        if any(member.startswith("xl/") for member in members):
            return
        raise GradgapError(f"{path} is an Office document but not a workbook. {_EXPORT}")
    if {"mimetype", "content.xml"} <= members:
        raise GradgapError(f"{path} is an OpenDocument file. {_SAVE}")
    if any(member.endswith("/data.pkl") for member in members):
        raise GradgapError(f"{path} is {_PICKLE}. {_EXPORT}")
    if members and all(member.endswith(".npy") for member in members):
        raise GradgapError(f"{path} holds NumPy arrays. {_EXPORT}")
    raise GradgapError(f"{path} is a zip archive. {_UNPACK}")
