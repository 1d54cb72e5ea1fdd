"""Refuses a probe before the system would run out of memory, and kill the training process."""

import os

from gradgap._errors import GradgapError


def require_room(size: int, what: str, fix: str) -> None:
    """``size`` is the bytes of host memory that ``what`` needs on each rank."""
    try:
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError, OSError):  # Windows
        return
    # The ranks that torchrun starts on one machine share its memory.
    neighbours = os.environ.get("LOCAL_WORLD_SIZE", "")
    needed = size * (int(neighbours) if neighbours.isdecimal() else 1)
    if needed > memory / 2:
        raise GradgapError(
            f"{what} need {needed / 2**30:,.1f} GiB, over half of this machine's "
            f"{memory / 2**30:,.1f} GiB. Freeze part of the model, or {fix}."
        )
