"""gradgap on a device that is not the host, and unless a test says otherwise has no float64.

``test_devices.py`` runs this file. To run it alone: ``pytest tests/session/on_second_device.py``.
"""

import copy
import gc

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import gradgap
from gradgap import GradgapError, _devices, implicit_bias
from gradgap._devices import HOST
from gradgap._distributed.shards import Shards
from gradgap._session import GradientStream, GramMatrix, backward, replicas
from gradgap._session.consumers import tables
from gradgap._session.consumers.layout import Layout
from gradgap._session.placement import Placement

import samples
import second_device
from oracles import assert_true, assert_untouched_and_true, sketching, snapshot, true_numbers
from second_device import backend
from zoo import ZOO

second_device.install()
DEVICE = torch.device(second_device.NAME, 0)


@pytest.fixture(autouse=True)
def _without_float64():
    backend.reset()
    backend.float64 = False


def moved(model):
    return copy.deepcopy(model).to(DEVICE)


def network():
    return samples.network().float()


def columns(rows, shift=0.0):
    x, y = samples.columns(rows, shift)
    return x.float(), y


def data_sets(make=columns):
    return {"train": make(19), "held_out": make(17, 1.0), "control": make(16)}


def assert_alike(found, expected):
    """Equal, but for float32's rounding."""
    assert expected.failure is None
    assert found.scalars() == pytest.approx(expected.scalars(), rel=2e-3, abs=1e-5)


def test_the_device_refuses_what_a_real_one_does():
    x = torch.ones(3, device=DEVICE)
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(3)
    with pytest.raises(TypeError, match="numpy"):
        x.numpy()
    for widened in (x.double, lambda: x.sum(dtype=torch.float64)):
        with pytest.raises(TypeError, match="float64"):
            widened()
    backend.capacity = backend.used + 8
    with pytest.raises(torch.OutOfMemoryError):
        x.clone()


# Batches that train must probe.


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.RNN(2, 4, batch_first=True), nn.Linear(4, 3)

    def forward(self, x, lengths):
        packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        return self.head(pad_packed_sequence(self.rnn(packed)[0])[0].sum(0))


def with_lengths(rows, shift=0.0):
    x, y = columns(rows, shift)
    return x.view(rows, 3, 2), y, torch.randint(1, 4, (rows,))


def with_times(rows, shift=0.0):
    """All in float64. float32 could not tell the times apart."""
    x, y = samples.columns(rows, shift)
    return x, y, 1.7e9 + torch.rand(rows, 1, dtype=torch.float64)


def like_weights(model, values):
    return values.to(model[0].weight.dtype).to(model[0].weight.device)


def leaves_the_lengths(model, batch):
    x, y, lengths = batch
    return F.cross_entropy(model(x, lengths), y)


def moves_all_but_the_lengths(model, batch):
    x, y = (column.to(model.head.weight.device) for column in batch[:2])
    return F.cross_entropy(model(x, batch[2]), y)


def casts_and_moves(model, batch):
    x, y, times = batch
    x = like_weights(model, x + (times - 1.7e9))
    return F.cross_entropy(model(x), y.to(x.device))


def casts_the_inputs_and_moves_the_times(model, batch):
    x, y, times = batch
    return F.cross_entropy(
        model(x.to(model[0].weight.dtype) + like_weights(model, times - 1.7e9)), y
    )


def reads_numpy(model, batch):
    x, y, times = batch
    weights = torch.from_numpy(y.numpy() + 1.0 + (times.numpy()[:, 0] % 1))
    logits = model(x.to(model[0].weight.dtype))
    losses = F.cross_entropy(logits, y.to(logits.device), reduction="none")
    return losses * like_weights(model, weights)


def indexes_a_table_on_the_host(model, batch):
    x, y = batch
    return model(x).square().sum(1) * like_weights(model, torch.tensor([1.0, 2.0, 5.0])[y])


