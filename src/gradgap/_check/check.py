"""The command ``gradgap check``: read, split, train a standard model and its twin, and report."""

import tempfile
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from gradgap import splits
from gradgap._check.arrays import to_arrays
from gradgap._check.combinations import name_combinations
from gradgap._check.decision import decide_finding
from gradgap._check.models.data import ModelData
from gradgap._check.models.pipeline import Budget
from gradgap._check.options import Options
from gradgap._check.plan import make_plan
from gradgap._check.result import CheckResult
from gradgap._check.splitting import (
    Partition,
    cluster_ids,
    halve_held_out,
    split_rows,
    usable_rows,
)
from gradgap._check.task import choose_task
from gradgap._check.training import default_budget, train_model_and_twin
from gradgap._check.user_data import UserData, quoted_names, read_user_data
from gradgap._errors import GradgapError, GradgapWarning
from gradgap._evidence import BLOCKS
from gradgap._files.output import PAGE, fresh_folder, require_free, write_whole, writing
from gradgap._report.finding import Finding, too_few
from gradgap._report.grid import Grid, grid
from gradgap._report.progress import progress_bars
from gradgap._results.check import CheckTraining
from gradgap._runs import load_run, stored_check
from gradgap._runs.format import HEADER_FILE, LOG_FILE


def check(
    options: Options,
    out: Path | None,
    *,
    steps: int | None = None,
    repeats: int | None = None,
    samples: int | None = None,
) -> CheckResult:
    """Run the check, and write its run, page and summary to ``out`` or a fresh folder.

    ``steps``, ``repeats`` and ``samples`` replace the defaults of the model's ``Budget``.
    """
    if out is not None:
        for name in (HEADER_FILE, LOG_FILE, stored_check.FILE, PAGE):
            require_free(out / name, "Pass another --out, or leave it out to get a fresh folder.")

    # All that can find bad input comes before anything is written.
    user_data = read_user_data(options)
    task = choose_task(user_data, _require_target(user_data), options)
    usable = usable_rows(user_data, task)
    split = split_rows(user_data, task, options, usable)
    data = to_arrays(user_data, task, usable.rows)
    plan = make_plan(user_data, task, usable, split)
    partition = halve_held_out(split, cluster_ids(user_data, usable), options.seed)

    folder = _writable_folder(out)
    finding = _too_few_rows(partition, has_clusters=user_data.cluster is not None)
    if finding is not None:
        result = CheckResult(plan, finding, folder)
    else:
        budget = default_budget(data, len(partition.train))
        budget = replace(
            budget,
            steps=steps or budget.steps,
            repeats=repeats or budget.repeats,
            samples=samples or budget.samples,
        )
        finding, training = _train_and_decide(
            user_data, data, partition, budget, options.seed, folder
        )
        result = CheckResult(plan, finding, folder, training, load_run(folder))

    write_whole(folder / PAGE, result.html(_combination_grid(user_data, split)))
    write_whole(folder / stored_check.FILE, stored_check.text(result.to_dict(), result.run))
    return result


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


def _too_few_rows(partition: Partition, *, has_clusters: bool) -> Finding | None:
    """Return the finding if a part is too small to probe, and else ``None``."""
    unit = "cluster" if has_clusters else "row"
    parts = {
        "held-out part": partition.held_out,
        "control": partition.control,
        "train part": partition.train,
    }
    for name, rows in parts.items():
        count = len(np.unique(partition.clusters[rows]))
        if count < BLOCKS:
            return too_few(name, count, unit, BLOCKS)
    return None


def _train_and_decide(
    user_data: UserData,
    data: ModelData,
    partition: Partition,
    budget: Budget,
    seed: int,
    folder: Path,
) -> tuple[Finding, CheckTraining]:
    factors = {name: user_data.fields.levels(name) for name in user_data.factors}
    groups = name_combinations(factors, partition.held_out, partition.clusters, "groups")
    sources = name_combinations(factors, partition.train, partition.clusters, "sources")
    partition = replace(partition, groups=groups.rows, sources=sources.rows)

    with progress_bars() as progress, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", GradgapWarning)
        bar = progress.add_task("training", total=2 * budget.repeats * budget.steps)
        trained = train_model_and_twin(
            data, partition, budget, seed=seed, out=folder, on_step=partial(progress.advance, bar)
        )
    warned = [str(warning.message) for warning in caught if warning.category is GradgapWarning]

    finding, errors = decide_finding(data, partition, trained.model_errors, trained.twin_errors)
    training = CheckTraining(
        model=budget.model,
        steps=budget.steps,
        repeats=budget.repeats,
        added_rows=len(partition.added),
        scored_rows=len(partition.scored),
        errors=errors,
        blind_spot=trained.blind_spot,
        notes=(*warned, *groups.notes, *sources.notes),
    )
    return finding, training


def _combination_grid(user_data: UserData, split: splits.Split) -> Grid | None:
    if not user_data.factors:
        return None
    labels = {}
    for name in user_data.factors:
        levels = user_data.fields.levels(name)
        labels[name] = (levels.names, levels.codes)
    return grid(labels, np.concatenate([split.train, split.control]), split.held_out)
