"""A plain loop under the real Accelerate."""

import copy
import os
import runpy
import sys
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.data_loader import DataLoaderShard, prepare_data_loader, skip_first_batches
from accelerate.state import AcceleratorState, GradientState
from torch import nn
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)

import gradgap
from gradgap import Batches, Clustered, GradgapError, GradgapWarning
from gradgap._datasets.forms import as_rows

import samples
from oracles import assert_true, seed_all, snapshot, true_numbers
from ranks import on_ranks

EXAMPLE = Path(__file__).parents[2] / "examples" / "with_accelerate.py"


def forget_accelerate():
    """Its settings are shared by the whole process."""
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.fixture(autouse=True)
def _fresh_accelerate():
    forget_accelerate()
    yield
    forget_accelerate()


class Stream(IterableDataset):
    def __init__(self, source):
        self.source = source

    def __iter__(self):
        yield from self.source


def of_rank(loader, rank=1, **options):
    """The loader that one of two processes gets."""
    return prepare_data_loader(loader, num_processes=2, process_index=rank, **options)


PREPARED = {
    "one process": prepare_data_loader,
    "a rank": of_rank,
    "a rank, seedable": lambda loader: of_rank(loader, use_seedable_sampler=True),
    "a rank, split": lambda loader: of_rank(loader, split_batches=True),
    "a rank, resumed": lambda loader: skip_first_batches(of_rank(loader), 2),
    "only resumed": lambda loader: skip_first_batches(loader, 2),
    "dispatched": lambda loader: of_rank(loader, dispatch_batches=True, put_on_device=True),
}
prepared = pytest.mark.parametrize("prepare", PREPARED.values(), ids=PREPARED)
wrapped = pytest.mark.parametrize("wrap", [lambda it: it, Batches], ids=["loader", "batches"])


def assert_train_is_true(train, data):
    model = samples.network()
    result = gradgap.measure(model, samples.loss_fn, **{**data, "train": train}, samples="all")
    assert_true(result, true_numbers(model, samples.loss_fn, data))
    assert result.rows["train"] == len(data["train"][0])


@prepared
@wrapped
@pytest.mark.parametrize("rows", ["shuffled", "subset"])
def test_a_prepared_loader_gives_the_rows_of_all_ranks(prepare, wrap, rows):
    data = samples.data_sets()
    x, y = data["train"]
    loader = DataLoader(TensorDataset(x, y), 8, shuffle=True)
    if rows == "subset":
        dataset = TensorDataset(torch.cat([-x, x]), y.repeat(2))
        loader = DataLoader(dataset, 8, sampler=SubsetRandomSampler(range(90, 180)))
    assert_train_is_true(wrap(prepare(loader)), data)


@prepared
def test_weights_inside_a_prepared_loader_count(prepare):
    loader = DataLoader(range(90), 8, sampler=WeightedRandomSampler([1.0, 3.0] * 45, 40))
    assert as_rows(prepare(loader), "train", seed=0).weights.tolist() == [0.5, 1.5] * 45


@prepared
def test_a_prepared_stream_gives_the_rows_of_all_ranks(prepare):
    data = samples.data_sets()
    loader = prepare(DataLoader(Stream(TensorDataset(*data["train"])), 8))
    assert_train_is_true(Batches(loader), data)
    with pytest.raises(GradgapError, match=r"stream.*gradgap\.Batches"):
        assert_train_is_true(loader, data)


def test_a_prepared_loader_of_ready_made_batches_gives_those_of_all_ranks():
    data, sampler = samples.data_sets(), BatchSampler(range(90), 8, drop_last=False)
    loader = of_rank(DataLoader(TensorDataset(*data["train"]), None, sampler=sampler))
    assert_train_is_true(Batches(loader), data)


@prepared
def test_a_one_shot_stream_is_refused_inside_a_prepared_loader_too(prepare):
    loader = prepare(DataLoader(Stream(iter(range(40))), 8))
    with pytest.raises(GradgapError, match="one-shot"):
        as_rows(Batches(loader), "train", seed=0)


