"""Writes a whole run to a folder at once, for ``Run.save``."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gradgap._errors import GradgapError
from gradgap._runs.files import read_or_empty
from gradgap._runs.format import HEADER_FILE, LOG_FILE, Packed, Record
from gradgap._runs.header import has_id, is_earlier_state
from gradgap._runs.reader import read
from gradgap._runs.writer import Writer, holds_a_run, run_folder, unwritable


def save(out: Any, header: Mapping[str, Any], records: Sequence[Record | Packed]) -> Path:
    """Write a whole run to the folder ``out``, and return that folder.

    The folder may hold other files, or an earlier state of this very run, but no other run.
    """
    folder = run_folder(out)
    try:
        updating = holds_a_run(folder)
        if updating:
            _require_earlier_state(folder, header, records)
        writer = Writer(folder, resuming=updating)
        try:
            writer.write(header, records)
        except OSError:
            if not updating:  # the empty log that claimed the folder would block the next attempt
                (folder / LOG_FILE).unlink(missing_ok=True)
            raise
        finally:
            writer.release()
    except OSError as error:
        raise unwritable(folder, error) from error
    return folder


def _require_earlier_state(
    folder: Path, header: Mapping[str, Any], records: Sequence[Record | Packed]
) -> None:
    fix = "Pass another folder, or move that run away."
    if not has_id(header) or not is_earlier_state(read_or_empty(folder / HEADER_FILE), header):
        raise GradgapError(f"{folder} already holds a run. {fix}")
    try:
        stored_header, stored = read(folder)
    except GradgapError:  # the log is damaged, and the writer sets aside what it does not know
        return
    if stored_header.get("resumes") != header.get("resumes"):
        return  # this run has been resumed since, which may well have gone back in steps
    # A Run is a snapshot, so its Monitor may have written later probes since.
    if _last_step(stored) > _last_step(records):
        raise GradgapError(f"{folder} already holds this run, with later probes. {fix}")


def _last_step(records: Sequence[Record | Packed]) -> int:
    return max((record.measurement.step for record in records), default=-1)
