"""Each ratio equals a plain nearest-neighbour search, however the model is called."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.spatial.distance import cdist
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
from torch.utils.data import DataLoader, TensorDataset

import gradgap
from gradgap._remedies.structure import module_inputs, neighbours, sketch

import samples


def true_ratio(train, held_out, control):
    """Each data set lists, per row, a tensor of points × values; or a tuple, one per input."""

    def inputs(rows):
        return [row if isinstance(row, tuple) else (row,) for row in rows]

    known = [torch.cat(parts).double() for parts in zip(*inputs(train), strict=True)]
    spreads = [(part - part.mean(0)).square().sum(1).mean().sqrt() for part in known]

    def scaled(parts):
        return torch.cat([p.double() / s for p, s in zip(parts, spreads, strict=True)], dim=1)

    def median(rows):
        squares = [(scaled(row)[:, None] - points).square().sum(2) for row in inputs(rows)]
        return np.median([table.amin(1).mean().sqrt().item() for table in squares])

    points, epsilon = scaled(known), 0.001 * len(known) ** 0.5
    return (median(held_out) + epsilon) / (median(control) + epsilon)


def assert_ratio(found, data, points, tolerance=1e-5):
    """``points`` gives a module's inputs from one row."""
    with torch.no_grad():
        expected = true_ratio(*([points(row) for row in rows] for rows in data.values()))
    assert found.ratio == pytest.approx(expected, rel=tolerance)
    assert (found.seen is False) == (expected > 1.25)


def numbers(*shape, sizes=(40, 23, 17)):
    names, shifts = ("train", "held_out", "control"), (0, 1, 0)
    return {n: torch.randn(k, *shape) + s for n, k, s in zip(names, sizes, shifts, strict=True)}


def call(model, batch):
    return model(batch)


class Wired(nn.Module):
    def __init__(self, wiring, **children):
        super().__init__()
        self.wiring = wiring
        for name, child in children.items():
            self.add_module(name, child)

    def forward(self, *args, **options):
        return self.wiring(self, *args, **options)


@pytest.mark.parametrize("batch_size", [1, 2, 3, 6, 64])
def test_every_module_has_the_true_ratio_at_any_batch_size(batch_size):
    model, data = nn.Sequential(nn.Linear(6, 8), nn.ReLU(inplace=True), nn.Linear(8, 3)), numbers(6)
    found = gradgap.check_structure(model, call, **data, batch_size=batch_size).modules
    assert_ratio(found[""], data, lambda x: x[None])
    for depth in range(3):  # the ReLU overwrites what it is given
        assert_ratio(found[str(depth)], data, lambda x, depth=depth: model[:depth](x[None]))


@pytest.mark.parametrize(
    "wiring",
    [
        lambda m, x: m.inner(x),
        lambda m, x: m.inner(x.transpose(0, 1)),
        lambda m, x: m.inner(x.flatten(0, 1)),
        lambda m, x: [m.inner(step) for step in x.unbind(1)],
        lambda m, x: m.inner.forward(input=x),
    ],
    ids=["rows first", "time first", "folded", "a call per step", "by keyword, past the hooks"],
)
def test_a_linear_layer_is_judged_by_position_wherever_the_rows_lie(wiring):
    data = numbers(3, 3, sizes=(39, 24, 18))  # every axis of a batch has size 3
    model = Wired(wiring, inner=nn.Linear(3, 2))
    found = gradgap.check_structure(model, call, **data, batch_size=3)
    assert_ratio(found.modules["inner"], data, lambda x: x)
    assert_ratio(found.modules[""], data, lambda x: x.reshape(1, -1))


def test_the_linear_layer_of_gpt2_is_judged_by_position():
    layer = pytest.importorskip("transformers.pytorch_utils").Conv1D(2, 3)
    data = numbers(4, 3)
    assert_ratio(gradgap.check_structure(layer, call, **data).modules[""], data, lambda x: x)


def test_a_time_first_sequence_is_one_point_and_still_runs_in_batches():
    model, data = Wired(lambda m, x: m.gru(x.transpose(0, 1)), gru=nn.GRU(2, 3)), numbers(4, 2)
    sizes = []
    found = gradgap.check_structure(model, lambda m, x: (sizes.append(len(x)), m(x)), **data)
    assert_ratio(found.modules["gru"], data, lambda x: x.reshape(1, -1))
    assert sizes == [2, 3, 40, 23, 17]


@dataclass
class Pair:
    left: torch.Tensor
    label: str


def test_nested_and_keyword_inputs_count_together_and_in_no_units():
    def loss_fn(model, x):
        rest = {"right": [1000 * x[:, 2:]], "absent": None, "kind": torch.float32, "act": F.relu}
        return model(Pair(x[:, :2], "text"), torch.eye(3), rest=rest, rows=len(x), scale=0.5)

    model, data = Wired(lambda m, pair, *_, **__: m.a(pair.left), a=nn.Linear(2, 1)), numbers(5)
    found = gradgap.check_structure(model, loss_fn, **data)
    assert_ratio(found.modules[""], data, lambda x: (x[None, :2], x[None, 2:]))