@prepared
def test_ids_are_refused_for_the_batches_of_a_prepared_loader_that_shuffles(prepare):
    in_order, shuffled = (prepare(DataLoader(range(40), 8, shuffle=s)) for s in (False, True))
    rows = as_rows(Clustered(Batches(in_order), range(40)), "train", seed=0)
    assert rows.clusters == rows.parts[0].tree.tolist()
    with pytest.raises(GradgapError, match="shuffles"):
        as_rows(Clustered(Batches(shuffled), range(40)), "train", seed=0)


@wrapped
@pytest.mark.parametrize(("split", "size"), [(False, 8), (True, 4)])
def test_a_forward_pass_is_no_larger_than_a_ranks_own(wrap, split, size):
    loader = skip_first_batches(of_rank(DataLoader(range(40), 8), split_batches=split), 1)
    assert as_rows(wrap(loader), "train", seed=0).batch_size == len(next(iter(loader))) == size


@pytest.mark.parametrize("seedable", [False, True])
def test_all_ranks_keep_the_shuffled_batches_that_one_process_keeps(seedable):
    def kept(prepare, seed):
        torch.manual_seed(seed)
        loader = prepare(DataLoader(range(90), 8, shuffle=True), use_seedable_sampler=seedable)
        return as_rows(Batches(loader, limit=3), "train", seed=0).parts[0].tree.tolist()

    alone = kept(prepare_data_loader, 1)
    assert alone != sorted(alone)
    assert kept(of_rank, 2) == kept(of_rank, 3) == alone


READERS = {
    "batches": lambda loader, other: Batches(loader),
    "some batches": lambda loader, other: Batches(loader, limit=2),
    "a generator over another loader": lambda loader, other: Batches((b for b in other), limit=2),
}


@pytest.mark.filterwarnings("ignore:.*equally large:gradgap.GradgapWarning")
@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@pytest.mark.parametrize("dispatch", [False, True])
def test_reading_batches_in_mid_epoch_changes_neither_the_order_nor_the_steps(read, dispatch):
    def run(watch):
        forget_accelerate()
        seed_all()
        loading = DataLoaderConfiguration(dispatch_batches=dispatch, use_seedable_sampler=True)
        accelerator = Accelerator(
            cpu=True, gradient_accumulation_steps=4, dataloader_config=loading
        )
        model, data, seen = samples.network(), samples.data_sets(), []
        loader, other = accelerator.prepare(
            *(DataLoader(TensorDataset(*data["train"]), 16, shuffle=True) for _ in "12")
        )
        for _ in range(2):
            for index, batch in enumerate(loader):
                if watch and index == 1:
                    gradgap.measure(
                        model, samples.loss_fn, **{**data, "train": read(loader, other)}
                    )
                with accelerator.accumulate():
                    state = accelerator.gradient_state
                    seen.append((batch, state.sync_gradients, state.remainder, loader.iteration))
        assert [synced for _, synced, _, _ in seen] == 2 * [False, False, False, True, False, True]
        return snapshot(model, None, seen, accelerator.gradient_state.in_dataloader)

    assert run(True) == run(False)


