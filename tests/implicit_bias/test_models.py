"""The blind spot and the simplicity report of torch models, against plain autograd."""

import copy
import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import gradgap
from gradgap import GradgapError
from gradgap import implicit_bias as ib

import samples
from oracles import sketching, snapshot
from zoo import ZOO


def gradient(model, loss_fn, batch):
    trainable = [p for p in model.parameters() if p.requires_grad]
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss_fn(model, batch), trainable)])


def outside(span, vectors):
    rest = vectors - vectors @ torch.linalg.pinv(span, rtol=1e-9) @ span
    return float(rest.square().sum() / vectors.square().sum())


def by_row(model, loss_fn, data):
    rows = zip(*(column.split(1) for column in data), strict=True)
    return torch.stack([gradient(model, loss_fn, row) for row in rows])


def flat_training_data(rows=1500):
    """Its last two features are mixes of the others."""
    data = samples.data_sets(train=rows)
    for name in ("train", "control"):
        data[name][0][:, 4:] = data[name][0][:, :2] - data[name][0][:, 2:4]
    return data


@pytest.mark.parametrize(("sketch", "tolerance"), [(None, 1e-7), (8192, 0.02)])
def test_a_networks_blind_spot_is_that_of_its_rows_own_gradients(sketch, tolerance):
    model, data = samples.network(), samples.data_sets(20, 43, 43)
    with sketching(sketch):
        found = ib.blind_spot(model, samples.loss_fn, **data, batch_size=7)
    span = by_row(model, samples.loss_fn, data["train"])
    for name in ("held_out", "control"):
        truth = outside(span, gradient(model, samples.loss_fn, data[name]))
        assert getattr(found, name) == pytest.approx(truth, abs=tolerance)
    assert (found.linear, found.rank, found.sketch) == (False, 20, sketch)
    assert f"{found.held_out:.1%} of the held-out gradient" in str(found)


def test_repeated_rows_add_no_dimension_in_float32():
    x, y = samples.columns(5)
    data = {name: (x.float(), y) for name, (x, y) in samples.data_sets().items()}
    data["train"] = x.float().repeat(4, 1), y.repeat(4)
    assert ib.blind_spot(samples.network().float(), samples.loss_fn, **data).rank == 5


def test_held_out_and_control_get_equally_many_rows():
    found = ib.blind_spot(samples.network(), samples.loss_fn, **samples.data_sets(300, 61, 43))
    assert found.samples == {"train": 256, "held_out": 43, "control": 43}
    assert json.loads(json.dumps(found.to_dict()))["rows"]["train"] == 300


@pytest.mark.parametrize("bias", [False, True])
def test_a_linear_models_is_exact_for_each_output(bias):
    model, data = nn.Linear(6, 3, bias=bias).double(), flat_training_data()
    found = ib.blind_spot(model, samples.loss_fn, **data)
    parts = torch.autograd.grad(samples.loss_fn(model, data["held_out"]), [*model.parameters()])
    inputs = F.pad(data["train"][0], (0, int(bias)), value=1)
    assert found.held_out == pytest.approx(outside(inputs, torch.column_stack(parts)))
    assert (found.control, found.linear, found.rank) == (0, True, 4 + bias)
    assert found.samples == found.rows


def test_a_converged_head_on_a_frozen_body_is_linear_and_descent_never_entered_its_blind_spot():
    data = {
        name: (x.float(), x[:, :1].float().sin()) for name, (x, _) in flat_training_data().items()
    }
    model = nn.Sequential(nn.Linear(6, 6).requires_grad_(False), nn.Linear(6, 1, bias=False))
    features = model[0](data["train"][0])
    model[1].weight.data = torch.tensor(ib.min_norm(features, data["train"][1]).T).float()
    found = ib.blind_spot(model, lambda m, b: F.mse_loss(m(b[0]), b[1]), **data)
    assert (found.linear, found.rank, found.control) == (True, 5, 0)
    assert found.held_out > 1e-3


def test_a_penalty_on_the_weights_makes_it_no_linear_problem():
    def penalised(model, batch):
        return samples.loss_fn(model, batch) + 1e-9 * model.weight.square().sum()

    assert not ib.blind_spot(nn.Linear(6, 3).double(), penalised, **flat_training_data(30)).linear