@pytest.mark.parametrize(
    ("build", "make", "loss_fn"),
    [
        (network, columns, samples.loss_fn),
        (Recurrent, with_lengths, leaves_the_lengths),
        (Recurrent, with_lengths, moves_all_but_the_lengths),
        (network, with_times, casts_and_moves),
        (network, with_times, casts_the_inputs_and_moves_the_times),
        (network, with_times, reads_numpy),
        (network, columns, indexes_a_table_on_the_host),
    ],
)
def test_a_batch_that_trains_is_probed(build, make, loss_fn):
    model, data = build(), data_sets(make)
    found = gradgap.measure(moved(model), loss_fn, **data, samples="all")
    assert_true(found, true_numbers(model, loss_fn, data), 1e-4)


def test_a_function_that_takes_any_batch_gets_it_on_the_device_and_is_called_once():
    seen = []
    Placement(DEVICE).call(seen.append, lambda: {"x": [torch.ones(2), torch.ones(2).long()]})
    assert [[leaf.device for leaf in batch["x"]] for batch in seen] == [[DEVICE, DEVICE]]


def wanting_on_host(names, calls):
    def function(batch):
        calls.append(None)
        rows = batch if isinstance(batch, list) else [batch]
        assert all(leaf.is_cpu == (name in names) for row in rows for name, leaf in row.items())
        return "loss"

    return function


def test_two_of_many_like_tensors_may_stay_and_the_search_is_made_once():
    placement, calls = Placement(DEVICE), []
    function = wanting_on_host({9, 11}, calls)
    for _ in range(2):
        calls.clear()
        assert placement.call(function, lambda: {n: torch.ones(2) for n in range(12)}) == "loss"
    assert len(calls) == 1


def test_a_tensor_of_each_row_may_stay_however_many_rows_there_are():
    def rows(count):
        return [{"image": torch.ones(2, 2), "size": torch.ones(2).long()} for _ in range(count)]

    placement, calls = Placement(DEVICE), []
    assert placement.call(wanting_on_host({"size"}, calls), lambda: rows(9)) == "loss"
    calls.clear()
    placement.call(wanting_on_host({"size"}, calls), lambda: rows(4))
    assert len(calls) == 1


def test_the_loss_and_the_metric_may_want_their_batches_in_different_places():
    placement = Placement(DEVICE)
    for names in [{"y"}, set(), {"x", "y"}, {"y"}]:
        function = wanting_on_host(names, [])
        assert placement.call(function, lambda: {"x": torch.ones(2), "y": torch.ones(2)}) == "loss"


def test_a_fault_of_the_loss_is_reported_and_not_the_misplaced_lengths_before_it():
    def loss_fn(model, batch):
        return leaves_the_lengths(model, batch) + {}["penalty"]

    with pytest.raises(GradgapError, match=r"KeyError.*penalty"):
        gradgap.measure(moved(Recurrent()), loss_fn, **data_sets(with_lengths))


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("No room."), RuntimeError("MPS backend out of memory")]
)
def test_running_out_of_memory_passes_through_at_once(error):
    calls = []

    def function(batch):
        calls.append(batch)
        raise error

    with pytest.raises(RuntimeError) as raised:
        Placement(DEVICE).call(function, lambda: columns(4))
    assert raised.value is error
    assert len(calls) == 1


def test_a_refused_try_holds_no_memory_during_the_next():
    def function(batch):
        activations = torch.zeros(10_000, device=DEVICE)
        return activations[0] + batch[1].numpy().sum()

    backend.capacity = backend.used + 60_000
    assert Placement(DEVICE).call(function, lambda: (torch.ones(2), torch.ones(2))).item() == 2
    assert backend.used <= backend.capacity - 60_000


def test_a_batch_may_stay_on_the_device_though_the_first_layer_is_on_the_host():
    batch = torch.ones(2, device=DEVICE)
    assert Placement(HOST).call(batch.dot, lambda: batch).item() == 2


def test_with_nothing_to_move_a_fault_is_raised_at_once():
    calls = []
    with pytest.raises(AssertionError):
        Placement(HOST).call(wanting_on_host(set(), calls), lambda: {"x": torch.ones(2)})
    assert len(calls) == 1