def test_rows_that_are_routed_count_where_they_go():
    model = Wired(lambda m, x: m.expert(x[x[:, 0] > 0]), expert=nn.Sequential(nn.Linear(3, 1)))
    data = numbers(3, sizes=(60, 30, 40))
    found = gradgap.check_structure(model, call, **data)
    routed = {name: rows[rows[:, 0] > 0] for name, rows in data.items()}
    for name in ("expert", "expert.0"):
        assert_ratio(found.modules[name], routed, lambda x: x[None])


def sentences():
    def rows(count, words, longest):
        return [torch.randint(1, words, (int(n),)) for n in torch.randint(2, longest, (count,))]

    return {"train": rows(40, 5, 6), "held_out": rows(23, 9, 8), "control": rows(17, 5, 6)}


def reader():
    def wiring(m, tokens):
        lengths = (tokens != 0).sum(1)
        states = m.gru(pack_padded_sequence(m.embed(tokens), lengths, True, False))[1]
        return m.head(states[0])

    return Wired(wiring, embed=nn.Embedding(9, 4), gru=nn.GRU(4, 3), head=nn.Linear(3, 1))


def loaders(data, sizes=(5, 16, 3)):
    def collate(rows):
        return pad_sequence(rows, batch_first=True)

    pairs = zip(data.items(), sizes, strict=True)
    return {name: DataLoader(rows, size, collate_fn=collate) for (name, rows), size in pairs}


def test_tokens_differ_by_identity_and_padding_does_not_count():
    model, data = reader(), sentences()
    found = gradgap.check_structure(model, call, **loaders(data), batch_size=8).modules

    def lengthened(values):
        return F.pad(values, (0, 0, 0, 7 - len(values))).reshape(1, -1)

    assert_ratio(found[""], data, lambda t: F.one_hot(F.pad(t, (0, 7 - len(t))), 9).view(1, -1))
    assert_ratio(found["embed"], data, lambda t: F.one_hot(t, 9))
    assert_ratio(found["gru"], data, lambda t: lengthened(model.embed(t)))


def test_a_model_that_cannot_take_a_lone_row_gives_the_same_ratios():
    def squeezing(model, tokens):
        return F.binary_cross_entropy_with_logits(model(tokens).squeeze(), torch.ones(len(tokens)))

    model, data = reader(), loaders(sentences())
    plain, doubled = (gradgap.check_structure(model, f, **data).modules for f in (call, squeezing))
    assert [m.ratio for m in doubled.values()] == pytest.approx(
        [m.ratio for m in plain.values()], rel=1e-4
    )


def test_stored_padding_of_different_widths_is_warned_of():
    data = {name: gradgap.Batches(loader) for name, loader in loaders(sentences()).items()}
    with pytest.warns(gradgap.GradgapWarning, match="the padding counts"):
        assert gradgap.check_structure(reader(), call, **data).notes


def test_words_are_compared_as_ids():
    model = Wired(lambda m, words: m.a(torch.ones(len(words), 1)), a=nn.Linear(1, 1))
    seen = {"train": ["red", "blue"] * 8, "control": ["blue", "red"] * 5}
    for held_out, expected in (("red", True), ("green", False)):
        found = gradgap.check_structure(model, call, **seen, held_out=[held_out] * 9)
        assert found.modules[""].seen is expected


def test_an_additive_mask_is_an_input_and_not_an_overflow():
    def loss_fn(model, x):
        return model(torch.zeros_like(x).masked_fill(x > 0, -torch.inf))

    model, data = Wired(lambda m, mask: m.a(mask.exp()), a=nn.Linear(9, 1)), numbers(9)
    found = gradgap.check_structure(model, loss_fn, **data)
    assert_ratio(found.modules[""], data, lambda x: (x[None] > 0).float())


def test_a_large_offset_does_not_round_distances_away():
    data = {name: rows.double() + 1e5 for name, rows in numbers(3).items()}
    found = gradgap.check_structure(nn.Linear(3, 1).double(), call, **data)
    assert_ratio(found.modules[""], data, lambda x: x[None])


