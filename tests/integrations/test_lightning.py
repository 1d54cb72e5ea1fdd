"""The callback under the real Lightning."""

import copy
import csv
import inspect
import pickle
import runpy
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import lightning.pytorch as pl
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchmetrics
from lightning.pytorch.callbacks import (
    BaseFinetuning,
    EarlyStopping,
    LambdaCallback,
    ModelCheckpoint,
    StochasticWeightAveraging,
    WeightAveraging,
)
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.tuner import Tuner
from lightning.pytorch.utilities import CombinedLoader
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import gradgap
from gradgap import GradgapError, GradgapWarning
from gradgap._clipping import Clipped
from gradgap.integrations.lightning import GradgapCallback

import samples
from oracles import assert_true, seed_all, snapshot, true_numbers

pytestmark = LIGHTNINGS_OWN_WARNINGS = pytest.mark.filterwarnings(
    r"ignore:`isinstance\(treespec, LeafSpec\)` is deprecated",
    "ignore:The '.*_dataloader' does not have many workers",
    "ignore:GPU available but not used",
)

EXAMPLE = Path(__file__).parents[2] / "examples" / "with_lightning.py"


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def data_sets(dtype=torch.float64):
    """90 training rows: six batches of 16, the last one short."""
    torch.manual_seed(0)
    return {name: (x.to(dtype), y) for name, (x, y) in samples.data_sets().items()}


def loader_of(columns, **options):
    return DataLoader(TensorDataset(*columns), **{"batch_size": 16, "shuffle": True, **options})


def step_loss(module, batch):
    return module.training_step(batch, 0)


def net_loss(module, batch):
    return samples.loss_fn(module.net, batch)


