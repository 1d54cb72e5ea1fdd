"""The two oracles on a GPU.

Without one, these skip. ``GRADGAP_TEST_DEVICE=cpu`` runs their bodies on the CPU instead, which
checks the tests and says nothing of CUDA.
"""

import os
import warnings
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import gradgap

import samples
from oracles import assert_untouched_and_true, seed_all, snapshot, true_numbers
from zoo import ZOO

DEVICE = os.environ.get("GRADGAP_TEST_DEVICE", "cuda")
ON_GPU = DEVICE == "cuda"

pytestmark = [
    pytest.mark.skipif(ON_GPU and not torch.cuda.is_available(), reason="needs a CUDA GPU"),
    # The backward pass runs in a thread of its own, whose first call of cuBLAS may warn.
    pytest.mark.filterwarnings("ignore:Attempting to run cuBLAS, but there was no current"),
]


@pytest.fixture(autouse=True)
def _repeatable(monkeypatch):
    """Else two runs differ even without gradgap, and float32 has ten bits."""
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(before)


def generators():
    return [state.tolist() for state in torch.cuda.get_rng_state_all()]


def moved(columns):
    return tuple(column.to(DEVICE) for column in columns)


@pytest.mark.parametrize("name", ZOO)
def test_the_zoo(name):
    def train(watch):
        return ZOO[name].train(watch, device=DEVICE), generators()

    assert_untouched_and_true(train, 1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", ["a loss per example", "sparse gradients", "reentrant segments"])
def test_autocast_with_a_scaler_for_float16(name, dtype):
    if ON_GPU and dtype == torch.bfloat16 and not torch.cuda.is_bf16_supported():
        pytest.skip("needs a GPU with bfloat16")
    assert_untouched_and_true(partial(ZOO[name].train, autocast=dtype, device=DEVICE), 1e-2)


def test_the_devices_generators_are_seeded_for_the_probe_and_put_back():
    model, data = ZOO["batch norm and dropout"].build()
    model.to(DEVICE)
    own = torch.Generator(DEVICE).manual_seed(1)

    def loss_fn(model, batch):
        noise = torch.rand(batch[0].shape, generator=own, device=DEVICE)
        return samples.loss_fn(model, (batch[0] + noise, batch[1]))

    results = []
    for _ in range(2):
        loss_fn(model, moved(data["train"]))  # moves both generators on
        before = snapshot(model, None, generators(), own.get_state())
        results.append(gradgap.measure(model, loss_fn, **data, mode="train"))
        assert snapshot(model, None, generators(), own.get_state()) == before
    assert results[0] == results[1]


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", ["lstm with a token mean", "gru with packed sequences"])
def test_an_rnn_is_measured_without_dropout_though_cudnn_needs_train_mode(name, training):
    """Its weights must also stay in one piece of memory, or cuDNN warns at every call."""

    def train(watch):
        model, data = ZOO[name].build()
        model.to(DEVICE).train(training)
        (rnn,) = (module for module in model.modules() if isinstance(module, nn.RNNBase))
        places = [weight.data_ptr() for weight in rnn.parameters()]
        watch(model, ZOO[name].loss_fn, data)
        assert [weight.data_ptr() for weight in rnn.parameters()] == places
        modes = rnn.training, rnn.dropout
        ZOO[name].mean_loss(model.train(), moved(data["train"])).backward()
        return snapshot(model, None, modes, generators())

    assert_untouched_and_true(train)


@pytest.mark.parametrize("mode", ["eval", "train"])
def test_cudnns_own_dropout_state_is_neither_moved_nor_seeded_anew(mode):
    """An RNN's dropout has a state of its own, which is drawn anew after ``set_rng_state``."""

    def run(watch):
        seed_all()
        animal = ZOO["lstm with a token mean"]
        model, data = animal.build(torch.float32)
        model.to(DEVICE)
        for _ in range(3):
            animal.mean_loss(model, moved(data["train"])).backward()
            if watch:
                gradgap.measure(model, animal.loss_fn, **data, mode=mode)
        return snapshot(model, None, generators())

    assert run(True) == run(False)


@pytest.mark.parametrize("form", ["columns on the device", "a pinning loader"])
def test_data_may_lie_anywhere(form):
    def train(watch):
        model, data = samples.network(), samples.data_sets()
        if form == "a pinning loader":
            given = {
                name: DataLoader(TensorDataset(*columns), 16, pin_memory=ON_GPU)
                for name, columns in data.items()
            }
        else:
            given = {name: moved(columns) for name, columns in data.items()}
        truth = true_numbers(model, samples.loss_fn, data)
        watch(model.to(DEVICE), samples.loss_fn, given, truth=lambda: truth)
        return snapshot(model, None, data, generators())

    assert_untouched_and_true(train)


class Split(nn.Sequential):
    """Each block takes its input to its own device."""

    def forward(self, x):
        home = x.device
        for block in self:
            x = block(x.to(next(block.parameters()).device))
        return x.to(home)


@pytest.mark.parametrize("first", ["cpu", "another GPU"])
@pytest.mark.parametrize("order", [1, -1])
def test_parameters_on_several_devices(first, order):
    if ON_GPU and first != "cpu" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    devices = ["cuda:1" if ON_GPU and first != "cpu" else "cpu", DEVICE][::order]

    def train(watch):
        blocks = [nn.Sequential(nn.Linear(6, n), nn.Dropout(), nn.Tanh()) for n in (6, 3)]
        model = Split(*map(nn.Module.to, blocks, devices)).double()
        data, optimizer = samples.data_sets(), torch.optim.Adam(model.parameters(), lr=0.01)
        look = watch(model, samples.loss_fn, data, optimizer=optimizer)
        for _ in range(2):
            samples.loss_fn(model, [column.to(devices[0]) for column in data["train"]]).backward()
            optimizer.step()
            look()
        return snapshot(model, optimizer, generators())

    assert_untouched_and_true(train)


def synchronisations(action):
    """How often the host waits for the device during ``action``."""
    set_mode = torch.cuda.set_sync_debug_mode if ON_GPU else lambda _: None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        set_mode("warn")
        try:
            action()
        finally:
            set_mode("default")
    return sum("called a synchronizing CUDA operation" in str(w.message) for w in caught)


@pytest.mark.parametrize("autocast", [False, True], ids=["float32", "float16"])
def test_the_host_waits_a_few_times_per_batch_however_many_parameters_there_are(autocast):
    layers = [nn.Sequential(nn.Linear(6, 6), nn.LayerNorm(6)) for _ in range(16)]
    model, batches = nn.Sequential(*layers, nn.Linear(6, 3)).to(DEVICE), []
    data = ZOO["a loss per example"].build(torch.float32)[1]

    def loss_fn(model, batch):
        batches.append(None)
        with torch.autocast(DEVICE, torch.float16, enabled=autocast):
            return samples.loss_fn(model, batch)

    with warnings.catch_warnings():
        # Rounding in so deep a model can look like a loss that is no mean.
        warnings.filterwarnings("ignore", "The loss of a batch is not the mean")
        monitor = gradgap.Monitor(model, loss_fn, **data, every=1)
    batches.clear()
    assert synchronisations(torch.ones(1, device=DEVICE).item) == ON_GPU
    # Per batch: two columns go in, the loss and the gradient come out, and overflow is checked.
    assert synchronisations(monitor.step) <= 6 * len(batches)
    assert monitor.run.probes[-1].failure is None
