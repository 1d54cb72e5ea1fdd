"""FSDP2 on real processes. Each scenario runs on every rank."""

import copy
import gc
import re
import weakref
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

import gradgap
from gradgap import GradgapError, GradgapWarning
from gradgap._distributed import shards, unsharded_weights
from gradgap._session import backward

import samples
from oracles import assert_true, oracle_mode, seed_all, sketching, snapshot, true_numbers
from ranks import Scenarios, assert_same, from_each, in_full, on_ranks
from zoo import ZOO, Animal

scenario = Scenarios()


class Deep(nn.Module):
    """Sizes that two ranks cannot halve, and a checkpoint inside each sharded block."""

    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Linear(6, 7), nn.Linear(7, 3)
        self.blocks = nn.ModuleList(Block() for _ in range(2))
        self.stem.requires_grad_(False)

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down, self.drop = nn.Linear(7, 9), nn.Linear(9, 7), nn.Dropout(0.2)

    def forward(self, x):
        return x + self.down(self.drop(checkpoint(self.up, x, use_reentrant=False).tanh()))


ANIMALS = {"deep": Animal(Deep)} | {
    name: ZOO[name]
    for name in (
        "batch norm and dropout",
        "tied weights",
        "lstm with a token mean",
        "frozen layers",
    )
}


def sharded(model, mesh=None, **options):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh("cpu", (dist.get_world_size(),)) if mesh is None else mesh
    for module in list(model.modules())[1:]:
        if isinstance(module, Block) or (isinstance(model, nn.Sequential) and module is model[0]):
            fully_shard(module, mesh=mesh, **options)
    return fully_shard(model, mesh=mesh, **options)


def unsharded(model, optimizer, plain):
    """The first rank's model and its optimizer, as one process would hold them."""
    plain.load_state_dict(from_each(in_full(model.state_dict()))[0])
    twin = torch.optim.AdamW(plain.parameters())
    twin.load_state_dict(copy.deepcopy(in_full(optimizer.state_dict())))
    return plain, twin


def one_unit_at_a_time():
    return mock.patch.object(unsharded_weights, "_CACHE_BYTES", 0)


def trained(rank, name, watch, *, loss_fn=None, dtype=torch.float64, sharding=None, **options):
    """Two updates of two batches each, the first not reduced. ``watch`` is called between them.

    The option ``midway`` makes gradgap also look in at the worst moment, before a backward pass.
    """
    seed_all()
    animal = ANIMALS[name]
    plain, data = animal.build(dtype)
    model = sharded(copy.deepcopy(plain), **(sharding or {}))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    seed_all(rank)
    midway = options.pop("midway", False)
    options = {"mode": oracle_mode(plain), **options, **data, "optimizer": optimizer}
    loss_fn = loss_fn or animal.loss_fn
    monitor = gradgap.Monitor(model, loss_fn, **options, every=1) if watch else None
    for step in range(2):
        optimizer.zero_grad()
        for start in (0, 45):
            model.set_requires_gradient_sync(start > 0)
            batch = [column[start + rank : start + 45 : 2] for column in data["train"]]
            loss = animal.mean_loss(model, batch)
            if midway and start and step == 1:
                result = gradgap.measure(model, animal.loss_fn, **options | {"samples": 8})
                assert result.failure is None
            loss.backward()
        optimizer.step()
        if watch and step == 0:
            watch(monitor, *unsharded(model, optimizer, plain), data)
    if watch:
        monitor.close()
    grads = {name: p.grad for name, p in model.named_parameters()}
    state = in_full({"weights": model.state_dict(), "grads": grads, **optimizer.state_dict()})
    return snapshot(nn.Identity(), None, state, [module.training for module in model.modules()])


@scenario(*ANIMALS)
def training_is_untouched_and_the_numbers_are_true(rank, _, case):
    def check(monitor, plain, _optimizer, data):
        assert_true(monitor.step(), true_numbers(plain, ANIMALS[case].loss_fn, data))

    midway = case in ("batch norm and dropout", "tied weights")
    with one_unit_at_a_time():
        watched = trained(rank, case, check, samples="all", midway=midway)
    assert watched == trained(rank, case, None)


@scenario("deep", "tied weights")
def with_sketches_all_samples_stay_exact(rank, _, case):
    with sketching(16), mock.patch.object(backward, "_LEAST_ENTRIES_STREAMED", 1):
        training_is_untouched_and_the_numbers_are_true(rank, _, case)


