"""Every form of data gives the numbers of the same rows as plain columns."""

import importlib
import itertools
from collections import UserDict, namedtuple
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.utils.rnn import pack_sequence, pad_sequence
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)

import gradgap
from gradgap import Batches, Clustered, GradgapError, GradgapWarning
from gradgap._datasets.forms import as_rows
from gradgap._devices import to_device

import samples
from oracles import assert_true, true_numbers
from zoo import Language, sentences, token_loss

Pair = namedtuple("Pair", "x y")


@dataclass(frozen=True)
class Record:
    x: torch.Tensor
    y: torch.Tensor
    names: list
    task: str = "classify"


class Plain:
    def __init__(self, x, y):
        self.x, self.y = x, y


class Stream(IterableDataset):
    def __init__(self, source):
        self.source = source

    def __iter__(self):
        yield from self.source


class FetchesBatches(TensorDataset):
    """The quick way to load: all rows in one call, with nothing left to collate."""

    def __getitems__(self, rows):
        return self[rows]


class Unreadable(DataLoader):
    def __iter__(self):
        raise AssertionError("the loader was iterated")


class Backwards(DistributedSampler):
    def __iter__(self):
        return (-1 - row for row in super().__iter__())


def loss_fn(model, batch):
    if isinstance(batch, dict | UserDict):
        assert len(batch.get("names", batch["x"])) == len(batch["x"])
        batch = batch["x"], batch["y"]
    elif isinstance(batch, Record | Plain):
        assert len(getattr(batch, "names", batch.x)) == len(batch.x)
        batch = batch.x, batch.y
    elif isinstance(batch[0], dict):
        batch = batch[0]["x"], batch[1]
    return samples.loss_fn(model, batch)


def names(x):
    return [f"row {row}" for row in range(len(x))]


def cut(x, y):
    return list(zip(x.split(16), y.split(16), strict=True))


def among_others(x, y):
    """A dataset whose odd rows are these."""
    x, y = x.repeat_interleave(2, 0), y.repeat_interleave(2)
    x[::2] = torch.randn_like(x[::2])
    return TensorDataset(x, y), list(range(1, len(x), 2))


def subset_loader(sample):
    def form(x, y):
        dataset, odd = among_others(x, y)
        return Unreadable(dataset, **sample(odd))

    return form


