"""``gradgap demo``: a model fails on one camera's images, and ``diagnose`` repairs it.

The digits ship with scikit-learn, so nothing is downloaded. It uses gradgap as a user would.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

import gradgap
from gradgap._files.output import PAGE, fresh_folder, require_free, write_whole
from gradgap._report.card import paragraph
from gradgap._report.diagnosis import diagnosis_page, open_the_page
from gradgap._results.diagnosis import ADD_HELD_OUT, REFIT_LAST_LAYER, Diagnosis

_SIZES = {"train": 650, "control": 300, "held_out": 550, "fresh": 297}
_CAMERAS = 3
_FAULTY_CAMERA = 2
_DUSK = 12
_STEPS = 400
_BATCH_SIZE = 64

_FAILING = "failing"
_SOUND = "sound"

_Rows = tuple[Tensor, Tensor]


@dataclass(frozen=True, eq=False)
class Demo:
    """The two diagnoses, and the accuracy on fresh rows before and after the remedy."""

    failing: Diagnosis
    sound: Diagnosis
    before: float
    after: float | None
    """``None`` if no remedy was found."""
    folder: Path

    def to_dict(self) -> dict[str, Any]:
        runs = [
            {"name": name, "folder": str(self.folder / name), "accuracy": dict(found.scores)}
            | found.to_dict()
            for name, found in [(_FAILING, self.failing), (_SOUND, self.sound)]
        ]
        fresh = {"before": self.before, "after": self.after, "rows": _SIZES["fresh"]}
        return {"runs": runs, "fresh": fresh, "page": str(self.folder / PAGE)}

    def __str__(self) -> str:
        repair = "3. No remedy clearly gains, so the model stays as it is."
        if self.after is not None:
            repair = (
                f"3. The model is retrained as advised. On {_SIZES['fresh']} fresh rows from the "
                f"field, its accuracy goes from {self.before:.1%} to {self.after:.1%}."
            )
        parts = [
            paragraph(
                "1. A network learns handwritten digits, and then meets images from three cameras "
                "in the field. One of them has a fault, of which gradgap is not told."
            ),
            "2. gradgap.diagnose finds:",
            _indented(self.failing),
            paragraph(repair),
            "4. Beside it, the same network where all cameras work:",
            _indented(self.sound),
            open_the_page(str(self.folder / PAGE)),
        ]
        return "\n\n".join(parts)


def run_demo(out: Path | None, seed: int) -> Demo:
    """Train, diagnose and repair, and write the diagnoses and the page into the folder ``out``."""
    folder = out or fresh_folder("gradgap-demo")
    for name in (PAGE, _FAILING, _SOUND):
        require_free(folder / name, "Pass another --out, or leave it out to get a fresh folder.")

    torch.manual_seed(seed)
    clean = _digits()
    metadata = {name: _cameras_and_hours(_SIZES[name]) for name in ("held_out", "fresh")}
    field = {name: _as_taken(clean[name], own) for name, own in metadata.items()}
    model, optimizer = _trained(clean["train"], torch.ones(_SIZES["train"]))

    def diagnose(held_out: _Rows, name: str) -> Diagnosis:
        return gradgap.diagnose(
            model,
            loss_fn,
            train=clean["train"],
            held_out=held_out,
            control=clean["control"],
            metric=accuracy,
            metadata=metadata["held_out"],
            optimizer=optimizer,
            out=folder / name,
            seed=seed,
        )

    failing = diagnose(field["held_out"], _FAILING)
    sound = diagnose(clean["held_out"], _SOUND)
    write_whole(folder / PAGE, diagnosis_page(failing, "The demo's failing model").html())

    before = float(accuracy(model, field["fresh"]).float().mean())
    after = None
    if failing.best is not None:
        repaired, _ = _trained(*_with_remedy(failing, clean["train"], field["held_out"]))
        after = float(accuracy(repaired, field["fresh"]).float().mean())
    return Demo(failing, sound, before, after, folder)


def loss_fn(model: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    return nn.functional.cross_entropy(model(batch[0]), batch[1])


def accuracy(model: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    is_right: Tensor = model(batch[0]).argmax(dim=1) == batch[1]
    return is_right


def _digits() -> Mapping[str, _Rows]:
    """Deal the images out at random, each to one data set."""
    pixels, digits = load_digits(return_X_y=True)
    images = torch.tensor(pixels / 16, dtype=torch.float32).view(-1, 8, 8)
    parts = torch.randperm(len(digits)).split(list(_SIZES.values()))
    labels = torch.tensor(digits)
    return {name: (images[rows], labels[rows]) for name, rows in zip(_SIZES, parts, strict=True)}


def _cameras_and_hours(count: int) -> pd.DataFrame:
    cameras = [f"cam{number}" for number in torch.randint(1, _CAMERAS + 1, (count,)).tolist()]
    return pd.DataFrame({"camera": cameras, "hour": torch.randint(24, (count,)).numpy()})


def _as_taken(rows: _Rows, metadata: pd.DataFrame) -> _Rows:
    """The fault: late in the day, one camera gives washed-out images."""
    images, labels = rows
    is_faulty = (metadata["camera"] == f"cam{_FAULTY_CAMERA}") & (metadata["hour"] >= _DUSK)
    washed_out = 0.65 + 0.35 * images
    return torch.where(torch.tensor(is_faulty.tolist())[:, None, None], washed_out, images), labels


def _with_remedy(diagnosis: Diagnosis, train: _Rows, held_out: _Rows) -> tuple[_Rows, Tensor]:
    """Return the rows to retrain on, and how often to draw each."""
    if diagnosis.best not in (ADD_HELD_OUT, REFIT_LAST_LAYER):
        return train, torch.tensor(diagnosis.weights)
    rows = torch.cat([train[0], held_out[0]]), torch.cat([train[1], held_out[1]])
    sizes = torch.tensor([len(train[1]), len(held_out[1])])
    return rows, (torch.tensor([0.75, 0.25]) / sizes).repeat_interleave(sizes)


def _trained(rows: _Rows, weights: Tensor) -> tuple[nn.Module, torch.optim.Optimizer]:
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    drawn = torch.multinomial(weights, _STEPS * _BATCH_SIZE, replacement=True)
    for batch in drawn.view(_STEPS, _BATCH_SIZE):
        optimizer.zero_grad()
        loss_fn(model, [column[batch] for column in rows]).backward()
        optimizer.step()
    return model, optimizer


def _indented(diagnosis: Diagnosis) -> str:
    lines = str(replace(diagnosis, page=None)).split("\n")
    return "\n".join(f"   {line}".rstrip() for line in lines)
