"""gradgap in Lightning: one callback. Colour gives the label away in training, but not afterwards.

python examples/with_lightning.py --out runs/lightning
"""

import argparse
from pathlib import Path

import lightning as L
import torch
import torch.nn.functional as F
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from gradgap.integrations.lightning import GradgapCallback


def examples(count, colour_agrees):
    """A faint shape that always tells the label, and a clear colour that agrees only so often."""
    labels = torch.randint(2, (count,))
    colours = torch.where(torch.rand(count) < colour_agrees, labels, 1 - labels)
    shapes = torch.randn(count, 8) + 0.5 * labels[:, None]
    return TensorDataset(torch.cat([shapes, F.one_hot(colours, 2)], dim=1), labels)


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(10, 32), nn.ReLU(), nn.Linear(32, 2))

    def training_step(self, batch, batch_idx):
        x, y = batch
        loss = F.cross_entropy(self.net(x), y)
        self.log("train_loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


def loss_fn(module, batch):
    return module.training_step(batch, 0)


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--out", type=Path, default="runs/lightning")
out = parser.parse_args().out

torch.manual_seed(0)
train, validation, test = examples(4000, 0.95), examples(500, 0.95), examples(500, 0.05)

callback = GradgapCallback(loss_fn, held_out=test, control=validation, every=50, out=out)
trainer = L.Trainer(max_epochs=4, devices=1, logger=CSVLogger(out), callbacks=[callback])
trainer.fit(Classifier(), DataLoader(train, batch_size=64, shuffle=True))
print(callback.run)
