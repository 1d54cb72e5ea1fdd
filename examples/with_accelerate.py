"""A plain loop under Accelerate, with gradient accumulation, on any number of processes.

    python examples/with_accelerate.py
    accelerate launch examples/with_accelerate.py       # as `accelerate config` has set it up

A network learns to multiply two numbers, but is never shown two that are both positive.
"""

import argparse

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader

import gradgap

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--out", default="runs/accelerate")
args = parser.parse_args()
torch.manual_seed(0)

pairs = torch.randn(4000, 2)
unseen = (pairs > 0).all(dim=1)
train, control, held_out = pairs[~unseen][500:], pairs[~unseen][:500], pairs[unseen]

model = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
loader = DataLoader(train, batch_size=32, shuffle=True)

accelerator = Accelerator(gradient_accumulation_steps=2)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)


def loss_fn(model, batch):
    return F.mse_loss(model(batch), batch.prod(dim=1, keepdim=True))


# Every process makes a Monitor, from the prepared objects. They share each probe, and one writes.
data = {"train": loader, "held_out": held_out, "control": control}
with gradgap.Monitor(
    model, loss_fn, **data, optimizer=optimizer, every=10, out=args.out
) as monitor:
    for _ in range(args.epochs):
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(loss_fn(model, batch))
                optimizer.step()
                optimizer.zero_grad()
            if accelerator.sync_gradients:  # the optimizer really stepped
                monitor.step()

accelerator.print(monitor.run)
accelerator.end_training()
