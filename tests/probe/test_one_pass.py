"""Chunks that share a pass give the plain path's numbers. Where they cannot, it takes over."""

import gc
import inspect
import random
import weakref
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, default_collate

import gradgap
from gradgap._probe.onepass import rules, shortcut, sites
from gradgap._probe.onepass.shortcut import Shortcut

import samples
from oracles import assert_true, sketching, snapshot, true_numbers
from ranks import assert_same
from zoo import ZOO, Animal, sentences, token_loss

pytestmark = pytest.mark.filterwarnings("ignore:The model has BatchNorm")


def taken(monitor):
    return monitor._instrument._prober._shortcut.taken


def plain_path():
    return mock.patch.object(Shortcut, "prepare")


def watch(model, loss_fn, data, **options):
    return gradgap.Monitor(model, loss_fn, **data, **{"samples": 32, "every": 1, **options})


def assert_plain(monitor, model, loss_fn, data, tolerance=1e-9, **options):
    """The last probe equals the plain path's, down to each pair of chunks."""
    probe, evidence = monitor.run.probes[-1], monitor.run._evidence[-1]
    with plain_path():
        plain = watch(model, loss_fn, data, resume_step=probe.step, **options)
    assert not taken(plain)
    assert_same(probe, plain.run.probes[-1], tolerance)
    expected = plain.run._evidence[-1]
    for found, wanted in [(evidence, expected), (evidence.contrast, expected.contrast)]:
        assert found.gram == pytest.approx(wanted.gram, abs=tolerance * wanted.gram.max())
    assert evidence.contrast.losses == pytest.approx(expected.contrast.losses, rel=tolerance)


def images(rows, shift=0.0):
    return torch.randn(rows, 4, 7, 6) + shift, torch.randint(3, (rows,))


def on_images(*layers):
    def model():
        made = nn.Sequential(*(layer() for layer in layers), nn.Tanh(), nn.Flatten())
        return made.append(nn.Linear(made(images(2)[0]).shape[1], 3))

    return Animal(model, rows=images)


class Function(nn.Module):
    """``function(x, *parameters)``, with parameters of these shapes."""

    def __init__(self, function, *shapes):
        super().__init__()
        self.function, self.weights = function, nn.ParameterList(map(torch.randn, shapes))

    def forward(self, x):
        return self.function(x, *self.weights)


