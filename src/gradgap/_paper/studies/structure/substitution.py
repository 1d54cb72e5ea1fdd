"""Does primitive substitution solve SCAN's jump split, and does the structure check see it?

In that split, training has the word ``jump`` only as a command by itself. Three models are
compared: a standard one, primitive substitution as trained, and the same made discrete.
"""

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

import gradgap
from gradgap._datasets import Indices
from gradgap._errors import GradgapError
from gradgap._paper.experiments import data_sets
from gradgap._paper.experiments.corpus import Corpus
from gradgap._paper.experiments.models.roles import merge_roles, roles_of, rows_as_scalars
from gradgap._paper.experiments.models.substitution import StandardSeq2Seq, Substitution
from gradgap._paper.studies.structure.substitution_summary import draw, findings
from gradgap._paper.studies.study import Numbers, OnProgress, Study
from gradgap._paper.studies.training import clipped_adam, count_parameters, with_rate_schedule
from gradgap._training.loop import train
from gradgap._training.objectives import SEQUENCES, Batch
from gradgap._training.sequences import PAD

_VALIDATION_ROWS = 1000
_LEAST_ROWS = 8
_BATCHES_PER_POOL = 4
_ROWS_SCORED_AT_ONCE = 512


@dataclass(frozen=True)
class Setting:
    """The options of this study."""

    steps: int = 2000
    """The number of steps for each model."""
    batch_size: int = field(default=64, metadata={"most": 2**12})
    learning_rate: float = field(default=0.01, metadata={"most": 1})
    """The rate for the first half of the steps. It then falls linearly to zero."""
    width: int = field(default=32, metadata={"most": 512})
    """The width of each direction of the encoder. The decoder has twice as many units."""
    noise: float = field(default=1.0, metadata={"most": 100})
    """The standard deviation of the noise that is added to the words' codes in training."""
    penalty: float = field(default=0.1, metadata={"most": 100})
    """The weight of the penalty on the size of those codes."""
    scored: Literal["test", "validation"] = "test"
    """Which part of the published test rows is held out. Settings are chosen on the second."""
    samples: int = field(default=2048, metadata={"least": _LEAST_ROWS})
    """The number of rows per data set for ``check_structure``."""


def load(data_dir: Path | None) -> Corpus:
    return data_sets.load("scan-jump", data_dir)


