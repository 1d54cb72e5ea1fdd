"""The Mixer as a loader's sampler, and in a checkpoint."""

import io
import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, SubsetRandomSampler, TensorDataset

import gradgap
from gradgap import GradgapError, GradgapWarning, Mixer
from gradgap._datasets import as_rows

from oracles import snapshot
from samples import columns, loss_fn, network

pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


def mixer_of(sizes=(30, 20, 3), names="abc", **options):
    sources = {name: columns(size) for name, size in zip(names, sizes, strict=False)}
    return Mixer(network(), loss_fn, train=sources, target=columns(20), **options)


def test_sources_come_by_weight_and_their_rows_equally_often():
    mixer = mixer_of((9000, 20, 1))
    mixer.load_state_dict(mixer.state_dict() | {"weights": [0.2, 0.7, 0.1]})
    drawn = list(mixer)
    assert len(drawn) == len(mixer) == len(mixer.dataset) == 9021
    shares = np.histogram(drawn, [0, 9000, 9020, 9021])[0] / len(drawn)
    assert shares == pytest.approx([0.2, 0.7, 0.1], abs=0.015)
    counts = Counter(drawn)
    assert max(counts[row] for row in range(9000)) == 1
    assert np.ptp([counts[row] for row in range(9000, 9020)]) <= 1


def test_the_draws_depend_on_the_seed_alone_and_differ_between_epochs():
    first, same, other = mixer_of(), mixer_of(), mixer_of(seed=1)
    epoch = list(first)
    assert epoch == list(same) != list(other)
    assert epoch != list(first)
    assert first.epoch == 2


def test_new_weights_act_within_the_epoch():
    x, y = columns(400)
    sources = {"right": columns(400), "wrong": (x, 2 - y)}
    mixer = Mixer(network(), loss_fn, train=sources, target=columns(200), every=1, rate=1)
    rows = iter(mixer)
    before = np.mean([row >= 400 for row in islice(rows, 400)])
    for _ in range(3):
        mixer.step()
    assert np.mean([row >= 400 for row in rows]) < 0.05 < 0.4 < before


def test_a_look_at_the_loader_cuts_no_epoch_short():
    mixer = mixer_of()
    next(iter(mixer))
    rows = iter(mixer)
    begun = list(islice(rows, 10))
    assert len(list(mixer)) == len(begun) + len(list(rows)) == len(mixer)


def test_a_probe_of_its_loader_says_that_the_weights_will_change():
    mixer = mixer_of()
    loader = DataLoader(mixer.dataset, 8, sampler=mixer)
    with pytest.warns(GradgapWarning, match="The sampler of train is a Mixer"):
        gradgap.measure(network(), loss_fn, train=loader, held_out=columns(20))


def test_batches_of_its_loader_follow_the_weights_and_take_no_draw_from_training():
    sources = {"a": (torch.zeros(900),), "b": (torch.ones(100),)}
    mixer = Mixer(network(), loss_fn, train=sources, target=columns(20))
    mixer.load_state_dict(mixer.state_dict() | {"weights": [0.2, 0.8]})
    loader = DataLoader(mixer.dataset, 50, sampler=mixer)
    next(iter(loader))
    before = mixer.state_dict()
    (read,) = as_rows(gradgap.Batches(loader), "train", seed=0).parts
    assert mixer.state_dict() == before
    assert len(read) == 1000
    assert float(read.tree[0].mean()) == pytest.approx(0.8, abs=0.05)
    with pytest.raises(GradgapError, match="a loader that shuffles"):
        as_rows(gradgap.Clustered(gradgap.Batches(loader), range(1000)), "train", seed=0)


def test_its_dataset_holds_sources_of_every_form_end_to_end():
    x, y = columns(50)
    sources = {
        "tensors": (x[:10], y[:10]),
        "dataset": TensorDataset(x[10:20], y[10:20]),
        "list": list(zip(x[20:30], y[20:30], strict=True)),
        "loader": DataLoader(TensorDataset(x, y), 5, sampler=SubsetRandomSampler(range(30, 50))),
    }
    mixer = Mixer(network(), loss_fn, train=sources, target=columns(20), every=1)
    mixer.step()
    (batch,) = DataLoader(mixer.dataset, 50)
    assert all(map(torch.equal, batch, (x, y)))


def test_named_columns_and_a_collate_function_reach_the_loss():
    def collate(examples):
        return {key: torch.as_tensor(np.array([e[key] for e in examples])) for key in "xy"}

    def named(rows):
        return {key: column.numpy() for key, column in zip("xy", columns(rows), strict=True)}

    examples = [{"x": x.tolist(), "y": int(y), "note": None} for x, y in TensorDataset(*columns(9))]
    sources = {"columns": named(12), "loader": DataLoader(examples, 4, collate_fn=collate)}
    mixer = Mixer(
        network(),
        lambda m, b: loss_fn(m, (b["x"], b["y"])),
        train=sources,
        target=named(9),
        every=1,
    )
    mixer.step()
    assert mixer.weights["columns"] != 0.5
    (batch,) = DataLoader(mixer.dataset, 21, sampler=mixer, collate_fn=collate)
    assert batch["x"].shape == (21, 6)


