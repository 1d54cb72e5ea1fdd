"""The two oracles: what the numbers must be, and what must not change."""

import copy
import random
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
import torch
from torch.nn.modules.batchnorm import _BatchNorm

import gradgap
from gradgap._session.consumers import gram


def _in_float64(value):
    if not isinstance(value, torch.Tensor):
        return value
    return value.double().clone() if value.is_floating_point() else value.clone()


def _gradient(model, loss_fn, columns):
    """Plain autograd on a float64 copy, over all rows at once: gradient, mean loss and count."""
    model = copy.deepcopy(model).double().eval()
    model.zero_grad()
    loss = loss_fn(model, tuple(map(_in_float64, columns)))
    count = len(columns[0])
    if isinstance(loss, gradgap.Sum):
        loss, count = loss.total / loss.count, float(loss.count)
    loss = loss.mean()
    loss.backward()
    trainable = [p for p in model.parameters() if p.requires_grad]
    parts = [torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p in trainable]
    real = [torch.view_as_real(p.resolve_conj()) if p.is_complex() else p for p in parts]
    return torch.cat([p.flatten().double() for p in real]), loss.item(), count


def flat_gradient(loss, model):
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, parameters)]).double()


def oracle_mode(model):
    """The oracle runs in eval mode. So does the default, but for BatchNorm, which has its own."""
    norms = any(isinstance(module, _BatchNorm) for module in model.modules())
    return "eval" if norms else "auto"


def true_numbers(model, loss_fn, data):
    """The paper's definitions, applied to the gradient vectors themselves."""
    found = {name: _gradient(model, loss_fn, columns) for name, columns in data.items()}
    (g, _, n), (h, _, m), (c, _, _) = found["train"], found["held_out"], found["control"]
    everything = (n * g + m * h) / (n + m)
    uddr_train, uddr_all = (float(h @ u / abs(g @ u)) for u in (g, everything))
    return {
        "cosine": float(g @ h / (g.norm() * h.norm())),
        "control_cosine": float(g @ c / (g.norm() * c.norm())),
        "uddr_train": uddr_train,
        "uddr_all": uddr_all,
        "gap": uddr_all - uddr_train,
        "losses": {name: loss for name, (_, loss, _) in found.items()},
    }


def true_layers(model, loss_fn, data, layer_of):
    """Per layer: both cosines and the disagreement. ``layer_of`` maps a parameter's name to it."""
    g, h, c = (_gradient(model, loss_fn, data[n])[0] for n in ("train", "held_out", "control"))
    named = [(layer_of(n), p.numel()) for n, p in model.named_parameters() if p.requires_grad]
    labels = np.repeat(*zip(*named, strict=True))
    found = {}
    for name, _ in named:
        own = torch.from_numpy(labels == name)
        apart = (g[own] / g.norm() - h[own] / h.norm()).square().sum() / 2
        cosines = (float(g[own] @ v[own] / (g[own].norm() * v[own].norm())) for v in (h, c))
        found[name] = (*cosines, float(apart))
    return found


def assert_true_layers(measurement, truth, tolerance=1e-8):
    assert list(measurement.layers) == sorted(truth, key=lambda n: truth[n][0] - truth[n][1])
    for name, layer in measurement.layers.items():
        found = layer.cosine.value, layer.control_cosine.value, layer.disagreement
        assert found == pytest.approx(truth[name], abs=tolerance), name


def assert_true(measurement, truth, tolerance=1e-9):
    assert measurement.failure is None
    for name, value in truth.items():
        expected = pytest.approx(value, rel=tolerance, abs=0)
        if name == "losses":
            assert measurement.losses == expected
            continue
        estimate = getattr(measurement, name)
        assert estimate.value == expected, name
        assert estimate.resolved
        assert estimate.low == estimate.value == estimate.high
        if name != "control_cosine":
            assert getattr(measurement.plain, name) == expected, name


def _bits(value):
    if isinstance(value, torch.Tensor):
        flat = value.detach().cpu().to_dense().resolve_conj().contiguous().flatten()
        return value.dtype, value.shape, flat.view(torch.uint8).numpy().tobytes()
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, dict):
        return {key: _bits(item) for key, item in value.items()}
    return [_bits(item) for item in value] if isinstance(value, list | tuple) else value


def snapshot(model, optimizer=None, *more):
    """All that a monitor must leave alone, in a form that compares bit for bit."""
    return _bits(
        {
            "weights": dict(model.named_parameters()),
            "buffers": dict(model.named_buffers()),
            "grads": [p.grad for p in model.parameters()],
            "trainable": [p.requires_grad for p in model.parameters()],
            "modes": [module.training for module in model.modules()],
            "optimizer": optimizer and optimizer.state_dict(),
            "generators": [random.getstate(), np.random.get_state(), torch.get_rng_state()],
            "switches": [torch.is_grad_enabled(), torch.is_autocast_cache_enabled()],
            "more": more,
        }
    )


def sketching(length):
    """Treat every model as a large one, with sketches of this length. ``None`` changes nothing."""
    changes = {"MOST_WHOLE_BYTES": 0, "sketch_length": lambda *_: length}
    return mock.patch.multiple(gram, **changes) if length else nullcontext()


def seed_all(seed=0):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def true_numbers_on_host(model, loss_fn, data):
    """The same truth for a model on any device: cuDNN has no RNN backward in eval mode."""
    data = {name: tuple(column.cpu() for column in columns) for name, columns in data.items()}
    return true_numbers(copy.deepcopy(model).cpu(), loss_fn, data)


def assert_untouched_and_true(train, tolerance=1e-9, *, seed=0):
    """Hold a training loop to both oracles. ``train(watch)`` runs it and returns a snapshot.

    ``look = watch(model, loss_fn, data, **options)`` starts a Monitor, and each ``look()`` makes it
    probe. In the run without gradgap, both do nothing. The option ``truth`` is a function that
    gives the true numbers, for a model or data that the oracle cannot take as they are.
    """
    probes = []

    def watch(model, loss_fn, data, *, truth=None, **options):
        def check(probe):
            expected = truth() if truth else true_numbers_on_host(model, loss_fn, data)
            assert_true(probe, expected, tolerance)
            probes.append(probe)

        options = {"samples": "all", "every": 1, "mode": oracle_mode(model), **options}
        monitor = gradgap.Monitor(model, loss_fn, **data, **options)
        check(monitor.run.probes[0])
        return lambda: check(monitor.step())

    seed_all(seed)
    alone = train(lambda *_, **__: lambda: None)
    seed_all(seed)
    watched = train(watch)
    assert alone
    assert probes
    assert watched == alone
