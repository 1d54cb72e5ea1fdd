"""The numbers along the optimizer's updates equal those of a real step on a copy."""

import copy
from functools import partial, wraps

import pytest
import torch
from torch import nn
from torch.optim import SGD, Adam, AdamW
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.optimizer import register_optimizer_step_pre_hook

import gradgap
from gradgap import GradgapError, GradgapWarning
from gradgap._clipping import Clipped
from gradgap.theory import UpdateComparison

from oracles import oracle_mode, seed_all, snapshot
from samples import data_sets, loss_fn, network
from zoo import ZOO


def real(tensor):
    tensor = tensor.detach().to_dense().resolve_conj()
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).flatten().double()


def real_step(model, optimizer, loss, batch):
    """The gradient, what one real step subtracts from a copy's weights, and the data's size."""
    model, optimizer = copy.deepcopy((model, optimizer))
    model.zero_grad()
    optimizer.zero_grad()
    value, count = loss(model.eval(), batch), len(batch[0])
    if isinstance(value, gradgap.Sum):
        value, count = value.total / value.count, float(value.count)
    value.mean().backward()
    parameters = list(model.parameters())
    gradient = torch.cat([real(0 * p if p.grad is None else p.grad) for p in parameters])
    before = torch.cat([real(p) for p in parameters])
    optimizer.step()
    return gradient, before - torch.cat([real(p) for p in parameters]), count


def true_numbers(model, optimizer, data, loss=loss_fn):
    g, u, n = real_step(model, optimizer, loss, data["train"])
    h, v, m = real_step(model, optimizer, loss, data["held_out"])
    w = n * u + m * v
    train, everything = (float(h @ step / abs(g @ step)) for step in (u, w))
    return train, everything, everything - train if g @ u > 0 else None


def measured(model, optimizer, data, loss=loss_fn, **options):
    options = {"samples": "all", "mode": oracle_mode(model), **options}
    result = gradgap.measure(model, loss, **data, optimizer=optimizer, **options)
    return result.optimizer.uddr_train, result.optimizer.uddr_all, result.optimizer.gap


def assert_true(model, optimizer, data, loss=loss_fn):
    truth = true_numbers(model, optimizer, data, loss)
    expected = tuple(value and pytest.approx(value, rel=1e-10, abs=0) for value in truth)
    assert measured(model, optimizer, data, loss) == expected


def take_steps(model, optimizer, batch, steps, loss=loss_fn):
    """The gradients shrink from step to step, so that AMSGrad's maximum matters."""
    for step in range(steps):
        optimizer.zero_grad()
        (loss(model, batch) * 3 / 4**step).backward()
        optimizer.step()


OPTIMIZERS = {
    "sgd": partial(SGD, lr=0.1),
    "momentum": partial(SGD, lr=0.1, momentum=0.9),
    "dampening": partial(SGD, lr=0.1, momentum=0.9, dampening=0.4, weight_decay=0.1),
    "nesterov": partial(SGD, lr=0.1, momentum=0.8, nesterov=True, weight_decay=0.1),
    "sgd maximize": partial(SGD, lr=0.1, momentum=0.5, weight_decay=0.1, maximize=True),
    "sgd foreach": partial(SGD, lr=0.1, momentum=0.9, dampening=0.4, foreach=True),
    "sgd fused": partial(SGD, lr=0.1, momentum=0.9, dampening=0.4, weight_decay=0.1, fused=True),
    "sgd tensor lr": partial(SGD, lr=torch.tensor([0.125]), momentum=0.9),
    "adam": partial(Adam, lr=0.01),
    "adam decay": partial(Adam, lr=0.01, weight_decay=0.1, eps=0.01),
    "adam decoupled": partial(Adam, lr=0.01, weight_decay=0.5, decoupled_weight_decay=True),
    "adam maximize": partial(Adam, lr=0.01, weight_decay=0.1, maximize=True),
    "amsgrad": partial(Adam, lr=0.01, betas=(0.8, 0.6), amsgrad=True),
    "adamw": partial(AdamW, lr=0.01, weight_decay=0.5),
    "adamw maximize": partial(AdamW, lr=0.01, weight_decay=0.5, maximize=True),
    "adamw foreach": partial(AdamW, lr=0.01, betas=(0.8, 0.6), amsgrad=True, foreach=True),
    "adamw fused": partial(AdamW, lr=0.01, betas=(0.8, 0.6), amsgrad=True, fused=True),
    "adamw tensors": partial(
        AdamW,
        lr=torch.tensor(0.01, dtype=torch.float64),
        betas=tuple(torch.tensor([0.8, 0.9], dtype=torch.float64)),
    ),
}