class Classifier(pl.LightningModule):
    def __init__(self, dtype=torch.float64):
        super().__init__()
        layers = nn.Linear(6, 8), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, 3)
        self.net, self.lr = nn.Sequential(*layers).to(dtype), 0.01

    def training_step(self, batch, batch_idx):
        loss = samples.loss_fn(self.net, batch)
        self.log("loss", loss, on_step=True, on_epoch=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW([p for p in self.parameters() if p.requires_grad], lr=self.lr)


class History(pl.Callback):
    """The network at each step, for the oracle."""

    def __init__(self):
        self.nets = {}

    def on_train_batch_start(self, trainer, module, *_):
        self.nets.setdefault(trainer.global_step, copy.deepcopy(module.net))

    def on_train_batch_end(self, trainer, module, *_):
        self.nets.setdefault(trainer.global_step, copy.deepcopy(module.net))


def trainer_of(*callbacks, package=pl, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    saving = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    settings = {"accelerator": "cpu", "max_epochs": 2, "log_every_n_steps": 1, **quiet, **options}
    return package.Trainer(callbacks=list(callbacks), enable_checkpointing=saving, **settings)


def callback_of(data, loss_fn=step_loss, **options):
    given = {"held_out": data["held_out"], "control": data["control"]}
    return GradgapCallback(loss_fn, **{**given, "samples": "all", "every": 5, **options})


def with_loader(trainer, module, data):
    generator = torch.Generator().manual_seed(1)
    trainer.fit(module, loader_of(data["train"], generator=generator))
    return generator.get_state()


def untouched(
    callback, data, kind=Classifier, *, fit=with_loader, others=list, package=pl, **options
):
    """Trains without the callback and with it. Returns the network at each step."""
    ends = []
    for ours in [], [callback]:
        seed_all()
        module, history = kind(), History()
        trainer = trainer_of(*others(), history, *ours, package=package, **copy.deepcopy(options))
        order = list(trainer.callbacks)
        more = fit(trainer, module, data)
        assert trainer.callbacks == order
        ends.append(
            snapshot(
                module,
                None,
                [optimizer.state_dict() for optimizer in trainer.optimizers],
                trainer.precision_plugin.state_dict(),
                dict(trainer.callback_metrics),
                dict(trainer.logged_metrics),
                trainer.progress_bar_metrics,
                sorted(vars(module)),
                torch.get_default_dtype(),
                more,
            )
        )
    assert ends[0] == ends[1]
    return history.nets


def steps(run):
    return [probe.step for probe in run.probes]


def assert_all_true(run, nets, data, loss_fn=samples.loss_fn, tolerance=1e-9):
    for probe in run.probes:
        assert_true(probe, true_numbers(nets[probe.step], loss_fn, data), tolerance)


def csv_rows(logger):
    with Path(logger.log_dir, "metrics.csv").open() as file:
        return [{name: cell for name, cell in row.items() if cell} for row in csv.DictReader(file)]


def logged_cosines(logger):
    rows = [row for row in csv_rows(logger) if "gradgap/cosine" in row]
    return [(int(row["step"]), float(row["gradgap/cosine"])) for row in rows]


def cosines(run):
    return [(probe.step, probe.cosine.value) for probe in run.probes]


# Finding the data


class Rows(pl.LightningDataModule):
    def __init__(self, columns):
        super().__init__()
        self.columns, self.loaders_made = columns, 0

    def train_dataloader(self):
        self.loaders_made += 1
        return loader_of(self.columns)


def with_datamodule(trainer, module, data):
    rows = Rows(data["train"])
    trainer.fit(module, datamodule=rows)
    return rows.loaders_made


class OwnLoader(Classifier):
    def train_dataloader(self):
        return loader_of(self.columns)


def with_hook(trainer, module, data):
    module.columns = data["train"]
    trainer.fit(module)


def with_combined(trainer, module, data):
    trainer.fit(module, CombinedLoader(loader_of(data["train"])))


@pytest.mark.parametrize(
    ("kind", "fit"),
    [
        (Classifier, with_loader),
        (Classifier, with_datamodule),
        (OwnLoader, with_hook),
        (Classifier, with_combined),
    ],
)
def test_a_fit_is_untouched_and_its_numbers_are_true(kind, fit):
    data = data_sets()
    callback = callback_of(data, out="run")
    nets = untouched(callback, data, kind, fit=fit)
    assert steps(callback.run) == [0, 5, 10, 12]
    assert_all_true(callback.run, nets, data)
    assert gradgap.load("run") == callback.run


def test_the_metric_gives_the_drop():
    def correct(module, batch):
        return module.net(batch[0]).argmax(1) == batch[1]

    data = data_sets()
    callback = callback_of(data, metric=correct)
    module = SimpleNamespace(net=list(untouched(callback, data).values())[-1].eval())
    held_out, control = (correct(module, data[n]).double().mean() for n in ("held_out", "control"))
    assert callback.run.drop.value == pytest.approx((control - held_out).item())
    assert callback.run.probes[-1].metric == "correct"


def test_the_trainers_optimizer_is_followed_unless_told_otherwise():
    data, module = data_sets(), Classifier()
    following, plain = callback_of(data), callback_of(data, optimizer=None)
    trainer = trainer_of(following, plain)
    with_loader(trainer, module, data)
    (optimizer,) = trainer.optimizers
    direct = gradgap.measure(module, net_loss, **data, optimizer=optimizer, samples="all")
    assert following.run.probes[-1].optimizer.gap == pytest.approx(direct.optimizer.gap, rel=1e-9)
    assert plain.run.probes[-1].optimizer is None


@pytest.mark.parametrize("by", ["norm", "value"])
def test_the_trainers_clipping_is_part_of_the_update(by):
    data, module = data_sets(), Classifier()
    callback = callback_of(data)
    trainer = trainer_of(callback, gradient_clip_val=0.01, gradient_clip_algorithm=by)
    with_loader(trainer, module, data)
    clipped, plain = (
        gradgap.measure(module, net_loss, **data, optimizer=optimizer, samples="all").optimizer
        for optimizer in (Clipped(trainer.optimizers[0], **{by: 0.01}), trainer.optimizers[0])
    )
    found = pytest.approx(callback.run.probes[-1].optimizer.uddr_all, rel=1e-9)
    assert clipped.uddr_all == found != plain.uddr_all


def test_bare_examples_get_the_collator_and_batch_size_of_the_trainers_loader():
    sizes = set()

    def collate(examples):
        sizes.add(len(examples))
        x, y = zip(*((row["x"], row["y"]) for row in examples), strict=True)
        return 2 * torch.stack(x), torch.stack(y)

    data = data_sets()
    bare = {name: [{"x": x, "y": y} for x, y in zip(*data[name], strict=True)] for name in data}
    callback = GradgapCallback(
        step_loss,
        train=bare["train"],
        held_out={"a": bare["held_out"][:30], "b": bare["held_out"][30:]},
        control=gradgap.Clustered(bare["control"], range(43)),
        samples="all",
    )
    module = Classifier()
    trainer_of(callback, max_steps=1).fit(module, DataLoader(bare["train"], 4, collate_fn=collate))
    doubled = {name: (2 * x, y) for name, (x, y) in data.items()}
    assert_true(callback.run.probes[-1], true_numbers(module.net, samples.loss_fn, doubled))
    assert max(sizes) == 4


class Validated(Classifier):
    def validation_step(self, batch, batch_idx):
        self.log("rising", float(self.global_step))


def with_validation(trainer, module, data):
    trainer.fit(module, loader_of(data["train"]), loader_of(data["control"], shuffle=False))


def test_early_stopping_ends_with_a_probe_and_the_validation_data_is_no_control():
    data = data_sets()
    callback = callback_of(data, control=None)
    untouched(
        callback,
        data,
        Validated,
        fit=with_validation,
        others=lambda: [EarlyStopping("rising", patience=1)],
        max_epochs=9,
    )
    assert (steps(callback.run), callback.run.verdict) == ([0, 5, 10, 12], "no_control")


class Stream(IterableDataset):
    def __init__(self, columns):
        self.rows = zip(*columns, strict=True)

    def __iter__(self):
        return self.rows


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (lambda rows: DataLoader(Stream(rows), 16), {}, "a stream"),
        (lambda rows: iter(loader_of(rows)), {}, "a stream"),
        (lambda rows: {"a": loader_of(rows), "b": loader_of(rows)}, {}, "a dict of loaders"),
        (lambda rows: CombinedLoader([loader_of(rows)] * 2, "min_size"), {}, "a list of loaders"),
        (lambda rows: DataLoader([rows], None), {}, "ready-made batches"),
        (loader_of, {"reload_dataloaders_every_n_epochs": 1}, "can change"),
    ],
)
def test_training_data_that_cannot_be_read_is_refused_before_the_first_step(source, options, cause):
    data = data_sets()
    trainer = trainer_of(callback_of(data, out="run"), **options)
    with pytest.raises(GradgapError, match=f"{cause}.*train="):
        trainer.fit(Classifier(), source(data["train"]))
    assert trainer.global_step == 0
    assert not Path("run").exists()


