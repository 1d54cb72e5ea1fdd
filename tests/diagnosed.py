"""Small trained models with a planted fault, for the tests of ``diagnose``."""

from functools import cache

import numpy as np
import pandas as pd
import torch
from torch import nn

import gradgap

import samples


def correct(model, batch):
    return model(batch[0]).argmax(1) == batch[1]


def rows(count):
    """Two classes, told apart by the first input. The last input is 0, but in a new kind of row."""
    x = torch.randn(count, 6)
    x[:, -1] = 0
    return x, (x[:, 0] + 0.2 * torch.randn(count) > 0).long()


def new_kind(count):
    """Rows whose last input is 4, and whose label follows the opposite rule."""
    x, y = rows(count)
    x[:, -1] = 4
    return x, 1 - y


def with_wrong_labels(data, share):
    x, y = data
    return x, torch.where(torch.rand(len(y)) < share, 1 - y, y)


def trained(train, steps=150):
    model = nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, 2))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        samples.loss_fn(model, train).backward()
        optimizer.step()
    return model, optimizer


def quick(model, loss_fn=samples.loss_fn, **options):
    return gradgap.diagnose(model, loss_fn, **{"metric": correct, "steps": 3} | options)


@cache
def with_a_slice():
    """A fifth of the held-out rows are new, and a source has wrong labels. Never change it."""
    torch.manual_seed(1)
    sources = {"good": rows(500), "fine": rows(300), "=swapped": with_wrong_labels(rows(200), 1)}
    held_out = tuple(map(torch.cat, zip(rows(640), new_kind(160), strict=True)))
    is_new = np.arange(800) >= 640
    generator = np.random.default_rng(0)
    metadata = pd.DataFrame(
        {"<b>site</b>": np.where(is_new, "north", "south"), "age": generator.integers(80, size=800)}
    )
    model, optimizer = trained(samples.joined(sources))
    data = {"train": sources, "held_out": held_out, "control": rows(600)}
    return model, data, quick(model, **data, metadata=metadata, optimizer=optimizer, steps=None)
