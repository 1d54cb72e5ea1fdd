"""Training with and without gradgap ends bit for bit the same."""

import gc
import random
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import CheckpointFunction
from torch.utils.data import DataLoader, Dataset, Sampler, Subset, TensorDataset

import gradgap
from gradgap._isolation.snapshot import Snapshot

import samples
from oracles import seed_all, snapshot, true_numbers
from zoo import ZOO, Language, sentences, token_loss

OF_THE_MODULE = random.Random()


class Augmented(Dataset):
    """Draws from all three global generators, and from its own, wherever those may be kept."""

    of_the_class = np.random.RandomState()

    def __init__(self, columns):
        self.columns = columns
        self.transform = {"own": [np.random.default_rng(1), random.Random(2)]}
        self.of_the_class.seed(3)
        OF_THE_MODULE.seed(4)
        self.reads, self.on_first_use = 0, None

    def set_epoch(self, epoch):
        self.generator = torch.Generator().manual_seed(epoch)

    def more_noise(self):
        self.reads += 1
        self.on_first_use = self.on_first_use or random.Random(random.random())
        drawn = [OF_THE_MODULE.random() for _ in range(2)]
        return sum(drawn) + self.of_the_class.rand() + self.on_first_use.random() + self.reads % 2

    def __len__(self):
        return len(self.columns[0])

    def __getitem__(self, row):
        x, y = (column[row] for column in self.columns)
        noise = random.random() + np.random.randn() + torch.rand(()).item()
        noise += sum(own.random() for own in self.transform["own"])
        noise += torch.rand((), generator=self.generator).item() + self.more_noise()
        return (x + noise / 100 if x.is_floating_point() else x), y


def trained(animal, *, watch, wrap=lambda loader: loader, loading=None, mode="auto"):
    """Two epochs, two batches per update. A Monitor probes in ``mode``.

    ``measure`` also looks in at the worst moment: in train mode, and an epoch later in ``mode``.
    """
    seed_all()
    model, data = animal.build(torch.float32)
    data = {name: tuple(column[:16] for column in columns) for name, columns in data.items()}
    dataset = Augmented(data["train"])
    dataset.set_epoch(0)
    loader = DataLoader(Subset(dataset, range(16)), batch_size=4, shuffle=True, **(loading or {}))
    sparse = any(getattr(module, "sparse", False) for module in model.modules())
    optimizer = (torch.optim.SGD if sparse else torch.optim.Adam)(model.parameters(), lr=0.01)
    arguments = {**data, "train": wrap(loader), "samples": 8, "mode": mode}
    arguments["optimizer"] = optimizer
    monitor = gradgap.Monitor(model, animal.loss_fn, every=2, **arguments) if watch else None
    for epoch in range(2):
        dataset.set_epoch(epoch)
        for index, batch in enumerate(loader):
            loss = animal.mean_loss(model, batch)
            if watch and index == 3:  # between forward and backward, with half of a gradient
                changes = {"train": wrap(loader), "mode": mode if epoch else "train"}
                gradgap.measure(model, animal.loss_fn, **arguments | changes)
            loss.backward()
            if index % 2:
                optimizer.step()
                if watch:
                    monitor.step()
                optimizer.zero_grad(set_to_none=index < 3)
    if watch:
        monitor.close()
        assert [probe.failure for probe in monitor.run.probes] == [None] * 3
    return snapshot(model, optimizer, data)


@pytest.mark.parametrize("name", ZOO)
def test_the_zoo_trains_the_same(name):
    assert trained(ZOO[name], watch=True, mode="eval") == trained(ZOO[name], watch=False)


@pytest.mark.parametrize(
    "wrap", [lambda loader: loader, gradgap.Batches], ids=["loader", "batches"]
)
@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_keeps_its_generator_and_its_workers_stream(wrap, workers):
    def run(watch):
        loading = {"generator": torch.Generator().manual_seed(5)}
        loading |= {"num_workers": workers, "persistent_workers": bool(workers)}
        return trained(ZOO["batch norm and dropout"], watch=watch, wrap=wrap, loading=loading)

    assert run(True) == run(False)