class TwoSources(Classifier):
    def training_step(self, batch, batch_idx):
        return net_loss(self, batch["stream"]) + net_loss(self, batch["rows"])


def test_with_train_given_the_trainer_may_read_several_loaders_and_streams():
    def fit(trainer, module, data):
        stream = DataLoader(Stream(data["train"]), 16)
        trainer.fit(module, {"stream": stream, "rows": loader_of(data["train"])})

    data = data_sets()
    callback = callback_of(data, net_loss, train=data["train"])
    nets = untouched(callback, data, TwoSources, fit=fit, max_epochs=1)
    assert steps(callback.run) == [0, 5, 6]
    assert_all_true(callback.run, nets, data)


@pytest.mark.filterwarnings("ignore:You requested to overfit but enabled train dataloader shuffl")
@pytest.mark.parametrize(
    ("order", "limit", "rows"),
    [
        ({"shuffle": False}, {"limit_train_batches": 2}, slice(32)),
        ({"shuffle": False, "sampler": range(40, 90)}, {"limit_train_batches": 2}, slice(40, 72)),
        ({"shuffle": True}, {"limit_train_batches": 0.5}, slice(90)),
        ({"shuffle": True}, {"overfit_batches": 1}, slice(16)),
    ],
)
def test_a_limit_on_batches_leaves_out_the_rows_that_training_never_sees(order, limit, rows):
    data, module = data_sets(), Classifier()
    callback = callback_of(data)
    trainer_of(callback, **limit).fit(module, loader_of(data["train"], **order))
    seen = data | {"train": tuple(column[rows] for column in data["train"])}
    assert_true(callback.run.probes[-1], true_numbers(module.net, samples.loss_fn, seen))


# The step, as in training


class Transferring(Rows):
    def __init__(self, columns):
        super().__init__(columns)
        self.batches, self.draws, self.rng = 0, [], np.random.default_rng(0)

    def on_before_batch_transfer(self, batch, dataloader_idx):
        assert batch[0].device.type == "cpu"
        self.batches += 1
        self.draws.append(self.rng.random())
        return batch[0] + 1, batch[1]

    def on_after_batch_transfer(self, batch, dataloader_idx):
        return batch[0].sin(), batch[1]


