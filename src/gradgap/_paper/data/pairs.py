"""What the readers of SCAN and CFQ return."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Pairs:
    """A split of a sequence-to-sequence data set.

    Each example is an input and a target, whose tokens are separated by single spaces.
    """

    train: list[tuple[str, str]]
    test: list[tuple[str, str]]
    complete: bool
    """Whether every example of the published split is here."""
