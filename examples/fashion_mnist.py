"""Fashion-MNIST × 10 colours: train on half of the item and colour pairs, hold out the rest.

    python examples/fashion_mnist.py                    # unseen pairs
    python examples/fashion_mnist.py --split random     # the same images, dealt out at random

The images come from Debian's dataset-fashion-mnist, or from the .gz files in --data-dir.
"""

import argparse
import gzip
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

import gradgap

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--split", choices=["unseen", "random"], default="unseen")
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--data-dir", type=Path, default="/usr/share/datasets/fashion-mnist")
parser.add_argument("--out", type=Path, help="default: runs/fashion-SPLIT")
args = parser.parse_args()
out = args.out or Path(f"runs/fashion-{args.split}")
torch.manual_seed(args.seed)


def read(name, header):
    file = args.data_dir / name
    if not file.is_file():
        parser.error(f"{file} is missing. Install dataset-fashion-mnist, or pass --data-dir.")
    return torch.tensor(np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=header))


# Each image gets one colour. Training sees a pair if (colour − item) mod 10 < 5.
grey = read("train-images-idx3-ubyte.gz", 16).view(-1, 1, 784) / 255 - 0.5
item = read("train-labels-idx1-ubyte.gz", 8).long()
unseen = torch.randperm(len(item)) < 5000
colour = (item + torch.randint(5, item.shape) + 5 * unseen) % 10
bright = [(0, 0, 1), (0, 1, 0), (0, 1, 1), (1, 0, 0), (1, 0, 1), (1, 1, 0), (1, 1, 1)]
palette = torch.tensor([*bright, (0.5, 0, 0), (0.5, 0.5, 0), (0.5, 0.5, 0.5)])
images = (palette[colour, :, None] * grey).flatten(1)

held = unseen if args.split == "unseen" else unseen[torch.randperm(len(item))]
test_set = TensorDataset(images[held], item[held], colour[held])
rest = TensorDataset(images[~held], item[~held], colour[~held])
train_set, val_set = random_split(rest, [50_000, 5000])
loader = DataLoader(train_set, batch_size=256, shuffle=True)

# The paper's network: five layers of 256, and a softmax output per factor.
hidden = [m for width in (2352, 256, 256, 256, 256) for m in (nn.Linear(width, 256), nn.ReLU())]
model = nn.Sequential(*hidden, nn.Linear(256, 20))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)


def loss_fn(model, batch):
    x, item, colour = batch
    logits = model(x)
    return F.cross_entropy(logits[:, :10], item) + F.cross_entropy(logits[:, 10:], colour)


monitor = gradgap.Monitor(
    model, loss_fn, train=loader, held_out=test_set, control=val_set, every=20, out=out
)
for batch in islice(chain.from_iterable(repeat(loader)), args.steps):
    optimizer.zero_grad()
    loss_fn(model, batch).backward()
    optimizer.step()
    monitor.step()
monitor.close()

print(monitor.run)
monitor.run.plot().savefig(out / "figure.png", dpi=110)
