import copy
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

import gradgap
from gradgap import GradgapError, GradgapWarning, Sum

import samples
from oracles import assert_true, flat_gradient, true_numbers
from zoo import ZOO, per_example_loss

mean = samples.loss_fn


def backward_inside(model, batch):
    loss = mean(model, batch)
    loss.backward(retain_graph=True)
    return loss


REFUSED = [
    (lambda m, b: m(b[0]), r"shape \(\d+, 3\).*Did you return the logits"),
    (lambda m, b: per_example_loss(m, b)[1:], r"shape \(\d+,\) for \d+ examples"),
    (lambda m, b: (mean(m, b), 0.5), "a tuple.*gradgap.Sum"),
    (lambda m, b: {"loss": mean(m, b)}, "a dict, not a tensor"),
    (lambda m, b: None, "returned None"),
    (lambda m, b: mean(m, b).item(), r"a float.*\.item\(\)"),
    (lambda m, b: mean(m, b).detach(), "no graph"),
    (torch.no_grad()(mean), "no graph"),
    (lambda m, b: mean(copy.deepcopy(m), b), "does not depend on any trainable parameter"),
    (lambda m, b: b[1].sum(), "torch.int64"),
    (lambda m, b: Sum(per_example_loss(m, b), 3), "total in gradgap.Sum has shape"),
    (lambda m, b: Sum(mean(m, b), -1), "count in gradgap.Sum is -1"),
    (lambda m, b: Sum(mean(m, b), b[1]), "count in gradgap.Sum has shape"),
    (lambda b: b, r"raised TypeError.*loss_fn\(model, batch\)"),
    (backward_inside, "backward pass of its own"),
    ("cross_entropy", "loss_fn is a str"),
]


