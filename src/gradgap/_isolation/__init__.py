"""The state of the user's objects: found, saved and put back. Probes and callbacks use it."""

from gradgap._isolation.attributes import Attributes, undone
from gradgap._isolation.search import LIBRARIES, near, package_of

__all__ = ["LIBRARIES", "Attributes", "near", "package_of", "undone"]