def train(saved=None, *, save_at=(), counted=False, own_dataset=False, **loading):
    """Two epochs of 7 batches, with dropout. Returns the end, and checkpoints by their step."""
    torch.manual_seed(0)
    sources = {name: TensorDataset(*columns(n, n / 30)) for name, n in [("a", 40), ("b", 13)]}
    model = nn.Sequential(nn.Dropout(0.2), network())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    mixer = Mixer(model, loss_fn, train=sources, target=columns(20), every=2, rate=0.7, samples=4)
    dataset = ConcatDataset(sources.values()) if own_dataset else mixer.dataset
    loader = DataLoader(dataset, 8, sampler=mixer, generator=torch.Generator(), **loading)
    parts, checkpoints = {"model": model, "optimizer": optimizer, "mixer": mixer}, {}
    if saved:
        state = torch.load(io.BytesIO(saved), weights_only=True)
        state["mixer"] = json.loads(json.dumps(state["mixer"], allow_nan=False))
        torch.set_rng_state(state["generator"])
        for name, part in parts.items():
            part.load_state_dict(state[name])
    for epoch in range(mixer.epoch, 2):
        for batch in loader:
            optimizer.zero_grad()
            loss_fn(model, batch).backward()
            optimizer.step()
            mixer.step(rows=len(batch[0]) if counted else None)
            if (step := mixer.state_dict()["step"]) in save_at:
                state = {name: part.state_dict() for name, part in parts.items()}
                torch.save(state | {"generator": torch.get_rng_state()}, file := io.BytesIO())
                checkpoints[step] = file.getvalue()
        assert mixer.epoch in (epoch + 1, epoch + 1 - loader.drop_last)
    return snapshot(model, optimizer, mixer.state_dict()), checkpoints


@pytest.mark.parametrize("options", [{}, {"counted": True, "drop_last": True}])
def test_training_goes_on_bit_for_bit_from_any_step(options):
    whole, checkpoints = train(save_at=(1, 4, 6, 7, 8), **options)
    assert len(checkpoints) == 5
    for step, saved in checkpoints.items():
        assert train(saved, **options)[0] == whole, step


def test_a_concat_dataset_of_the_sources_trains_alike():
    assert train(own_dataset=True) == train()


@pytest.mark.parametrize("loading", [{}, {"persistent_workers": True, "drop_last": True}])
def test_workers_go_on_bit_for_bit_if_steps_count_their_rows(loading):
    options = {"counted": True, "num_workers": 2, "prefetch_factor": 1, **loading}
    whole, checkpoints = train(save_at=(2, 6, 9), **options)
    assert len(checkpoints) == 3
    for step, saved in checkpoints.items():
        assert train(saved, **options)[0] == whole, step


def test_without_the_count_the_batches_that_workers_held_are_skipped():
    _, checkpoints = train(save_at=[9], num_workers=1, prefetch_factor=2)
    end, _ = train(checkpoints[9])
    assert end["more"][0]["step"] == 14 - 2


def test_a_state_is_a_copy_and_carries_its_seed():
    mixer, other = mixer_of(seed=5), mixer_of()
    rows = iter(mixer)
    next(rows)
    state = mixer.state_dict()
    rest = list(rows)
    for _ in range(2):
        other.load_state_dict(state)
        assert list(other) == rest


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": "abd"}, "source 3 is 'd' with 3 rows there, and 'c' with 3 rows here"),
        ({"sizes": (30, 21, 3)}, "source 2 is 'b' with 21 rows there"),
        ({"sizes": (20, 30, 3), "names": "bac"}, "source 1 is 'b'"),
        ({"names": "ab"}, "source 3 is missing there"),
    ],
)
def test_a_state_from_other_sources_is_refused(options, message):
    with pytest.raises(GradgapError, match=f"from other sources: {message}"):
        mixer_of().load_state_dict(mixer_of(**options).state_dict())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": None}, "not the state of a Mixer"),
        ({"format_version": 2}, "of version 2"),
        ({"sources": 3}, "damaged"),
        ({"weights": [0.5, 0.5]}, "damaged"),
        ({"weights": [0.5, 0.5, float("nan")]}, "damaged"),
        ({"weights": [0.5, 0.5, 0.5]}, "damaged"),
        ({"taken": [0, -1, 0]}, "damaged"),
        ({"step": "7"}, "damaged"),
        ({"given": 53}, "damaged"),
        ({"owed": [53]}, "damaged"),
    ],
)
def test_a_damaged_state_is_refused_and_changes_nothing(change, message):
    mixer = mixer_of()
    before = mixer.state_dict()
    with pytest.raises(GradgapError, match=message):
        mixer.load_state_dict(before | {"seed": 9} | change)
    assert mixer.state_dict() == before
