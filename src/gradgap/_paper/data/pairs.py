"""A sequence-to-sequence data set."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Pairs:
    """Examples as (source, target), each with its tokens separated by single spaces."""

    train: list[tuple[str, str]]
    test: list[tuple[str, str]]
    complete: bool
    """Whether every example of the published split is here."""