@pytest.mark.parametrize("model", [samples.network(), nn.Linear(6, 3).double()])
def test_a_zero_gradient_has_no_blind_spot_and_nan_is_refused(model):
    data = samples.data_sets(20)
    found = ib.blind_spot(model, lambda m, b: 0 * samples.loss_fn(m, b), **data)
    assert (found.held_out, found.control) == (None, None)
    assert "is zero" in str(found)
    data["held_out"][0][:] = torch.nan
    with pytest.raises(GradgapError, match="gradient on held_out is not finite"):
        ib.blind_spot(model, samples.loss_fn, **data)


def test_too_many_rows_for_a_span_are_refused():
    with pytest.raises(GradgapError, match="samples=2048 or fewer"):
        ib.blind_spot(samples.network(), samples.loss_fn, **samples.data_sets(3000), samples="all")


def test_neither_changes_the_model_or_a_generator():
    model, data = ZOO["batch norm and dropout"].build()
    samples.loss_fn(model, data["train"]).backward()
    before = snapshot(model)
    ib.blind_spot(model, samples.loss_fn, **data, samples=16)
    ib.simplicity(model, data["train"])
    assert snapshot(model) == before


def test_a_given_forward_gives_the_outputs_and_its_generator_is_left_alone():
    model, data, generator = samples.network(), samples.columns(20), torch.Generator()

    def doubled(model, x):
        torch.rand(1, generator=generator)
        return 2 * model(x)

    before = generator.get_state()
    plain, found = ib.simplicity(model, data), ib.simplicity(model, data, forward=doubled)
    assert found.input_gradient_norm == pytest.approx(2 * plain.input_gradient_norm)
    assert found.normalised_margin == pytest.approx(plain.normalised_margin)
    assert torch.equal(generator.get_state(), before)


@pytest.mark.parametrize("batch_size", [1, 7, 64])
def test_a_classifiers_report_is_that_of_each_row_alone(batch_size):
    start, (x, y) = samples.network(), samples.columns(29)
    model = samples.network().requires_grad_(False)
    found = ib.simplicity(model, (x, y), start=start.state_dict(), batch_size=batch_size)
    margins, slopes = [], []
    for row, label in zip(x.clone().requires_grad_().unbind(), y.tolist(), strict=True):
        scores = list(model(row))
        margins.append(scores.pop(label) - max(scores))
        slopes.append(torch.autograd.grad(margins[-1], row)[0].norm())
    margins, slopes = torch.stack(margins).detach(), torch.stack(slopes)
    now, then = (nn.utils.parameters_to_vector(m.parameters()).detach() for m in (model, start))
    expected = {
        "weight_norm": now.norm(),
        "distance_from_start": (now - then).norm(),
        "normalised_margin": (margins / slopes).min(),
        "median_margin": (margins / slopes).median(),
        "wrong": (margins <= 0).double().mean(),
        "input_gradient_norm": slopes.mean(),
    }
    expected = {name: float(value) for name, value in expected.items()}
    assert found.to_dict() == pytest.approx(expected | {"samples": 29, "rows": 29})


def test_a_linear_models_normalised_margin_is_the_geometric_one_at_any_scale():
    x = torch.randn(12, 30, dtype=torch.float64)
    y, model = (torch.arange(12) % 2).double(), nn.Linear(30, 1, bias=False).double()
    best = ib.max_margin(x, y)
    model.weight.data = 7 * torch.tensor(best)[None]
    found = ib.simplicity(model, (x, y), task="classes")
    assert found.normalised_margin == pytest.approx(1 / np.linalg.norm(best))
    assert 'task="classes"' in str(ib.simplicity(model, (x, y)))


def test_for_numbers_it_is_the_jacobians_norm():
    model = nn.Linear(6, 3)
    found = ib.simplicity(model, (torch.randn(9, 6), torch.randn(9, 3)))
    assert found.input_gradient_norm == pytest.approx(model.weight.norm().item())
    assert (found.normalised_margin, found.distance_from_start) == (None, None)