class Scaling(Classifier):
    def transfer_batch_to_device(self, batch, device, dataloader_idx):
        return 2 * batch[0].to(device), batch[1].to(device)


on_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.filterwarnings("ignore:You have overridden `transfer_batch_to_device` in `Light")
@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=on_a_gpu)])
def test_batches_pass_through_the_transfer_hooks_and_the_datamodule_does_not_notice(accelerator):
    def fit(trainer, module, data):
        rows = Transferring(data["train"])
        trainer.fit(module, datamodule=rows)
        return rows.batches, rows.draws

    data = data_sets()
    callback = callback_of(data)
    nets = untouched(callback, data, Scaling, fit=fit, accelerator=accelerator, devices=1)
    changed = {name: ((2 * (x + 1)).sin(), y) for name, (x, y) in data.items()}
    assert_all_true(callback.run, {step: net.cpu() for step, net in nets.items()}, changed)


@pytest.mark.parametrize(
    ("options", "dtype", "tolerance"),
    [
        ({"precision": "64-true"}, torch.float64, 1e-9),
        ({"precision": "32-true"}, torch.float32, 1e-4),
        ({"precision": "bf16-mixed"}, torch.bfloat16, 1e-2),
        ({"precision": "bf16-true"}, torch.bfloat16, 1e-2),
        # Asked for by name, 16-mixed turns into bf16-mixed on a CPU.
        ({"plugins": MixedPrecision("16-mixed", "cpu")}, torch.float16, 1e-2),
    ],
    ids=["64-true", "32-true", "bf16-mixed", "bf16-true", "16-mixed"],
)
def test_a_probe_runs_in_the_trainers_precision(options, dtype, tolerance):
    computed_in = set()

    def loss_fn(module, batch):
        logits = module.net(batch[0])
        computed_in.add(logits.dtype)
        return F.cross_entropy(logits, batch[1])

    data = data_sets(torch.float32)
    callback = callback_of(data, loss_fn)
    nets = untouched(callback, data, lambda: Classifier(torch.float32), **options)
    assert computed_in == {dtype}
    assert steps(callback.run) == [0, 5, 10, 12]
    for probe in callback.run.probes:
        truth = true_numbers(nets[probe.step], samples.loss_fn, data)
        assert probe.losses == pytest.approx(truth.pop("losses"), rel=tolerance)
        for name, value in truth.items():
            assert getattr(probe, name).value == pytest.approx(value, rel=tolerance, abs=tolerance)


class Fetching(Classifier):
    def training_step(self, dataloader_iter):
        return net_loss(self, next(dataloader_iter)[0])

    def on_after_batch_transfer(self, batch, dataloader_idx):
        raise AssertionError("Lightning does not call this for a module that fetches its batches")


@pytest.mark.filterwarnings("ignore:(Found|You are using the) `dataloader_iter` (argument|step)")
def test_a_module_that_fetches_its_own_batches_gets_them_as_they_are():
    data = data_sets()
    callback = callback_of(data, net_loss)
    nets = untouched(callback, data, Fetching, max_epochs=1)
    assert_all_true(callback.run, nets, data)


class Talkative(Classifier):
    """Logs in every way, and needs its own start hooks to have run."""

    def __init__(self):
        super().__init__()
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3, dist_sync_on_step=True)
        scores = {"f1": torchmetrics.F1Score, "recall": torchmetrics.Recall}
        self.scores = torchmetrics.MetricCollection(
            {name: kind("multiclass", num_classes=3) for name, kind in scores.items()}
        )
        self.labels = torchmetrics.CatMetric()

    def on_train_epoch_start(self):
        self.losses = []

    def logits(self, x):
        hidden = self.net[:2](x)
        self.log("hidden", hidden.mean(), on_epoch=True, sync_dist=True)
        return self.net[2:](hidden)

    def training_step(self, batch, batch_idx):
        x, y = batch
        logits = checkpoint(self.logits, x, use_reentrant=False)
        loss = F.cross_entropy(logits, y)
        self.accuracy(logits, y)
        self.scores.update(logits, y)
        self.labels.update(y.float())
        self.losses.append(loss.item())
        self.log("accuracy", self.accuracy, on_epoch=True, prog_bar=True)
        self.log_dict(self.scores, on_step=False, on_epoch=True)
        if self.logger is not None:
            self.logger.log_metrics({"direct": loss.item()}, step=self.global_step)
        return loss

    def on_train_epoch_end(self):
        totals = {"losses": sum(self.losses), "labels": self.labels.compute().sum()}
        self.log_dict(totals, sync_dist=True)


