"""The command ``gradgap split``, which writes the parts of a split in the input's own form."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path

from gradgap import splits
from gradgap._check.options import Options
from gradgap._check.plan import make_plan
from gradgap._check.readers.tables import Table
from gradgap._check.splitting import UsableRows, can_split, rows_by_part, split_rows, usable_rows
from gradgap._check.task import choose_task
from gradgap._check.user_data import UserData, read_user_data
from gradgap._errors import GradgapError
from gradgap._files.output import fresh_folder, require_free, write_whole, writing
from gradgap._results.check import PART_NAMES, CheckPlan, PredictionTask, WrittenSplit

SUMMARY_FILE = "split.json"


def split(options: Options, out: Path | None, *, dry_run: bool) -> CheckPlan | WrittenSplit:
    """Split the data, and write its parts to ``out`` or a fresh folder unless it is a dry run."""
    user_data = read_user_data(options)
    task, usable = _rows_that_check_would_use(user_data, options)
    if dry_run and not can_split(user_data, task, options):
        return make_plan(user_data, None, usable, None)
    parts = split_rows(user_data, task, options, usable)
    plan = make_plan(user_data, None, usable, parts)
    if dry_run:
        return plan

    (table,) = user_data.tables
    if table.path.is_dir():
        _check_outside(out or Path(), table.path)
    folder = out or fresh_folder("gradgap-split")
    part_files = [part + table.suffix for part in PART_NAMES]
    for name in (SUMMARY_FILE, *part_files):
        require_free(folder / name, "Pass another --out, or leave it out to get a fresh folder.")
    result = WrittenSplit(plan, _write_parts(table, parts, folder))
    write_whole(folder / SUMMARY_FILE, json.dumps(result.to_dict(), indent=2, allow_nan=False))
    return result


def _rows_that_check_would_use(
    user_data: UserData, options: Options
) -> tuple[PredictionTask | None, UsableRows]:
    """Follow ``check`` so that both make the same split. But a split does not need a task."""
    if user_data.target is not None:
        with suppress(GradgapError):
            task = choose_task(user_data, user_data.target, options)
            return task, usable_rows(user_data, task)
    return None, usable_rows(user_data, None)


def _check_outside(out: Path, data_folder: Path) -> None:
    if out.resolve().is_relative_to(data_folder.resolve()):
        raise GradgapError(
            f"The parts would be written inside {data_folder}, and be read as its data from "
            "then on. Pass a folder outside it as --out."
        )


def _write_parts(table: Table, parts: splits.Split, folder: Path) -> dict[str, Path]:
    """Write to a temporary folder first, since half of a split would pass for a whole one."""
    assert table.write is not None  # the command reads no DataFrame
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix=".part-", dir=folder, ignore_cleanup_errors=True
        ) as draft_dir:
            drafts = {}
            for part, rows in rows_by_part(parts).items():
                if len(rows):
                    drafts[part] = Path(draft_dir, part + table.suffix)
                    table.write(rows, drafts[part])
            return {part: draft.rename(folder / draft.name) for part, draft in drafts.items()}
