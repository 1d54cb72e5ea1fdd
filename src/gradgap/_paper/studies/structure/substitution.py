"""Primitive substitution, as trained and made discrete, beside its standard twin on SCAN."""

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
from gradgap._datasets.rows import Indices
from gradgap._errors import GradgapError
from gradgap._paper.experiments import data_sets
from gradgap._paper.experiments.corpus import Corpus
from gradgap._paper.experiments.models.roles import merge_roles, roles_of, rows_as_scalars
from gradgap._paper.experiments.models.substitution import StandardSeq2Seq, Substitution
from gradgap._paper.studies.structure.substitution_findings import draw, findings
from gradgap._paper.studies.study import Numbers, Report, Study
from gradgap._training.loop import train
from gradgap._training.objectives import SEQUENCES, Batch
from gradgap._training.sequences import PAD

_VALIDATION_ROWS = 1000
_LEAST_ROWS = 8
_POOLED_BATCHES = 4
_SCORED_AT_ONCE = 512


@dataclass(frozen=True)
class Setting:
    steps: int = 2000
    """Of each model."""
    batch_size: int = field(default=64, metadata={"most": 2**12})
    learning_rate: float = field(default=0.01, metadata={"most": 1})
    """For the first half of the steps. It then falls in a line to zero."""
    width: int = field(default=32, metadata={"most": 512})
    """Of each direction of the encoder. The decoder has twice as many units."""
    noise: float = field(default=1.0, metadata={"most": 100})
    penalty: float = field(default=0.1, metadata={"most": 100})
    scored: Literal["test", "validation"] = "test"
    """Which part of the published test rows is held out. Settings are chosen on the second."""
    samples: int = field(default=2048, metadata={"least": _LEAST_ROWS})
    """Rows per data set for ``check_structure``."""


def load(data_dir: Path | None) -> Corpus:
    return data_sets.load("scan-jump", data_dir)


def deal(corpus: Corpus, scored: str, rng: np.random.Generator) -> dict[str, Indices]:
    """The control is a tenth of the training commands that occur once.

    A tenth of the rows are the bare ``jump``. A copy in the control would have been trained on.
    """
    seen = np.flatnonzero(~corpus.held_out)
    _, first, copies = np.unique(corpus.inputs[seen], axis=0, return_index=True, return_counts=True)
    single = rng.permutation(seen[first[copies == 1]])
    control = single[: len(single) // 10]
    # The same for every seed, so that no row is both tuned on and reported.
    unseen = np.random.default_rng(0).permutation(np.flatnonzero(corpus.held_out))
    validation, test = np.split(unseen, [_VALIDATION_ROWS])
    if min(len(control), len(test)) < _LEAST_ROWS:
        raise GradgapError(
            f"SCAN's jump split has only {len(seen):,} training and {len(unseen):,} test rows "
            "here. Pass the whole files, with 14,670 and 7,706."
        )
    held_out = test if scored == "test" else validation
    return {"train": np.setdiff1d(seen, control), "held_out": held_out, "control": control}


def batches(
    corpus: Corpus, rows: Indices, size: int, rng: np.random.Generator
) -> Iterator[Indices]:
    """Without end. A few batches are drawn at once and sorted by length, to save on padding."""
    lengths = (corpus.targets != PAD).sum(axis=1)
    while True:
        pool = rng.choice(rows, _POOLED_BATCHES * size)
        yield from rng.permutation(pool[np.argsort(lengths[pool], kind="stable")].reshape(-1, size))


def fit(
    model: nn.Module, setting: Setting, corpus: Corpus, rows: Indices, seed: int, report: Report
) -> None:
    def loss_fn(model: nn.Module, batch: Any) -> torch.Tensor:
        """Per row and not per token, so that short rows weigh the same in any batch."""
        loss = SEQUENCES.loss_fn(model, batch)
        assert isinstance(loss, gradgap.Sum)
        size = model.penalty(batch[0]) if isinstance(model, Substitution) else 0
        return (loss.total + setting.penalty * size) / len(batch[0])

    def clip(*_: Any) -> None:
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)

    def scheduled() -> Iterator[Batch]:
        drawn = batches(corpus, rows, setting.batch_size, np.random.default_rng(seed))
        for step in range(setting.steps):
            done = step / setting.steps
            optimizer.param_groups[0]["lr"] = setting.learning_rate * min(1, 2 - 2 * done)
            report(done)
            yield corpus.batch(next(drawn))

    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    optimizer.register_step_pre_hook(clip)
    train(model, loss_fn, optimizer, scheduled())
    model.eval()


