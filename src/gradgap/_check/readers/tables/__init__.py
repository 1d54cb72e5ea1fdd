"""Users' files, folders and DataFrames, read as tables."""

from gradgap._check.readers.tables.frames import from_frame
from gradgap._check.readers.tables.reading import is_image_folder, read
from gradgap._check.readers.tables.table import Column, Indices, ReadOptions, Table

__all__ = ["Column", "Indices", "ReadOptions", "Table", "from_frame", "is_image_folder", "read"]