@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_the_numbers_are_those_of_a_real_step(name, steps):
    model, data = network(), data_sets()
    optimizer = OPTIMIZERS[name](model.parameters())
    take_steps(model, optimizer, data["train"], steps)
    assert_true(model, optimizer, data)


class ClipsFirst(AdamW):
    """Clips as a trainer does, and then steps."""

    def step(self):
        group = self.param_groups[0]
        clip = getattr(nn.utils, f"clip_grad_{group['by']}_")
        clip(group["params"], group["limit"])
        super().step()


@pytest.mark.parametrize(("by", "limit"), [("norm", 0.05), ("norm", 1e3), ("value", 0.01)])
def test_a_trainers_clipping_is_part_of_the_step(by, limit):
    model, data = network(), data_sets()
    held = list(model.parameters())[1:]
    clipping, plain = ClipsFirst([{"params": held, "by": by, "limit": limit}]), AdamW(held)
    take_steps(model, clipping, data["train"], 3)
    plain.load_state_dict(clipping.state_dict())
    truth = pytest.approx(true_numbers(model, clipping, data), rel=1e-9)
    assert measured(model, Clipped(plain, **{by: limit}), data) == truth
    assert (measured(model, plain, data) == truth) == (limit > 1)


@pytest.mark.parametrize("name", ZOO)
def test_the_zoo_gives_the_numbers_of_a_real_step(name):
    animal = ZOO[name]
    model, data = animal.build(torch.float64)
    sparse = any(getattr(module, "sparse", False) for module in model.modules())
    optimizer = OPTIMIZERS["momentum" if sparse else "adamw"](model.parameters())
    take_steps(model, optimizer, data["train"], 2, animal.mean_loss)
    assert_true(model, optimizer, data, animal.loss_fn)


def test_each_group_has_its_own_settings_and_each_parameter_its_own_state():
    model, data = network(), data_sets()
    # Out of the model's order, and without the first bias.
    groups = [{"params": [model[2].bias], "lr": 0.0}, {"params": [model[2].weight], "lr": 0.1}]
    optimizer = AdamW(groups, lr=0.01, weight_decay=0.3)
    take_steps(model, optimizer, data["train"], 2)
    with gradgap.Monitor(model, loss_fn, **data, samples="all", optimizer=optimizer) as monitor:
        optimizer.add_param_group({"params": [model[0].weight], "betas": (0.5, 0.7)})
        optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        monitor.step()
    last = monitor.run.probes[-1].optimizer
    expected = pytest.approx(true_numbers(model, optimizer, data), rel=1e-10, abs=0)
    assert (last.uddr_train, last.uddr_all, last.gap) == expected


class Routed(nn.Module):
    """Only rows far to the right, which the held-out data alone has, reach the expert."""

    def __init__(self):
        super().__init__()
        self.body, self.expert = network(), nn.Linear(6, 3).double()

    def forward(self, x):
        far = x[:, :1] > 5
        return self.body(x) + far * self.expert(x) if far.any() else self.body(x)


@pytest.mark.parametrize("name", ["nesterov", "adamw"])
def test_a_parameter_without_a_gradient_gets_no_momentum_and_no_decay(name):
    model, data = Routed(), data_sets()
    data["held_out"][0][:3, 0] = 6
    optimizer = OPTIMIZERS[name](model.parameters())
    take_steps(model, optimizer, data["held_out"], 2)
    model.body[0].requires_grad_(False)
    assert_true(model, optimizer, data)


