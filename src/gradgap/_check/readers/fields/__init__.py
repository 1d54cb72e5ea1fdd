"""What the columns of a table mean. Each is judged by its own cells."""

from gradgap._check.readers.fields.dates import iso_dates
from gradgap._check.readers.fields.field import Levels
from gradgap._check.readers.fields.fields import Fields
from gradgap._check.readers.fields.kinds import Kind

__all__ = ["Fields", "Kind", "Levels", "iso_dates"]