@scenario("train", "sketched")
def sampled_numbers_equal_those_of_one_process_with_the_same_seed(rank, _, case):
    options = {"samples": 16, "mode": "auto" if case == "sketched" else case}

    def check(monitor, plain, optimizer, data):
        probe = monitor.step()
        alone = gradgap.Monitor(
            plain, samples.loss_fn, **data, **options, optimizer=optimizer, resume_step=probe.step
        )
        assert probe.optimizer is not None
        assert_same(probe, alone.run.probes[0])

    with sketching(16 if case == "sketched" else None):
        assert trained(rank, "deep", check, **options) == trained(rank, "deep", None)


@scenario()
def one_collective_gathers_shards_of_any_shape_and_type(_rank, _):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    layouts = [((5, 3), 0), ((1,), 0), ((3, 4, 2), 1), ((0, 2), 0), ((2, 2), 0)]
    dtypes = [torch.bfloat16, torch.float64, torch.float32, torch.float32, torch.complex64]
    for shape in [(1, 2), (2, 1)]:
        mesh = init_device_mesh("cpu", shape)
        sources = [torch.randn(size) for size, _ in layouts]
        tensors = [
            distribute_tensor(source, mesh, [Replicate(), Shard(dim)])
            for source, (_, dim) in zip(sources, layouts, strict=True)
        ]
        for found, source, dtype in zip(
            shards.full_tensors(tensors, dtypes), sources, dtypes, strict=True
        ):
            torch.testing.assert_close(found, source.to(dtype), rtol=0, atol=0)


@scenario("bfloat16", "hybrid", "not resharded")
def other_ways_of_sharding_work(rank, _, case):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy

    policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32)
    sharding = {
        "bfloat16": {"mp_policy": policy},
        "hybrid": {"mesh": init_device_mesh("cpu", (2, 1), mesh_dim_names=("copies", "shards"))},
        "not resharded": {"reshard_after_forward": False},
    }[case]
    dtypes = set()

    def loss_fn(model, batch):
        dtypes.add(model.head.weight.dtype)
        return samples.loss_fn(model, batch)

    def check(monitor, plain, _optimizer, data):
        probe, truth = monitor.step(), true_numbers(plain, samples.loss_fn, data)
        for name in ("cosine", "control_cosine"):
            error = 1e-2 if case == "bfloat16" else 1e-5
            assert getattr(probe, name).value == pytest.approx(truth[name], abs=error)

    options = {"dtype": torch.float32, "sharding": sharding}
    midway = case != "hybrid"
    watched = trained(rank, "deep", check, loss_fn=loss_fn, samples="all", midway=midway, **options)
    assert watched == trained(rank, "deep", None, **options)
    assert dtypes == {torch.bfloat16 if case == "bfloat16" else torch.float32}


@scenario()
def a_failure_on_one_rank_fails_that_probe_on_all_and_training_is_untouched(rank, _):
    places = ["before the model", "between two units", "after the model", "in backward", "as nan"]
    where = None

    def loss_fn(model, batch):
        def fail(*_):
            raise ZeroDivisionError

        if where == "before the model":
            fail()
        if where == "between two units":
            model.blocks[1].register_forward_pre_hook(fail)
        if where == "in backward":
            model.blocks[1].register_forward_hook(lambda _m, _x, y: y.register_hook(fail) and y)
        loss = samples.loss_fn(model, batch)
        if where == "after the model":
            fail()
        return loss * (torch.nan if where == "as nan" else 1)

    def check(monitor, plain, _optimizer, data):
        nonlocal where
        with pytest.warns(GradgapWarning, match="step 1 failed"):  # noqa: PT031
            for place in places:
                where = place if rank == 1 else None
                cause = "nan" if place == "as nan" else "ZeroDivision"
                assert re.match(f"On rank 1: .*{cause}", monitor.step().failure), place
        where = None
        assert_true(monitor.step(), true_numbers(plain, samples.loss_fn, data))

    with one_unit_at_a_time():
        watched = trained(rank, "deep", check, loss_fn=loss_fn, samples="all")
    assert watched == trained(rank, "deep", None)


@scenario()
def ranks_may_take_different_paths_and_read_weights_outside_forward(rank, _):
    def loss_fn(model, batch):
        x, y = batch
        hidden = model.stem(x)
        for block in model.blocks[:: 1 if rank else -1]:
            hidden = hidden + 0.1 * block(model.stem(x))
        penalty = sum(p.square().sum() for p in model.parameters())
        return nn.functional.cross_entropy(model.head(hidden), y) + penalty / 10

    plain, data = ANIMALS["deep"].build()
    with one_unit_at_a_time():
        result = gradgap.measure(sharded(copy.deepcopy(plain)), loss_fn, **data, samples="all")
    assert_true(result, true_numbers(plain, loss_fn, data))


