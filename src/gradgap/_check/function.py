"""``gradgap.check``: the command's options as arguments."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gradgap._check.options import Options
from gradgap._errors import GradgapError
from gradgap._options import whole_number

if TYPE_CHECKING:
    from pandas import DataFrame

    from gradgap._results.check import CheckPlan
    from gradgap._runs.stored_check import StoredCheck

_Path = str | os.PathLike[str]
_Names = str | Sequence[str] | None

_PATHS = ("data", "held_out", "image_dir", "out")
_LISTS = ("factors", "hold_out", "each", "features", "ignore")
_JOINED_LISTS = ("columns", "missing")
_LEAST = {"seed": 0, "steps": 1, "repeats": 1, "samples": 8, "header_row": 1}


def check(
    data: "_Path | DataFrame",
    *,
    target: str | None = None,
    factors: _Names = None,
    hold_out: _Names = None,
    held_out: "_Path | DataFrame | None" = None,
    each: _Names = None,
    rule: str | None = None,
    share: float | None = None,
    cluster: str | None = None,
    metric: str | None = None,
    task: str | None = None,
    source: str | None = None,
    features: _Names = None,
    ignore: _Names = None,
    image_dir: _Path | None = None,
    steps: int | None = None,
    repeats: int | None = None,
    samples: int | None = None,
    header: bool | None = None,
    header_row: int | None = None,
    columns: _Names = None,
    separator: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    missing: _Names = None,
    seed: int = 0,
    dry_run: bool = False,
    out: _Path | None = None,
) -> "StoredCheck | CheckPlan":
    """Train a standard model on your data, and find out whether it fails on the held-out rows.

    The options are those of the command ``gradgap check``. One that takes several names takes a
    list too. Files are written only if ``out`` names a folder.

    Returns:
        The result, which prints as the command does. Its ``to_dict()`` is the command's JSON, and
        each key is an attribute too, such as ``finding`` and ``shifts``.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    del given["dry_run"]
    options = {name: _as_option(name, value) for name, value in given.items()}
    if "data" not in options:
        raise GradgapError("data is None. Pass a pandas DataFrame, or the path of a file.")
    folder = options.pop("out", None)

    from gradgap._check import running

    if dry_run:
        return running.dry_run(Options(**options))
    return running.check(Options(**options), folder, writes=folder is not None)


def _as_option(name: str, value: Any) -> Any:
    """Return an argument as the command line would give it."""
    if name in _PATHS:
        return _path_or_frame(name, value)
    if name in _LEAST:
        return whole_number(name, value, least=_LEAST[name])
    if name in _LISTS + _JOINED_LISTS:
        is_one = isinstance(value, str | int | float)
        items = [str(value)] if is_one else [str(item) for item in value]
        if name in _LISTS:
            return items
        return items[0] if is_one else ",".join(map(_quoted, items))
    return value if name in ("share", "header") else str(value)


def _path_or_frame(name: str, value: Any) -> "Path | DataFrame":
    from pandas import DataFrame

    if isinstance(value, str | os.PathLike):
        return Path(os.path.expanduser(value))  # noqa: PTH111 (pathlib's raises for an unknown user)
    takes_frame = name in ("data", "held_out")
    if takes_frame and isinstance(value, DataFrame):
        return value
    wanted = "a pandas DataFrame, or a path" if takes_frame else "a path"
    raise GradgapError(f"{name} is a {type(value).__name__}. Pass {wanted}.")


def _quoted(item: str) -> str:
    return f'"{item}"' if "," in item else item