class Scores(nn.Module):
    """Its gradient is the mean row, which is exact in any type. It spans several slices."""

    def __init__(self, dtype):
        super().__init__()
        weight = torch.randn(40, 20, 5, 5).to(dtype, memory_format=torch.channels_last)
        self.weight = nn.Parameter(weight)


def score(model, batch):
    return (model.weight * batch[0].to(model.weight.dtype)).flatten(1).sum(1).double().mean()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_an_update_too_small_to_move_the_weights_is_still_true(dtype):
    model = Scores(dtype)
    data = {name: (torch.randint(-1, 3, (8, 40, 20, 5, 5)),) for name in ("train", "held_out")}
    optimizer = AdamW(model.parameters(), lr=0.01, eps=1e-3)
    take_steps(model, optimizer, data["train"], 1, score)
    wide = copy.deepcopy(model).double()
    oracle = AdamW(wide.parameters())
    oracle.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    optimizer.param_groups[0]["lr"] = 1e-20  # scales every update alike, which leaves the ratios
    expected = pytest.approx(true_numbers(wide, oracle, data, score), rel=1e-10, abs=0)
    assert measured(model, optimizer, data, score) == expected


def test_plain_descent_gives_the_plain_measurement_of_the_same_sample():
    model = network()
    optimizer = SGD(model.parameters())
    result = gradgap.measure(model, loss_fn, **data_sets(), samples=48, optimizer=optimizer)
    for name in ("uddr_train", "uddr_all", "gap"):
        assert getattr(result.optimizer, name) == pytest.approx(getattr(result.plain, name))
    assert result.optimizer.condition == result.plain.case


def test_a_learning_rate_of_zero_gives_no_gap():
    model = network()
    optimizer = AdamW(model.parameters(), lr=0.0)
    result = gradgap.measure(model, loss_fn, **data_sets(), optimizer=optimizer)
    assert result.optimizer == UpdateComparison(0, 0, None, None)
    assert "does not lower the training loss" in result.details()
    assert "optimizer_gap" not in result.scalars()


def test_an_update_that_is_not_finite_costs_only_its_own_numbers():
    model, data = network(), data_sets()
    data["train"][0][:, 0] = 0  # a gradient of zero, which Adam divides by zero
    optimizer = Adam(model.parameters(), eps=0.0)
    with pytest.warns(GradgapWarning, match="update is not finite"):
        result = gradgap.measure(model, loss_fn, **data, optimizer=optimizer)
    assert result.optimizer is None
    assert result.scalars() == pytest.approx(gradgap.measure(model, loss_fn, **data).scalars())


def test_parameters_outside_the_model_are_left_out_with_a_warning():
    model, data = network(), data_sets()
    optimizer = Adam([nn.Parameter(torch.ones(3)), *model.parameters()])
    with pytest.warns(GradgapWarning, match="outside the model"):
        assert_true(model, optimizer, data)


def test_a_summed_loss_gets_no_numbers_along_the_optimizer():
    def summed(model, batch):
        return loss_fn(model, batch) * len(batch[0])

    model = network()
    with pytest.warns(GradgapWarning) as caught:
        result = gradgap.measure(model, summed, **data_sets(), optimizer=Adam(model.parameters()))
    assert any("only the gradients" in str(warning.message) for warning in caught)
    assert result.optimizer is None


