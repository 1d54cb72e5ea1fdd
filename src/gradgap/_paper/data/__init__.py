"""Readers for the data sets of the paper and of our studies. docs/data.md has their layouts.

Each data set has a module with a function ``read(data_dir)``. It raises ``MissingData`` if the
files are absent, and another ``GradgapError`` that names the file if they are damaged.
"""
