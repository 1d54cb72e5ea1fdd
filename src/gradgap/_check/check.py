"""``gradgap check``: read, split, train a standard model and its twin, and say what was found."""

import tempfile
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from gradgap import splits
from gradgap._check import loading, splitting
from gradgap._check.judging import judge
from gradgap._check.members import members
from gradgap._check.merging import merge
from gradgap._check.models import twins, watching
from gradgap._check.models.learner import Budget, Learner
from gradgap._check.models.material import Material
from gradgap._check.models.parts import Parts
from gradgap._check.options import SEQUENCE, Options
from gradgap._check.plan import Plan
from gradgap._check.reading import Reading, read, some
from gradgap._check.result import Checked, Trained
from gradgap._check.task import choose
from gradgap._errors import GradgapError, GradgapWarning
from gradgap._evidence import BLOCKS
from gradgap._files.output import PAGE, fresh_folder, require_free, write_whole, writing
from gradgap._report.finding import Finding, too_few
from gradgap._report.progress import progress_bars
from gradgap._results.implicit_bias import BlindSpot
from gradgap._runs import load, stored_check
from gradgap._runs.format import HEADER_FILE, LOG_FILE


def check(
    options: Options, out: Path | None, *, dry_run: bool = False, **changes: Any
) -> Plan | Checked:
    """``changes`` are those to the model's ``Budget``."""
    if out is not None and not dry_run:
        for name in (HEADER_FILE, LOG_FILE, stored_check.FILE, PAGE):
            require_free(out / name, "Pass another --out, or leave it out to get a fresh folder.")
    plan, material = _prepare(options, dry_run)
    if dry_run or plan.split is None or material is None:
        return plan

    parts = _parts(plan.split, splitting.clusters(plan.reading), options.seed)
    folder, trained = out or fresh_folder("gradgap-check"), None
    with writing(folder):  # now, rather than after training
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    if (finding := _too_few(parts, clustered=options.cluster is not None)) is None:
        budget = twins.budget(material, len(parts.train))
        budget = replace(budget, **{k: value for k, value in changes.items() if value is not None})
        parts, notes = _named(parts, plan.reading)
        finding, trained = _train(material, parts, budget, options.seed, folder)
        trained = replace(trained, notes=(*trained.notes, *notes))

    result, run = Checked(plan, finding, trained, folder), trained.run if trained else None
    write_whole(folder / PAGE, result.page(options.data.absolute().name))
    write_whole(folder / stored_check.FILE, stored_check.text(result.to_dict(), run))
    return result


def _prepare(options: Options, dry_run: bool) -> tuple[Plan, Material | None]:
    """All that can find bad input, before anything is written. A dry run may lack flags."""
    reading = read(options)
    if reading.target is None and not dry_run:
        raise GradgapError(
            "Name the column to predict with --target. "
            f"{options.data} has {some(reading.fields.names)}."
        )
    wanted = options.task or (SEQUENCE if options.source else None)
    chosen = None if reading.target is None else choose(reading, reading.target, wanted)
    usable, split, material = splitting.usable(reading, chosen), None, None
    if not dry_run or splitting.can_split(reading, chosen, options):
        split = splitting.split(reading, chosen, options, usable.rows)
    if chosen is not None:
        material = loading.material(reading, chosen, usable.rows, options.image_dir)
    return Plan(reading, chosen, usable, split), material


def _parts(split: splits.Split, clusters: splitting.Rows, seed: int) -> Parts:
    """Halve the held-out rows at random, cluster by cluster."""
    ids = np.random.default_rng([seed, *b"halves"]).permutation(np.unique(clusters[split.held_out]))
    added = np.isin(clusters[split.held_out], ids[: len(ids) // 2])
    halves = split.held_out[added], split.held_out[~added]
    return Parts(split.train, split.control, *halves, clusters)


def _named(parts: Parts, reading: Reading) -> tuple[Parts, tuple[str, ...]]:
    """With its groups and sources, and any notes on how they were formed."""
    factors = {name: reading.fields.levels(name) for name in reading.factors}
    groups = members(factors, parts.held_out, parts.clusters, "groups")
    sources = members(factors, parts.train, parts.clusters, "sources")
    return replace(parts, groups=groups.rows, sources=sources.rows), groups.notes + sources.notes


def _too_few(parts: Parts, *, clustered: bool) -> Finding | None:
    named = {"held-out part": parts.held_out, "control": parts.control, "train part": parts.train}
    for name, rows in named.items():
        if (count := len(np.unique(parts.clusters[rows]))) < BLOCKS:
            return too_few(name, count, "cluster" if clustered else "row", BLOCKS)
    return None


def _train(
    material: Material, parts: Parts, budget: Budget, seed: int, folder: Path
) -> tuple[Finding, Trained]:
    spots: list[BlindSpot | str] = []

    def on_model(learner: Learner, model: nn.Module) -> None:
        spots.append(watching.blind_spot(learner, model, parts, budget, seed))

    with (
        progress_bars() as progress,
        warnings.catch_warnings(record=True) as caught,
        tempfile.TemporaryDirectory(prefix="aside-", dir=folder) as name,
    ):
        warnings.simplefilter("always", GradgapWarning)
        bar = progress.add_task("training", total=2 * budget.repeats * budget.steps)
        on_step, aside = partial(progress.advance, bar), Path(name)
        scores = twins.train_both(
            material,
            parts,
            budget,
            seed=seed,
            out=folder,
            on_step=on_step,
            aside=aside,
            on_model=on_model,
        )
        merge(folder, aside, parts)
    finding, errors = judge(material, parts, *scores)
    notes = tuple(str(each.message) for each in caught if each.category is GradgapWarning)
    return finding, Trained(budget, parts, errors, load(folder), spots[0], notes)