class Decoder(nn.Module):
    """Learned positions, a class token, and attention whose one weight is split in two."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(12, 8, padding_idx=0), nn.Embedding(9, 8)
        self.first = nn.Parameter(torch.randn(1, 1, 8))
        self.layer = nn.TransformerDecoderLayer(8, 2, 16, batch_first=True)
        self.head = nn.Linear(8, 12, bias=False)
        self.head.weight = self.words.weight

    def forward(self, x):
        words = self.words(x) + self.places(torch.arange(x.shape[1])[None])
        memory = torch.cat([self.first.expand(len(x), -1, -1), words], dim=1)
        return self.head(self.layer(words, memory))


def wide():
    """Wide enough for its products to be kept as factors."""
    return nn.Sequential(
        nn.Linear(6, 40), nn.Tanh(), nn.Linear(40, 50), nn.Tanh(), nn.Linear(50, 3)
    )


def used_twice():
    model = wide()
    shared = nn.Linear(40, 40)
    return nn.Sequential(model[0], shared, nn.Tanh(), shared, *model[1:])


FIT = {
    "wide": Animal(wide),
    "a layer used twice": Animal(used_twice),
    "decoder": Animal(Decoder, token_loss, sentences),
    "uneven convolution": on_images(lambda: nn.Conv2d(4, 5, (3, 2), (2, 1), (2, 0), (1, 2))),
    "pointwise convolution": on_images(lambda: nn.Conv2d(4, 5, 1, stride=2, bias=False)),
    "grouped convolution": on_images(lambda: nn.Conv2d(4, 6, 3, groups=2)),
    "transposed convolution": on_images(lambda: nn.ConvTranspose2d(4, 2, 3, 2, 1, 1)),
    "1-d convolution": on_images(lambda: nn.Flatten(2), lambda: nn.Conv1d(4, 3, 5)),
    "3-d convolution": on_images(lambda: nn.Unflatten(1, (1, 4)), lambda: nn.Conv3d(1, 2, 2)),
    "normed convolution": on_images(
        lambda: nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 5, (2, 3)))
    ),
    "norms": on_images(
        lambda: nn.BatchNorm2d(4), lambda: nn.GroupNorm(2, 4), lambda: nn.LayerNorm((7, 6))
    ),
    "rms norm": on_images(lambda: nn.RMSNorm(6)),
    "scales and shifts": on_images(
        lambda: Function(lambda x, a, b, c: torch.add(a * x * c, b, alpha=2), (4, 1, 1), (7, 6), ())
    ),
    **{
        name: ZOO[name]
        for name in (
            "batch norm and dropout",
            "tied weights",
            "frozen layers",
            "sparse gradients",
            "a loss per example",
            "class weights",
            "transformer encoder",
            "channels last",
            "weight norm",
        )
    },
}


@pytest.mark.parametrize("name", FIT)
@pytest.mark.parametrize("length", [None, 64], ids=["whole", "sketched"])
def test_common_layers_share_a_pass_and_give_the_plain_numbers(name, length):
    animal = FIT[name]
    model, data = animal.build()
    options = {"optimizer": torch.optim.Adam(model.parameters())} if length else {}
    before = snapshot(model)
    with sketching(length):
        monitor = watch(model, animal.loss_fn, data, **options)
        assert taken(monitor) == 24
        assert snapshot(model) == before
        assert_plain(monitor, model, animal.loss_fn, data, **options)


@pytest.mark.parametrize("name", FIT)
def test_uneven_chunks_that_share_passes_give_the_true_numbers(name):
    model, data = FIT[name].build()
    monitor = watch(model, FIT[name].loss_fn, data, samples="all", batch_size=25)
    assert taken(monitor) > 20
    assert_true(monitor.run.probes[0], true_numbers(model, FIT[name].loss_fn, data))


@pytest.mark.parametrize("name", sorted(ZOO.keys() - FIT.keys()))
def test_any_other_model_gets_the_plain_numbers_one_way_or_the_other(name):
    model, data = ZOO[name].build()
    monitor = watch(model, ZOO[name].loss_fn, data)
    assert_plain(monitor, model, ZOO[name].loss_fn, data)


def test_a_large_convolution_takes_its_own_kernel(monkeypatch):
    monkeypatch.setattr(rules, "_MOST_PIXELS", 0)
    model, data = FIT["uneven convolution"].build()
    monitor = watch(model, samples.loss_fn, data)
    assert taken(monitor) == 24
    assert_plain(monitor, model, samples.loss_fn, data)


def test_a_language_model_that_works_out_its_own_loss_shares_a_pass():
    from transformers import GPT2Config, GPT2LMHeadModel

    def loss_fn(model, batch):
        return model(batch[0], labels=batch[0]).loss

    shape = GPT2Config(
        vocab_size=30, n_embd=16, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    model = GPT2LMHeadModel(shape)
    # As many tokens as a pass has rows.
    data = {name: (torch.randint(30, (100, 32)),) for name in ("train", "held_out", "control")}
    monitor = watch(model, loss_fn, data)
    assert taken(monitor) == 24
    assert_plain(monitor, model, loss_fn, data, tolerance=1e-3)


def test_a_loss_that_takes_its_batch_apart_still_shares_a_pass():
    def loss_fn(model, batch):
        return F.cross_entropy(model(batch.pop("x").mul_(2)), batch.pop("y"))

    model = samples.network()
    data = {name: {"x": x, "y": y} for name, (x, y) in samples.data_sets().items()}
    monitor = watch(model, loss_fn, data)
    assert taken(monitor) == 24
    assert_plain(monitor, model, loss_fn, data)


def _mixing(x, weight):
    return (x + 0.01 * x.roll(1, 0)) @ weight


def _sorting(x, weight):
    order = x[:, 0].argsort()
    return (x[order] @ weight)[order.argsort()]


def _backwards(x, weight):
    return (x.flip(0) @ weight).flip(0)


def _rarely_sorting(x, weight):
    """As it is in the proof, whose batches are small."""
    order = x[:, 0].argsort() if len(x) > 6 else torch.arange(len(x))
    return (x[order] @ weight)[order.argsort()]


@pytest.mark.filterwarnings("ignore:The loss of a batch is not the mean")
@pytest.mark.parametrize("function", [_mixing, _sorting, _backwards, _rarely_sorting])
def test_a_model_that_mixes_or_moves_rows_takes_the_plain_path(function):
    model, data = Function(function, (6, 3)).double(), samples.data_sets()
    monitor = watch(model, samples.loss_fn, data)
    assert not taken(monitor)
    assert_plain(monitor, model, samples.loss_fn, data)


def test_a_weight_whose_gradient_is_still_zero_is_not_taken_on_trust():
    model = Function(lambda x, a, b: _backwards(x, a) @ b, (6, 4), (4, 3)).double()
    nn.init.zeros_(model.weights[1])
    data = samples.data_sets()
    monitor = watch(model, samples.loss_fn, data)
    samples.train(model, monitor, data["train"], 1)
    assert_plain(monitor, model, samples.loss_fn, data)


def test_an_adapter_shares_a_pass_once_both_halves_have_a_gradient():
    model, data = Function(lambda x, a, b: x @ a @ b, (6, 4), (4, 3)).double(), samples.data_sets()
    nn.init.zeros_(model.weights[1])
    monitor = watch(model, samples.loss_fn, data)
    assert not taken(monitor)
    samples.train(model, monitor, data["train"], 1)
    assert taken(monitor) == 24


@pytest.mark.parametrize("change", ["a term that ties rows", "another layer", "a written output"])
def test_a_change_after_the_proof_is_noticed_at_once(change):
    def loss_fn(model, batch):
        logits = model["first"](batch[0])
        if changed and change == "another layer":
            logits = logits + _backwards(batch[0], model["second"].weight.T)
        if changed and change == "a written output":
            logits += logits.detach().sum(1, keepdim=True)  # which leaves the loss as it is
        ties = changed and change == "a term that ties rows"
        return F.cross_entropy(logits, batch[1]) + (logits.mean(0).square().sum() if ties else 0)

    changed, data = False, samples.data_sets()
    model = nn.ModuleDict({"first": nn.Linear(6, 3), "second": nn.Linear(6, 3)}).double()
    monitor = watch(model, loss_fn, data)
    assert taken(monitor) == 24
    changed = True
    found = monitor.step()
    assert not taken(monitor)
    changed = False
    with plain_path():
        plain = watch(model, loss_fn, data)
        changed = True
        assert_same(found, plain.step())


def test_rows_that_begin_to_mix_inside_the_model_are_noticed_by_the_next_proof():
    share = 0.0
    model = Function(lambda x, w: (x + share * x.roll(1, 0)) @ w, (6, 3)).double()
    monitor = watch(model, samples.loss_fn, samples.data_sets())
    share, found = 0.01, []
    for _ in range(8):
        monitor.step()
        found.append(taken(monitor))
    assert found[-2:] == [0, 0]


def test_a_failure_half_way_through_a_backward_pass_leaves_no_trace(monkeypatch):
    def add(site, sums, index, *more):
        if index == 16 and site.places == (1, 0):
            raise torch.OutOfMemoryError
        original(site, sums, index, *more)
        added.append(index)

    original, added = sites.Site.add, []
    monkeypatch.setattr(sites.Site, "add", add)
    model, data = samples.network(), samples.data_sets()
    monitor = watch(model, samples.loss_fn, data)
    assert added[-1] == 16
    assert not taken(monitor)
    assert_plain(monitor, model, samples.loss_fn, data)


def _padded(examples):
    x, y = zip(*examples, strict=True)
    return nn.utils.rnn.pad_sequence(x, batch_first=True), torch.stack(y)


def _sorted(examples):
    return default_collate([(x[:1], y) for x, y in sorted(examples, key=lambda row: -len(row[0]))])


def _ragged(examples):
    x, y = zip(*examples, strict=True)
    return {"x": torch.cat(x), "counts": [len(row) for row in x]}, torch.stack(y)


def _sometimes_flipped(examples):
    return default_collate([(x[:1] * (-1) ** (random.random() < 0.1), y) for x, y in examples])


def _pooled(x, weight):
    if not isinstance(x, dict):
        return (x @ weight).mean(1)
    return torch.stack([part.mean(0) for part in (x["x"] @ weight).split(x["counts"])])


@pytest.mark.parametrize(
    ("collate", "shared"), [(_padded, 8), (_ragged, 0), (_sorted, 24), (_sometimes_flipped, 24)]
)
def test_each_chunk_is_collated_on_its_own(collate, shared):
    """The training rows have one length, so they show nothing of what happens to the others."""

    def loader(count, lengths):
        rows = [(torch.randn(random.choice(lengths), 6), torch.tensor(i % 3)) for i in range(count)]
        return DataLoader([(x.double(), y) for x, y in rows], 32, collate_fn=collate)

    random.seed(0)
    model, lengths = Function(_pooled, (6, 3)).double(), range(2, 30, 2)
    data = {
        "train": loader(90, [4]),
        "held_out": loader(61, lengths),
        "control": loader(43, lengths),
    }
    monitor = watch(model, samples.loss_fn, data)
    assert taken(monitor) == shared
    assert_plain(monitor, model, samples.loss_fn, data)


def _kept_term(model, batch, weight):
    return samples.loss_fn(model, batch) + weight * model.kept.square().mean()


def _second_view(model, batch, weight):
    first, second = model(torch.cat([batch[0], batch[0].tanh()])).chunk(2)
    return samples.loss_fn(model, batch) + weight * F.mse_loss(first, second)


@pytest.mark.parametrize("loss", [_kept_term, _second_view])
def test_a_term_that_is_switched_on_after_the_proof_gets_the_plain_numbers(loss):
    def loss_fn(model, batch):
        return loss(model, batch, weight)

    weight, data = 0.0, samples.data_sets()
    model = wide().double()
    model[1].register_forward_hook(lambda _m, _a, output: setattr(model, "kept", output))
    monitor = watch(model, loss_fn, data)
    weight = 1.0
    monitor.step()
    assert_plain(monitor, model, loss_fn, data)


def test_a_site_with_no_gradient_is_not_vouched_for_by_another_of_the_same_weight():
    weight, data = 0.0, samples.data_sets()
    model = Function(lambda x, w: x @ w + weight * _backwards(x.tanh(), w), (6, 3)).double()
    monitor = watch(model, samples.loss_fn, data)
    weight = 1.0
    monitor.step()
    assert_plain(monitor, model, samples.loss_fn, data)


def test_a_loss_may_read_the_models_signature():
    def loss_fn(model, batch):
        (name,) = inspect.signature(model.forward).parameters
        return F.cross_entropy(model(**{name: batch[0]}), batch[1])

    assert taken(watch(samples.network(), loss_fn, samples.data_sets())) == 24


@pytest.mark.parametrize("options", [{"mode": "train"}, {"batch_size": 7}, {"samples": 8}])
def test_train_mode_small_batches_and_lone_rows_take_the_plain_path(options):
    assert not taken(watch(samples.network(), samples.loss_fn, samples.data_sets(), **options))


def test_half_precision_takes_the_plain_path():
    model, data = Animal(samples.network).build(torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        assert not taken(watch(model, samples.loss_fn, data))


@pytest.mark.parametrize(
    ("batch_size", "room", "rows"), [(64, 2**25, 32), (15, 2**25, 12), (64, 0, 8)]
)
def test_a_pass_keeps_to_the_batch_size_and_to_its_memory(batch_size, room, rows, monkeypatch):
    monkeypatch.setattr(shortcut, "_ROOM_ON_HOST", room)
    monkeypatch.setattr(shortcut, "_TIMES_THE_WEIGHTS", 5)  # 3,320 bytes, and a row takes about 340
    model, sizes = samples.network(), []
    model[0].register_forward_hook(lambda _module, _args, output: sizes.append(len(output)))
    monitor = watch(model, samples.loss_fn, samples.data_sets(), batch_size=batch_size)
    sizes.clear()
    monitor.step()
    assert max(sizes) == rows


def test_no_graph_outlives_its_pass_even_without_the_garbage_collector():
    model, outputs = wide().double(), []
    model[1].register_forward_hook(
        lambda _m, _a, out: outputs.append(weakref.ref(out.untyped_storage()))
    )
    gc.disable()
    try:
        monitor = watch(model, samples.loss_fn, samples.data_sets())
        assert taken(monitor) == 24
        assert [output() for output in outputs] == [None] * len(outputs)
    finally:
        gc.enable()