@pytest.mark.parametrize(("loss_fn", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_bad_loss_is_refused_before_training_and_leaves_no_trace(loss_fn, message, tmp_path):
    model = samples.network()
    with pytest.raises(GradgapError, match=message):
        gradgap.Monitor(model, loss_fn, **samples.data_sets(), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    assert all(parameter.grad is None for parameter in model.parameters())


def test_one_loss_per_example_may_be_a_column():
    model, data = samples.network(), samples.data_sets()
    result = gradgap.measure(model, lambda m, b: per_example_loss(m, b)[:, None], **data)
    assert_true(result, true_numbers(model, mean, data))


@pytest.mark.parametrize("mode", ["eval", "train"])
@pytest.mark.parametrize("batch_size", [4, 5, 64])
def test_a_summed_loss_is_noticed_and_made_harmless(batch_size, mode):
    model, data = samples.network(), samples.data_sets()
    with pytest.warns(GradgapWarning, match="returns the sum"):
        result = gradgap.measure(
            model,
            lambda m, b: per_example_loss(m, b).sum(),
            **data,
            batch_size=batch_size,
            mode=mode,
        )
    assert_true(result, true_numbers(model, mean, data))


@pytest.mark.parametrize("seed", range(3))
def test_a_sum_is_told_from_a_mean_under_batch_statistics_and_dropout(seed):
    model, data = ZOO["batch norm and dropout"].build()
    options = {**data, "mode": "train", "seed": seed}
    with pytest.warns(GradgapWarning, match="returns the sum"):
        summed = gradgap.measure(model, lambda m, b: per_example_loss(m, b).sum(), **options)
    assert summed.scalars() == pytest.approx(gradgap.measure(model, mean, **options).scalars())


@pytest.mark.parametrize("batch_size", [4, 8, 64])
def test_a_contrastive_loss_is_no_mean_and_no_sum_either(batch_size):
    def contrastive(model, batch):
        similarity = model(batch[0]) @ model(batch[0].flip(1)).T
        return F.cross_entropy(similarity, torch.arange(len(similarity)))

    with pytest.warns(GradgapWarning, match="not the mean of its examples"):
        gradgap.measure(
            samples.network(), contrastive, **samples.data_sets(), batch_size=batch_size
        )


def contrastive_pairs(rows, scale=1.0):
    z = torch.randn(rows, 6, dtype=torch.float64) * torch.tensor([scale] * 3 + [1] * 3)
    return z + 0.4 * torch.randn_like(z), z + 0.4 * torch.randn_like(z)


def test_a_contrastive_loss_is_measured_on_batches_of_trainings_size():
    def loss_fn(model, batch):
        first, second = (F.normalize(model(view)) for view in batch)
        return F.cross_entropy(first @ second.T / 0.1, torch.arange(len(first)))

    def as_in_training(columns):
        draws = [torch.randperm(1024)[:128] for _ in range(100)]
        loss = sum(loss_fn(model, [column[rows] for column in columns]) for rows in draws) / 100
        return loss.item(), flat_gradient(loss, model)

    model, train, held_out = (
        samples.network(),
        contrastive_pairs(1024),
        contrastive_pairs(1024, 0.3),
    )
    (loss, g), (_, h) = as_in_training(train), as_in_training(held_out)
    loader = DataLoader(TensorDataset(*train), 128)
    result = gradgap.measure(model, loss_fn, train=loader, held_out=held_out, samples=256)
    assert result.cosine.low < F.cosine_similarity(g, h, dim=0) < result.cosine.high
    assert result.losses["train"] == pytest.approx(loss, rel=0.03)


@pytest.mark.parametrize("held_out_batch", [3, 64])
@pytest.mark.parametrize("name", ["lstm with a token mean", "class weights"])
def test_a_bare_mean_over_tokens_or_class_weights_is_exact(name, held_out_batch):
    model, data = ZOO[name].build()
    truth = true_numbers(model, ZOO[name].loss_fn, data)
    data["held_out"] = DataLoader(TensorDataset(*data["held_out"]), held_out_batch)
    assert_true(gradgap.measure(model, ZOO[name].mean_loss, **data), truth)


def rare_weight(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1], torch.tensor([1.0, 1.0, 200.0]).double())


def masked(model, batch):
    mask = (batch[0][:, 2] > 0).double()
    return (per_example_loss(model, batch) * mask).sum() / mask.sum().clamp(min=1)


def selected(model, batch):
    return per_example_loss(model, batch)[batch[0][:, 2] > 0].mean()


def times_a_reciprocal(model, batch):
    mask = (batch[0][:, 2] > 0).double()
    return (per_example_loss(model, batch) @ mask) * (1 / mask.sum().clamp(min=1))


def without_nans(model, batch):
    return torch.where(batch[0][:, 2] > 0, per_example_loss(model, batch), torch.nan).nanmean()


def with_a_penalty_of_fixed_size(model, batch):
    weight = model[0].weight
    return mean(model, batch) + (weight @ weight.T - 1).square().mean()


@pytest.mark.parametrize("batch_size", [8, 64])
@pytest.mark.parametrize(
    "loss_fn",
    [rare_weight, masked, selected, times_a_reciprocal, without_nans, with_a_penalty_of_fixed_size],
)
def test_other_bare_means_give_the_gradient_of_all_rows_at_once(loss_fn, batch_size):
    model, data = samples.network(), samples.data_sets(600, 300, 300)
    for x, y in data.values():
        y.clamp_(max=1)[x[:, 3].argmax()] = 2  # one row, which the check is unlikely to see
    result = gradgap.measure(model, loss_fn, **data, batch_size=batch_size)
    truth = true_numbers(model, loss_fn, data)
    assert result.cosine.value == pytest.approx(truth["cosine"], rel=1e-9)
    assert result.losses == pytest.approx(truth["losses"], rel=1e-9)


def test_means_over_different_things_are_measured_on_trainings_own_batches():
    def loss_fn(model, batch):
        return rare_weight(model, batch) + model(batch[0]).square().mean()

    model, data = samples.network(), samples.data_sets(600, 300, 300)
    for x, y in data.values():
        y.clamp_(max=1)[x[:, 3].argmax()] = 2
    data["train"] = DataLoader(TensorDataset(*data["train"]), 16)
    result = gradgap.measure(model, loss_fn, **data)
    losses = [loss_fn(model, batch).item() for batch in data["train"]]
    assert result.losses["train"] == pytest.approx(np.mean(losses), rel=0.05)
    assert result.cosine.low < result.cosine.high


def test_a_term_that_a_gradient_cache_holds_back_is_counted():
    def direct(model, batch):
        return mean(model, batch) + model(batch[0]).square().mean()

    def cached(model, batch):
        with torch.no_grad():
            output = model(batch[0])

        def later(slope):
            with torch.enable_grad():
                model(batch[0]).backward(slope * 2 * output / output.numel())

        term = output.square().mean().requires_grad_()
        term.register_hook(later)
        return mean(model, batch) + term

    model, data = samples.network(), samples.data_sets()
    assert_true(gradgap.measure(model, cached, **data), true_numbers(model, direct, data))
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("scale", [1, 4, 6, 8, 12, 30])
def test_a_loss_too_near_zero_for_float32_gives_no_cosine(scale):
    model, centres = torch.nn.Linear(3, 3), 4 * torch.eye(3)
    with torch.no_grad():
        model.weight.copy_(scale * torch.eye(3))
    labels = {name: torch.randint(3, (200,)) for name in ("train", "held_out", "control")}
    data = {name: (centres[y] + 0.3 * torch.randn(200, 3), y) for name, y in labels.items()}
    with warnings.catch_warnings(record=True):
        warnings.simplefilter("always")
        result = gradgap.measure(model, mean, **data)
    if scale == 1 or result.cosine.resolved:
        truth = true_numbers(model, mean, data)["cosine"]
        assert result.cosine.value == pytest.approx(truth, abs=0.01)
    else:
        assert "rounding error" in result.notes[0]


def test_a_random_loss_is_repeatable_and_not_called_exact():
    generator = np.random.default_rng(0)

    def noisy(model, batch):
        noise = torch.randn_like(batch[0]) + generator.random()
        return F.cross_entropy(model(batch[0] + noise), batch[1])

    model, data = samples.network(), samples.data_sets()
    first = gradgap.measure(model, noisy, **data, samples=32)
    noisy(model, data["train"])
    assert first.notes == ()
    assert gradgap.measure(model, noisy, **data, samples=32) == first
    every_row = gradgap.measure(model, noisy, **data, samples="all").cosine
    assert every_row.high - every_row.low > 0.01


@pytest.mark.parametrize("batch_size", [2, None])
def test_a_model_that_squeezes_never_meets_a_lone_row(batch_size):
    def squeezing(model, batch):
        return F.binary_cross_entropy_with_logits(model(batch[0]).squeeze(), batch[1].double() / 2)

    model, data = torch.nn.Linear(6, 1).double(), samples.data_sets(9, 44, 44)
    result = gradgap.measure(model, squeezing, **data, batch_size=batch_size)
    assert_true(result, true_numbers(model, squeezing, data))


def test_a_model_that_gives_its_loss_in_train_mode_only_is_run_so_without_dropout():
    def loss_fn(model, batch):
        return {True: mean(model, batch)}[model.training]

    model, data = torch.nn.Sequential(torch.nn.Dropout(), samples.network()), samples.data_sets()
    assert_true(gradgap.measure(model, loss_fn, **data), true_numbers(model, mean, data))
    with pytest.raises(GradgapError, match="leave mode at its default"):
        gradgap.measure(model, loss_fn, **data, mode="eval")


def test_batches_with_nothing_to_count_add_nothing():
    def rare_class_only(model, batch):
        chosen = batch[1] == 2
        return Sum(per_example_loss(model, batch)[chosen].sum(), chosen.sum())

    model, data = samples.network(), samples.data_sets()
    result = gradgap.measure(model, rare_class_only, **data, batch_size=2)
    assert_true(result, true_numbers(model, rare_class_only, data))
    assert 0 < result.p_value <= 1


@pytest.mark.parametrize(
    ("loss_fn", "cause"),
    [
        (lambda m, b: mean(m, b) * torch.nan, "loss on train is nan"),
        (lambda m, b: mean(m, b) + torch.inf, "loss on train is inf"),
        (lambda m, b: (mean(m, b) * 0).sqrt(), "gradient on train is not finite"),
        (lambda m, b: Sum(mean(m, b) * 0, 0), "Every count"),
    ],
)
def test_a_value_that_is_not_finite_fails_the_probe_and_gives_no_verdict(loss_fn, cause):
    with pytest.warns(GradgapWarning, match=cause):
        result = gradgap.measure(samples.network(), loss_fn, **samples.data_sets())
    assert cause in result.failure
    assert (result.verdict, result.p_value, result.cosine.value) == (None, None, None)
    assert result.scalars() == {"failed": 1.0}