def exact_match(model: nn.Module, corpus: Corpus, rows: Indices) -> float:
    parts = np.array_split(rows, -(-len(rows) // _SCORED_AT_ONCE))
    return SEQUENCES.accuracy(model, map(corpus.batch, parts))[0]


def made_discrete(trained: Substitution, corpus: Corpus, rows: Indices, seed: int) -> Substitution:
    """A copy with hard attention, and with the roles merged that these training rows allow."""
    model = deepcopy(trained)
    model.hard = True
    merge_roles(
        model.role.table.weight,
        corpus.inputs[rows],
        lambda tried: exact_match(model, corpus, rows[tried]),
        np.random.default_rng(seed),
    )
    return model


def shared_roles(model: Substitution, corpus: Corpus, rows: dict[str, Indices]) -> Numbers:
    """Each role's words, and the share of held-out commands whose roles a training command has.

    That share counts all rows, where ``check_structure`` takes the median of a sample.
    """
    roles = roles_of(model.role.table.weight)
    seen, unseen = (corpus.inputs[rows[name]] for name in ("train", "held_out"))
    words = np.unique(seen[seen != PAD])
    return {
        "words": [words[roles[words] == role].tolist() for role in np.unique(roles[words])],
        "repeated": float(
            np.isin(rows_as_scalars(roles[unseen]), rows_as_scalars(roles[seen])).mean()
        ),
    }


@torch.no_grad()
def role_distances(model: Substitution, corpus: Corpus) -> Numbers:
    """Mean distances between role codes. The verbs are the words that are a command alone."""
    alone = corpus.inputs[~corpus.held_out & (corpus.inputs[:, 1] == PAD), 0]
    verbs, copies = np.unique(alone, return_counts=True)
    codes = model.role.table.weight[verbs[np.argsort(-copies)]]
    jump, others = codes[0], codes[1:]
    return {
        "jump_to_verbs": float((others - jump).norm(dim=1).mean()),
        "among_verbs": float(torch.pdist(others).mean()),
        "noise": model.role.noise * len(jump) ** 0.5,
    }


def _judged(
    model: nn.Module, corpus: Corpus, rows: dict[str, Indices], samples: int, seed: int
) -> Numbers:
    loaders: dict[str, Any] = {
        name: DataLoader(chosen.tolist(), batch_size=128, collate_fn=corpus.batch)
        for name, chosen in rows.items()
    }
    found = gradgap.check_structure(model, SEQUENCES.loss_fn, **loaders, samples=samples, seed=seed)
    modules = found.to_dict()["modules"]
    return {
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "held_out": exact_match(model, corpus, rows["held_out"]),
        "control": exact_match(model, corpus, rows["control"]),
        "meets": found.meets,
        "breaking": list(found.breaking),
        "ratios": {name: module["ratio"] for name, module in modules.items() if name},
    }


def run(setting: Setting, seed: int, corpus: Corpus, report: Report) -> Numbers:
    rows = deal(corpus, setting.scored, np.random.default_rng(seed))
    shape = corpus.vocabulary, corpus.outputs, setting.width
    standard, substitution = StandardSeq2Seq(*shape), Substitution(*shape, setting.noise)
    fit(standard, setting, corpus, rows["train"], seed, lambda done: report(done / 2))
    fit(substitution, setting, corpus, rows["train"], seed, lambda done: report((1 + done) / 2))
    discrete = made_discrete(substitution, corpus, rows["train"], seed)
    return {
        "rows": {name: len(chosen) for name, chosen in rows.items()},
        "standard": _judged(standard, corpus, rows, setting.samples, seed),
        "substitution": _judged(substitution, corpus, rows, setting.samples, seed),
        "discrete": _judged(discrete, corpus, rows, setting.samples, seed),
        "roles": role_distances(substitution, corpus),
        "merged": shared_roles(discrete, corpus, rows),
    }


STUDY = Study(
    settings={"quick": Setting(steps=60, width=16, samples=64), "paper": Setting()},
    load=load,
    run=run,
    findings=findings,
    draw=draw,
)
