"""The errors that fail one probe, and not the run."""

from gradgap._errors import GradgapError

LAZY = (
    "The model has lazy parameters, and creating them here would change your run. "
    "Call the model once on a batch first."
)


class NotFinite(GradgapError):
    """The input is sound, but this sample at these weights gives no finite numbers."""


class NotReady(GradgapError):
    """The model cannot be probed until training has begun."""
