"""A loader's rows count as often as its sampler draws them, and its batches stay apart."""

import itertools
import random
from collections import defaultdict

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    Sampler,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)

import gradgap
from gradgap import Batches, Clustered, GradgapError
from gradgap._datasets.forms import as_rows

import samples
from oracles import assert_true, snapshot, true_numbers

ROWS = 60
LABELS = np.repeat([0, 1], [50, 10])
BALANCED = 1 / np.bincount(LABELS)[LABELS]


def read(data):
    return as_rows(data, "train", seed=0)


def shares(loader):
    """Per row of the dataset, the share of the draws that gradgap gives it."""
    rows = read(loader)
    assert rows.notes == ()
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    assert weights.mean() == pytest.approx(1)
    assert weights.min() > 0
    return np.bincount(rows.parts[0].indices, weights, len(loader.dataset)) / len(rows)


def loader_with(sampler, rows=ROWS):
    return DataLoader(range(rows), 6, sampler=sampler)


class Dealt(DistributedSampler):
    """Deals another sampler's rows out to the ranks."""

    def __init__(self, sampler):
        super().__init__(sampler, num_replicas=2, rank=1)
        self.sampler = sampler

    def __iter__(self):
        return iter(list(self.sampler)[self.rank :: 2])


class Balanced(Sampler):
    """Picks a class, and then one of its rows."""

    def __init__(self):
        self.indices = list(range(ROWS))
        self.classes = {label: np.flatnonzero(label == LABELS).tolist() for label in (0, 1)}
        self.generator, self.epochs = random.Random(0), 0

    def __iter__(self):
        self.epochs += 1
        for rows in self.classes.values():
            np.random.shuffle(rows)
        torch.rand(())
        return (self.generator.choice(self.classes[random.randrange(2)]) for _ in range(600))


class Oversampled:
    def __iter__(self):
        rows = torch.tensor([*range(50), *[*range(50, 60)] * 5])
        return iter(rows[torch.randperm(100)])


