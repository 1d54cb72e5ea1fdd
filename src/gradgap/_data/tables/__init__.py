"""Users' files and folders, read as tables."""

from gradgap._data.tables.reading import read
from gradgap._data.tables.table import Column, Layout, Table

__all__ = ["Column", "Layout", "Table", "read"]
