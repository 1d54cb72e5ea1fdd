"""A plain loop that logs its probes to TensorBoard. Stop it and start it again: it resumes.

    python examples/with_tensorboard.py
    tensorboard --logdir runs/tensorboard

A network learns to multiply two numbers, but is never shown two that are both positive.
"""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.tensorboard import SummaryWriter

import gradgap

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--steps", type=int, default=1000)
parser.add_argument("--out", type=Path, default="runs/tensorboard")
args = parser.parse_args()
torch.manual_seed(0)

pairs = torch.randn(4000, 2)
unseen = (pairs > 0).all(dim=1)
train, control, held_out = pairs[~unseen][500:], pairs[~unseen][:500], pairs[unseen]

model = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)


def loss_fn(model, batch):
    return F.mse_loss(model(batch), batch.prod(dim=1, keepdim=True))


checkpoint, start = args.out / "checkpoint.pt", 0
if checkpoint.exists():
    start, weights, moments, generator = torch.load(checkpoint)
    model.load_state_dict(weights)
    optimizer.load_state_dict(moments)
    torch.set_rng_state(generator)

# Both drop what an earlier attempt logged from this step on. TensorBoard does so only if that
# attempt had a purge_step too, so the first one passes 0.
writer = SummaryWriter(args.out, purge_step=start)
data = {"train": train, "held_out": held_out, "control": control}
monitor = gradgap.Monitor(model, loss_fn, **data, every=10, out=args.out, resume_step=start)
logged = start - 1


def log(probe):
    global logged
    if probe is not None and probe.step > logged:
        logged = probe.step
        for name, value in probe.scalars().items():
            writer.add_scalar(f"gradgap/{name}", value, probe.step)


def save(step):
    writer.flush()  # a later attempt will not log these steps again
    draft = checkpoint.with_suffix(".part")
    torch.save([step, model.state_dict(), optimizer.state_dict(), torch.get_rng_state()], draft)
    draft.replace(checkpoint)


with writer:
    with monitor:
        log(monitor.run.probes[-1])  # the probe before the first update
        for step in range(start + 1, args.steps + 1):
            optimizer.zero_grad()
            loss_fn(model, train[torch.randint(len(train), (64,))]).backward()
            optimizer.step()
            log(monitor.step())
            if step % 25 == 0 or step == args.steps:
                save(step)
    log(monitor.run.probes[-1])  # the closing probe

print(monitor.run)
