"""What ``every="auto"`` adds to a training run of ten probes."""

import statistics
import tempfile

import torch

from subjects import subject
from timing import clock, row, table

PROBES = 10
# A probe leaves the caches cold, so the steps after it are charged for what they take longer.
_STEPS_AFTER = 3


def main(names, device):
    table(
        f'every="auto", over {PROBES} probes',
        *("model", "added time", "steps between probes"),
        *("first probe, in steps", "last probe, in steps"),
    )
    for name in names:
        row(name, *_train(subject(name, device), device))


def _train(subject, device):
    model = subject.model.train()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    steps, probed, inside = [], [], 0.0

    def train():
        start = clock()
        rows = torch.randint(len(subject.data["train"][0]), (subject.batch_size,))
        optimizer.zero_grad()
        subject.loss_fn(model, [c[rows].to(device) for c in subject.data["train"]]).backward()
        optimizer.step()
        return clock() - start

    train()
    with tempfile.TemporaryDirectory() as out:
        start = clock()
        monitor = subject.monitor(out=out)
        first = clock() - start
        while len(probed) < PROBES or len(steps) < probed[-1] + _STEPS_AFTER:
            steps.append(train())
            start = clock()
            if monitor.step() is not None:
                probed.append(len(steps))
            inside += clock() - start
        start = clock()
        monitor.close()
        last = clock() - start

    # Against the steps just before, since a step's time drifts over a run.
    slowed = sum(
        sum(steps[at : at + _STEPS_AFTER]) - sum(steps[at - _STEPS_AFTER : at]) for at in probed
    )
    added, step = (inside + slowed) / (sum(steps) - slowed), statistics.median(steps)
    return (
        f"{added:.1%}",
        round(len(steps) / len(probed)),
        f"{first / step:.1f}",
        f"{last / step:.1f}",
    )
