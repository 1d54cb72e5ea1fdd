"""What the columns of a table mean, and which of them a typed name stands for."""

from gradgap._data.fields.fields import Fields
from gradgap._data.fields.kinds import Kind
from gradgap._data.fields.levels import Levels
from gradgap._data.fields.lists import combination, listed
from gradgap._data.fields.names import match

__all__ = ["Fields", "Kind", "Levels", "combination", "listed", "match"]
