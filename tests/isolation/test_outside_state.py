"""State outside the model: second modules, loss objects, collators and examples."""

import copy
import itertools
import random
import signal
import threading
from collections import deque
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, default_collate

import gradgap
from gradgap._isolation import snapshot as snapshot_module
from gradgap._session import Session

import samples
from oracles import assert_true, seed_all, snapshot, true_numbers

pytestmark = pytest.mark.filterwarnings("ignore::gradgap.GradgapWarning")

TEACHER = None
STEPS = 0


def trained(make, watch):
    """``make(model)`` gives a loss, and a function that lists the state that it keeps."""
    seed_all()
    model, data = samples.network(), samples.data_sets()
    loss_fn, state = make(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    monitor = gradgap.Monitor(model, loss_fn, **data, samples=16, every=1) if watch else None
    for _ in range(3):
        optimizer.zero_grad()
        loss = loss_fn(model, data["train"])
        if watch:  # between the forward and the backward pass
            assert monitor.step().failure is None
        loss.backward()
        optimizer.step()
    kept = [snapshot(s) if isinstance(s, nn.Module) else s for s in state()]
    return snapshot(model, optimizer, kept)


def teacher():
    return nn.Sequential(nn.Linear(6, 3), nn.BatchNorm1d(3), nn.Dropout(0.1)).double()


def distilled(model, batch, targets):
    return samples.loss_fn(model, batch) + F.mse_loss(model(batch[0]), targets)


def hidden(value):
    """A function that gives the value, by a way that no search can follow."""
    return iter(lambda: value, None).__next__


def in_a_closure(_):
    other = teacher()
    return lambda model, batch: distilled(model, batch, other(batch[0])), lambda: [other]


def in_a_global(_):
    global TEACHER
    TEACHER = teacher()
    return lambda model, batch: distilled(model, batch, TEACHER(batch[0])), lambda: [TEACHER]


def made_on_first_use(_):
    global TEACHER
    TEACHER = None

    def loss_fn(model, batch):
        global TEACHER
        TEACHER = TEACHER or teacher()
        return distilled(model, batch, TEACHER(batch[0]))

    return loss_fn, lambda: [TEACHER]


def made_by_a_cached_function(_):
    @cache
    def get():
        return teacher()

    return lambda model, batch: distilled(model, batch, get()(batch[0])), lambda: [get()]


def a_counting_iterator(_):
    steps = itertools.count(1)
    return lambda model, batch: samples.loss_fn(model, batch) / next(steps), lambda: [next(steps)]


def out_of_sight(_):
    get = hidden(teacher())
    return lambda model, batch: distilled(model, batch, get()(batch[0])), lambda: [get()]


def by_its_forward_method(_):
    get = hidden(nn.BatchNorm1d(6).double())
    return lambda m, b: samples.loss_fn(m, (get().forward(b[0]), b[1])), lambda: [get()]


def only_written_to(model):
    get = hidden(copy.deepcopy(model).requires_grad_(False))

    def loss_fn(model, batch):
        for average, weight in zip(get().parameters(), model.parameters(), strict=True):
            average.data.mul_(0.5).add_(weight.data, alpha=0.5)
        return samples.loss_fn(model, batch)

    return loss_fn, lambda: [get()]


def averaged_by_foreach(model):
    other = copy.deepcopy(model).requires_grad_(False)
    averages = tuple(other.state_dict().values())

    def loss_fn(model, batch):
        torch._foreach_lerp_(averages, [p.detach() for p in model.parameters()], 0.5)
        return samples.loss_fn(model, batch)

    return loss_fn, lambda: [other]


def a_critic_that_the_loss_trains(_):
    critic = nn.utils.parametrizations.spectral_norm(nn.Linear(3, 1).double())
    optimizer = torch.optim.Adam(critic.parameters(), lr=0.1)

    def loss_fn(model, batch):
        optimizer.zero_grad()
        critic(model(batch[0]).detach()).mean().backward()
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.9
        return samples.loss_fn(model, batch)

    return loss_fn, lambda: [critic, optimizer.state_dict()]


class Centred(nn.Module):
    """Like DINO's loss."""

    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.tensor([1.0, 0.0, -1.0], dtype=torch.float64))

    def forward(self, model, batch):
        logits = model(batch[0])
        loss = F.cross_entropy(logits - self.centre, batch[1])
        if self.training:
            self.centre.data.lerp_(logits.detach().mean(0), 0.5)
        return loss


def a_criterion_with_a_buffer(_):
    criterion = Centred()
    return criterion, lambda: [criterion]


@dataclass(slots=True)
class Schedule:
    step: int = 0


class Remembering:
    calls = 0

    def __init__(self):
        self.queue, self.generator, self.lock = deque(maxlen=50), None, threading.Lock()
        self.deep = SimpleNamespace(a=SimpleNamespace(b=SimpleNamespace(schedule=Schedule())))
        self.tables = (np.zeros(2), torch.zeros((), dtype=torch.float64))

    def __call__(self, model, batch):
        type(self).calls += 1
        self.generator = self.generator or random.Random(1)
        self.queue.append(self.generator.random())
        self.deep.a.b.schedule.step += 1
        loss = samples.loss_fn(model, batch)
        self.tables[0][0] += 1
        self.tables[1].add_(loss.detach())
        return loss * sum(self.queue)

    def state(self):
        return [self.calls, list(self.queue), self.deep.a.b.schedule.step, self.tables]