def test_a_logger_gets_the_metric_and_each_groups_and_sources_numbers():
    def correct(module, batch):
        return module.net(batch[0]).argmax(1) == batch[1]

    data, logger = data_sets(), CSVLogger("csv")
    groups = {"near": samples.columns(200), "far, away": samples.columns(200, 2.0)}
    options = {"train": {"all": data["train"]}, "held_out": groups, "control": samples.columns(200)}
    callback = callback_of(data, metric=correct, **options)
    with_loader(trainer_of(callback, logger=logger, max_steps=1), Classifier(), data)
    *_, row = (row for row in csv_rows(logger) if "gradgap/failed" in row)
    scalars = callback.run.probes[-1].scalars()
    (far,) = (key for key in scalars if key.startswith("groups/far") and key.endswith("/drop"))
    for key in (
        "drop",
        "loss_train",
        "metric_control",
        "groups/near/metric",
        "sources/all/loss",
        far,
    ):
        assert float(row[f"gradgap/{key}"]) == pytest.approx(scalars[key])


def test_what_training_step_logs_in_a_probe_is_dropped_and_ours_is_added():
    loggers = []

    def fit(trainer, module, data):
        trainer.loggers = [CSVLogger("csv"), TensorBoardLogger("board")]
        loggers.append(trainer.loggers)
        return with_loader(trainer, module, data)

    data = data_sets()
    callback = callback_of(data)
    nets = untouched(callback, data, Talkative, fit=fit)
    assert_all_true(callback.run, nets, data)

    (alone, _), (table, board) = loggers
    assert [row for row in csv_rows(table) if "gradgap/failed" not in row] == csv_rows(alone)
    assert logged_cosines(table) == cosines(callback.run)
    events = EventAccumulator(board.log_dir).Reload().Scalars("gradgap/cosine")
    assert {e.step: e.value for e in events} == pytest.approx(dict(cosines(callback.run)))


# Counting steps


def test_accumulation_counts_optimizer_steps_with_the_short_last_group():
    data = data_sets()
    callback = callback_of(data, every=1)
    nets = untouched(callback, data, accumulate_grad_batches=4, gradient_clip_val=0.1)
    assert steps(callback.run) == [0, 1, 2, 3, 4]
    assert_all_true(callback.run, nets, data)


class Manual(Classifier):
    def __init__(self, parts=1, counted=True):
        super().__init__()
        self.automatic_optimization, self.parts, self.counted = False, parts, counted

    def training_step(self, batch, batch_idx):
        self.zero_grad()
        self.manual_backward(super().training_step(batch, batch_idx))
        optimizers = self.optimizers(use_pl_optimizer=self.counted)
        for optimizer in optimizers if self.parts > 1 else [optimizers]:
            optimizer.step()

    def configure_optimizers(self):
        parameters = list(self.parameters())
        return [torch.optim.Adam(parameters[i :: self.parts]) for i in range(self.parts)]


@pytest.mark.parametrize(
    ("optimizers", "probed", "batches"),
    [(1, [0, 5, 6], [0, 5, 6]), (2, [0, 6, 10, 12], [0, 3, 5, 6])],
)
def test_manual_optimization_counts_each_optimizers_steps(optimizers, probed, batches):
    data, loggers = data_sets(), []

    def fit(trainer, module, data):
        loggers.append(CSVLogger("csv"))
        trainer.logger = loggers[-1]
        return with_loader(trainer, module, data)

    callback = callback_of(data, net_loss)
    nets = untouched(callback, data, lambda: Manual(optimizers), fit=fit, max_epochs=1)
    assert steps(callback.run) == probed
    assert_all_true(callback.run, nets, data)
    assert (callback.run.probes[-1].optimizer is None) == (optimizers > 1)
    assert [step for step, _ in logged_cosines(loggers[-1])] == batches


def test_a_training_step_that_steps_the_optimizer_is_refused_before_it_does():
    data = data_sets()
    trainer = trainer_of(callback_of(data))
    with pytest.raises(GradgapError, match=r"manual_backward.*only computes the loss"):
        with_loader(trainer, Manual(), data)
    assert not trainer.optimizers[0].state


def test_steps_that_lightning_does_not_count_get_a_warning():
    data = data_sets()
    with pytest.warns(GradgapWarning, match="counted no optimizer step"):
        with_loader(trainer_of(callback_of(data, net_loss)), Manual(counted=False), data)