FORMS = {
    "tuple": lambda x, y: (x, y),
    "named tuple": Pair,
    "arrays": lambda x, y: (x.numpy(), y.numpy()),
    "big-endian and reversed arrays": lambda x, y: (x.numpy().astype(">f8")[::-1], y.numpy()[::-1]),
    "pandas columns": lambda x, y: (pd.DataFrame(x.numpy()), pd.Series(y.numpy(), names(x))),
    "dict": lambda x, y: {"x": x, "y": y, "names": names(x)},
    "dict with a string array": lambda x, y: UserDict(x=x, y=y, names=np.array(names(x))),
    "nested columns": lambda x, y: ({"x": x, "names": names(x)}, y),
    "dataset": TensorDataset,
    "subset": lambda x, y: Subset(*among_others(x, y)),
    "list": lambda x, y: list(zip(x, y.tolist(), strict=True)),
    "list of dicts": lambda x, y: [
        {"x": a, "y": b, "names": "r"} for a, b in zip(x, y, strict=True)
    ],
    "loader": lambda x, y: Unreadable(TensorDataset(x, y), 7, shuffle=True, drop_last=True),
    "loader that fetches batches": lambda x, y: Unreadable(
        FetchesBatches(x, y), 16, collate_fn=lambda batch: batch
    ),
    "loader of a rank": lambda x, y: Unreadable(
        TensorDataset(x, y), 7, sampler=DistributedSampler(range(len(x)), 2, 0)
    ),
    "loader of a rank, over the first rows": lambda x, y: Unreadable(
        TensorDataset(torch.cat([x, -x]), y.repeat(2)), 7, sampler=DistributedSampler(x, 2, 1)
    ),
    "loader of a rank, with a sampler of its own": lambda x, y: Unreadable(
        rows := TensorDataset(x, y), 7, sampler=Backwards(rows, 2, 0)
    ),
    "batches of a rank": lambda x, y: Batches(
        DataLoader(TensorDataset(x, y), 7, sampler=DistributedSampler(x, 4, 1))
    ),
    "subset sampler": subset_loader(lambda odd: {"sampler": SubsetRandomSampler(odd)}),
    "list sampler": subset_loader(lambda odd: {"sampler": odd, "batch_size": 9}),
    "batch sampler": subset_loader(lambda odd: {"batch_sampler": BatchSampler(odd, 9, False)}),
    "listed batches": subset_loader(lambda odd: {"batch_sampler": [odd[:9], odd[9:]]}),
    "batches": lambda x, y: Batches(cut(x, y)),
    "one batch": lambda x, y: Batches([(x, y)], limit=1),
    "generator": lambda x, y: Batches(batch for batch in cut(x, y)),
    "loader of a stream": lambda x, y: Batches(DataLoader(Stream(TensorDataset(x, y)), 9)),
    "dataclasses": lambda x, y: Batches([Record(a, b, names(a)) for a, b in cut(x, y)]),
    "objects": lambda x, y: Batches([Plain(a, b) for a, b in cut(x, y)]),
    "clustered": lambda x, y: Clustered((x, y), torch.arange(len(x)) // 3),
    "clustered loader": lambda x, y: Clustered(
        subset_loader(lambda odd: {"sampler": odd})(x, y), names(range(2 * len(x)))
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_true(form):
    model, data = samples.network(), samples.data_sets()
    given = {name: FORMS[form](*columns) for name, columns in data.items()}
    result = gradgap.measure(model, loss_fn, **given, samples="all")
    assert_true(result, true_numbers(model, samples.loss_fn, data))
    assert result.rows == {"train": 90, "held_out": 61, "control": 43}


def test_named_data_sets_are_measured_as_one():
    model, data = samples.network(), samples.data_sets()
    given = dict(data)
    for name in ("train", "held_out"):
        x, y = data[name]
        given[name] = {
            "a": TensorDataset(x[:5], y[:5]),
            "b": {"x": x[5:30], "y": y[5:30]},
            "c": Clustered(list(zip(x[30:], y[30:], strict=True)), names(x[30:])),
        }
    result = gradgap.measure(model, loss_fn, **given, samples="all")
    assert_true(result, true_numbers(model, samples.loss_fn, data))


def unpadded(x, y):
    return [(a[b != 0], b[b != 0]) for a, b in zip(x, y, strict=True)]


def pad(examples):
    return tuple(pad_sequence(column, batch_first=True) for column in zip(*examples, strict=True))


@pytest.mark.parametrize("wrap", [lambda loader: loader, Batches], ids=["loader", "batches"])
def test_batches_may_be_padded_to_different_lengths(wrap):
    model = Language(lstm=True).double()
    data = {"train": sentences(90), "held_out": sentences(61, 1.0), "control": sentences(43)}
    given = {name: wrap(DataLoader(unpadded(*d), 4, collate_fn=pad)) for name, d in data.items()}
    result = gradgap.measure(model, token_loss, **given, samples="all")
    assert_true(result, true_numbers(model, token_loss, data))


def test_ids_follow_their_rows_when_batches_are_regrouped():
    batches = [torch.arange(8 * i, 8 * i + 8)[:, None].expand(8, 1 + i % 2) for i in range(4)]
    rows = as_rows(Clustered(Batches(batches), range(32)), "train", seed=0)
    stored = [int(row[0]) for part in rows.parts for row in part.tree]
    assert stored != sorted(stored)
    assert rows.clusters == stored


def test_the_batch_size_is_the_smallest_loaders():
    data = {
        n: DataLoader(TensorDataset(*c), len(c[0]) // 9) for n, c in samples.data_sets().items()
    }
    monitor = gradgap.Monitor(samples.network(), loss_fn, **data)
    assert monitor.run.to_dict()["settings"]["batch_size"] == 43 // 9


def test_batches_reach_the_loss_on_the_models_device():
    x = torch.zeros(2, 3)
    batch = {"a": [x, Pair(x, "text")], "b": Record(x, x, ["n"]), "c": pack_sequence([x])}
    moved = to_device(batch, torch.device("meta"))
    assert all(t.is_meta for t in (moved["a"][0], moved["a"][1].x, moved["b"].y, moved["c"].data))
    assert moved["c"].batch_sizes.is_cpu
    assert (moved["a"][1].y, moved["b"].names) == ("text", ["n"])
    assert batch["b"].x is x


def test_a_stream_is_read_once_up_to_its_limit_and_its_size_is_unknown():
    read = []

    def stream():
        for count in itertools.count():
            read.append(count)
            yield samples.columns(10)

    model, train, held_out = samples.network(), Batches(stream(), limit=5), samples.columns(20)
    for _ in range(2):
        with pytest.warns(GradgapWarning, match="equally large"):
            result = gradgap.measure(model, loss_fn, train=train, held_out=held_out)
    assert len(read) == 5
    assert result.rows["train"] == 50
    assert "equally large" in " ".join(result.details().split())
    # With n = m, uddr_all follows from the cosine and uddr_train alone.
    ratio = result.uddr_train.value
    hh_over_gg = (ratio / result.cosine.value) ** 2
    assert result.uddr_all.value == pytest.approx((ratio + hh_over_gg) / abs(1 + ratio))


def test_two_random_streams_do_not_get_the_same_rows():
    first, second = (Batches(samples.columns(10) for _ in range(3)) for _ in "12")
    result = gradgap.measure(samples.network(), loss_fn, train=first, held_out=second)
    assert result.losses["train"] != pytest.approx(result.losses["held_out"])


@pytest.fixture(params=["lightning.pytorch", "pytorch_lightning"])
def lightning(request):
    """The module with Lightning's wrappers, under each of its two names."""
    return importlib.import_module(f"{request.param}.overrides.distributed")


def wrapped_by(lightning, how, dataset, sampler):
    standalone = lightning.__name__.startswith("pytorch_lightning")
    fabric = "lightning_fabric" if standalone else "lightning.fabric"
    wrapper = importlib.import_module(f"{fabric}.utilities.distributed").DistributedSamplerWrapper
    if how == "fit":
        return DataLoader(dataset, 7, sampler=wrapper(sampler, num_replicas=2, rank=1))
    of_a_rank = lightning.UnrepeatedDistributedSamplerWrapper(sampler, num_replicas=2, rank=1)
    recorded = lightning._IndexBatchSamplerWrapper(BatchSampler(of_a_rank, 7, drop_last=False))
    return DataLoader(dataset, batch_sampler=recorded)


@pytest.mark.parametrize("wrap", [lambda loader: loader, Batches], ids=["loader", "batches"])
@pytest.mark.parametrize("how", ["fit", "predict"])
def test_a_subset_inside_lightnings_wrappers_restricts_the_rows(lightning, how, wrap):
    model, data = samples.network(), samples.data_sets()
    dataset, odd = among_others(*data["train"])
    loader = wrapped_by(lightning, how, dataset, SubsetRandomSampler(odd))
    result = gradgap.measure(model, loss_fn, **{**data, "train": wrap(loader)}, samples="all")
    assert_true(result, true_numbers(model, samples.loss_fn, data))
    assert as_rows(wrap(loader), "train", seed=0).batch_size == 7


@pytest.mark.parametrize("how", ["fit", "predict"])
def test_weights_inside_lightnings_wrappers_count(lightning, how):
    loader = wrapped_by(lightning, how, range(90), WeightedRandomSampler([1.0, 3.0] * 45, 20))
    assert as_rows(loader, "train", seed=0).weights.tolist() == [0.5, 1.5] * 45


def test_lightnings_unrepeated_sampler_may_cover_only_the_first_rows(lightning):
    sampler = lightning.UnrepeatedDistributedSampler(range(30), num_replicas=2, rank=1)
    rows = as_rows(Unreadable(range(90), 7, sampler=sampler), "train", seed=0)
    assert (rows.parts[0].indices.tolist(), rows.notes) == (list(range(30)), ())


def test_fabrics_loader_gives_the_batches_of_all_ranks():
    from lightning.fabric.wrappers import _FabricDataLoader

    loader = DataLoader(torch.arange(30), 7, sampler=DistributedSampler(range(30), 2, 1))
    rows = as_rows(Batches(_FabricDataLoader(loader)), "train", seed=0)
    assert sorted(rows.parts[0].tree.tolist()) == list(range(30))


def test_grouping_by_length_leaves_no_row_out_but_shuffles():
    from transformers.trainer_pt_utils import LengthGroupedSampler

    loader = DataLoader(range(30), 7, sampler=LengthGroupedSampler(7, lengths=[3] * 30))
    rows = as_rows(loader, "train", seed=0)
    assert (len(rows), rows.notes) == (30, ())
    with pytest.raises(GradgapError, match="shuffles"):
        as_rows(Clustered(Batches(loader), range(30)), "train", seed=0)


@pytest.mark.parametrize(
    "loading",
    [
        {"batch_size": 4, "sampler": DistributedSampler(range(20), 2, 0)},
        {"batch_sampler": BatchSampler(SubsetRandomSampler(range(20)), 4, False)},
        {"batch_size": None, "sampler": BatchSampler(SubsetRandomSampler(range(20)), 4, False)},
    ],
    ids=["of a rank", "batch sampler", "batch sampler as sampler"],
)
def test_ids_are_refused_for_batches_however_the_loader_shuffles(loading):
    with pytest.raises(GradgapError, match="shuffles"):
        as_rows(Clustered(Batches(DataLoader(X, **loading)), range(20)), "train", seed=0)


X, Y = torch.arange(120.0).view(20, 6).double(), torch.zeros(20, dtype=torch.long)

REFUSED = [
    ([], "train is empty.*at least 8"),
    ({}, "train is empty"),
    ((X[:0], Y[:0]), "train is empty"),
    (Batches([]), "train is empty"),
    ((X[:7], Y[:7]), "only 7 rows.*at least 8"),
    ([X, Y], "only 2 rows.*pass columns as a tuple"),
    ((X, Y[:19]), r"different lengths: \[20, 19\]"),
    (tuple(zip(X, Y, strict=True)), "Pass examples as a list"),
    (None, "train is None.*Pass a map-style"),
    ("data/train.csv", "train is a str, not a data set"),
    (pd.DataFrame(X.numpy()), "DataFrame.*to_numpy"),
    (iter(cut(X, Y)), "stream.*gradgap.Batches"),
    (Stream(cut(X, Y)), "stream.*gradgap.Batches"),
    (DataLoader(Stream(cut(X, Y))), "stream.*gradgap.Batches"),
    (DataLoader(cut(X, Y), batch_size=None), "ready-made.*gradgap.Batches"),
    (Batches(DataLoader(Stream(iter(cut(X, Y)))), limit=1), "one-shot.*second time"),
    (Batches(itertools.repeat((X[:1], Y[:1]))), "has not ended.*limit="),
    (Batches([(X.T, Y)]), r"first dimensions are \[6, 20\].*DataLoader"),
    (Batches([(pack_sequence(list(X)), Y)]), "holds a PackedSequence"),
    (Batches(1 / 0 for _ in "1"), "raised ZeroDivisionError"),
    (
        [(X[row, : row % 3], Y[row]) for row in range(20)],
        "Reading train raised RuntimeError.*collate_fn",
    ),
    (Subset(TensorDataset(X, Y), range(10, 40)), "raised IndexError"),
    (type("Lost", (), {"__len__": lambda _: 1 / 0, "__getitem__": None})(), "Reading train raised"),
    (Clustered(Batches(DataLoader(X, 4, shuffle=True)), range(20)), "shuffles.*the loader itself"),
    (Clustered((X, Y), range(19)), "20 rows but 19 ids"),
    (Clustered((X, Y), torch.arange(20) % 7), "only 7 different ids"),
    (Clustered((X, Y), [None, *range(19)]), "some are missing"),
    (Clustered((X, Y), np.full(20, np.nan)), "some are missing"),
    (Clustered((X, Y), X), "not a flat sequence"),
]


@pytest.mark.parametrize(("train", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_data_that_cannot_be_read_is_refused_with_the_fix(train, message):
    with pytest.raises(GradgapError, match=message):
        gradgap.measure(samples.network(), loss_fn, train=train, held_out=samples.columns(20))


def test_the_control_is_one_data_set():
    data = samples.data_sets()
    with pytest.raises(GradgapError, match="only one control"):
        gradgap.measure(samples.network(), loss_fn, **{**data, "control": {"a": data["control"]}})


@pytest.mark.parametrize("arguments", [{"iterable": 3}, {"iterable": [], "limit": 0}])
def test_batches_checks_its_arguments(arguments):
    with pytest.raises(GradgapError, match="Pass a"):
        Batches(**arguments)


def test_a_number_that_does_not_follow_from_a_batchs_rows_gets_a_warning():
    train = Batches([{"x": x, "y": y, "mean": x.mean()} for x, y in cut(*samples.columns(40))])
    with pytest.warns(GradgapWarning, match="hold a single number"):
        gradgap.measure(samples.network(), loss_fn, train=train, held_out=samples.columns(20))


@pytest.mark.parametrize(
    "count",
    [len, lambda ids: (ids != 0).sum(), lambda ids: float((ids[:, 1:] != -100).sum())],
    ids=["rows", "tokens", "shifted labels"],
)
def test_a_batchs_own_count_is_worked_out_for_the_rows_of_a_probe(count):
    words = torch.tensor([-100, 0, 5, 7])[torch.randint(4, (45, 6))]
    rows = as_rows(Batches([{"ids": ids, "n": count(ids)} for ids in words.split(8)]), "train", 0)
    ((part, own),) = rows.batches(np.arange(0, 45, 3), 64)
    batch = part.batch(own)
    assert (batch["n"], type(batch["n"])) == (count(words[::3]), type(count(words)))
    assert rows.notes == ()


@pytest.mark.parametrize("column", [torch.tensor, lambda tasks: list(map(str, tasks))])
def test_batches_that_each_hold_one_task_are_not_mixed(column):
    batches = [(torch.randn(4, 6), column([place % 2] * 4)) for place in range(6)]
    rows = as_rows(Batches(batches), "train", seed=0)
    found = [list(map(int, part.batch(own)[1])) for part, own in rows.batches(np.arange(24), 64)]
    assert found == [[0] * 12, [1] * 12]