def a_loss_object(_):
    Remembering.calls = 0
    loss_fn = Remembering()
    return loss_fn, loss_fn.state


def variables_of_the_loss(_):
    global STEPS
    STEPS, warmth, memory, bank = 0, 0.0, [], torch.zeros(3, dtype=torch.float64)

    def loss_fn(model, batch):
        global STEPS
        nonlocal warmth
        STEPS += 1
        warmth += 0.01
        logits = model(batch[0]) + bank.clone()
        memory.append(logits.mean().item())
        bank.copy_(logits.detach().mean(0))
        return F.cross_entropy(logits * warmth, batch[1]) * sum(memory) / STEPS

    return loss_fn, lambda: [STEPS, warmth, memory, bank]


def a_learned_temperature(_):
    temperature = nn.Parameter(torch.tensor(2.0, dtype=torch.float64))
    temperature.register_hook(lambda gradient: gradient * random.random())

    def loss_fn(model, batch):
        temperature.data.mul_(0.9)
        return F.cross_entropy(model(batch[0]) * temperature, batch[1])

    return loss_fn, lambda: [temperature, temperature.grad]


def a_parameters_own_attributes(model):
    model[0].weight.state = SimpleNamespace(uses=torch.zeros(()))

    def loss_fn(model, batch):
        model[0].weight.state.uses += 1
        model[0].weight.calls = getattr(model[0].weight, "calls", 0) + 1
        return samples.loss_fn(model, batch)

    return loss_fn, lambda: [model[0].weight.state.uses, model[0].weight.calls]


@pytest.mark.parametrize(
    "make",
    [
        *(in_a_closure, in_a_global, made_on_first_use, out_of_sight, by_its_forward_method),
        *(only_written_to, averaged_by_foreach, a_critic_that_the_loss_trains),
        *(a_criterion_with_a_buffer, a_loss_object, variables_of_the_loss),
        *(made_by_a_cached_function, a_counting_iterator),
        *(a_learned_temperature, a_parameters_own_attributes),
    ],
)
def test_state_outside_the_model_ends_as_without_gradgap(make):
    assert trained(make, True) == trained(make, False)


@pytest.mark.parametrize(
    "make", [in_a_closure, only_written_to, averaged_by_foreach, a_critic_that_the_loss_trains]
)
def test_so_does_a_second_model_that_is_too_large_to_copy(make, monkeypatch):
    monkeypatch.setattr(snapshot_module, "_MOST_FROZEN_BYTES", 0)
    monkeypatch.setattr(snapshot_module, "_SMALL_BUFFER_BYTES", 100)
    monkeypatch.setattr(snapshot_module, "_smallest", lambda *_: [])
    assert trained(make, True) == trained(make, False)
    assert not torch.overrides._get_current_function_mode_stack()


def test_a_large_model_that_is_only_read_is_not_copied(monkeypatch):
    monkeypatch.setattr(snapshot_module, "_MOST_FROZEN_BYTES", 0)
    other, places = teacher(), set()

    def loss_fn(model, batch):
        places.add(other[0].weight.data_ptr())
        return distilled(model, batch, other(batch[0]))

    gradgap.measure(samples.network(), loss_fn, **samples.data_sets())
    assert places == {other[0].weight.data_ptr()}


@pytest.mark.parametrize("mode", ["eval", "train"])
def test_outside_modules_keep_their_own_modes(mode):
    other, modes = teacher(), set()
    other[1].eval()

    def loss_fn(model, batch):
        modes.add(tuple(module.training for module in other))
        return distilled(model, batch, other(batch[0]))

    gradgap.measure(samples.network(), loss_fn, **samples.data_sets(), mode=mode)
    assert modes == {(True, False, True)}


@pytest.mark.parametrize("reach", [lambda criterion: lambda: criterion, hidden])
def test_each_batch_sees_a_criterion_as_training_left_it(reach):
    get, model, data = reach(Centred()), samples.network(), samples.data_sets()

    def loss_fn(model, batch):
        return get()(model, batch)

    truth = true_numbers(model, Centred().eval(), data)
    assert_true(gradgap.measure(model, loss_fn, **data, samples="all"), truth)


def test_a_metric_object_counts_no_row_of_a_probe():
    from torchmetrics.classification import MulticlassAccuracy

    accuracy, model, data = MulticlassAccuracy(3), samples.network(), samples.data_sets()

    def metric(model, batch):
        accuracy.update(model(batch[0]), batch[1])
        return model(batch[0]).argmax(1) == batch[1]

    metric(model, data["train"])
    before = snapshot(accuracy, None, accuracy.metric_state, accuracy.update_count)
    with Session(model, samples.loss_fn, {}, metric=metric).isolated():
        metric(model, data["held_out"])
    assert snapshot(accuracy, None, accuracy.metric_state, accuracy.update_count) == before