@pytest.mark.parametrize(
    ("offset", "noise"),
    [(0, 1), (1e3, 1), (1, 1e-5), (1, 0)],
    ids=["far apart", "in tight clusters", "closer than float32", "tied"],
)
def test_the_nearest_point_is_found_where_float32_cannot_tell(offset, noise, monkeypatch):
    monkeypatch.setattr(neighbours, "_MOST_TABLE_ENTRIES", 2000)  # so that there are several tables
    rng, key = np.random.default_rng(0), neighbours.BlockKey("x", holds_ids=False)
    clusters = offset * rng.normal(size=(5, 20))
    known, new = np.tile(clusters, (2, 20, 1)) + noise * rng.normal(size=(2, 100, 20))
    new[::3] += rng.normal(size=(34, 20))
    new[1] *= 1e39  # too large for float32
    points = [neighbours.Points({key: values}, 100) for values in (new, known)]
    found = neighbours.squared_distances(*points, {"x": 1.0})
    expected = cdist(new, known, "sqeuclidean").min(axis=1)
    assert found == pytest.approx(expected, rel=1e-9, abs=1e-12 * offset**2)


@pytest.mark.parametrize("seed", range(3))
def test_wide_inputs_are_projected_and_keep_their_ratio(seed):
    basis = torch.randn(12, 1500)
    data = {name: rows @ basis for name, rows in numbers(12).items()}
    found = gradgap.check_structure(nn.Linear(1500, 1), call, **data, seed=seed)
    assert_ratio(found.modules[""], data, lambda x: x[None], tolerance=0.06)


def test_a_projection_keeps_distances_between_sequences_of_different_lengths():
    argument, long = sketch.ArgumentSketch(0), np.random.default_rng(0).normal(size=(1, 8, 200))
    shorts = [argument.of_numbers(long[..., :length]) for length in (20, 199, 20)]
    whole = argument.of_numbers(long)
    assert whole.shape == (1, sketch.WIDTH)
    for short, length in zip(shorts, (20, 199, 20), strict=True):
        gap = whole - np.pad(short, [(0, 0), (0, sketch.WIDTH - short.shape[1])])
        assert np.linalg.norm(gap) == pytest.approx(np.linalg.norm(long[..., length:]), rel=0.15)


def test_long_token_sequences_keep_their_ratio():
    base = torch.randint(9, (600,))
    data = {
        name: torch.where(torch.rand(30, 600) < share, torch.randint(9, (30, 600)), base)
        for name, share in (("train", 0.02), ("held_out", 0.2), ("control", 0.02))
    }
    found = gradgap.check_structure(nn.Sequential(nn.Embedding(9, 1)), call, **data)
    assert_ratio(found.modules[""], data, lambda t: F.one_hot(t, 9).view(1, -1), tolerance=0.08)
    assert found.meets


def test_memory_is_bounded_and_frequent_inputs_are_kept(monkeypatch):
    monkeypatch.setattr(module_inputs, "_MOST_KEPT", 50)
    rng, rows = np.random.default_rng(0), np.arange(10)
    kept = module_inputs.ModuleInputs(1, {"train": 10, "held_out": 10}, 0)
    for _ in range(20):
        values = rng.normal(size=(10, 30, 300))
        values[:, :6] = 7
        kept.add("train", rows, {0: values})
    kept.finish("train")
    assert [block.shape for block in kept.training.blocks.values()] == [(50, sketch.WIDTH)]
    kept.add("held_out", rows, {0: np.full((10, 1, 300), 7.0)})
    kept.finish("held_out")
    assert kept.distances("held_out").max() < 1e-5


@pytest.mark.parametrize("seed", range(5))
def test_a_random_split_meets_the_requirement(seed):
    torch.manual_seed(seed)
    data = {name: samples.columns(300) for name in ("train", "held_out", "control")}
    found = gradgap.check_structure(samples.network(), samples.loss_fn, **data)
    assert found.meets
    assert all(0.85 < module.ratio < 1.15 for module in found.modules.values())


@pytest.mark.parametrize(
    "form",
    [
        lambda c: TensorDataset(*c),
        lambda c: list(zip(*c, strict=True)),
        lambda c: tuple(column.numpy() for column in c),
        lambda c: DataLoader(TensorDataset(*c), 7, shuffle=True),
        lambda c: gradgap.Batches(DataLoader(TensorDataset(*c), 7)),
        lambda c: gradgap.Clustered(c, np.arange(len(c[0])) // 2),
        lambda c: {"one": tuple(x[:1] for x in c), "rest": tuple(x[1:] for x in c)},
    ],
)
def test_every_form_of_data_gives_the_same_ratios(form):
    model, data = samples.network(), samples.data_sets()
    formed = {**data, "train": form(data["train"]), "held_out": form(data["held_out"])}
    a, b = (gradgap.check_structure(model, samples.loss_fn, **d).modules for d in (data, formed))
    assert [m.ratio for m in a.values()] == pytest.approx([m.ratio for m in b.values()])


def test_the_seed_fixes_the_sample():
    model, data = nn.Linear(3, 1), numbers(3)
    a, b, c = (gradgap.check_structure(model, call, **data, samples=20, seed=s) for s in (1, 1, 2))
    assert a == b != c
    assert a.rows == {"train": 20, "held_out": 20, "control": 17}