def trained(*, watch, precision="no", loading=None, out=None):
    """Two epochs of six batches, in updates of four batches and of two."""
    seed_all()
    dtype = torch.float64 if precision == "no" else torch.float32
    accelerator = Accelerator(
        cpu=True,
        mixed_precision=precision,
        gradient_accumulation_steps=4,
        dataloader_config=DataLoaderConfiguration(**loading or {}),
    )
    plain = nn.Sequential(nn.Dropout(0.1), samples.network()).to(dtype)
    twin = copy.deepcopy(plain)  # never prepared, so it runs without autocast
    data = {name: (x.to(dtype), y) for name, (x, y) in samples.data_sets().items()}
    inner = torch.optim.AdamW(plain.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.ExponentialLR(inner, 0.9)
    loader = DataLoader(TensorDataset(*data["train"]), 16 // accelerator.num_processes, True)
    model, optimizer, loader, schedule = accelerator.prepare(plain, inner, loader, schedule)
    options = {**data, "train": loader, "optimizer": optimizer, "samples": "all", "out": out}
    monitor = gradgap.Monitor(model, samples.loss_fn, **options, every=1) if watch else None
    for _ in range(2):
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(samples.loss_fn(model, batch))
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
            if watch and accelerator.sync_gradients:
                monitor.step()
    state = snapshot(plain, inner, loader.iteration, accelerator.step, schedule.state_dict())
    if not watch:
        return state, None
    monitor.close()
    assert [probe.step for probe in monitor.run.probes] == [0, 1, 2, 3, 4]
    assert {int(moments["step"]) for moments in inner.state.values()} == {4}
    twin.load_state_dict(plain.state_dict())
    last, truth = monitor.run.probes[-1], true_numbers(twin, samples.loss_fn, data)
    assert_true(last, truth, 1e-9 if precision == "no" else 1e-2)
    assert last.optimizer is not None
    if precision == "bf16":  # float32 would be far closer: the probe ran as training does
        assert last.cosine.value != pytest.approx(truth["cosine"], rel=1e-5)
    return state, monitor.run


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"precision": "bf16"},
        {"loading": {"use_seedable_sampler": True}},
        {"loading": {"dispatch_batches": True, "split_batches": True}},
    ],
    ids=["plain", "bf16", "seedable", "dispatched"],
)
def test_a_loop_that_accumulates_is_untouched_and_its_numbers_are_true(options):
    watched, _ = trained(watch=True, **options)
    forget_accelerate()
    assert trained(watch=False, **options)[0] == watched


def run_example(out):
    seed_all()
    with mock.patch.object(sys, "argv", ["example", "--epochs", "2", "--out", str(out)]):
        return runpy.run_path(str(EXAMPLE), run_name="__main__")


def test_the_example_counts_optimizer_steps_and_trains_as_without_gradgap(tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    names = run_example(tmp_path)
    watched, run = snapshot(names["model"], names["optimizer"]), gradgap.load(tmp_path)
    assert run.verdict == "systematic"
    assert run.probes[-1].step == names["optimizer"].state_dict()["state"][0]["step"] == 80
    forget_accelerate()
    with mock.patch.object(gradgap, "Monitor"):
        names = run_example(tmp_path)
    assert snapshot(names["model"], names["optimizer"]) == watched


def on_a_rank(out):
    os.environ["ACCELERATE_USE_CPU"] = "true"
    warnings.simplefilter("error", GradgapWarning)  # ranks that each probe alone would warn
    found = {}
    cases = {
        "plain": {},
        "dispatched": {"loading": {"dispatch_batches": True}},
        "bf16": {"precision": "bf16"},
    }
    for case, options in cases.items():
        AcceleratorState._reset_state()  # the group of processes stays
        watched, run = trained(watch=True, out=Path(out, case), **options)
        assert trained(watch=False, **options)[0] == watched, case
        found[case] = [probe.to_dict() for probe in run.probes]

    AcceleratorState._reset_state()
    dealt = prepare_data_loader(
        DataLoader(range(40), 8), put_on_device=True, dispatch_batches=True, split_batches=True
    )
    assert as_rows(dealt, "train", seed=0).batch_size == 4
    # What Accelerate makes of a stream that can shard itself, as those of `datasets` can.
    with pytest.raises(GradgapError, match=r"only this rank's share.*before accelerator\.prepare"):
        as_rows(Batches(DataLoaderShard(Stream(range(40)), batch_size=8)), "train", seed=0)

    names = run_example(Path(out, "example"))
    assert names["accelerator"].num_processes == 2
    return found | {"example": [probe.to_dict() for probe in names["monitor"].run.probes]}


def test_two_processes_are_untouched_and_true_and_store_one_run(tmp_path):
    first, second = on_ranks(on_a_rank, tmp_path)
    assert first == second
    for case, probes in first.items():
        assert [probe.to_dict() for probe in gradgap.load(tmp_path / case).probes] == probes
    assert [probe["step"] for probe in first["example"]] == [0, 10, 20, 30, 40]
