"""Our exception and our warning, and the wording that messages share."""

import os
import sys
import warnings
from pathlib import Path

_PACKAGE = f"{Path(__file__).parent}{os.sep}"

DAMAGE = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)
"""What decoding a damaged JSON file can raise."""

LAZY = (
    "The model has lazy parameters, and creating them here would change your run. "
    "Call the model once on a batch first."
)


class GradgapError(Exception):
    """Something that gradgap cannot work with. The message names the cause and the fix."""


class NotFinite(GradgapError):
    """The input is sound, but this sample at these weights gives no finite numbers."""


class NotReady(GradgapError):
    """The model cannot be probed until training has begun."""


class OutOfMemory(GradgapError):
    """The device had no room for a batch. Smaller ones may fit."""


class CannotJoin(GradgapError):
    """Rows from several parts of a data set do not fit into one batch. Read them part by part."""


class MissingPackage(GradgapError, ImportError):
    """An integration was imported without its trainer."""


class GradgapWarning(UserWarning):
    """Something that changes how a result should be read, or a problem that training survives."""


def warn(message: str) -> None:
    """Issue a warning that points at the caller's line, not at one of ours."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and _is_ours(frame.f_code.co_filename):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, GradgapWarning, stacklevel=level)


def _is_ours(file: str) -> bool:
    """Our entry points run inside torch's guard against compiling, which has two frames."""
    guard = (("_dynamo", "eval_frame.py"), ("torch", "_compile.py"))
    return file.startswith(_PACKAGE) or Path(file).parts[-2:] in guard


def describe(error: BaseException) -> str:
    """Somebody else's exception as one short line, to quote in a message of ours."""
    text = " ".join(str(error).split())
    if len(text) > 300:
        text = text[:300] + "..."
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
