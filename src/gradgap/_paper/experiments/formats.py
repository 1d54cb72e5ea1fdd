"""Opens a stored result: a JSON file that names its format and that format's version."""

import json
from pathlib import Path
from typing import Any

from gradgap._errors import GradgapError

_LARGEST = 2**26


def read_fields(file: Path, name: str, version: int, **decoding: Any) -> Any:
    """Damage raises one of ``DAMAGE`` or ``OSError``, for the caller to say how it is mended."""
    if file.stat().st_size > _LARGEST:
        raise ValueError("it is over 64 MiB")
    fields = json.loads(file.read_bytes(), **decoding)
    if fields["format"] != name:
        raise ValueError(f'its "format" is not "{name}"')
    if fields["format_version"] > version:
        raise GradgapError(f"{file} is from a newer gradgap. Upgrade gradgap to open it.")
    return fields