# The same numbers as on the host.


@pytest.mark.parametrize("name", ["batch norm and dropout", "tied weights", "channels last"])
def test_training_is_untouched_and_the_numbers_are_true(name):
    def train(watch):
        model, _ = ZOO[name].build(torch.float32)
        data = {n: [c[:16] for c in rows] for n, rows in ZOO[name].build(torch.float32)[1].items()}
        truth, data = copy.deepcopy(model), {n: tuple(rows) for n, rows in data.items()}
        optimizer = torch.optim.Adam(model.to(DEVICE).parameters(), foreach=False)
        look = watch(
            model,
            ZOO[name].loss_fn,
            data,
            optimizer=optimizer,
            mode="eval",
            truth=lambda: true_numbers(truth, ZOO[name].loss_fn, data),
        )
        ZOO[name].mean_loss(model, [column.to(DEVICE) for column in data["train"]]).backward()
        optimizer.step()
        truth.load_state_dict(model.state_dict())
        look()
        return snapshot(model, optimizer, backend.get_rng_state())

    assert_untouched_and_true(train, 1e-4)


@pytest.mark.parametrize(("float64", "sketch"), [(False, 32), (True, None)])
def test_a_monitor_with_an_optimizer_layers_groups_and_sources(float64, sketch):
    backend.float64 = float64
    start = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 3))
    data = {
        "train": {"a": columns(30), "b": columns(8)},
        "held_out": {"near": columns(8), "far": columns(20, 2.0)},
        "control": columns(20),
    }

    def probe(model, device):
        optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
        samples.loss_fn(model, [column.to(device) for column in data["control"]]).backward()
        optimizer.step()
        options = {"optimizer": optimizer, "layers": 1, "samples": 16}
        with sketching(sketch):
            return gradgap.Monitor(model, samples.loss_fn, **data, **options).run.probes[0]

    found, expected = probe(moved(start), DEVICE), probe(start, HOST)
    assert_alike(found, expected)
    assert found.optimizer.gap == pytest.approx(expected.optimizer.gap, rel=1e-3)
    for kind in ("layers", "groups", "sources"):
        ours, theirs = (
            {name: part.cosine.high for name, part in getattr(probe, kind).items()}
            for probe in (found, expected)
        )
        assert len(ours) == 2
        assert ours == pytest.approx(theirs, abs=1e-3)


def test_batch_norm_and_a_metric_with_labels_that_stay_on_the_host():
    model = nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 3))
    options = {**data_sets(), "samples": 8, "batch_size": 16}

    def loss_fn(model, batch):
        return F.cross_entropy(model(batch[0]).cpu(), batch[1])

    def correct(model, batch):
        return model(batch[0]).argmax(1).cpu().numpy() == batch[1].numpy()

    found, expected = (
        gradgap.measure(m, loss_fn, metric=correct, **options) for m in (moved(model), model)
    )
    assert expected.metric == "correct"
    assert_alike(found, expected)


def test_parameters_on_the_host_and_on_the_device():
    class Split(nn.Sequential):
        def forward(self, x):
            return self[2](self[1](self[0](x)).to(self[2].weight.device))

    model, data = Split(*network()), data_sets()
    truth = true_numbers(model, samples.loss_fn, data)
    model[2].to(DEVICE)

    def loss_fn(model, batch):
        return F.cross_entropy(model(batch[0]).cpu(), batch[1])

    for sketch in (None, 16):
        with sketching(sketch):
            assert_true(gradgap.measure(model, loss_fn, **data, samples="all"), truth, 1e-4)


@pytest.mark.parametrize("build", [network, lambda: nn.Sequential(nn.Linear(6, 3))])
def test_the_blind_spot(build):
    model, data = build(), data_sets(with_times)
    data["train"] = tuple(column[:4].repeat_interleave(4, dim=0) for column in data["train"])
    found, expected = (
        implicit_bias.blind_spot(m, casts_and_moves, **data) for m in (moved(model), model)
    )
    assert expected.held_out > 0.01
    assert found.held_out == pytest.approx(expected.held_out, abs=1e-4)


