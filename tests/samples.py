"""Small problems that many tests share."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import gradgap
from gradgap._datasets import read_data_sets
from gradgap._evidence import BLOCKS, Evidence, Sample
from gradgap._session import Session


def columns(rows, shift=0.0):
    x = torch.randn(rows, 6, dtype=torch.float64)
    return x + shift, (x[:, 0] > 0).long() + (x[:, 1] > 1).long()


def data_sets(train=90, held_out=61, control=43):
    """Sizes that no batch size or block count divides."""
    return {
        "train": columns(train),
        "held_out": columns(held_out, 1.0),
        "control": columns(control),
    }


def named_sets():
    """Two sources and three groups, of sizes that no block count divides."""
    x, y = columns(45)
    return {
        "train": {"clean": columns(150), "wrong": (x, (y + 1) % 3)},
        "held_out": {"near": columns(61), "few": columns(5), "far": columns(35, 2.0)},
        "control": columns(83),
    }


def joined(sets):
    return tuple(map(torch.cat, zip(*sets.values(), strict=True)))


def network():
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3)).double()


def loss_fn(model, batch):
    x, y = batch
    return F.cross_entropy(model(x), y)


def train(model, monitor, data, steps):
    """Plain descent. Returns what each monitor.step() returned."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    returned = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss_fn(model, data).backward()
        optimizer.step()
        returned.append(monitor.step())
    return returned


def monitored(steps=6, probe_loss=loss_fn, **options):
    """A finished run of a small network, probed at every step."""
    model, data = network(), data_sets()
    with gradgap.Monitor(model, probe_loss, **{**data, "every": 1, **options}) as monitor:
        train(model, monitor, data["train"], steps)
    return monitor.run


def evidence_of(drawn, rows):
    """Evidence from per-row gradients: name → array of (8 chunks, rows per chunk, parameters)."""
    sums = np.concatenate([chunks.sum(axis=1) for chunks in drawn.values()])
    samples = {}
    for name, chunks in drawn.items():
        sizes = np.full(BLOCKS, float(chunks.shape[1]))
        samples[name] = Sample(rows[name], sizes, sizes, sizes)
    return Evidence(samples, sums @ sums.T, None)


def draw(populations, size, rng):
    """Evidence from a random sample of each population of per-row gradients."""
    drawn = {
        name: rng.permutation(rows)[:size].reshape(BLOCKS, -1, rows.shape[1])
        for name, rows in populations.items()
    }
    return evidence_of(drawn, {name: len(rows) for name, rows in populations.items()})


def session(model, loss_fn, data, **options):
    return Session(model, loss_fn, read_data_sets(data, seed=0), **options)
