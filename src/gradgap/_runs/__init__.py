"""``Run``, and the folder that stores one. docs/format.md describes the files."""

from gradgap._runs.format import Packed, Record, decode_record, encode_record
from gradgap._runs.header import new_header, with_new_id
from gradgap._runs.resuming import History, history, stored_mode
from gradgap._runs.run import Run, load, load_run, origin, subject
from gradgap._runs.writer import Writer, run_folder

__all__ = [
    "History",
    "Packed",
    "Record",
    "Run",
    "Writer",
    "decode_record",
    "encode_record",
    "history",
    "load",
    "load_run",
    "new_header",
    "origin",
    "run_folder",
    "stored_mode",
    "subject",
    "with_new_id",
]
