"""A CNN that learned the digits of census employees, diagnosed on those of high-school students.

    python examples/diagnose_mnist.py --data-dir DIR

DIR holds MNIST's test images and labels, and QMNIST's list of their writers (see
docs/research/data.md). The script then follows the advice, retrains, and scores on students whom
nothing has seen.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, TensorDataset, WeightedRandomSampler

import gradgap

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--data-dir", type=Path, required=True)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--out", type=Path)
args = parser.parse_args()
torch.manual_seed(args.seed)

pixels = gzip.decompress((args.data_dir / "t10k-images-idx3-ubyte.gz").read_bytes())
images = torch.tensor(np.frombuffer(pixels, np.uint8, offset=16)).view(-1, 1, 28, 28) / 255
table = pd.read_csv(args.data_dir / "qmnist-test-labels.tsv.gz", sep="\t", header=None)
table = table.iloc[:10_000, :3].set_axis(["digit", "series", "writer"], axis=1)

# The control is a random quarter of the employees' digits. No student is in two data sets.
writers = table["writer"].unique()
lot = table["writer"].map(dict(zip(writers, torch.rand(len(writers)).tolist(), strict=True)))
is_student = table["series"] == 4
is_control = (torch.rand(len(table)) < 0.25).numpy()
parts = {
    "train": table[~is_student & ~is_control],
    "control": table[~is_student & is_control],
    "held_out": table[is_student & (lot < 0.5)],
    "test": table[is_student & (lot >= 0.5)],
}
data = {
    name: TensorDataset(images[part.index.tolist()], torch.tensor(part["digit"].tolist()))
    for name, part in parts.items()
}


def loss_fn(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1])


def correct(model, batch):
    return model(batch[0]).argmax(1) == batch[1]


def train(dataset, weights, steps=500):
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 5, stride=2), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, stride=2), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Flatten(), nn.Dropout(0.2), nn.Linear(800, 64), nn.ReLU(), nn.Linear(64, 10)),
    )
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)
    for batch in DataLoader(dataset, 64, sampler=WeightedRandomSampler(weights, 64 * steps)):
        optimizer.zero_grad()
        loss_fn(model, batch).backward()
        optimizer.step()
        schedule.step()
    return model.eval(), optimizer


size = len(data["train"])
model, optimizer = train(data["train"], np.ones(size))
diagnosis = gradgap.diagnose(
    model,
    loss_fn,
    train=data["train"],
    held_out=gradgap.Clustered(data["held_out"], parts["held_out"]["writer"]),
    control=data["control"],
    metric=correct,
    metadata=parts["held_out"][["digit"]],
    optimizer=optimizer,
    seed=args.seed,
    out=args.out,
)
print(diagnosis, end="\n\n")

if diagnosis.best in ("add_held_out", "refit_last_layer"):
    # As many held-out rows as the twin had, as a quarter of the draws.
    count = diagnosis.remedies["add_held_out"].rows
    added = parts["held_out"].reset_index().sort_values("writer").index[:count].tolist()
    dataset = ConcatDataset([data["train"], TensorDataset(*data["held_out"][added])])
    remedy = "add_held_out"
    retrained, _ = train(dataset, np.r_[np.full(size, 3 / size), np.full(count, 1 / count)])
else:
    remedy = diagnosis.best or "reweight"
    retrained, _ = train(data["train"], diagnosis.weights)
before, after = (correct(m, data["test"].tensors).float().mean() for m in (model, retrained))
print(f"Best: {diagnosis.best}. Predicted gain of {remedy}: {diagnosis.remedies[remedy].gain}")
print(f"On {len(data['test']):,} rows of other students: {before:.3f} before, {after:.3f} after")