@pytest.mark.parametrize("task", ["classes", "numbers"])
def test_simplicity(task):
    model, start = Recurrent(), Recurrent().double()
    x, y, lengths = with_lengths(16)
    found, expected = (
        implicit_bias.simplicity(m, (x, lengths, y.double()), start=start, task=task)
        for m in (moved(model), model)
    )
    for name, value in vars(expected).items():
        assert getattr(found, name) == (value and pytest.approx(value, rel=1e-4)), name


def test_the_mixer():
    model, sources = network(), {"near": columns(9, 1.0), "far": columns(8, -1), "same": columns(8)}
    options = {"train": sources, "target": columns(12, 1.0), "every": 1, "samples": "all"}
    found, expected = (gradgap.Mixer(m, samples.loss_fn, **options) for m in (moved(model), model))
    found.step()
    expected.step()
    assert expected.weights["near"] > 0.35
    assert found.weights == pytest.approx(expected.weights, rel=1e-4)


@pytest.mark.parametrize(
    ("build", "make", "loss_fn"),
    [
        (network, columns, samples.loss_fn),
        (Recurrent, with_lengths, leaves_the_lengths),
        (network, with_times, reads_numpy),
    ],
)
def test_the_structure_check(build, make, loss_fn):
    model, data = build(), data_sets(make)
    found, expected = (gradgap.check_structure(m, loss_fn, **data) for m in (moved(model), model))
    assert (found.meets, found.breaking) == (expected.meets, expected.breaking)
    ratios = {name: module.ratio for name, module in expected.modules.items() if module.ratio}
    assert ratios
    assert {name: found.modules[name].ratio for name in ratios} == pytest.approx(ratios, rel=1e-3)


def test_ranks_compare_their_models_without_float64():
    model = network()
    assert replicas.model_checksum(Shards(moved(model))) == replicas.model_checksum(Shards(model))


# What crosses to the host, and what stays on the device.


def wide(width):
    layers = [nn.Linear(width, width) for _ in range(4)]
    return nn.Sequential(nn.Linear(6, width), *layers, nn.Linear(width, 3))


def cost_of_a_probe(model):
    """With the callbacks' optimizer, in gradients: what was sent, and the peak on the device."""
    data = {"train": columns(40), "held_out": columns(40, 1.0)}
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    samples.loss_fn(model, [column.to(DEVICE) for column in data["train"]]).backward()
    optimizer.step()
    options = {"optimizer": optimizer, "samples": 16, "batch_size": 1, "every": 1}
    monitor = gradgap.Monitor(model, samples.loss_fn, **data, **options)
    gc.collect()
    backend.peak, backend.sent, before = backend.used, 0, backend.used
    assert monitor.step().optimizer is not None
    size = Layout(list(model.parameters())).bytes
    return backend.sent / size, (backend.peak - before) / size


@pytest.mark.parametrize("float64", [True, False])
def test_of_a_small_model_only_two_gradients_and_the_optimizers_state_are_sent(float64):
    backend.float64 = float64
    sent, _ = cost_of_a_probe(wide(128).to(DEVICE))
    assert 5 <= sent < 5.2  # the weights, two moments, and the two data sets' gradients


def test_a_large_model_sends_no_more_and_takes_its_copy_a_gradient_and_its_sketches(monkeypatch):
    monkeypatch.setattr(backward, "_LEAST_ENTRIES_STREAMED", 128)
    monkeypatch.setattr(_devices, "_MOST_BYTES_PER_COPY", 2**16)
    with sketching(256):
        sent, peak = cost_of_a_probe(wide(128).to(DEVICE))
    assert 5 <= sent < 5.2
    assert peak < 2.8  # the sketches take 0.3, and the gradient of one layer 0.25


