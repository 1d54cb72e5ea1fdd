"""The verdict on whether the held-out data differs from the control."""

from dataclasses import dataclass

SYSTEMATIC = "systematic"
NOT_DETECTED = "not_detected"
NO_CONTROL = "no_control"
UNFIT_CONTROL = "unfit_control"


@dataclass(frozen=True)
class Outcome:
    """The result of testing the held-out data against the control.

    The fields are those of ``Measurement``. ``verdict`` is ``None`` if the probe failed.
    """

    verdict: str | None
    p_value: float | None = None
    fired: tuple[str, ...] = ()
    control_fault: str | None = None
