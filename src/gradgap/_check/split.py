"""``gradgap split``: the parts of a split, each in the input's own form."""

import json
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradgap._check import splitting
from gradgap._check.options import SEQUENCE, Options
from gradgap._check.plan import PARTS, Plan
from gradgap._check.reading import read
from gradgap._check.task import choose
from gradgap._errors import GradgapError
from gradgap._files.output import fresh_folder, require_free, write_whole, writing
from gradgap._report.text import printable

SUMMARY = "split.json"


@dataclass(frozen=True)
class Written:
    plan: Plan
    paths: dict[str, Path]

    def to_dict(self) -> dict[str, Any]:
        return self.plan.to_dict() | {"paths": {part: str(p) for part, p in self.paths.items()}}

    def __str__(self) -> str:
        wrote = "\n".join(f"Wrote {printable(str(path))}" for path in self.paths.values())
        return f"{self.plan}\n\n{wrote}"


def split(options: Options, out: Path | None, *, dry_run: bool) -> Plan | Written:
    reading = read(options)
    usable, task = splitting.usable(reading, None), None
    if reading.target is not None:
        # The rows that a check would use, if one can be made. A split needs no features.
        with suppress(GradgapError):
            chosen = choose(reading, reading.target, SEQUENCE if options.source else None)
            usable, task = splitting.usable(reading, chosen), chosen
    if dry_run and not splitting.can_split(reading, task, options):
        return Plan(reading, None, usable, None)
    found = splitting.split(reading, task, options, usable.rows)
    plan = Plan(reading, None, usable, found)
    if dry_run:
        return plan

    (table,) = reading.tables
    if reading.is_folder and (out or Path()).resolve().is_relative_to(table.path.resolve()):
        raise GradgapError(
            f"The parts would be written inside {table.path}, and be read as its images from then "
            "on. Pass a folder outside it as --out."
        )
    folder = out or fresh_folder("gradgap-split")
    for name in (SUMMARY, *(part + table.suffix for part in PARTS)):
        require_free(folder / name, "Pass another --out, or leave it out to get a fresh folder.")
    parts = {part: rows for part in PARTS if len(rows := getattr(found, part))}
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        # Aside at first: half of a split would pass for a whole one.
        draft = Path(tempfile.mkdtemp(prefix=".part-", dir=folder))
        try:
            drafts = {part: table.write(rows, draft / part) for part, rows in parts.items()}
            written = Written(plan, {part: p.rename(folder / p.name) for part, p in drafts.items()})
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    write_whole(folder / SUMMARY, json.dumps(written.to_dict(), indent=2, allow_nan=False))
    return written