# Other callbacks


class Unfreezing(BaseFinetuning):
    def freeze_before_training(self, module):
        self.freeze(module.net[0])

    def finetune_function(self, module, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(module.net[0], optimizer)


@pytest.mark.parametrize(
    "other",
    [lambda: StochasticWeightAveraging(0.01, swa_epoch_start=1), WeightAveraging, Unfreezing],
)
def test_each_probe_measures_the_weights_in_training_whatever_other_callbacks_do(other):
    data = data_sets()
    callback = callback_of(data)
    nets = untouched(callback, data, others=lambda: [other()])
    assert steps(callback.run) == [0, 5, 10, 12]
    assert_all_true(callback.run, nets, data)


def replacing_the_optimizer():
    def replace(trainer, module):
        if trainer.current_epoch == 1:
            trainer.optimizers = [torch.optim.SGD(module.parameters(), lr=0.1)]

    return [LambdaCallback(on_train_epoch_start=replace)]


def test_a_replaced_optimizer_is_followed_from_there_on():
    data = data_sets()
    callback = callback_of(data, out="run")
    untouched(callback, data, others=replacing_the_optimizer)
    assert steps(callback.run) == [0, 5, 10, 12]
    # Only plain descent moves along the gradient itself.
    along = [p.optimizer.gap == pytest.approx(p.plain.gap) for p in callback.run.probes]
    assert along == [False, False, True, True]


def test_a_replaced_optimizer_gets_a_warning_if_the_earlier_probes_are_lost():
    data = data_sets()
    with pytest.warns(GradgapWarning, match="replaced at step 6, so the run begins anew"):
        with_loader(trainer_of(*replacing_the_optimizer(), callback_of(data)), Classifier(), data)


def test_a_trial_run_checks_the_loss_and_leaves_out_free():
    data = data_sets()
    callback = callback_of(data, out="run")
    trainer_of(callback, fast_dev_run=True).fit(
        Classifier(), loader_of(data["train"], batch_size=4, shuffle=False)
    )
    assert steps(callback.run) == [0, 1]
    assert not Path("run").exists()


def test_the_tuners_trials_are_no_part_of_the_run():
    def fit(trainer, module, data):
        Tuner(trainer).lr_find(module, loader_of(data["train"]), num_training=14, max_lr=0.1)
        trainer.fit(module, loader_of(data["train"]))

    data = data_sets()
    callback = callback_of(data, out="run")
    nets = untouched(callback, data, fit=fit)
    assert steps(callback.run) == [0, 5, 10, 12]
    assert_all_true(callback.run, nets, data)


# Stopping and going on


@pytest.mark.filterwarnings("ignore:You're resuming from a checkpoint that ended before the epoch")
@pytest.mark.parametrize(
    ("saving", "step"),
    [
        ({"every_n_epochs": 1}, 6),
        ({"every_n_train_steps": 1}, 8),
        ({"every_n_train_steps": 1}, 3),
    ],
    ids=["end of an epoch", "in an epoch, at a probe", "in an epoch, between probes"],
)
def test_a_resumed_fit_continues_the_run_with_no_step_twice(saving, step):
    def fit(trainer, module, data):
        trainer.logger = logger
        trainer.fit(module, loader_of(data["train"]), ckpt_path=path, weights_only=True)

    data, history, logger = data_sets(), History(), None
    saver = ModelCheckpoint("saved", "{step}", save_top_k=-1, **saving)
    with_loader(
        trainer_of(history, callback_of(data, every=4, out="run"), saver), Classifier(), data
    )
    path = f"saved/step={step}.ckpt"
    assert list(torch.load(path, weights_only=True)["callbacks"]) == [saver.state_key]

    callback, logger = callback_of(data, every=4, out="run"), CSVLogger("csv")
    with pytest.warns(UserWarning, match="callbacks used to create the checkpoint"):
        nets = untouched(callback, data, fit=fit, max_epochs=3)
    assert steps(callback.run) == [0, 4, 8, 12, 16, 18]
    assert_all_true(callback.run, history.nets | nets, data)
    assert gradgap.load("run") == callback.run
    assert logged_cosines(logger) == [pair for pair in cosines(callback.run) if pair[0] >= step]


def test_a_second_fit_on_the_same_trainer_continues_the_run():
    data, module, history, logger = data_sets(), Classifier(), History(), CSVLogger("csv")
    callback = callback_of(data, out="run")
    trainer = trainer_of(history, callback, max_epochs=1, logger=logger)
    with_loader(trainer, module, data)
    trainer.fit_loop.max_epochs = 2
    with_loader(trainer, module, data)
    assert steps(callback.run) == [0, 5, 6, 10, 12]
    assert_all_true(callback.run, history.nets, data)
    assert logged_cosines(logger) == cosines(callback.run)


def test_a_fit_from_scratch_takes_a_used_folder_only_when_told_to():
    data = data_sets()
    with_loader(trainer_of(callback_of(data, out="run")), Classifier(), data)
    with pytest.raises(GradgapError, match="already holds a run"):
        with_loader(trainer_of(callback_of(data, out="run")), Classifier(), data)
    again = callback_of(data, out="run", resume_step=0)
    with_loader(trainer_of(again, max_steps=3), Classifier(), data)
    assert steps(gradgap.load("run")) == [0, 3]


@pytest.fixture
def _ctrl_c_restored():
    """Lightning ignores Ctrl-C from the first one on."""
    handler = signal.getsignal(signal.SIGINT)
    yield
    signal.signal(signal.SIGINT, handler)


@pytest.mark.usefixtures("_ctrl_c_restored")
@pytest.mark.parametrize(
    ("error", "raised", "in_a_probe"),
    [(ZeroDivisionError, ZeroDivisionError, False), (KeyboardInterrupt, SystemExit, True)],
)
def test_an_exception_closes_the_run_with_no_last_probe(error, raised, in_a_probe):
    class Failing(Classifier):
        def training_step(self, batch, batch_idx):
            if self.global_step >= 7 and self.training != in_a_probe:
                raise error
            return super().training_step(batch, batch_idx)

    data, module, logger = data_sets(), Failing(), CSVLogger("csv")
    callback = callback_of(data, out="run")
    trainer = trainer_of(callback, logger=logger)
    with pytest.raises(raised):
        with_loader(trainer, module, data)
    callback.on_train_end(trainer, module)  # an open run would probe here
    assert steps(gradgap.load("run")) == [0, 5]
    assert (trainer.loggers, module.log.__name__) == ([logger], "log")


def test_a_probe_that_fails_is_logged_as_failed_and_training_goes_on():
    def loss_fn(module, batch):
        return step_loss(module, batch) / (module.global_step != 5)

    data = data_sets()
    callback = callback_of(data, loss_fn)
    with pytest.warns(GradgapWarning, match="step 5 failed"):
        untouched(callback, data)
    assert [probe.failure is None for probe in callback.run.probes] == [True, False, True, True]


def test_a_copy_of_the_callback_reads_the_run_from_out():
    data = data_sets()
    written, unwritten = callback_of(data, out="run"), callback_of(data)
    with_loader(trainer_of(written, unwritten), Classifier(), data)
    assert pickle.loads(pickle.dumps(written)).run == written.run
    with pytest.raises(GradgapError, match="no run yet"):
        _ = copy.copy(unwritten).run


def test_a_loss_fn_that_is_no_function_is_refused_at_once():
    with pytest.raises(GradgapError, match="loss_fn is a str"):
        GradgapCallback("loss", held_out=[])


def test_the_callback_takes_every_option_of_a_monitor():
    ours, monitors = (inspect.signature(f).parameters for f in (GradgapCallback, gradgap.Monitor))
    assert ours.keys() == monitors.keys() - {"model"}


# Packages and strategies


def test_a_trainer_from_the_pytorch_lightning_package_works_too():
    import pytorch_lightning

    class Module(pytorch_lightning.LightningModule):
        training_step = Classifier.training_step
        configure_optimizers = Classifier.configure_optimizers

        def __init__(self):
            super().__init__()
            self.net, self.lr = samples.network(), 0.01

    data = data_sets()
    callback = callback_of(data)
    nets = untouched(callback, data, Module, package=pytorch_lightning)
    assert steps(callback.run) == [0, 5, 10, 12]
    assert_all_true(callback.run, nets, data)


PACKAGE = Path(gradgap.__file__).parent / "integrations" / "_lightning" / "support.py"


def test_either_package_is_enough_and_the_lack_of_both_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightning.pytorch", None)
    assert runpy.run_path(PACKAGE)["pl"].__name__ == "pytorch_lightning"
    monkeypatch.setitem(sys.modules, "pytorch_lightning", None)
    with pytest.raises(ImportError, match=r"pip install 'gradgap\[lightning\]'") as raised:
        runpy.run_path(PACKAGE)
    assert isinstance(raised.value, GradgapError)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("FSDPStrategy", "shards the parameters"),
        ("DeepSpeedStrategy", "its own engine"),
        ("XLAStrategy", "runs on XLA"),
        ("SingleDeviceXLAStrategy", "runs on XLA"),
    ],
)
def test_a_strategy_that_cannot_work_is_refused_before_the_model_is_built(name, reason):
    trainer, kind = trainer_of(), getattr(pl.strategies, name)
    # Its constructor, or the trainer's, would ask for hardware or a package that is not here.
    trainer._accelerator_connector.strategy = kind.__new__(kind)
    callback = callback_of(data_sets())
    callback.setup(trainer, Classifier(), "test")
    with pytest.raises(GradgapError, match=f"{name}.*{reason}.*gradgap.measure"):
        callback.setup(trainer, Classifier(), "fit")


