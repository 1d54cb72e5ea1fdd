"""The whole time that a default Monitor adds to a training run, first and last probe included."""

import tempfile

import torch

from subjects import subject
from timing import clock, row, table

_ROWS = 10_000
_BATCH_SIZE = 64


def main(names, device, lengths):
    table(
        f"The time inside the Monitor, over that of training with Adam on batches of {_BATCH_SIZE}",
        *("model", "steps", "added time", "probes"),
        *("first probe, in steps", "last probe, in steps", "the probes between"),
    )
    for name in names:
        for steps in lengths:
            row(name, f"{steps:,}", *_train(subject(name, device, rows=_ROWS), steps))


def _train(chosen, steps):
    model = chosen.model.train()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)

    def train_step():
        rows = torch.randint(_ROWS, (_BATCH_SIZE,))
        batch = [column[rows].to(chosen.device) for column in chosen.data["train"]]
        optimizer.zero_grad()
        chosen.loss_fn(model, batch).backward()
        optimizer.step()

    train_step()  # builds the kernels
    training = 0.0
    between = 0.0
    with tempfile.TemporaryDirectory() as out:
        start = clock()
        monitor = chosen.monitor(out=out)
        first = clock() - start
        for _ in range(steps):
            start = clock()
            train_step()
            trained = clock()
            monitor.step()
            training += trained - start
            between += clock() - trained
        start = clock()
        monitor.close()
        last = clock() - start
    step = training / steps
    added = (first + between + last) / training
    probes = len(monitor.run.probes)
    return (
        f"{added:.1%}",
        probes,
        round(first / step),
        round(last / step),
        f"{between / training:.1%}",
    )
