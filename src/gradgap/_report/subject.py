"""What a figure or a page shows of one run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gradgap._results import Overview, Window


@dataclass(frozen=True)
class Subject:
    name: str
    overview: Overview
    windows: tuple[Window, ...]
    settings: Mapping[str, Any]
    versions: Mapping[str, Any]
