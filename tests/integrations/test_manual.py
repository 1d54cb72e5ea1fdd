"""The manual's fragments for trainers run, inside the little that each takes for granted."""

import re
from pathlib import Path

import lightning.pytorch as pl
import pytest
import torch
import transformers as hf
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, TensorDataset

import gradgap

import samples

pytestmark = pytest.mark.filterwarnings(
    r"ignore:`isinstance\(treespec, LeafSpec\)` is deprecated",
    "ignore:The '.*_dataloader' does not have many workers",
    "ignore:GPU available but not used",
)

PAGE = Path(__file__).parents[2] / "docs" / "trainers.md"
LIGHTNING, TRANSFORMERS, ACCELERATE, RESUMING, DDP = re.findall(
    r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL
)


@pytest.fixture
def given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"gradgap": gradgap, "loss_fn": samples.loss_fn}
    yield names | {"model": samples.network(), "data": samples.data_sets()}
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


def last_step():
    return gradgap.load("runs/baseline").probes[-1].step


def test_lightning(given):
    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = given["model"]

        def forward(self, x):
            return self.net(x)

        def training_step(self, batch, _):
            return samples.loss_fn(self, batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    def trainer(**options):
        return pl.Trainer(max_epochs=1, accelerator="cpu", logger=False, **options)

    train, test_set, val_set = (TensorDataset(*data) for data in given["data"].values())
    sets = {"train_loader": DataLoader(train, 30), "test_set": test_set, "val_set": val_set}
    exec(LIGHTNING, given | sets | {"Trainer": trainer, "module": Module()})
    assert last_step() == 3


def test_transformers(given):
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "bos_token_id": 0, "eos_token_id": 0}
    train, test_set, val_set = (
        [{"input_ids": row, "labels": row} for row in rows] for rows in torch.randint(9, (3, 16, 9))
    )
    trainer = hf.Trainer(
        hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=9, **sizes)),
        hf.TrainingArguments("out", max_steps=2, report_to=[], use_cpu=True, save_strategy="no"),
        train_dataset=train,
    )
    exec(TRANSFORMERS, {"trainer": trainer, "test_set": test_set, "val_set": val_set})
    assert last_step() == 2


def test_resuming_and_then_accelerate(given):
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    model, optimizer = accelerator.prepare(
        given["model"], torch.optim.SGD(given["model"].parameters())
    )
    names = given | {"model": model, "optimizer": optimizer, "accelerator": accelerator, "start": 5}
    exec(RESUMING, names)
    for _ in range(4):
        exec(ACCELERATE, names)
    names["monitor"].close()
    assert last_step() == 7


def test_ddp(given):
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        exec(DDP, given | {"DistributedDataParallel": DistributedDataParallel})
    finally:
        distributed.destroy_process_group()
    assert last_step() == 0
