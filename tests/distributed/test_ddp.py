"""DistributedDataParallel on real processes. Each scenario runs on every rank.

Three ranks are for what two cannot show: uneven shares, and a group that outlives one rank.
"""

import copy
import gc
import io
import os
import random
import time
import warnings
from contextlib import redirect_stderr
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parallel.distributed import _MixedPrecision
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import gradgap
from gradgap import GradgapError, GradgapWarning
from gradgap._distributed import Ranks, rendezvous
from gradgap._monitor import schedule
from gradgap._report import progress

import samples
from oracles import assert_true, oracle_mode, seed_all, sketching, snapshot, true_numbers
from ranks import Scenarios, assert_same, from_each, on_ranks
from zoo import ZOO

RANKS = "gradgap._distributed.ranks"

scenario = Scenarios()


def wrapped():
    return DistributedDataParallel(samples.network()), samples.data_sets()


def steps(run):
    return [probe.step for probe in run.probes]


def impatient():
    return mock.patch.multiple(RANKS, _RENDEZVOUS_TIMEOUT=0.3, _REPLY_TIMEOUT=2.0)


def counting():
    """A loss, and the size of each of its batches that has had a backward pass."""
    sizes = []

    def loss_fn(model, batch):
        loss = samples.loss_fn(model, batch)
        loss.register_hook(lambda _gradient: sizes.append(len(batch[0])))
        return loss

    return loss_fn, sizes


def trained(rank, name, watch, *, static_graph=False, **options):
    """Each rank has its own rows and its own dropout, and an update takes two batches."""
    seed_all()
    animal = ZOO[name]
    inner, data = animal.build()
    unused = name == "control flow"
    model = DistributedDataParallel(inner, static_graph=static_graph, find_unused_parameters=unused)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    seed_all(rank)
    options = {"mode": oracle_mode(inner), **options, **data, "optimizer": optimizer, "every": 1}
    monitor = gradgap.Monitor(model, animal.loss_fn, **options) if watch else None
    for _ in range(2):
        optimizer.zero_grad()
        for start in (0, 45):
            batch = [column[start + rank : start + 45 : 3] for column in data["train"]]
            animal.mean_loss(model, batch).backward()
        optimizer.step()
        if watch:
            watch(monitor.step(), inner, optimizer, data)
    if watch:
        monitor.close()
    return snapshot(model, optimizer)


@scenario("batch norm and dropout", "lstm with a token mean", "control flow", "max norm")
def training_is_untouched_and_the_numbers_are_true_of_the_first_ranks_model(rank, _, case):
    def check(probe, inner, _optimizer, data):
        assert_true(probe, from_each(true_numbers(inner, ZOO[case].loss_fn, data))[0])

    assert trained(rank, case, check, samples="all") == trained(rank, case, None)


@scenario("auto", "train")
def sampled_numbers_equal_those_of_one_process_with_the_same_seed(rank, _, case):
    name, options = "batch norm and dropout", {"samples": 24, "batch_size": 2, "mode": case}

    def check(probe, inner, optimizer, data):
        if probe.step == 1:
            return
        alone = gradgap.Monitor(
            inner, samples.loss_fn, **data, **options, optimizer=optimizer, resume_step=probe.step
        )
        assert probe.optimizer is not None
        assert_same(probe, from_each(alone.run.probes[0])[0])
        assert from_each(probe) == [probe] * dist.get_world_size()

    watched = trained(rank, name, check, static_graph=True, **options)
    assert watched == trained(rank, name, None, static_graph=True)


@scenario("whole", "sketched", "sketched, of all rows", sizes=[3])
def a_sample_gives_one_processes_numbers(_rank, _, case):
    model, data = wrapped()
    options = {
        "samples": "all" if "all" in case else 56,
        "optimizer": torch.optim.Adam(model.parameters()),
    }
    with sketching(None if case == "whole" else 16):
        monitor = gradgap.Monitor(model, samples.loss_fn, **data, **options)
        monitor.close()
        alone = gradgap.measure(model.module, samples.loss_fn, **data, **options)
    assert_same(monitor.run.probes[0], alone)
    assert from_each(monitor.run.probes) == [monitor.run.probes] * dist.get_world_size()


