"""Readers for the paper's and our studies' data sets. docs/research/data.md has their layouts.

Each data set has a module with a function ``read(data_dir)``. It raises ``MissingData`` if the
files are absent, and another ``GradgapError`` that names the file if they are damaged.
"""