def test_tokens_count_as_their_embeddings_and_positions_and_ignored_labels_do_not():
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.places, self.out = (
                nn.Embedding(9, 4),
                nn.Embedding(8, 4),
                nn.Linear(4, 2),
            )

        def forward(self, tokens):
            return self.out(self.words(tokens) + self.places(torch.arange(8)))

    model, tokens, labels = Tagger(), torch.randint(9, (8, 8)), torch.randint(2, (8, 8))
    labels[0], labels[:, 1:] = -100, -100
    found = ib.simplicity(model, {"tokens": tokens, "labels": labels})
    slope = (model.out.weight[0] - model.out.weight[1]).norm().item()
    assert found.input_gradient_norm == pytest.approx(slope)
    assert found.wrong == pytest.approx((model(tokens).argmax(-1) != labels)[1:, 0].sum() / 7)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model, x, y: {"start": model.state_dict()}, "shares its memory"),
        (lambda model, x, y: {"start": copy.deepcopy(model[0])}, "start has no '0.weight'"),
        (lambda model, x, y: {"data": x}, "no tensor of labels"),
        (lambda model, x, y: {"data": (x, y + 3)}, "is no class"),
        (lambda model, x, y: {"data": (x * torch.nan, y)}, "not finite"),
        (lambda model, x, y: {"data": (x[:, :2], y)}, "forward pass raised"),
        (lambda model, x, y: {"forward": lambda m, x: m(x).T}, "outputs have shape"),
        (lambda model, x, y: {"forward": lambda m, x: [m(x)]}, "gave a list"),
    ],
)
def test_what_cannot_be_reported_on_is_refused(change, message):
    model, data = samples.network(), samples.columns(9)
    with pytest.raises(GradgapError, match=message):
        ib.simplicity(model, **{"data": data} | change(model, *data))


def test_positions_that_are_ignored_are_no_part_of_the_span():
    def loss_fn(model, batch):
        x, y = batch
        total = F.cross_entropy(model(x).flatten(0, 1), y.flatten(), reduction="sum")
        return gradgap.Sum(total, (y >= 0).sum())

    (train, held_out), y = torch.randn(2, 16, 2, 4), torch.tensor([[0, -100], [1, -100]] * 8)
    train[:, 0, 2:], held_out[:, 0, :2] = 0, 0
    model = nn.Linear(4, 2, bias=False)
    found = ib.blind_spot(model, loss_fn, train=(train, y), held_out=(held_out, y))
    assert (found.held_out, found.linear) == (pytest.approx(1), True)


def test_a_summed_loss_is_read_as_one():
    first, second = torch.eye(2)
    held_out = {"a": (first.repeat(64, 1),), "b": (second.repeat(16, 1),)}
    with pytest.warns(gradgap.GradgapWarning, match="sum"):
        found = ib.blind_spot(
            nn.Linear(2, 1, bias=False),
            lambda model, batch: model(batch[0]).sum(),
            train=(first * torch.rand(32, 1),),
            held_out=held_out,
        )
    assert found.held_out == pytest.approx(1 / 17)


@pytest.mark.filterwarnings("ignore::gradgap.GradgapWarning")
def test_a_contrastive_loss_has_no_span():
    def loss_fn(model, batch):
        z = model(batch[0])
        return F.cross_entropy(z @ z.T, torch.arange(len(z)))

    with pytest.raises(GradgapError, match="compares a batch's rows"):
        ib.blind_spot(samples.network(), loss_fn, **samples.data_sets(20))


def test_outputs_that_only_look_like_scores_are_refused():
    x, tokens = torch.randn(8, 2), torch.randint(5, (8, 4))
    with pytest.raises(GradgapError, match="ends in a sigmoid"):
        ib.simplicity(nn.Sequential(nn.Linear(2, 1), nn.Sigmoid(), nn.Flatten(0)), (x, x[:, 0] > 0))
    with pytest.raises(GradgapError, match="shifted left"):
        ib.simplicity(nn.Embedding(5, 5), (tokens, tokens))


def test_rows_of_weight_0_are_no_part_of_the_span_and_rows_that_are_fitted_are():
    model, x = nn.Linear(3, 1, bias=False), torch.eye(3).repeat(4, 1)
    nn.init.zeros_(model.weight)
    found = ib.blind_spot(
        model,
        lambda m, b: b[2] * (m(b[0])[:, 0] - b[1]) ** 2,
        train=(x, x[:, 0], 1 - x[:, 2]),
        held_out=(x, torch.ones(12), torch.ones(12)),
    )
    assert (found.held_out, found.rank) == (pytest.approx(1 / 3), 2)


def test_dropout_before_a_linear_layer_gets_a_warning():
    model = nn.Sequential(nn.Dropout(), nn.Linear(6, 3)).double()
    with pytest.warns(gradgap.GradgapWarning, match="lets descent leave"):
        ib.blind_spot(model, samples.loss_fn, **samples.data_sets())
