"""The Lightning callback in two real processes."""

import os
from unittest import mock

import pytest
import torch
from integrations.test_lightning import (
    LIGHTNINGS_OWN_WARNINGS,
    Classifier,
    Talkative,
    assert_all_true,
    callback_of,
    cosines,
    data_sets,
    loader_of,
    logged_cosines,
    steps,
    trainer_of,
    untouched,
)
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins.environments import TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy, ModelParallelStrategy
from torch.distributed.fsdp import fully_shard
from torch.utils.data import SubsetRandomSampler

import gradgap
from gradgap import GradgapError

import samples
from oracles import assert_true, seed_all, snapshot, true_numbers
from ranks import LOOPBACK, in_full, on_ranks

pytestmark = LIGHTNINGS_OWN_WARNINGS


def on_two(strategy):
    return {"strategy": strategy, "devices": 2, "plugins": TorchElasticEnvironment()}


def rows_of(data, rows):
    return data | {"train": tuple(column[rows] for column in data["train"])}


def ddp_with_logging_and_a_subset_sampler(data):
    loggers = []

    def fit(trainer, module, data):
        loggers.append(CSVLogger("csv", version=len(loggers)))
        trainer.logger = loggers[-1]
        sampler = SubsetRandomSampler(range(20, 90))
        trainer.fit(module, loader_of(data["train"], shuffle=False, sampler=sampler))

    callback = callback_of(data, every=4, out="run")
    nets = untouched(callback, data, Talkative, fit=fit, **on_two("ddp"))
    assert steps(callback.run) == [0, 4, 6]
    assert_all_true(callback.run, nets, rows_of(data, slice(20, 90)))
    torch.distributed.barrier()
    assert gradgap.load("run") == callback.run
    assert logged_cosines(loggers[-1]) == cosines(callback.run)
    return cosines(callback.run)


def ddp_on_the_first_batches(data):
    callback = callback_of(data)
    nets = untouched(callback, data, overfit_batches=2, **on_two(DDPStrategy(static_graph=True)))
    assert_all_true(callback.run, nets, rows_of(data, slice(64)))


def ddp_with_a_sample(data):
    """One process draws the same sample from the same seed."""
    seed_all()
    callback, module = callback_of(data, samples=24), Classifier()
    alone = gradgap.measure(module.net, samples.loss_fn, **data, samples=24)
    trainer_of(callback, max_steps=1, **on_two("ddp")).fit(module, loader_of(data["train"]))
    assert callback.run.probes[0].plain.cosine == pytest.approx(alone.plain.cosine, rel=1e-9)


class Configured(Classifier):
    def configure_model(self):
        pass


class Sharded(Classifier):
    def configure_model(self):
        for part in self.net[0], self.net:
            fully_shard(part, mesh=self.device_mesh["data_parallel"])


def over_two(data_parallel, tensor_parallel):
    return on_two(ModelParallelStrategy(data_parallel, tensor_parallel))


def fsdp2(data):
    ends, callback = [], callback_of(data)
    for ours in [], [callback]:
        seed_all()
        module = Sharded()
        trainer = trainer_of(*ours, **over_two(2, 1))
        trainer.fit(module, loader_of(data["train"]))
        state = trainer.optimizers[0].state.values()
        moments = [entry[name].to_local() for entry in state for name in ("exp_avg", "exp_avg_sq")]
        whole = in_full(module.state_dict())
        plain = Classifier()
        plain.load_state_dict(whole)
        ends.append(snapshot(plain, None, moments, dict(trainer.callback_metrics)))
    assert ends[0] == ends[1]
    assert steps(callback.run) == [0, 5, 6]
    assert_true(callback.run.probes[-1], true_numbers(plain.net, samples.loss_fn, data))


def refusals(data):
    for sizes, reason in ((1, 2), "is tensor parallel"), ((2, 1), "gradgap does not know"):
        trainer = trainer_of(callback_of(data), **over_two(*sizes))
        with pytest.raises(GradgapError, match=f"ModelParallelStrategy .*{reason}"):
            trainer.fit(Configured(), loader_of(data["train"]))


def on_a_rank(folder):
    os.chdir(folder)
    data = data_sets()
    found = ddp_with_logging_and_a_subset_sampler(data)
    ddp_on_the_first_batches(data)
    ddp_with_a_sample(data)
    fsdp2(data)
    refusals(data)
    return found


def test_two_ranks_share_true_probes_and_train_as_they_would_without(tmp_path):
    """One test for all cases, since starting the ranks takes far longer than they do."""
    first, second = on_ranks(on_a_rank, tmp_path)
    assert first == second


def test_after_ddp_spawn_the_parent_has_the_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, module = data_sets(), Classifier()
    callback = callback_of(data, out="run")
    # Lightning leaves its port in the environment.
    with mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME=LOOPBACK):
        trainer_of(callback, strategy="ddp_spawn", devices=1).fit(module, loader_of(data["train"]))
    assert steps(callback.run) == [0, 5, 10, 12]
    assert_true(callback.run.probes[-1], true_numbers(module.net, samples.loss_fn, data))