@scenario()
def a_large_model_is_never_whole_on_one_rank(rank, _):
    gather, memories, alive = shards.Shards.gather, [], []

    def watched(self, unit):
        alive.append(sum(memory() is not None for memory in memories))
        tensors = gather(self, unit)
        memories.append(weakref.ref(tensors[0].untyped_storage()))
        return tensors

    model = nn.Sequential(*(nn.Sequential(nn.Linear(6, 6), nn.Tanh()) for _ in range(5))).double()
    for block in model[1:]:
        sharded(block)
    with one_unit_at_a_time(), mock.patch.object(shards.Shards, "gather", watched):
        gc.disable()
        gradgap.measure(sharded(model), samples.loss_fn, **samples.data_sets(), samples=16)
        gc.enable()
    assert len(alive) > 100
    assert max(alive) <= 2
    assert not any(memory() for memory in memories)


@scenario()
def unfreezing_and_another_forward_method_work_and_one_rank_writes(rank, out):
    from torch.distributed.fsdp import register_fsdp_forward_method

    def loss_fn(model, batch):
        return samples.loss_fn(model.logits, batch)

    plain, data = ANIMALS["deep"].build()
    model = sharded(copy.deepcopy(plain))
    model.logits = model.forward
    register_fsdp_forward_method(model, "logits")
    with gradgap.Monitor(model, loss_fn, **data, samples="all", every=1, out=out) as monitor:
        for each in (plain, model):
            each.stem.requires_grad_(True)
        with torch.inference_mode():
            probe = monitor.step()
    assert_true(probe, true_numbers(plain, samples.loss_fn, data))
    assert gradgap.load(out) == monitor.run


@scenario()
def a_rank_that_leaves_fails_the_later_probes(rank, _):
    plain, data = ANIMALS["deep"].build()
    monitor = gradgap.Monitor(sharded(plain), samples.loss_fn, **data, every=1)
    if rank:
        return monitor.__exit__(ValueError, None, None)
    with pytest.warns(GradgapWarning, match="needs all its ranks, but not all.*step 1"):
        assert all(monitor.step().failure for _ in range(2))
    return monitor.close()


@scenario()
def one_rank_alone_is_refused(rank, _):
    plain, data = ANIMALS["deep"].build()
    model = sharded(plain)
    if rank == 0:
        with (
            mock.patch("gradgap._distributed.ranks._SHARDED_TIMEOUT", 0.2),
            pytest.raises(GradgapError, match=r"not all of them called gradgap\.measure"),
        ):
            gradgap.measure(model, samples.loss_fn, **data)


@scenario()
def different_data_is_refused(rank, _):
    plain, _ = ANIMALS["deep"].build()
    seed_all(rank)
    with pytest.raises(GradgapError, match=r"different rows in train.*whole of each data set"):
        gradgap.Monitor(sharded(plain), samples.loss_fn, **samples.data_sets())


@scenario()
def a_loss_that_holds_its_own_shards_is_refused(rank, _):
    plain, data = ANIMALS["deep"].build()
    model = sharded(plain)
    kept = model.head.weight

    def loss_fn(model, batch):
        return samples.loss_fn(model, batch) + kept.to_local().square().sum()

    with pytest.raises(GradgapError, match="uses a shard of a parameter"):
        gradgap.measure(model, loss_fn, **data)


@scenario("tensor parallel", "tensor parallel as well", "only a part", "replicate", "FSDP1")
def a_scheme_that_we_do_not_know_is_refused(rank, _, case):
    from torch.distributed._composable import replicate
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import FullyShardedDataParallel
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    model = samples.network()
    mesh = init_device_mesh("cpu", (1, 2), mesh_dim_names=("data", "tensor"))
    if case.startswith("tensor parallel"):
        parallelize_module(model, mesh["tensor"], {"0": ColwiseParallel()})
    model = {
        "tensor parallel": lambda: model,
        "tensor parallel as well": lambda: sharded(model, mesh["data"]),
        "only a part": lambda: sharded(model)[2],
        "replicate": lambda: replicate(model),
        "FSDP1": lambda: FullyShardedDataParallel(model, device_id=torch.device("cpu")),
    }[case]()
    with pytest.raises(GradgapError, match=f"cannot read the gradients.*{case}.*a checkpoint"):
        gradgap.Monitor(model, samples.loss_fn, **samples.data_sets())


def run(folder):
    return scenario.run(folder)


@pytest.fixture(scope="module")
def of_two(tmp_path_factory):
    return on_ranks(run, tmp_path_factory.mktemp("ranks"), two_launchers=True, size=2)


@pytest.mark.parametrize("name", scenario.names(size=2))
def test_on_two_ranks(name, of_two):
    assert not "".join(rank[name] or "" for rank in of_two)