class Undersampled:
    """Other rows of the large class in each epoch, if it is told the epoch."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        yield from np.random.default_rng(self.epoch).permutation(50)[:10]
        yield from range(50, 60)


class BalancedOnRanks(DistributedSampler):
    def __iter__(self):
        return iter([*range(50), *[*range(50, 60)] * 5][self.rank :: self.num_replicas])


class Endless:
    def __iter__(self):
        return itertools.cycle([*range(50), *[*range(50, 60)] * 5])


class Inverted(WeightedRandomSampler):
    def __iter__(self):
        return iter(torch.multinomial(1 / self.weights, self.num_samples, True).tolist())


def weighted():
    return WeightedRandomSampler(BALANCED, 30)


@pytest.mark.parametrize(
    ("loader", "tolerance"),
    [
        (loader_with(weighted()), 1e-12),
        (DataLoader(range(ROWS), batch_sampler=BatchSampler(weighted(), 6, True)), 1e-12),
        (DataLoader(Subset(range(99), range(9, 69)), 6, sampler=weighted()), 1e-12),
        (loader_with(Dealt(weighted())), 1e-12),
        (loader_with(SubsetRandomSampler([*range(50), *[*range(50, 60)] * 5])), 1e-12),
        (loader_with(Oversampled()), 1e-12),
        (loader_with(Undersampled()), 1e-12),
        (loader_with(BalancedOnRanks(range(ROWS), num_replicas=4, rank=3)), 1e-12),
        (loader_with(Endless()), 1e-3),
        (loader_with(Balanced()), 1e-2),
        (loader_with(Inverted(1 / BALANCED, 6000)), 1e-2),
    ],
    ids=lambda value: type(getattr(value, "sampler", value)).__name__,
)
def test_every_way_to_balance_classes_gives_their_weights(loader, tolerance):
    assert shares(loader) == pytest.approx(BALANCED / 2, rel=tolerance)


def test_a_weighted_loader_gives_the_gradient_of_the_rows_as_often_as_they_are_drawn():
    model, data = samples.network(), samples.data_sets()
    weights = torch.tensor([0, 1, 5])[data["train"][1]]
    loader = DataLoader(TensorDataset(*data["train"]), 8, sampler=WeightedRandomSampler(weights, 9))
    result = gradgap.measure(model, samples.loss_fn, **data | {"train": loader}, samples="all")
    data["train"] = tuple(column.repeat_interleave(weights, dim=0) for column in data["train"])
    truth = true_numbers(model, samples.loss_fn, data)
    assert_true(result, {key: truth[key] for key in ("cosine", "control_cosine", "losses")})


def test_rows_of_weight_0_are_left_out():
    rows = read(loader_with(WeightedRandomSampler([0, 3] * 20, 30)))
    assert rows.parts[0].indices.tolist() == list(range(1, 40, 2))
    assert rows.weights is None


@pytest.mark.parametrize("drawn", [20, 45, 60])
def test_without_replacement_a_row_counts_by_its_chance_to_be_in_an_epoch(drawn):
    epochs = torch.multinomial(torch.tensor(BALANCED).expand(20_000, -1), drawn)
    counted = np.bincount(epochs.flatten().numpy()) / epochs.numel()
    found = shares(loader_with(WeightedRandomSampler(BALANCED, drawn, replacement=False)))
    assert found[50:].sum() == pytest.approx(counted[50:].sum(), rel=0.02)


def test_weights_that_vary_smoothly_are_not_mistaken_for_chance():
    weights = np.linspace(1, 1.5, ROWS)
    found = shares(loader_with(Inverted(1 / weights, 6000)))
    assert found == pytest.approx(weights / weights.sum(), rel=0.06)


def test_a_sampler_that_draws_all_rows_alike_gives_no_weights():
    class Bootstrap:
        def __iter__(self):
            return iter(np.random.randint(40, size=4000))

    rows = read(loader_with(Bootstrap()))
    assert (len(rows), rows.weights) == (40, None)


def test_reading_a_sampler_changes_neither_it_nor_any_generator():
    def state():
        own = {**vars(sampler), "generator": sampler.generator.getstate()}
        return repr(own), snapshot(nn.Identity())

    sampler = Balanced()
    before = state()
    first = shares(loader_with(sampler))
    assert state() == before
    list(sampler)
    assert shares(loader_with(sampler)) == pytest.approx(first, rel=1e-2)


def test_a_sampler_inside_lightnings_wrapper_inside_a_batch_sampler_is_not_run():
    from lightning.fabric.utilities.distributed import DistributedSamplerWrapper

    class Batched(BatchSampler):
        def __iter__(self):
            yield from super().__iter__()

    class Counted(Oversampled, Sampler):
        epochs = 0

        def __len__(self):
            return 100

        def __iter__(self):
            self.epochs += 1
            return super().__iter__()

    sampler = Counted()
    dealt = DistributedSamplerWrapper(sampler, num_replicas=2, rank=1)
    loader = DataLoader(range(ROWS), batch_sampler=Batched(dealt, 5, False))
    assert shares(loader) == pytest.approx(BALANCED / 2)
    assert sampler.epochs == 0


class Running:
    def __init__(self):
        self.rows = (row % ROWS for row in itertools.count())

    def __iter__(self):
        return itertools.islice(self.rows, ROWS)


def test_a_sampler_that_cannot_be_copied_is_refused_and_loses_no_row():
    sampler = Running()
    with pytest.raises(GradgapError, match=r"running iterator.*PyTorch's own samplers"):
        read(loader_with(sampler))
    assert next(iter(sampler)) == 0


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        (WeightedRandomSampler([1.0] * 99, 9), "99 rows, but its dataset has only 60.*Subset"),
        (WeightedRandomSampler([0.0] * 60, 9), "negative, not finite or all 0"),
        (WeightedRandomSampler([np.inf] * 60, 9), "negative, not finite or all 0"),
        ([(row, 224) for row in range(60)], "not row numbers"),
        (range(61), "not row numbers"),
    ],
)
def test_a_sampler_that_training_could_not_follow_is_refused(sampler, message):
    with pytest.raises(GradgapError, match=message):
        read(loader_with(sampler))


def test_weights_and_ids_go_through_a_dict_of_data_sets():
    loader = loader_with(WeightedRandomSampler([0, 1, 3] * 20, 30))
    drawn = [row for row in range(ROWS) if row % 3]
    rows = read(Clustered({"a": list(range(10)), "b": loader}, range(70)))
    assert rows.weights.tolist() == pytest.approx([1] * 10 + [0.5, 1.5] * 20)
    assert rows.clusters == [*range(10), *(10 + row for row in drawn)]
    assert rows.members["b"].weights.tolist() == pytest.approx([0.5, 1.5] * 20)

    member = read({"a": list(range(10)), "b": Clustered(loader, range(ROWS))}).members["b"]
    assert (member.clusters, member.weights.tolist()) == (drawn, pytest.approx([0.5, 1.5] * 20))


def test_ids_are_refused_for_the_batches_of_any_sampler_that_shuffles():
    with pytest.raises(GradgapError, match="shuffles"):
        read(Clustered(Batches(loader_with(Oversampled())), range(100)))


class Buckets:
    """Batches of four rows with one key."""

    def __init__(self, keys, *, shuffle, drop_last=False):
        self.keys, self.shuffle, self.drop_last = keys, shuffle, drop_last

    def __iter__(self):
        waiting = defaultdict(list)
        for row in RandomSampler(self.keys) if self.shuffle else range(len(self.keys)):
            batch = waiting[self.keys[row]]
            batch.append(row)
            if len(batch) == 4:
                yield batch
                batch.clear()
        if not self.drop_last:
            yield from filter(None, waiting.values())


@pytest.mark.parametrize("shuffle", [False, True])
def test_images_of_two_shapes_never_share_a_batch(shuffle):
    def loader(x, y):
        examples = [(x[row].view((2, 3) if row % 2 else (3, 2)), y[row]) for row in range(len(x))]
        keys = [row % 2 for row in range(len(x))]
        return DataLoader(examples, batch_sampler=Buckets(keys, shuffle=shuffle))

    def loss_fn(model, batch):
        return F.cross_entropy(model(batch[0].flatten(1)), batch[1])

    model, data = samples.network(), samples.data_sets()
    loaders = {name: loader(*columns) for name, columns in data.items()}
    result = gradgap.measure(model, loss_fn, **loaders, samples="all")
    assert_true(result, true_numbers(model, loss_fn, data))


def test_shuffled_buckets_are_found_whole_and_count_by_the_rows_that_they_keep():
    keys = [0] * 7 + [1] * 53
    loader = DataLoader(range(ROWS), batch_sampler=Buckets(keys, shuffle=True, drop_last=True))
    assert shares(loader) == pytest.approx(np.repeat([4 / 7, 52 / 53], [7, 53]) / 56)
    rows = read(loader)
    assert rows.batch_size == 4
    assert sorted(len(own) for _, own in rows.batches(np.arange(ROWS), 99)) == [7, 53]


def test_a_training_batch_comes_from_one_bucket_by_its_share_of_the_draws():
    batches = [[0, 1, 2, 3], [4, 5, 6, 7], [4, 5, 6, 7], [4, 8, 8, 8]]
    data = {"a": (torch.arange(9),), "b": DataLoader(range(9, 18), batch_sampler=batches)}
    rows, generator = read(data), np.random.default_rng(0)
    drawn = []
    for _ in range(3000):
        part, own = rows.training_batch(4, generator)
        batch = torch.as_tensor(part.batch(own)[0] if part is rows.parts[0] else part.batch(own))
        assert len(set(np.digitize(batch, [9, 13]))) == 1
        drawn += batch.tolist()
    expected = np.concatenate([np.full(9, 1 / 18), np.bincount(np.ravel(batches)) / 32])
    assert np.bincount(drawn) / len(drawn) == pytest.approx(expected, abs=0.012)


def test_a_training_batch_without_weights_repeats_no_row():
    _, own = read(TensorDataset(torch.arange(9))).training_batch(64, np.random.default_rng(0))
    assert sorted(own) == list(range(9))