class Masking:
    """Makes its generator on first use, like a seeded collator of transformers."""

    generator = None

    def __call__(self, examples):
        self.generator = self.generator or torch.Generator().manual_seed(5)
        x, y = default_collate(examples)
        return x * (torch.rand(x.shape, generator=self.generator) > 0.2), y


class Normalised(Dataset):
    """Its transform is a module with running statistics, and it writes into its own rows."""

    def __init__(self, columns):
        self.x, self.y = (column.clone() for column in columns)
        self.transforms = SimpleNamespace(steps=[nn.BatchNorm1d(1).double()])

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        x = self.x[row].mul_(0.99)
        return self.transforms.steps[0](x[None, None]).detach().flatten(), self.y[row]


@pytest.mark.parametrize(
    "wrap", [lambda loader: loader, gradgap.Batches], ids=["loader", "batches"]
)
def test_a_collator_and_a_datasets_transform_end_as_without_gradgap(wrap):
    def run(watch):
        seed_all()
        model, data = samples.network(), samples.data_sets()
        dataset, collator = Normalised(data["train"]), Masking()
        loader = DataLoader(dataset, 32, collate_fn=lambda examples: collator(examples))
        data["train"] = wrap(loader)
        monitor = gradgap.Monitor(model, samples.loss_fn, **data, every=1) if watch else None
        for batch in loader:
            samples.loss_fn(model, batch).backward()
            if watch:
                assert monitor.step().failure is None
        return snapshot(model, None, dataset.x, snapshot(dataset.transforms.steps[0]))

    assert run(True) == run(False)


class Boxes:
    __slots__ = ("corners",)


class Scene:
    """An example whose tensors lie in objects inside it, and whose ``to`` works in place."""

    def __init__(self, x, y):
        self.parts = {"boxes": Boxes(), "label": SimpleNamespace(value=y)}
        self.parts["boxes"].corners = x

    def to(self, _device):
        self.moved = True
        return self


def test_examples_that_are_objects_may_be_changed_by_the_loss():
    def loss_fn(model, scenes):
        x = torch.stack([scene.parts["boxes"].corners for scene in scenes])
        y = torch.stack([scene.parts.pop("label").value for scene in scenes])
        scenes[0].parts["boxes"].corners.zero_()
        return samples.loss_fn(model, (x, y))

    model, data = samples.network(), samples.data_sets()
    truth, before = true_numbers(model, samples.loss_fn, data), snapshot(model, None, data)
    scenes = {name: [Scene(*row) for row in TensorDataset(*data[name])] for name in data}
    loaders = {name: DataLoader(rows, 16, collate_fn=list) for name, rows in scenes.items()}
    assert_true(gradgap.measure(model, loss_fn, **loaders, samples="all"), truth)
    assert snapshot(model, None, data) == before
    assert {tuple(vars(scene)) for scene in scenes["train"]} == {("parts",)}


def test_what_a_loss_only_adds_to_is_its_output_and_stays():
    sizes, calls, rows = [], 0, [0]

    def loss_fn(model, batch):
        nonlocal calls
        calls += 1
        rows[0] += len(batch[0])
        sizes.append(len(batch[0]))
        return samples.loss_fn(model, batch)

    gradgap.measure(samples.network(), loss_fn, **samples.data_sets())
    assert calls == len(sizes) > 0
    assert rows == [sum(sizes)]


def test_a_loss_that_reads_from_a_stream_is_refused_before_it_takes_a_batch():
    unlabelled = iter(DataLoader(torch.arange(64.0), 8))

    def loss_fn(model, batch):
        return samples.loss_fn(model, batch) * next(unlabelled).mean()

    with pytest.raises(gradgap.GradgapError, match=r"with next\(\)"):
        gradgap.Monitor(samples.network(), loss_fn, **samples.data_sets())
    assert next(unlabelled)[0] == 0


def test_a_request_to_stop_that_arrives_during_a_probe_is_kept():
    class Loop:
        def __init__(self):
            self.stopping, self.steps = False, 0

        def on_signal(self, *_):
            self.stopping = True

        def loss(self, model, batch):
            self.steps += 1
            if self.steps == 1:
                signal.raise_signal(signal.SIGTERM)
            return samples.loss_fn(model, batch)

    loop, model = Loop(), samples.network()
    before = signal.signal(signal.SIGTERM, loop.on_signal)
    try:
        with Session(model, loop.loss, {}).isolated() as isolated:
            loop.loss(model, samples.columns(4))
            isolated.rewind()
    finally:
        signal.signal(signal.SIGTERM, before)
    assert (loop.stopping, loop.steps) == (True, 0)


def test_another_threads_module_keeps_what_that_thread_did():
    get, model = hidden(nn.BatchNorm1d(6).double()), samples.network()
    methods = dict(vars(nn.Module))
    with Session(model, samples.loss_fn, {}).isolated():
        thread = threading.Thread(target=lambda: get()(samples.columns(4)[0]))
        thread.start()
        thread.join()
    assert get().num_batches_tracked == 1
    assert dict(vars(nn.Module)) == methods
