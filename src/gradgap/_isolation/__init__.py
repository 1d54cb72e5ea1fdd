"""Keeps a user's run untouched: finds its state, saves it, and puts it back.

Start at ``isolated`` in ``isolation.py``. Every ``restore`` method in this package may be called
any number of times, so that one which Ctrl-C has cut short can be run again.
"""

from gradgap._isolation.attributes import Attributes, undone
from gradgap._isolation.generators import Generators, owned_generators
from gradgap._isolation.isolation import Isolated, isolated, untouched
from gradgap._isolation.patches import uncompiled
from gradgap._isolation.search import GENERATORS, LIBRARIES, near, package_of, with_wrapped

__all__ = [
    "GENERATORS",
    "LIBRARIES",
    "Attributes",
    "Generators",
    "Isolated",
    "isolated",
    "near",
    "owned_generators",
    "package_of",
    "uncompiled",
    "undone",
    "untouched",
    "with_wrapped",
]
