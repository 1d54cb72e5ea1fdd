"""The errors that fail one probe, and not the run."""

import torch

from gradgap._errors import GradgapError, describe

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
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, OutOfMemory):
            raise cause
        # Apple's GPUs, and some of CUDA's libraries, raise a plain RuntimeError.
        said = isinstance(cause, RuntimeError) and "out of memory" in str(cause).lower()
        if said or isinstance(cause, torch.OutOfMemoryError):
            raise OutOfMemory(
                f"The device ran out of memory: {describe(cause)} Pass a smaller batch_size, or "
                "measure a checkpoint on a device with more room."
            ) from cause
        cause = cause.__cause__
