"""The errors that fail one probe, and not the run."""

from gradgap._errors import GradgapError, describe
from gradgap._probe.devices import is_out_of_memory

LAZY = (
    "The model has lazy parameters, and creating them here would change your run. "
    "Call the model once on a batch first."
)


class NotFinite(GradgapError):
    """The input is sound, but this sample at these weights gives no finite numbers."""


class NotReady(GradgapError):
    """The model cannot be probed until training has begun."""


class OutOfMemory(GradgapError):
    """The device had no room for a batch. Smaller ones may fit."""


def raise_if_out_of_memory(error: BaseException) -> None:
    """Raise ``OutOfMemory`` if that is what this error, or its cause, comes to."""
    if isinstance(error, OutOfMemory):
        raise error
    if is_out_of_memory(error):
        raise OutOfMemory(
            f"The device ran out of memory, even with the smallest batches: {describe(error)} "
            "Measure a checkpoint on a device with more room."
        ) from error
