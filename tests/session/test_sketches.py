"""Sketches: the map against its definition, its error, and what stays exact."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import gradgap
from gradgap import GradgapError
from gradgap._session import backward, memory
from gradgap._session.consumers import layout, tables
from gradgap._session.consumers.layout import Layout, ParameterGradient, as_matrices
from gradgap._session.consumers.sketches import Sketches, sketch_length
from gradgap._stats import pooling, products

import samples
from oracles import assert_true, assert_untouched_and_true, sketching, true_numbers
from ranks import assert_same
from zoo import ZOO

CPU = [torch.device("cpu")]


def sketched(vectors, length, seed):
    sketches = Sketches(Layout([vectors[0]]), len(vectors), length, CPU, seed)
    for index, vector in enumerate(vectors):
        sketches.add(index, ParameterGradient(0, vector), 1.0)
    return sketches.table()


def by_definition(sketches, gradients):
    """Entry by entry, into an accumulator of twice the length, whose halves are then added."""
    length, signs, draws = sketches._length, sketches._signs[CPU[0]], iter(sketches._segments)
    doubled = torch.zeros(2 * length, dtype=torch.float64)
    for gradient in gradients:
        for segment in gradient.flatten().split(length):
            rotation, window, sign = next(draws)
            for at, value in enumerate(segment):
                doubled[rotation + at] += sign * signs[window + at] * value
    return doubled[:length] + doubled[length:]


@settings(max_examples=30)
@given(
    shapes=st.lists(st.tuples(st.integers(1, 70), st.integers(1, 9)), min_size=1, max_size=3),
    form=st.sampled_from(["whole", "sparse", "very sparse"]),
    seed=st.integers(0, 99),
)
def test_the_map_is_the_same_however_a_gradient_comes(shapes, form, seed):
    torch.manual_seed(seed)
    gradients = [torch.randn(shape, dtype=torch.float64) for shape in shapes]
    sketches = Sketches(Layout(gradients), 2, 16, CPU, seed)
    for place, gradient in enumerate(gradients):
        if form == "whole":
            sketches.add(1, *as_matrices({place: gradient}), 3.0)
        else:
            rows = torch.randint(len(gradient), (2 if form == "very sparse" else 40,))
            sketches.add(1, ParameterGradient(place, gradient[rows], rows), 3.0)
            gradient *= torch.bincount(rows, minlength=len(gradient))[:, None]
    assert not sketches.table()[0].any()
    assert sketches.table()[1] == pytest.approx(3 * by_definition(sketches, gradients))


def _low_rank():
    return torch.randn(2, 128, 1).relu() * torch.randn(256).relu()


def _few_rows():
    return torch.randn(2, 128, 256) * (torch.arange(128) % 32 == 0)[:, None]


@pytest.mark.parametrize(
    "pair",
    [lambda: torch.randn(2, 128, 256), _low_rank, _few_rows, lambda: torch.ones(2, 128, 256)],
)
def test_inner_products_are_unbiased_and_err_no_more_than_the_intervals_assume(pair):
    vectors, length = pair().double(), 256  # a row is a segment: the worst case for a periodic hash
    a, b = vectors.flatten(1)
    errors = np.array([torch.dot(*sketched(vectors, length, s)) - a @ b for s in range(200)])
    assumed = np.sqrt(2 * float((a @ a) * (b @ b) + (a @ b) ** 2) / length)
    assert abs(errors.mean()) < 3 * assumed / np.sqrt(len(errors))
    assert 0.5 * assumed < errors.std() < 1.15 * assumed


@pytest.mark.parametrize(
    ("parameters", "count", "length"),
    [(1_500_000, 24, 2**15), (5_000_000, 24, 2**16), (10**9, 24, 2**17), (2**24, 256, 2**15)],
)
def test_a_sketch_grows_with_the_model_and_shrinks_with_the_chunks(parameters, count, length):
    model = Layout([torch.empty(parameters, device="meta")])
    assert sketch_length(model, count, CPU) == length


@pytest.mark.parametrize("scale", [1.0, 1e-30, 1e25])
@pytest.mark.parametrize(("precise", "tolerance"), [(True, 1e-13), (False, 1e-6)])
def test_the_gram_matrix_of_long_rows_equals_the_plain_product(scale, precise, tolerance):
    table = torch.randn(3, 100_003) * scale
    with torch.autocast("cpu", torch.bfloat16):  # the user's, which must not reach it
        found = tables.gram(table.split(70_001, dim=1), precise=precise)
    expected = table.double() @ table.double().T
    assert (found - expected).abs().max() < tolerance * expected.max()


@pytest.mark.parametrize("name", ZOO)
def test_with_sketches_training_is_untouched_and_all_samples_stay_exact(name, monkeypatch):
    monkeypatch.setattr(backward, "_LEAST_ENTRIES_STREAMED", 20)
    with sketching(16):
        assert_untouched_and_true(lambda watch: ZOO[name].train(watch, batch_size=7, steps=1), 1e-4)


def test_in_float16_an_overflow_leaves_nothing_in_the_sums(monkeypatch):
    monkeypatch.setattr(backward, "_LEAST_ENTRIES_STREAMED", 1)
    animal = ZOO["a loss per example"]
    with sketching(16):
        assert_untouched_and_true(lambda watch: animal.train(watch, autocast=torch.float16), 1e-2)


def test_a_run_of_exact_probes_pools_the_exact_gradients():
    """Only the probes' weights come from sketches."""
    runs = []
    for length in (None, 16):
        torch.manual_seed(0)
        with sketching(length):
            runs.append(samples.monitored(3, samples="all"))
    pooled = np.zeros(3)
    for whole, found in zip(*(run._evidence[1:] for run in runs), strict=True):
        a, b, _ = pooling.scales(found)
        pooled += np.multiply(products.plain(whole, "held_out"), [a * a, a * b, b * b])
    assert runs[1].cosine.value == pytest.approx(pooled[1] / np.sqrt(pooled[0] * pooled[2]))
    assert "for the test only" in runs[1].probes[0].details()


