import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

import gradgap
from gradgap import GradgapError, GradgapWarning, Sum

import samples
from oracles import assert_true, true_numbers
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


@pytest.mark.parametrize("mode", ["eval", "train"])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", ["lstm with a token mean", "class weights"])
def test_a_bare_mean_over_tokens_or_class_weights_gets_a_warning(name, seed, mode):
    model, data = ZOO[name].build()
    data["held_out"] = DataLoader(TensorDataset(*data["held_out"]), batch_size=1)
    with pytest.warns(GradgapWarning, match=r"not the mean.*gradgap\.Sum"):
        gradgap.measure(model, ZOO[name].mean_loss, **data, seed=seed, mode=mode)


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
    with pytest.warns(GradgapWarning, match="one random draw"):
        gradgap.measure(model, noisy, **data, samples="all")


@pytest.mark.parametrize("batch_size", [2, None])
def test_a_model_that_squeezes_never_meets_a_lone_row(batch_size):
    def squeezing(model, batch):
        return F.binary_cross_entropy_with_logits(model(batch[0]).squeeze(), batch[1].double() / 2)

    model, data = torch.nn.Linear(6, 1).double(), samples.data_sets(9, 44, 44)
    result = gradgap.measure(model, squeezing, **data, batch_size=batch_size)
    assert_true(result, true_numbers(model, squeezing, data))


def test_a_model_that_gives_its_loss_in_train_mode_only_needs_that_mode():
    def loss_fn(model, batch):
        return {True: mean(model, batch)}[model.training]

    model, data = samples.network(), samples.data_sets()
    with pytest.raises(GradgapError, match='pass mode="train"'):
        gradgap.measure(model, loss_fn, **data)
    assert_true(
        gradgap.measure(model, loss_fn, **data, mode="train"), true_numbers(model, mean, data)
    )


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
