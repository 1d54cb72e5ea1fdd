"""What ``every="auto"`` adds to a training run of ten probes."""

import statistics
import tempfile
from itertools import pairwise

import torch

from subjects import subject
from timing import clock, row, table

PROBES = 10
# A probe leaves the caches cold, so the steps after it are charged for what they take longer.
_STEPS_AFTER = 3


def main(names, device):
    table(
        f'every="auto", over {PROBES} probes',
        *("model", "added time", "from probe to probe", "steps between probes"),
        *("first probe, in steps", "last probe, in steps"),
    )
    for name in names:
        row(name, *_train(subject(name, device), device))


def _train(subject, device):
    model = subject.model.train()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    steps, probed, inside = [], [], []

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
            inside.append(clock() - start)
        start = clock()
        monitor.close()
        last = clock() - start

    # Against the steps just before, since a step's time drifts over a run.
    slowed = [
        sum(steps[at : at + _STEPS_AFTER]) - sum(steps[at - _STEPS_AFTER : at]) for at in probed
    ]
    spans = list(pairwise([0, *probed]))
    added = [sum(inside[a:b]) + more for (a, b), more in zip(spans, slowed, strict=True)]
    trained = [sum(steps[a:b]) for a, b in spans]
    each = sorted(a / b for a, b in zip(added, trained, strict=True))
    step = statistics.median(steps)
    return (
        f"{sum(added) / (sum(trained) - sum(slowed[:-1])):.1%}",
        f"{statistics.median(each):.1%} [{each[0]:.1%}, {each[-1]:.1%}]",
        round(probed[-1] / PROBES),
        f"{first / step:.1f}",
        f"{last / step:.1f}",
    )
