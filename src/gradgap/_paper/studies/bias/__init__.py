"""Which fit gradient descent picks, how far that fit can be trusted, and what it never reaches."""

from pathlib import Path


def no_data(_data_dir: Path | None) -> None:
    """These studies draw their own."""
