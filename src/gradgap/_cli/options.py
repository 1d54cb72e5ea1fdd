"""What all commands share: ``--out``, ``--json``, and printing a result."""

import json
import os
from pathlib import Path
from typing import Annotated, Any, Protocol

import typer


class Printable(Protocol):
    """What a command returns: its text is ``str(result)``, and its JSON ``result.to_dict()``."""

    def to_dict(self) -> dict[str, Any]: ...


def option(metavar: str, text: str, **settings: Any) -> Any:
    """Declare an option, with the placeholder for its value and its line of help."""
    return typer.Option(metavar=metavar, help=text, **settings)


def expand_tilde(path: Path | None) -> Path | None:
    """Expand a leading tilde, which shells leave alone in ``--out=~/x``."""
    if path is None:
        return None
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib's raises for an unknown user)


Json = Annotated[bool, typer.Option("--json", help="Print strict JSON instead of text.")]
Out = Annotated[
    Path | None, option("DIR", "Where to write. By default, a fresh folder.", callback=expand_tilde)
]


def print_result(result: Printable, as_json: bool) -> None:
    """Print a command's result on standard output."""
    if as_json:
        print(json.dumps(result.to_dict(), indent=2, allow_nan=False))
    else:
        print(result)
