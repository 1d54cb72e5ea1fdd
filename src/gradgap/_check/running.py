"""Runs a check: reads, splits, examines, and writes the result."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from gradgap import splits
from gradgap._check.hold_out import each_level
from gradgap._check.measures import Measures
from gradgap._check.options import Options
from gradgap._check.parts import Parts
from gradgap._check.plan import make_plan
from gradgap._check.problem import Problem
from gradgap._check.result import Findings, result_of, result_of_each
from gradgap._check.splitting import can_split, cluster_ids, split_rows, usable_rows
from gradgap._check.task import choose_features
from gradgap._check.user_data import UserData, quoted_names, read_user_data
from gradgap._errors import GradgapError
from gradgap._evidence import BLOCKS
from gradgap._files.output import PAGE, fresh_folder, require_free, write_whole, writing
from gradgap._report.finding import Finding, no_target, too_few
from gradgap._report.grid import Grid, grid
from gradgap._results.check import CheckPlan, Shift
from gradgap._runs import load_run, stored_check
from gradgap._runs.format import HEADER_FILE, LOG_FILE
from gradgap._runs.stored_check import StoredCheck

_LEVELS_FOLDER = "each"


def dry_run(options: Options) -> CheckPlan:
    """Go as far as the flags allow without torch. There may be no target, and no way to split."""
    user_data = read_user_data(options)
    if user_data.target is None or _lacks_targets(user_data):
        return _plan_without_task(replace(user_data, target=None), options)
    problem = Problem.of(user_data, user_data.target, options)
    if options.each:
        each_level(user_data.fields, user_data.each, problem.usable.rows)
        return problem.plan(None)
    return problem.plan(problem.split() if can_split(user_data, problem.task, options) else None)


def check(options: Options, out: Path | None, *, writes: bool = True) -> StoredCheck:
    """Run the check. If it ``writes``, its files go to ``out`` or to a fresh folder."""
    if out is not None:
        for name in (HEADER_FILE, LOG_FILE, stored_check.FILE, PAGE, _LEVELS_FOLDER):
            require_free(out / name, "Pass another --out, or leave it out to get a fresh folder.")

    # All that can find bad input comes before anything is written.
    user_data = read_user_data(options)
    if _lacks_targets(user_data):
        found = _shifts_alone(user_data, options)
        return _store(found, _writable_folder(out) if writes else None)
    problem = Problem.of(user_data, _require_target(user_data), options)
    if not options.each:
        split = problem.split()
        parts = _parts(problem, split, among=1)
        folder = _writable_folder(out) if writes else None
        return _store(_findings(problem, split, parts, folder), folder)

    levels = list(_each_split(problem))
    folder = _writable_folder(out) if writes else None
    checks = {}
    for number, (own, split, parts) in enumerate(levels, start=1):
        own_folder = folder and _writable_folder(folder / _LEVELS_FOLDER / str(number))
        found = _findings(own, split, parts, own_folder)
        checks[own.user_data.hold_out[0].typed] = found, _store(found, own_folder)
    result = result_of_each(problem.plan(None), user_data.each, checks, folder)
    _write(result, None, folder)
    return result


def _each_split(problem: Problem) -> Iterator[tuple[Problem, splits.Split, Parts]]:
    user_data = problem.user_data
    hold_outs = each_level(user_data.fields, user_data.each, problem.usable.rows)
    for hold_out in hold_outs:
        own = replace(problem, user_data=replace(user_data, hold_out=(hold_out,)))
        split = own.split()
        yield own, split, _parts(own, split, among=len(hold_outs))


def _parts(problem: Problem, split: splits.Split, among: int) -> Parts:
    rows = split.train, split.control, split.held_out
    clusters = cluster_ids(problem.user_data, problem.usable)
    return Parts(*rows, clusters, Measures(problem.data, *rows, problem.measure), among)


def _findings(problem: Problem, split: splits.Split, parts: Parts, folder: Path | None) -> Findings:
    user_data = problem.user_data
    shifts = _shifts(user_data, problem.compared_columns, split, parts.clusters)
    plan = problem.plan(split)
    unit, combinations = user_data.tables[0].unit, _combination_grid(user_data, split)
    if finding := _too_few_rows(parts):
        return Findings(plan, finding, shifts, unit, combinations)

    # These import torch.
    from gradgap._check.examining import examine
    from gradgap._check.galleries import galleries

    with ExitStack() as stack:
        run_folder = folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        found = examine(problem, parts, shifts, run_folder)
        run = load_run(run_folder)
    shown = galleries(problem, found, shifts)
    return Findings(plan, found.finding, shifts, unit, combinations, found.training, run, shown)


def _shifts(
    user_data: UserData, columns: dict[str, str], split: splits.Split, clusters: np.ndarray
) -> tuple[Shift, ...]:
    """The columns by which the rows were held out differ by design, and are passed over."""
    from gradgap._check.shifts import find_shifts  # SciPy's statistics are slow to import

    by_design = set(user_data.hold_out_columns)
    if split.rule not in ("named", "given", "random"):
        by_design |= set(user_data.factors)
    by_design.discard(user_data.target or "")
    compared = {name: kind for name, kind in columns.items() if name not in by_design}
    seen = np.concatenate([split.train, split.control])
    return find_shifts(user_data.fields, compared, user_data.target, seen, split.held_out, clusters)


def _lacks_targets(user_data: UserData) -> bool:
    """Return whether there is a held-out file, and it has no value of the target."""
    fields, target = user_data.fields, user_data.target
    if len(user_data.tables) == 1 or target is None:
        return False
    if not fields.has(target):
        return True
    in_data, in_held_out = np.split(fields.value_ids(target) >= 0, [len(user_data.tables[0])])
    return bool(in_data.any() and not in_held_out.any())


def _plan_without_task(user_data: UserData, options: Options) -> CheckPlan:
    usable = usable_rows(user_data, None)
    split = None
    if can_split(user_data, None, options) and not options.each:
        split = split_rows(user_data, None, options, usable)
    return make_plan(user_data, None, usable, split)


def _shifts_alone(user_data: UserData, options: Options) -> Findings:
    target = _require_target(user_data)
    user_data = replace(user_data, target=None)
    columns, _ = choose_features(user_data, [n for n in user_data.fields.names if n != target])
    usable = usable_rows(user_data, None)
    split = split_rows(user_data, None, options, usable)
    shifts = _shifts(user_data, columns, split, cluster_ids(user_data, usable))
    plan = replace(make_plan(user_data, None, usable, split), target=target)
    return Findings(plan, no_target(target), shifts, user_data.tables[0].unit)


def _store(found: Findings, folder: Path | None) -> StoredCheck:
    result = result_of(found, folder)
    _write(result, found, folder)
    return result


def _write(result: StoredCheck, found: Findings | None, folder: Path | None) -> None:
    if folder is not None:
        write_whole(folder / PAGE, result.contents.html())
        run = None if found is None else found.run
        write_whole(folder / stored_check.FILE, stored_check.text(result, run))


def _require_target(user_data: UserData) -> str:
    if user_data.target is None:
        raise GradgapError(
            "Name the column to predict with --target. "
            f"{user_data.tables[0].path} has {quoted_names(user_data.fields.names)}."
        )
    return user_data.target


def _writable_folder(out: Path | None) -> Path:
    """Create the folder and try it out, so that a failure comes before the training."""
    folder = out or fresh_folder("gradgap-check")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    return folder


def _too_few_rows(parts: Parts) -> Finding | None:
    """Return the finding if a part is too small to probe, and else ``None``."""
    named = {"held-out part": parts.held_out, "control": parts.control, "train part": parts.train}
    for name, rows in named.items():
        count = parts.cluster_count(rows)
        if count < BLOCKS:
            return too_few(name, count, "row" if count == len(rows) else "cluster", BLOCKS)
    return None


def _combination_grid(user_data: UserData, split: splits.Split) -> Grid | None:
    if not user_data.factors:
        return None
    labels = {}
    for name in user_data.factors:
        levels = user_data.fields.levels(name)
        labels[name] = (levels.names, levels.codes)
    return grid(labels, np.concatenate([split.train, split.control]), split.held_out)