@pytest.mark.parametrize("length", [None, 16])
def test_a_hook_that_the_forward_pass_puts_on_a_weight_gets_its_gradient(length, monkeypatch):
    def loss_fn(model, batch):
        if not model[0].weight._backward_hooks:
            model[0].weight.register_hook(lambda gradient: gradient * 5)
        return samples.loss_fn(model, batch)

    monkeypatch.setattr(backward, "_LEAST_ENTRIES_STREAMED", 1)
    model, data = samples.network(), samples.data_sets()
    with sketching(length):
        result = gradgap.measure(model, loss_fn, **data, samples="all")
    assert_true(result, true_numbers(model, loss_fn, data))


def test_16_bit_gradients_are_converted_in_pieces_and_add_up_the_same(monkeypatch):
    monkeypatch.setattr(layout, "_MOST_ENTRIES_CONVERTED", 7)
    values, rows, sums = (
        torch.randn(7, 3).bfloat16(),
        torch.tensor([6, 0, 6, 2, 1, 1, 3]),
        torch.zeros(21),
    )
    layout.add_gradient(sums, ParameterGradient(0, values), 2.0)
    layout.add_gradient(sums, ParameterGradient(0, values, rows), 1.0)
    expected = torch.zeros(7, 3).index_add(0, rows, values.float())
    expected += 2 * values.float()
    assert sums.view(7, 3) == pytest.approx(expected)


def test_two_data_sets_that_are_drawn_in_full_are_exact_beside_one_that_is_not():
    model, data = samples.network(), samples.data_sets(train=50, held_out=500, control=43)
    with sketching(16):
        result = gradgap.measure(model, samples.loss_fn, **data, samples=64)
    truth = true_numbers(model, samples.loss_fn, data)["control_cosine"]
    assert result.control_cosine.value == pytest.approx(truth, rel=1e-12)
    assert result.cosine.low < result.cosine.high


@pytest.mark.parametrize("mode", ["eval", "train"])
def test_the_optimizers_numbers_do_not_come_from_sketches(mode):
    model, data = samples.network(), samples.data_sets()
    options = {"samples": 56, "mode": mode, "optimizer": torch.optim.Adam(model.parameters())}
    whole = gradgap.measure(model, samples.loss_fn, **data, **options)
    with sketching(16):
        found = gradgap.measure(model, samples.loss_fn, **data, **options)
        without = gradgap.measure(model, samples.loss_fn, **data, **options | {"optimizer": None})
    assert found.optimizer.gap == pytest.approx(whole.optimizer.gap, rel=1e-10)
    assert_same(replace(found, optimizer=None), without)


def test_intervals_cover_where_the_sketch_is_nearly_all_of_the_error():
    model = nn.Sequential(nn.Linear(6, 200), nn.Tanh(), nn.Linear(200, 3)).double()
    data = samples.data_sets(train=257, held_out=257, control=16)
    truth = true_numbers(model, samples.loss_fn, data)["cosine"]
    with sketching(256):
        monitor = gradgap.Monitor(model, samples.loss_fn, **data, every=1)
        cosines = [monitor.step().cosine for _ in range(40)]
    assert sum(found.resolved and found.low < truth < found.high for found in cosines) >= 37
    # Each probe has a map of its own, so the run's cosine is the better.
    run, width = monitor.run.cosine, np.median([found.high - found.low for found in cosines])
    assert run.low < truth < run.high
    assert run.high - run.low < width / 3


def large():
    return nn.Sequential(
        nn.Linear(6, 600), *(nn.Linear(600, 600) for _ in range(8)), nn.Linear(600, 3)
    )


def test_a_large_model_is_sketched_unasked_and_its_run_says_so(tmp_path):
    model, data = large(), {n: (x.float(), y) for n, (x, y) in samples.data_sets().items()}
    with gradgap.Monitor(model, samples.loss_fn, **data, samples=32, out=tmp_path) as monitor:
        (probe,) = monitor.run.probes
    assert probe.sketch == 2**15
    assert "32,768 numbers per chunk" in probe.details()
    assert gradgap.load(tmp_path).to_dict() == monitor.run.to_dict()
    assert gradgap.load(tmp_path).probes == monitor.run.probes
    exact = gradgap.measure(model, samples.loss_fn, **data, samples="all")
    assert_true(exact, true_numbers(model, samples.loss_fn, data), 1e-4)


def test_a_large_models_whole_gradient_is_never_held_at_once():
    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, _types, args=(), options=None):
            result = function(*args, **options or {})
            if function is torch.ops.aten.mm.default and result.shape == (600, 600):
                made.append(
                    torch.multiprocessing.reductions.StorageWeakRef(result.untyped_storage())
                )
                held.append(sum(not storage.expired() for storage in made))
            return result

    made, held, model = [], [], large().double()
    with Watching():
        gradgap.measure(model, samples.loss_fn, **samples.data_sets(), samples=8)
    assert len(made) > 8 * 24
    assert max(held) == 1


def test_whole_gradients_that_do_not_fit_are_refused_with_the_way_out(monkeypatch):
    model, data = samples.network(), samples.data_sets()
    monkeypatch.setattr(memory.os, "sysconf", lambda _: 40)  # room for one copy, and not for three
    with sketching(16):
        assert gradgap.measure(model, samples.loss_fn, **data, samples=32).failure is None
        with pytest.raises(GradgapError, match=r"3 whole gradients.*draw fewer samples"):
            gradgap.measure(model, samples.loss_fn, **data, samples="all")