def trained(name, *, watch):
    """With hooks of both kinds, and a scheduler that warms up from 0."""
    seed_all()
    model, data, calls = network(), data_sets(), []
    model.unused = nn.Parameter(torch.ones(2, dtype=torch.float64))
    optimizer = copy.deepcopy(OPTIMIZERS[name])(model.parameters())  # a tensor lr gets written to
    scheduler = LambdaLR(optimizer, lambda step: step / 4)
    optimizer.register_step_post_hook(lambda *_: calls.append("own"))
    snapshots = []
    with register_optimizer_step_pre_hook(lambda *_: calls.append("global")):
        if watch:
            monitor = gradgap.Monitor(model, loss_fn, **data, optimizer=optimizer, every=1)
        for _ in range(3):
            seen = [len(optimizer.state), sorted(vars(optimizer)), scheduler.state_dict(), calls]
            snapshots.append(snapshot(model, optimizer, seen))
            take_steps(model, optimizer, data["train"], 1)
            scheduler.step()
            if watch:
                assert monitor.step().optimizer.gap is not None
    return [*snapshots, snapshot(model, optimizer, calls)]


@pytest.mark.parametrize("name", ["sgd", "nesterov", "amsgrad", "adamw fused", "adamw tensors"])
def test_training_hooks_and_scheduler_do_not_notice(name):
    assert trained(name, watch=True) == trained(name, watch=False)


class Renamed(AdamW):
    pass


class Clipping(SGD):
    @wraps(SGD.step)
    def step(self, closure=None):
        nn.utils.clip_grad_norm_(self.param_groups[0]["params"], 1.0)
        return super().step(closure)


class Wrapper:
    def __init__(self, parameters):
        self.optimizer = SGD(parameters)


def patched(parameters):
    optimizer = Adam(parameters)
    optimizer.step = lambda: None
    return optimizer


def twice(parameters):
    optimizer = SGD(parameters)
    optimizer.param_groups[0]["params"] *= 2
    return optimizer


def test_a_subclass_that_keeps_the_step_is_followed():
    model = network()
    assert_true(model, Renamed(model.parameters()), data_sets())


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (torch.optim.RMSprop, "of type RMSprop.*SGD, Adam or AdamW"),
        (Clipping, "Clipping has a step of its own"),
        (patched, "Adam has a step of its own"),
        (Wrapper, r"pass its \.optimizer"),
    ],
)
def test_an_unknown_optimizer_gets_the_plain_measurement_and_one_warning(make, cause):
    model, data = network(), data_sets()
    with pytest.warns(gradgap.GradgapWarning, match=cause) as warned:  # noqa: PT031
        monitor = gradgap.Monitor(
            model, loss_fn, **data, optimizer=make(model.parameters()), every=1
        )
        result = monitor.step()
    without = gradgap.Monitor(model, loss_fn, **data, every=1).step()
    assert (len(warned), result.optimizer, result.plain) == (1, None, without.plain)
    assert "optimizer_gap" not in monitor.run.to_frame()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda _: "adam", "of type str"),
        (twice, "holds a parameter twice"),
        (lambda _: SGD(network().parameters()), "none of the model's parameters"),
    ],
)
def test_an_optimizer_that_cannot_be_followed_is_refused_up_front(make, cause, tmp_path):
    model, out = network(), tmp_path / "run"
    with pytest.raises(GradgapError, match=cause):
        gradgap.Monitor(model, loss_fn, **data_sets(), optimizer=make(model.parameters()), out=out)
    assert not out.exists()


def test_the_numbers_show_in_every_output_and_are_stored(tmp_path):
    model, data = network(), data_sets()
    optimizer = Adam(model.parameters())
    with gradgap.Monitor(model, loss_fn, **data, optimizer=optimizer, out=tmp_path) as monitor:
        pass
    run = gradgap.load(tmp_path)
    assert run == monitor.run
    (probe,) = run.probes
    fields = vars(probe.optimizer)
    flat = {f"optimizer_{name}": value for name, value in fields.items()}
    assert probe.to_dict()["optimizer"] == fields
    assert flat.items() <= probe.scalars().items()
    assert flat.items() <= run.to_frame().iloc[0].to_dict().items()
    assert run.to_dict()["settings"]["optimizer"] == "Adam"
    for text in (probe.details(), run.details()):
        assert f"{probe.optimizer.gap:.3f} (condition 1, biased)" in text