@scenario()
def outliers_and_a_metric_are_one_processes(_rank, _):
    def squared_error(model, batch):
        return (model(batch[0]) - batch[0][:, :3]).square().mean()

    model, data = wrapped()[0], samples.data_sets(300, 300, 300)
    data["train"][0][0] *= 1000
    options = {"samples": 32, "metric": lambda m, batch: m(batch[0]).argmax(1) == batch[1]}
    shared = gradgap.measure(model, squared_error, **data, **options)
    assert_same(shared, gradgap.measure(model.module, squared_error, **data, **options))
    assert shared.losses["train"] == pytest.approx(
        squared_error(model.module, data["train"]).item(), rel=0.01
    )


@scenario("whole", "sketched", "sketched, of all rows")
def layers_groups_and_sources_are_one_processes(_rank, _, case):
    def numbers(probe):
        parts = probe.layers | probe.groups | probe.sources
        cosines = {name: part.cosine.value for name, part in parts.items()}
        return cosines, {name: group.p_value for name, group in probe.groups.items()}

    model, data = wrapped()[0], samples.named_sets()
    options = {"samples": "all" if "all" in case else 56, "layers": 2}
    with sketching(None if case == "whole" else 16):
        shared = gradgap.measure(model, samples.loss_fn, **data, **options)
        alone = gradgap.measure(model.module, samples.loss_fn, **data, **options)
    assert len(numbers(shared)[0]) == 4 + 3 + 2
    for found, expected in zip(numbers(shared), numbers(alone), strict=True):
        assert found == pytest.approx(expected)


@scenario()
def random_transforms_and_a_distributed_sampler_give_one_processes_numbers(rank, _):
    class Noisy(TensorDataset):
        own = random.Random(rank)

        def __getitem__(self, row):
            x, y = super().__getitem__(row)
            return x + torch.randn(6) * self.own.random(), y

    model, data = wrapped()
    dataset, options = Noisy(*data.pop("train")), {"samples": 32, "batch_size": 3}
    loader = DataLoader(dataset, 8, sampler=DistributedSampler(dataset))
    seed_all(rank)
    shared = gradgap.measure(model, samples.loss_fn, train=loader, **data, **options)
    alone = gradgap.measure(model.module, samples.loss_fn, train=dataset, **data, **options)
    assert_same(shared, alone)


