"""How close is a probe's gradient to the one that training follows, with BatchNorm?

    python benchmarks/batch_norm.py [--seeds 3]

A small CNN trains on 4,096 images of Fashion-MNIST at 14×14, with SGD and batches of 128. The
gradient that training follows is the mean over four shuffled epochs of such batches, in train mode.
Probes read every row. docs/research/measurements.md has the results.
"""

import argparse
import copy
from unittest import mock

import torch
import torch.nn.functional as F
from torch import nn

import gradgap
from gradgap._paper.data import fashion
from gradgap._session import GramMatrix, as_matrix

ROWS, BATCH, STEPS = 4096, 128, (0, 20, 100, 300, 600)


def loss_fn(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1])


def followed(model, data, batch_size):
    """The gradient that training follows, with its entries in the order that a probe has them."""
    twin = copy.deepcopy(model)
    twin.zero_grad()
    for _ in range(4):
        for rows in torch.randperm(len(data[0])).split(batch_size):
            loss_fn(twin, [column[rows] for column in data]).backward()
    return torch.cat([as_matrix(p.grad).flatten() for p in twin.parameters()]).double()


def probed(model, train, held_out, **options):
    """A probe's training gradient, which it keeps whole if it follows an optimizer."""
    made, make = [], GramMatrix.__init__

    def spy(self, *args, **options):
        make(self, *args, **options)
        made.append(self)

    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with mock.patch.object(GramMatrix, "__init__", spy):
        gradgap.measure(
            model, loss_fn, train=train, held_out=held_out, optimizer=optimizer, **options
        )
    totals = next(sums.totals for sums in made if len(sums.totals.of_parameter(0)[1]))
    places = range(len(list(model.parameters())))
    return torch.cat([totals.of_parameter(place)[1][0] for place in places]).double()


def cosine(first, second):
    return F.cosine_similarity(first, second, dim=0).item()


def run(train, seed):
    """Per step in STEPS: the cosines of the default, of eval mode, and of a second such oracle."""
    torch.manual_seed(seed)
    model = nn.Sequential(
        *(nn.Conv2d(1, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(256, 10)),
    )
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    few = -train[0][:16], train[1][:16]  # a probe needs some held-out rows
    for step in range(max(STEPS) + 1):
        if step in STEPS:
            truth = followed(model, train, BATCH)
            found = [probed(model, train, few, samples="all", mode=m) for m in ("auto", "eval")]
            yield [cosine(each, truth) for each in (*found, followed(model, train, BATCH))]
        rows = torch.randint(ROWS, (BATCH,))
        optimizer.zero_grad()
        loss_fn(model, [column[rows] for column in train]).backward()
        optimizer.step()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    images, labels = fashion.read_small(None, 14)
    train = torch.tensor(images[:ROWS]).reshape(-1, 1, 14, 14), torch.tensor(labels[:ROWS])
    seeds = range(100, 100 + parser.parse_args().seeds)
    found = torch.tensor([list(run(train, seed)) for seed in seeds])
    print("| probe |", " | ".join(f"step {step}" for step in STEPS), "|")
    for place, name in enumerate(["the default", '`mode="eval"`', "four other epochs"]):
        cells = (f"{own.min():.3f} to {own.max():.3f}" for own in found[:, :, place].T)
        print(f"| {name} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
