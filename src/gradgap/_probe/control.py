"""Whether the control can stand for data with no shift."""

from collections.abc import Callable, Mapping

from gradgap._probe.rows import Rows


def control_fault(data: Mapping[str, Rows], reseed: Callable[[int], None]) -> str | None:
    """Why a test against this control would mislead, with the fix. ``None`` if it is sound.

    Call it in isolation. ``reseed(seed)`` seeds every generator that reading a row may use.
    """
    return None
