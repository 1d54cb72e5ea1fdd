"""``Run``, and the folder that stores one."""

from gradgap._runs.format import decode_record, encode_record, new_header
from gradgap._runs.identity import with_new_id
from gradgap._runs.reader import load
from gradgap._runs.record import Packed, Record
from gradgap._runs.resuming import History, history, stored_mode
from gradgap._runs.run import Run, origin, subject
from gradgap._runs.writer import Writer, run_folder, save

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
    "new_header",
    "origin",
    "run_folder",
    "save",
    "stored_mode",
    "subject",
    "with_new_id",
]