def test_fp8_is_refused_before_the_model_is_built():
    trainer, kind = trainer_of(), pl.plugins.TransformerEnginePrecision
    # Its constructor would ask for a package that needs a GPU.
    trainer.strategy.precision_plugin = kind.__new__(kind)
    with pytest.raises(GradgapError, match=r"fp8.*bf16-mixed.*gradgap.measure"):
        callback_of(data_sets()).setup(trainer, Classifier(), "fit")


def test_the_example_finds_the_shortcut(monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), "--out", "run"])
    runpy.run_path(EXAMPLE)
    run = gradgap.load("run")
    assert run.verdict == "systematic"
    assert run.cosine.high < run.control_cosine.low


class Meddling(Classifier):
    """Its step does what people do there besides computing a loss."""

    def __init__(self):
        super().__init__()
        self.hparams.heat, self.scores = 1.0, []
        kinds = torchmetrics.AUROC, torchmetrics.AveragePrecision
        self.metrics = torchmetrics.MetricCollection(
            [k("multiclass", num_classes=3) for k in kinds]
        )

    def training_step(self, batch, batch_idx):
        self.hparams.heat *= 0.9
        self.lr_schedulers().step()
        self.trainer.optimizers[0].param_groups[0]["weight_decay"] = self.hparams.heat
        self.trainer.should_stop |= len(batch[0]) < 10  # only a probe's batches are so short
        self.metrics.update(self.net(batch[0]), batch[1])
        assert Path(self.trainer.log_dir).is_absolute() or self.logger.log_dir
        return {"loss": super().training_step(batch, batch_idx), "rows": len(batch[0])}

    def on_train_epoch_end(self):
        for name, score in self.metrics.compute().items():
            self.net.register_buffer(f"{name}{self.current_epoch}", score)

    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        parts = [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9) for _ in range(2)]
        return [optimizer], [torch.optim.lr_scheduler.SequentialLR(optimizer, parts, [4])]


@pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler", "ignore:Metric `.*buffer")
def test_what_training_step_does_to_rates_metrics_and_the_trainer_is_undone():
    data = data_sets()
    callback = callback_of(data)
    nets = untouched(callback, data, Meddling, logger=CSVLogger("logs"))
    assert [probe.step for probe in callback.run.probes] == [0, 5, 10, 12]
    assert_true(callback.run.probes[-1], true_numbers(nets[12], samples.loss_fn, data))


def test_the_callback_diagnoses_with_all_that_it_knows_and_leaves_the_trainer_alone():
    def correct(module, batch):
        return module.net(batch[0]).argmax(1) == batch[1]

    data, module = data_sets(), Classifier()
    callback = callback_of(data, metric=correct, every=100)
    with pytest.raises(GradgapError, match=r"Call trainer\.fit first"):
        callback.diagnose()
    trainer = trainer_of(callback, max_epochs=1)
    with_loader(trainer, module, data)
    before = snapshot(module, trainer.optimizers[0], dict(trainer.callback_metrics))
    found = callback.diagnose(steps=2)
    assert snapshot(module, trainer.optimizers[0], dict(trainer.callback_metrics)) == before
    data["train"] = loader_of(data["train"])
    options = {"metric": correct, "optimizer": trainer.optimizers[0], "steps": 2}
    assert found == gradgap.diagnose(module, net_loss, **data, **options)