def test_sums_that_leave_no_room_for_a_batch_go_to_the_host():
    def loss_fn(model, batch):
        workspace = torch.zeros(100_000, device=model[0].weight.device)
        return samples.loss_fn(model, batch) + workspace[0]

    model, options = wide(16), {**data_sets(), "samples": 8, "batch_size": 2}
    on_device = moved(model)
    gc.collect()
    backend.capacity = backend.used + 400_000 + 4 * Layout(list(model.parameters())).bytes
    assert_alike(*(gradgap.measure(m, loss_fn, **options) for m in (on_device, model)))


def summed(gradients, device, **options):
    """The Gram matrices of six sums of two parameters, and of two totals of those."""
    stream = GradientStream(Layout(gradients[0]), [device], [0] * 6, seed=0, **options)
    gram = GramMatrix(stream, totals=[0, 0, None, 1, 1, 0], precise=True)
    for index, own in enumerate(gradients):
        gram.add(index, None, dict(enumerate(own)), 0.5)
    gram.finish()
    return gram.matrix, gram.of_totals()


@pytest.mark.parametrize("sketch", [None, 64])
@pytest.mark.parametrize("room", [0, 3_000, 7_000, 28_000, 32_000, 10**6])
def test_the_sums_are_the_same_however_little_room_the_device_has(room, sketch):
    backend.float64 = True
    gradients = [[torch.randn(20, 25), torch.randn(600)] for _ in range(6)]
    on_device = [[gradient.to(DEVICE) for gradient in own] for own in gradients]
    gc.collect()
    backend.capacity = backend.used + room
    with sketching(sketch):
        for found, expected in zip(summed(on_device, DEVICE), summed(gradients, HOST), strict=True):
            assert found == pytest.approx(expected, rel=1e-5, abs=1e-4)


def test_sums_can_be_kept_off_the_device(monkeypatch):
    monkeypatch.setattr(_devices, "_MOST_BYTES_PER_COPY", 0)
    gradients = [[torch.randn(600, device=DEVICE)] for _ in range(6)]
    backend.peak = before = backend.used
    summed(gradients, DEVICE, sums_on_host=True)
    assert backend.peak == before


def test_a_whole_gradient_takes_at_most_half_of_the_free_memory(monkeypatch):
    gradients = [[torch.randn(1000, device=DEVICE) for _ in range(8)] for _ in range(6)]
    for name, says in [("mem_get_info", (15_000, 0)), ("memory_reserved", 9_000)]:
        monkeypatch.setattr(backend, name, lambda _, says=says: says, raising=False)
    monkeypatch.setattr(backend, "memory_allocated", lambda _: 4_000, raising=False)
    monkeypatch.setattr(_devices, "_MOST_BYTES_PER_COPY", 0)
    backend.peak = before = backend.used
    with sketching(16):
        summed(gradients, DEVICE)
    assert 8_000 <= backend.peak - before < 10_000


@pytest.mark.parametrize("scale", [1.0, 1e-30, 1e25])
@pytest.mark.parametrize(
    ("float64", "precise", "tolerance"),
    [(True, False, 1e-13), (False, True, 1e-13), (False, False, 1e-5)],
)
def test_inner_products_on_the_device_equal_the_plain_ones(scale, float64, precise, tolerance):
    backend.float64 = float64
    table = torch.randn(3, 20_003) * scale
    found = tables.gram(table.to(DEVICE).split([2, 17_001, 3_000], dim=1), precise=precise)
    expected = table.double() @ table.double().T
    assert (found - expected).abs().max() < tolerance * expected.max()


def test_bundled_copies_give_each_tensor_back_in_order(monkeypatch):
    monkeypatch.setattr(_devices, "_MOST_BYTES_PER_COPY", 100)
    tensors = [torch.randn(shape) for shape in [(2, 3), (), (0, 4), (30,), (3,)]]
    tensors += [torch.randn(2, 3).T, torch.eye(2).to_sparse(), torch.ones(2), torch.ones(2).half()]
    found = list(_devices.copy_to_host(t if t.is_sparse else t.to(DEVICE) for t in tensors))
    assert snapshot(nn.Identity(), None, found) == snapshot(nn.Identity(), None, tensors)
    assert backend.copies == 5