def test_a_file_that_a_dataset_opens_on_first_use_is_left_for_each_worker_to_open(tmp_path):
    class Lazy:
        def __init__(self):
            self.file, self.by_name = None, {}

        def __len__(self):
            return 40

        def __getitem__(self, row):
            if self.file is None:
                self.file = self.by_name["rows"] = np.load(tmp_path / "x.npy", "r")
            return self.file[row].copy(), row % 3

    np.save(tmp_path / "x.npy", np.random.default_rng(0).standard_normal((40, 6)))
    dataset = Lazy()
    train = Subset(dataset, range(20)) + Subset(dataset, range(20, 40))
    gradgap.measure(samples.network(), samples.loss_fn, train=train, held_out=samples.columns(20))
    assert vars(dataset) == {"file": None, "by_name": {}}


def test_reading_a_loaders_batches_does_not_cost_its_sampler_an_epoch():
    class Counting(Sampler):
        epoch = 0

        def __iter__(self):
            self.epoch += 1
            return iter(range(40))

    loader = DataLoader(TensorDataset(*samples.columns(40)), 8, sampler=Counting())
    train, held_out = gradgap.Batches(loader), samples.columns(20)
    gradgap.measure(samples.network(), samples.loss_fn, train=train, held_out=held_out)
    assert loader.sampler.epoch == 0


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.calls = nn.Linear(6, 3, dtype=torch.float64), 0
        self.register_buffer("mean", torch.zeros((), dtype=torch.float64))

    def forward(self, x):
        self.calls += 1
        self.mean = 0.9 * self.mean + 0.1 * x.mean()
        return self.linear(x)


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
def test_a_scripted_module_keeps_its_state():
    model, data = torch.jit.script(nn.Sequential(Counter())), samples.data_sets()
    before = snapshot(model)
    gradgap.measure(model, samples.loss_fn, **data)
    assert snapshot(model) == before
    assert next(model.children()).calls == 0


def test_a_pending_backward_survives_a_forward_pass_that_writes_to_a_saved_weight():
    def gradient(watch):
        seed_all()
        model, data = Language(tied=True, max_norm=1.0), sentences(20)
        loss = token_loss(model, [column[:1] for column in data]).total
        if watch:
            gradgap.measure(model, token_loss, train=data, held_out=sentences(20))
        loss.backward()
        return snapshot(model)["grads"], snapshot(model)["weights"]

    assert gradient(True) == gradient(False)


def test_a_fake_quantize_observer_does_not_observe_us():
    model = nn.Sequential(nn.Linear(6, 3), torch.ao.quantization.FakeQuantize())
    data = ZOO["a loss per example"].build(torch.float32)[1]
    before = snapshot(model)
    gradgap.measure(model, samples.loss_fn, **data, samples=64)
    assert snapshot(model) == before


def test_no_hook_on_a_gradient_fires_and_all_work_afterwards():
    model, data, fired = samples.network(), samples.data_sets(), []
    weight = model[0].weight
    weight.register_hook(lambda _: fired.append("tensor"))
    weight.register_post_accumulate_grad_hook(lambda _: fired.append("accumulated"))
    accumulator = weight.view_as(weight).grad_fn.next_functions[0][0]
    accumulator.register_hook(lambda *_: fired.append("node"))
    gradgap.measure(model, samples.loss_fn, **data)
    assert fired == []
    samples.loss_fn(model, data["train"]).backward()
    assert sorted(fired) == ["accumulated", "node", "tensor"]


def test_tensors_keep_their_identity_and_their_memory():
    model, data = ZOO["batch norm and dropout"].build()
    samples.loss_fn(model, data["train"]).backward()

    def places():
        tensors = [*model.parameters(), *model.buffers(), *(p.grad for p in model.parameters())]
        return [(id(tensor), tensor.data_ptr(), tensor._version) for tensor in tensors]

    before = places()
    gradgap.measure(model, samples.loss_fn, **data, mode="train")
    assert places() == before


def test_an_overridden_train_method_is_not_called():
    class Merging(nn.Linear):
        def train(self, mode=True):
            raise AssertionError("this would merge weights")

    result = gradgap.measure(Merging(6, 3).double(), samples.loss_fn, **samples.data_sets())
    assert result.failure is None


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, ZeroDivisionError])
def test_an_exception_in_the_middle_of_a_probe_restores_everything(error):
    model, data = ZOO["writes in forward"].build()
    samples.loss_fn(model, data["train"]).backward()
    calls = []

    def loss_fn(model, batch):
        loss = samples.loss_fn(model, batch) * (1 + random.random() + torch.rand(()))
        model.zero_grad()
        model.train()
        calls.append(None)
        if len(calls) == 20:
            raise error
        return loss

    model.linear.eval()
    before = snapshot(model, None, model.plain, model.calls, model.sizes)
    with pytest.raises(gradgap.GradgapError if error is ZeroDivisionError else error):
        gradgap.measure(model, loss_fn, **data)
    assert snapshot(model, None, model.plain, model.calls, model.sizes) == before
    assert "apply" not in vars(CheckpointFunction)


