"""The state of the user's objects: found, saved and put back. Probes and callbacks use it."""

from gradgap._attributes.saved import Attributes, undone
from gradgap._attributes.search import LIBRARIES, near, package_of

__all__ = ["LIBRARIES", "Attributes", "near", "package_of", "undone"]
