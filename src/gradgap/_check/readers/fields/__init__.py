"""What the columns of a table mean, and which of them a typed name stands for."""

from gradgap._check.readers.fields.fields import Fields
from gradgap._check.readers.fields.kinds import Kind
from gradgap._check.readers.fields.levels import Levels
from gradgap._check.readers.fields.lists import combination, listed
from gradgap._check.readers.fields.names import match

__all__ = ["Fields", "Kind", "Levels", "combination", "listed", "match"]