@scenario(sizes=[3])
def the_ranks_share_the_work_and_one_writes(rank, out):
    (model, data), (loss_fn, sizes) = wrapped(), counting()
    with (
        mock.patch("os.write", side_effect=os.write) as write,
        gradgap.Monitor(model, loss_fn, **data, samples=32, every=1, out=out) as monitor,
    ):
        sizes.clear()
        samples.train(model, monitor, data["train"], 2)
    # Two steps, and the closing probe.
    assert from_each(sum(sizes)) == [3 * 3 * 32 // dist.get_world_size()] * dist.get_world_size()
    assert write.called == (rank == 0)
    assert gradgap.load(out) == monitor.run
    assert steps(monitor.run) == [0, 1, 2]


@scenario("raises", sizes=[3])
@scenario("is nan", "backward raises", "data raises")
def a_failure_on_one_rank_fails_that_probe_on_all_and_the_next_works(rank, out, case):
    broken = False

    class Fragile(TensorDataset):
        def __getitem__(self, row):
            if broken and case == "data raises":
                raise ZeroDivisionError
            return super().__getitem__(row)

    def loss_fn(model, batch):
        loss = samples.loss_fn(model, batch)
        if broken and case == "backward raises":
            loss.register_hook(lambda _: 1 / 0)
        if broken and case == "raises":
            raise ZeroDivisionError
        return loss * (torch.nan if broken and case == "is nan" else 1)

    model, data = wrapped()
    options = data | {"train": Fragile(*data["train"]), "samples": "all", "every": 1, "out": out}
    with gradgap.Monitor(model, loss_fn, **options) as monitor:
        broken = rank == 1
        with pytest.warns(GradgapWarning, match="step 1 failed: On rank 1: .*(ZeroDivision|nan)"):
            samples.train(model, monitor, data["train"], 1)
        broken = False
        (probe,) = samples.train(model, monitor, data["train"], 1)
    assert_true(probe, true_numbers(model.module, samples.loss_fn, data))
    assert gradgap.load(out) == monitor.run


@scenario("option", "loss", "folder")
def bad_input_on_one_rank_raises_on_all(rank, out, case):
    model, data = wrapped()
    loss_fn, options = samples.loss_fn, {"out": out}
    if case == "folder":
        gradgap.Monitor(model, loss_fn, **data, **options).close()
    elif rank == 1 and case == "option":
        options["samples"] = 3

    def failing(model, batch):
        return None if rank == 1 and case == "loss" else loss_fn(model, batch)

    message = {
        "option": "1: samples is 3",
        "loss": "1: loss_fn returned None",
        "folder": "0: .*holds",
    }
    with pytest.raises(GradgapError, match=f"On rank {message[case]}"):
        gradgap.Monitor(model, failing, **data, **options)
    assert out.exists() == (case == "folder")


@scenario()
def ranks_with_different_clocks_probe_at_the_same_steps_and_seldom_compare_them(rank, _):
    now, (model, data), check_same_step = 0.0, wrapped(), Ranks.check_same_step

    def loss_fn(model, batch):
        nonlocal now
        now += 0.5 + rank
        return samples.loss_fn(model, batch)

    with (
        mock.patch.object(schedule, "perf_counter", side_effect=lambda: now),
        mock.patch.object(
            Ranks, "check_same_step", autospec=True, side_effect=check_same_step
        ) as calls,
        gradgap.Monitor(model, loss_fn, **data, samples=16) as monitor,
    ):
        for _ in range(2000):
            now += 1 + rank / 10
            monitor.step()
    probed = steps(monitor.run)
    assert from_each(probed) == [probed] * dist.get_world_size()
    cost = 0.5 * 24 / dist.get_world_size()
    assert 0.025 < cost / (probed[-2] - probed[-3]) < 0.05
    assert calls.call_count < 15 * len(probed)


@scenario()
def a_resumed_run_is_whole_on_every_rank_though_only_one_knows_the_folder(rank, out):
    model, data = wrapped()
    options = data | {"samples": 16, "every": 2, "out": None if rank else out}
    with gradgap.Monitor(model, samples.loss_fn, **options) as monitor:
        samples.train(model, monitor, data["train"], 4)
    with gradgap.Monitor(model, samples.loss_fn, **options, resume_step=3) as monitor:
        samples.train(model, monitor, data["train"], 2)
    assert steps(monitor.run) == [0, 2, 4, 5]
    assert gradgap.load(out) == monitor.run


@scenario(0, 1)
def a_monitor_on_one_rank_probes_alone_and_the_others_do_not_notice(rank, out, case):
    name = "batch norm and dropout"

    def check(probe, inner, _optimizer, data):
        assert_true(probe, true_numbers(inner, samples.loss_fn, data))

    options = {"static_graph": True, "samples": "all", "out": out}
    with impatient():
        watched = trained(rank, name, check if rank == case else None, **options)
    assert watched == trained(rank, name, None, static_graph=True)
    assert steps(gradgap.load(out)) == [0, 1, 2]


@scenario(sizes=[3])
def a_rank_that_starts_late_joins_at_the_first_step(rank, out):
    (model, data), (loss_fn, sizes) = wrapped(), counting()
    with impatient():
        if rank == 0:
            dist.barrier()
        monitor = gradgap.Monitor(model, loss_fn, **data, samples=32, every=1, out=out)
        if rank != 0:
            dist.barrier()
    with monitor:
        samples.train(model, monitor, data["train"], 1)
        sizes.clear()
        samples.train(model, monitor, data["train"], 2)
    assert sum(from_each(sum(sizes))) == 3 * 3 * 32
    assert gradgap.load(out).probes == monitor.run.probes


@scenario("seed", "rows in train", "loss_fn", "losses", "models", "optimizers")
def ranks_that_measure_different_things_each_get_their_own_true_numbers(rank, out, case):
    def scaled(model, batch):
        return samples.loss_fn(model, (batch[0] * (1 + rank * (case == "losses")), batch[1]))

    inner, data, loss_fn = samples.network(), samples.data_sets(), scaled
    if case == "rows in train":
        seed_all(rank)
        data["train"] = samples.columns(90)
    if case == "loss_fn" and rank:
        loss_fn = samples.loss_fn
    if case == "models":
        DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(inner, ["0.bias"])
        nn.init.constant_(inner[0].bias, rank)
    optimizer = torch.optim.SGD(list(inner.parameters())[rank * (case == "optimizers") :])
    options = data | {"samples": "all", "seed": rank * (case == "seed"), "optimizer": optimizer}
    model, truth = DistributedDataParallel(inner), true_numbers(inner, loss_fn, data)
    assert_true(gradgap.measure(model, loss_fn, **options), truth)
    with gradgap.Monitor(model, loss_fn, **options, out=out / str(rank)) as monitor:
        assert gradgap.load(out / str(rank)) == monitor.run
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with gradgap.Monitor(model, loss_fn, **options, out=out / "one") as monitor:
            assert_true(monitor.run.probes[0], truth)
    assert [f"different {case}" in str(w.message) for w in caught] == [True] * (rank > 0)


@scenario()
def only_the_first_rank_shows_progress_even_if_each_probes_alone(rank, _):
    model, data = wrapped()
    with (
        mock.patch.multiple(progress, _SECONDS_OF_SILENCE=0, _SECONDS_BETWEEN_LINES=0),
        redirect_stderr(io.StringIO()) as shown,
    ):
        gradgap.measure(model, samples.loss_fn, **data, samples=8, seed=rank)
    assert ("gradgap: Probing" in shown.getvalue()) == (rank == 0)


@scenario()
def a_late_rank_does_not_meet_anothers_next_call(rank, out):
    model, data = wrapped()
    with impatient():
        if rank == 0:
            dist.barrier()
        monitors = [gradgap.Monitor(model, samples.loss_fn, **data, out=out / "first")]
        if rank != 0:
            dist.barrier()
        monitors.append(gradgap.Monitor(model, samples.loss_fn, **data, out=out / "second"))
    for monitor in monitors:
        monitor.step()
        monitor.close()
    for name, monitor in zip(["first", "second"], monitors, strict=True):
        assert steps(gradgap.load(out / name)) == steps(monitor.run) == [0, 1]


@scenario(sizes=[3])
def a_rank_that_was_killed_while_it_waited_is_not_taken_for_present(rank, _):
    (model, data), (loss_fn, sizes), size = wrapped(), counting(), dist.get_world_size()
    if rank == 0:
        rendezvous.store_of(range(size)).set("Monitor 1", f"stale {2**size - 2:x} -")
    dist.barrier()
    time.sleep(0.3 * (rank > 0))
    with (
        mock.patch.multiple(RANKS, _CONFIRMATION_TIMEOUT=0.5),
        gradgap.Monitor(model, loss_fn, **data, samples=32, every=1) as monitor,
    ):
        sizes.clear()
        monitor.step()
    assert sum(from_each(sum(sizes))) == 2 * 3 * 32


@scenario()
def unfreezing_on_one_rank_fails_the_probe(rank, _):
    model, data = wrapped()
    with gradgap.Monitor(model, samples.loss_fn, **data, every=1) as monitor:
        model.module[0].requires_grad_(rank == 0)
        with pytest.warns(GradgapWarning, match="ranks train different parameters"):
            monitor.step()


class Collecting(TensorDataset):
    def __getitem__(self, row):
        gc.collect()
        return super().__getitem__(row)


@scenario()
def a_forked_worker_may_collect_a_monitor_that_was_never_closed(rank, _):
    model, data = wrapped()
    gc.disable()
    monitor = gradgap.Monitor(model, samples.loss_fn, **data)
    monitor.cycle = monitor
    del monitor
    loader = DataLoader(
        Collecting(torch.ones(1)), num_workers=1, multiprocessing_context="fork", timeout=20
    )
    assert len(list(loader)) == 1
    gc.enable()


@scenario("stops calling", "is interrupted in a probe", sizes=[3])
@scenario("raises", "takes fewer steps")
def the_others_go_on_alone_if_a_rank(rank, _, case):
    (model, data), leaving = wrapped(), False

    def loss_fn(model, batch):
        if leaving:
            raise KeyboardInterrupt
        return samples.loss_fn(model, batch)

    monitor = gradgap.Monitor(model, loss_fn, **data, samples="all", every=2)
    worker = iter(
        DataLoader(range(9), num_workers=1, multiprocessing_context="fork")
    )  # which holds copies of the sockets
    with impatient(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        monitor.step()
        if rank != 1:
            probe = [monitor.step() for _ in range(3)][-1]
        elif case == "takes fewer steps":
            monitor.close()
        elif case == "raises":
            monitor.__exit__(ValueError, None, None)
        elif case == "is interrupted in a probe":
            leaving = True
            with pytest.raises(KeyboardInterrupt):
                monitor.step()
        dist.barrier()
    assert len(list(worker)) == 9
    if rank != 1:
        assert_true(probe, true_numbers(model.module, samples.loss_fn, data))
        assert sum("Each goes on alone" in str(w.message) for w in caught) == 1


@scenario("one", sizes=[3])
@scenario("all")
def ranks_that_cannot_connect_go_on_alone(rank, out, case):
    (model, data), connect = wrapped(), dist.ProcessGroupGloo

    def failing(*arguments):
        group = connect(*arguments)
        if rank == 1 or case == "all":
            raise RuntimeError("no route")
        return group

    with (
        mock.patch.object(dist, "ProcessGroupGloo", failing),
        mock.patch.multiple(RANKS, _REPLY_TIMEOUT=2.0),
        pytest.warns(GradgapWarning, match="GLOO_SOCKET_IFNAME"),
    ):
        monitor = gradgap.Monitor(model, samples.loss_fn, **data, every=1, out=out)
    with monitor:
        samples.train(model, monitor, data["train"], 2)
    dist.barrier()
    assert gradgap.load(out).probes == monitor.run.probes


@scenario("all_reduce", "all_gather_object", "barrier")
def a_loss_that_communicates_is_refused(rank, _, case):
    talk = {
        "all_reduce": lambda: dist.all_reduce(torch.ones(1)),
        "all_gather_object": lambda: from_each(rank),
        "barrier": dist.barrier,
    }[case]

    def loss_fn(model, batch):
        talk()
        return samples.loss_fn(model, batch)

    model, data = wrapped()
    for given in (model, model.module):
        with pytest.raises(GradgapError, match=r"communicates with other ranks.*own batch"):
            gradgap.measure(given, loss_fn, **data)
    assert from_each(rank) == list(range(dist.get_world_size()))


@scenario()
def mixed_precision_in_the_wrapper_is_refused(rank, _):
    model, data = wrapped()
    model.mixed_precision = _MixedPrecision(torch.bfloat16)  # the option itself needs a GPU
    with pytest.raises(GradgapError, match=r"mixed_precision\. Use autocast"):
        gradgap.Monitor(model, samples.loss_fn, **data)


@scenario()
def a_loss_that_calls_the_wrapper_and_not_its_argument_works(rank, _):
    inner, data = ZOO["batch norm and dropout"].build()
    model = DistributedDataParallel(inner, static_graph=True)
    result = gradgap.measure(
        model, lambda _, batch: samples.loss_fn(model, batch), **data, mode="eval"
    )
    assert_true(result, true_numbers(inner, samples.loss_fn, data))


@scenario()
def a_loss_may_call_a_second_wrapper_that_has_buffers(rank, _):
    model, data = wrapped()
    critic = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 1)).double().eval()
    wrapper = DistributedDataParallel(critic)
    result = gradgap.measure(model, lambda m, batch: wrapper(m(batch[0])), **data, samples="all")
    assert_true(result, true_numbers(model.module, lambda m, batch: critic(m(batch[0])), data))


