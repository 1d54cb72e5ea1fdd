"""Users' files and folders, read as tables."""

from gradgap._check.readers.tables.reading import read
from gradgap._check.readers.tables.table import Column, Indices, ReadOptions, Table

__all__ = ["Column", "Indices", "ReadOptions", "Table", "read"]
