"""Lightning is published twice, as ``lightning.pytorch`` and as ``pytorch_lightning``."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from gradgap._errors import MissingPackage

__all__ = ["pl"]


def _package() -> ModuleType:
    """The one in use. Importing the other as well would reroute Lightning's own messages."""
    causes = []
    for name in sorted(
        ["lightning.pytorch", "pytorch_lightning"], key=lambda n: n not in sys.modules
    ):
        try:
            return import_module(name)
        except ImportError as error:
            causes.append(error)
    raise MissingPackage(
        f"gradgap's Lightning callback needs Lightning, which cannot be imported ({causes[0]}). "
        "Run: pip install 'gradgap[lightning]'"
    ) from causes[0]


if TYPE_CHECKING:
    import lightning.pytorch as pl
else:
    pl = _package()