@scenario("auto", "train")
def sync_batch_norm_is_probed_as_batch_norm_is(rank, _, case):
    plain, data = ZOO["batch norm and dropout"].build()
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain))
    options = data | {"mode": case, "samples": 16}
    results = [gradgap.measure(model, samples.loss_fn, **options) for model in (synced, plain)]
    assert_same(*results)


@scenario(sizes=[3])
def a_group_of_some_of_the_ranks_shares_probes_among_itself(rank, _):
    groups = [dist.new_group([0]), dist.new_group(list(range(1, dist.get_world_size())))]
    seed_all(min(rank, 1))
    inner, data, (loss_fn, sizes) = samples.network(), samples.data_sets(), counting()
    model = DistributedDataParallel(inner, process_group=groups[min(rank, 1)])
    monitor = gradgap.Monitor(model, loss_fn, **data, samples=32, every=1)
    alone = gradgap.Monitor(inner, samples.loss_fn, **data, samples=32, every=1)
    sizes.clear()
    with monitor:
        assert_same(monitor.step(), alone.step())
    assert sum(from_each(sum(sizes))) == 2 * 2 * 3 * 32


def run(folder):
    return scenario.run(folder)


@pytest.fixture(scope="module")
def of_two(tmp_path_factory):
    return on_ranks(run, tmp_path_factory.mktemp("ranks"), two_launchers=True, size=2)


@pytest.mark.parametrize("name", scenario.names(size=2))
def test_on_two_ranks(name, of_two):
    assert not "".join(rank[name] or "" for rank in of_two)


@pytest.fixture(scope="module")
def of_three(tmp_path_factory):
    return on_ranks(run, tmp_path_factory.mktemp("ranks"), two_launchers=True, size=3)


@pytest.mark.parametrize("name", scenario.names(size=3))
def test_on_three_ranks(name, of_three):
    assert not "".join(rank[name] or "" for rank in of_three)
