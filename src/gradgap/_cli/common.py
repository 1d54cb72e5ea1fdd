"""What all commands have in common: --out, --json, and printing a result."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer


def expanded(path: Path | None) -> Path | None:
    """Shells leave the tilde in --out=~/x alone."""
    return path and Path(os.path.expanduser(path))  # noqa: PTH111 (never raises)


Json = Annotated[bool, typer.Option("--json", help="Print strict JSON instead of text.")]
Out = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="Where to write. By default, a fresh folder.", callback=expanded
    ),
]


def show_result(result: Any, as_json: bool) -> None:
    print(json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else result)
