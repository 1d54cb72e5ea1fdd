"""Users' files and folders, read as tables."""

from gradgap._check.tables.reading import read
from gradgap._check.tables.table import Column, Layout, Table

__all__ = ["Column", "Layout", "Table", "read"]
