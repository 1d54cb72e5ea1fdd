"""Users' files and folders, read as tables."""

from gradgap._check.readers.tables.reading import read
from gradgap._check.readers.tables.table import Column, ReadOptions, Table

__all__ = ["Column", "ReadOptions", "Table", "read"]
