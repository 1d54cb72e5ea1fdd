"""Keeps a user's run untouched: finds its state, saves it, and puts it back."""

from gradgap._isolation.attributes import Attributes, undone
from gradgap._isolation.generator_kinds import GENERATORS
from gradgap._isolation.generators import Generators, owned_generators
from gradgap._isolation.isolation import Isolated, isolated, untouched
from gradgap._isolation.search import LIBRARIES, near, package_of
from gradgap._isolation.switches import uncompiled
from gradgap._isolation.wrapping import with_wrapped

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
