"""Where commands write. No result is overwritten unasked."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from gradgap._errors import GradgapError

PAGE = "report.html"


def fresh_folder(stem: str) -> Path:
    """Create ``stem`` in the working directory or, if that is taken, ``stem-2`` and so on."""
    folder, numbers = Path(stem), count(2)
    while True:
        with writing(folder), suppress(FileExistsError):
            folder.mkdir()
            return folder
        folder = Path(f"{stem}-{next(numbers)}")


def require_free(path: Path, fix: str) -> None:
    if os.path.lexists(path):
        raise GradgapError(f"{path} already exists. {fix}")


def write_whole(path: Path, contents: str | bytes) -> None:
    """Replace the file in one step, so that a failure leaves an earlier one as it was."""
    draft = path.with_name(f"{path.name}.{os.getpid()}.part")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(contents.encode() if isinstance(contents, str) else contents)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GradgapError(
            f"Cannot write {path}: {error.strerror}. Pass a folder that you can write to as --out."
        ) from error
