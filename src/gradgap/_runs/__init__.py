"""``Run``, and the folder that stores one."""

from gradgap._runs.format import Record, new_header
from gradgap._runs.reader import load
from gradgap._runs.run import Run, subject
from gradgap._runs.writer import Writer

__all__ = ["Record", "Run", "Writer", "load", "new_header", "subject"]