def test_ctrl_c_during_the_restoring_does_not_cut_it_short(monkeypatch):
    model, data = ZOO["writes in forward"].build()
    restore, interrupts = Snapshot.restore, [KeyboardInterrupt]

    def interrupted(self):
        if interrupts:
            raise interrupts.pop()
        restore(self)

    monkeypatch.setattr(Snapshot, "restore", interrupted)
    before = snapshot(model)
    with pytest.raises(KeyboardInterrupt):
        gradgap.measure(model, samples.loss_fn, **data)
    assert snapshot(model) == before


def test_training_under_autocast_is_the_same():
    def run(watch):
        seed_all()
        model, data = ZOO["a loss per example"].build(torch.float32)
        with torch.autocast("cpu", torch.bfloat16):
            first = samples.loss_fn(model, data["train"])
            if watch:
                gradgap.measure(model, samples.loss_fn, **data)
            second = samples.loss_fn(model, data["held_out"])
        (first + second).backward()
        return snapshot(model)

    assert run(True) == run(False)


def test_a_compiled_model_is_not_compiled_again():
    graphs = []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph.forward

    model, data = ZOO["batch norm and dropout"].build()
    compiled = torch.compile(model, backend=backend)
    with gradgap.Monitor(compiled, samples.loss_fn, **data, every=1) as monitor:
        samples.train(compiled, monitor, data["train"], steps=3)
    assert len(graphs) == 1
    truth = true_numbers(model, samples.loss_fn, data)["losses"]
    assert monitor.run.probes[-1].losses == pytest.approx(truth)


def test_lazy_parameters_are_left_for_training_to_create():
    def run(watch):
        seed_all()
        model, data = nn.LazyLinear(3, dtype=torch.float64), samples.data_sets()
        if watch:
            with pytest.warns(gradgap.GradgapWarning, match="lazy parameters"):
                monitor = gradgap.Monitor(model, samples.loss_fn, **data, every=1)
        samples.loss_fn(model, data["train"]).backward()
        if watch:
            assert monitor.step().failure is None
        return snapshot(model)

    assert run(True) == run(False)


def vandalising_collate(examples):
    x, y = ([example.pop(key) for example in examples] for key in "xy")
    batch = {"x": torch.stack(x), "y": torch.stack(y)}
    for row in x:
        row.zero_()
    return batch


@pytest.mark.parametrize("form", ["columns", "arrays", "examples", "collate", "batches"])
def test_a_loss_that_pops_and_writes_leaves_the_data_alone(form):
    def loss_fn(model, batch):
        x, y = batch.pop("x"), batch.pop("y")
        loss = samples.loss_fn(model, (x.clone(), y.clone()))
        x.zero_()
        y.zero_()
        return loss

    x, y = samples.columns(40)
    examples = [{"x": x[row], "y": y[row]} for row in range(40)]
    batches = [{"x": x[:20], "y": y[:20]}, {"x": x[20:], "y": y[20:]}]
    train = {
        "columns": {"x": x, "y": y},
        "arrays": {"x": x.numpy(), "y": y.numpy()},
        "examples": examples,
        "collate": DataLoader(examples, batch_size=8, collate_fn=vandalising_collate),
        "batches": gradgap.Batches(batches),
    }[form]
    model, held_out = samples.network(), dict(zip("xy", samples.columns(40), strict=True))
    before = snapshot(model, None, x, y, examples, batches)
    first, second = (gradgap.measure(model, loss_fn, train=train, held_out=held_out) for _ in "12")
    assert snapshot(model, None, x, y, examples, batches) == before
    assert first == second


def test_no_batch_or_graph_outlives_its_probe():
    alive = weakref.WeakSet()

    def loss_fn(model, batch):
        model.last_output = model(batch[0])
        alive.update([batch[0], model.last_output])
        return torch.nn.functional.cross_entropy(model.last_output, batch[1])

    model, data = samples.network(), samples.data_sets()
    data["train"] = TensorDataset(*data["train"])
    gc.disable()
    try:
        monitor = gradgap.Monitor(model, loss_fn, **data, every=1)
        assert monitor.step().failure is None
        assert len(alive) == 0
    finally:
        gc.enable()