def split_rows(corpus: Corpus, scored: str, rng: np.random.Generator) -> dict[str, Indices]:
    """Divide the rows among ``train``, ``held_out`` and ``control``.

    The control is a tenth of the training commands that occur only once. That leaves out the bare
    ``jump``, whose many copies would be in training too.
    """
    seen = np.flatnonzero(~corpus.held_out)
    _, first, copies = np.unique(corpus.inputs[seen], axis=0, return_index=True, return_counts=True)
    occurring_once = rng.permutation(seen[first[copies == 1]])
    control = occurring_once[: len(occurring_once) // 10]
    # This order is the same for every seed, so that no row is both tuned on and reported.
    unseen = np.random.default_rng(0).permutation(np.flatnonzero(corpus.held_out))
    validation, test = np.split(unseen, [_VALIDATION_ROWS])
    if min(len(control), len(test)) < _LEAST_ROWS:
        raise GradgapError(
            f"SCAN's jump split has only {len(seen):,} training and {len(unseen):,} test rows "
            "here. Pass the whole files, with 14,670 and 7,706."
        )
    held_out = test if scored == "test" else validation
    return {"train": np.setdiff1d(seen, control), "held_out": held_out, "control": control}


def endless_batches(
    corpus: Corpus, rows: Indices, size: int, rng: np.random.Generator
) -> Iterator[Indices]:
    """Yield the indices of random batches. A few at a time are sorted by length, to pad less."""
    lengths = (corpus.targets != PAD).sum(axis=1)
    while True:
        pool = rng.choice(rows, _BATCHES_PER_POOL * size)
        by_length = pool[np.argsort(lengths[pool], kind="stable")]
        yield from rng.permutation(by_length.reshape(-1, size))


def fit(
    model: nn.Module,
    setting: Setting,
    corpus: Corpus,
    rows: Indices,
    seed: int,
    on_progress: OnProgress,
) -> None:
    """Train a model on these rows, and leave it in evaluation mode."""

    def loss_fn(model: nn.Module, batch: Batch) -> torch.Tensor:
        commands = batch[0]
        loss = SEQUENCES.loss_fn(model, batch)
        assert isinstance(loss, gradgap.Sum)
        total = loss.total
        if isinstance(model, Substitution):
            total = total + setting.penalty * model.penalty(commands)
        # The mean is per row and not per token, so that short rows weigh the same in any batch.
        return total / len(commands)

    optimizer = clipped_adam(model)
    indices = endless_batches(corpus, rows, setting.batch_size, np.random.default_rng(seed))
    batches = with_rate_schedule(
        map(corpus.batch, indices),
        optimizer,
        rate=setting.learning_rate,
        steps=setting.steps,
        on_progress=on_progress,
    )
    train(model, loss_fn, optimizer, batches)
    model.eval()


def exact_match(model: nn.Module, corpus: Corpus, rows: Indices) -> float:
    """Return the share of these commands for which the model gets every action right."""
    parts = np.array_split(rows, math.ceil(len(rows) / _ROWS_SCORED_AT_ONCE))
    share, _ = SEQUENCES.accuracy(model, map(corpus.batch, parts))
    return share


def make_discrete(trained: Substitution, corpus: Corpus, rows: Indices, seed: int) -> Substitution:
    """Return a copy with hard attention, whose roles are merged as far as these rows allow."""
    model = deepcopy(trained)
    model.hard = True

    def score(subset: Indices) -> float:
        return exact_match(model, corpus, rows[subset])

    merge_roles(model.role.table.weight, corpus.inputs[rows], score, np.random.default_rng(seed))
    return model


def shared_roles(model: Substitution, corpus: Corpus, parts: dict[str, Indices]) -> Numbers:
    """Return each role's words, and the share of held-out commands whose roles repeat training's.

    That share counts all rows, whereas ``check_structure`` takes the median of a sample.
    """
    role_of_word = roles_of(model.role.table.weight)
    seen = corpus.inputs[parts["train"]]
    unseen = corpus.inputs[parts["held_out"]]
    words = np.unique(seen[seen != PAD])
    roles = role_of_word[words]
    repeated = np.isin(rows_as_scalars(role_of_word[unseen]), rows_as_scalars(role_of_word[seen]))
    return {
        "words": [words[roles == role].tolist() for role in np.unique(roles)],
        "repeated": float(repeated.mean()),
    }


@torch.no_grad()
def role_distances(model: Substitution, corpus: Corpus) -> Numbers:
    """Return the mean distances between the verbs' role codes, and the size of the noise.

    The verbs are the words that are a command by themselves. The most frequent one is ``jump``.
    """
    is_one_word = corpus.inputs[:, 1] == PAD
    verbs, copies = np.unique(corpus.inputs[~corpus.held_out & is_one_word, 0], return_counts=True)
    codes = model.role.table.weight[verbs[np.argsort(-copies)]]
    jump = codes[0]
    others = codes[1:]
    return {
        "jump_to_verbs": float((others - jump).norm(dim=1).mean()),
        "among_verbs": float(torch.pdist(others).mean()),
        "noise": model.role.noise * len(jump) ** 0.5,
    }


def _evaluate(
    model: nn.Module, corpus: Corpus, parts: dict[str, Indices], samples: int, seed: int
) -> Numbers:
    loaders: dict[str, Any] = {
        name: DataLoader(rows.tolist(), batch_size=128, collate_fn=corpus.batch)
        for name, rows in parts.items()
    }
    structure = gradgap.check_structure(
        model, SEQUENCES.loss_fn, **loaders, samples=samples, seed=seed
    )
    modules = structure.to_dict()["modules"]
    return {
        "parameters": count_parameters(model),
        "held_out": exact_match(model, corpus, parts["held_out"]),
        "control": exact_match(model, corpus, parts["control"]),
        "meets": structure.meets,
        "breaking": list(structure.breaking),
        # The module without a name is the whole model.
        "ratios": {name: module["ratio"] for name, module in modules.items() if name},
    }


def run(setting: Setting, seed: int, corpus: Corpus, on_progress: OnProgress) -> Numbers:
    def first_half(done: float) -> None:
        on_progress(done / 2)

    def second_half(done: float) -> None:
        on_progress((1 + done) / 2)

    parts = split_rows(corpus, setting.scored, np.random.default_rng(seed))
    standard = StandardSeq2Seq(corpus.vocabulary, corpus.outputs, setting.width)
    substitution = Substitution(corpus.vocabulary, corpus.outputs, setting.width, setting.noise)
    fit(standard, setting, corpus, parts["train"], seed, first_half)
    fit(substitution, setting, corpus, parts["train"], seed, second_half)
    discrete = make_discrete(substitution, corpus, parts["train"], seed)
    return {
        "rows": {name: len(rows) for name, rows in parts.items()},
        "standard": _evaluate(standard, corpus, parts, setting.samples, seed),
        "substitution": _evaluate(substitution, corpus, parts, setting.samples, seed),
        "discrete": _evaluate(discrete, corpus, parts, setting.samples, seed),
        "roles": role_distances(substitution, corpus),
        "merged": shared_roles(discrete, corpus, parts),
    }


STUDY = Study(
    settings={"quick": Setting(steps=60, width=16, samples=64), "paper": Setting()},
    load=load,
    run=run,
    findings=findings,
    draw=draw,
)
