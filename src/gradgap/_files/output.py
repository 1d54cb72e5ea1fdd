"""Writing a command's files. No earlier result is overwritten unasked."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gradgap._errors import GradgapError

PAGE = "report.html"


def fresh_folder(stem: str) -> Path:
    """Create ``stem`` in the working directory or, if that is taken, ``stem-2`` and so on."""
    folder = Path(stem)
    number = 1
    while True:
        with writing(folder), suppress(FileExistsError):
            folder.mkdir()
            return folder
        number += 1
        folder = Path(f"{stem}-{number}")


def require_free(path: Path, fix: str) -> None:
    """Raise an error that ends with the sentence ``fix`` if anything exists at ``path``."""
    if os.path.lexists(path):
        raise GradgapError(f"{path} already exists. {fix}")


def write_whole(path: Path, contents: str | bytes) -> None:
    """Write a file atomically, so that a failure leaves an earlier one as it was."""
    if isinstance(contents, str):
        contents = contents.encode()
    draft = path.with_name(f"{path.name}.{os.getpid()}.part")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(contents)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an ``OSError`` inside the block into an error that names ``path`` and ``--out``."""
    try:
        yield
    except OSError as error:
        raise GradgapError(
            f"Cannot write {path}: {error.strerror}. Pass a folder that you can write to as --out."
        ) from error
