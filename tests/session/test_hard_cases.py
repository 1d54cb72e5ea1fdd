"""Models and loops that lean on PyTorch's global switches, caches and shared memory."""

import threading
from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

import gradgap

import samples
from oracles import assert_true, assert_untouched_and_true, seed_all, snapshot, true_numbers
from zoo import ZOO, Animal, Encoder, sentences, token_loss


@pytest.mark.parametrize("frozen_layers", [1, 2])
def test_an_encoder_whose_lower_layers_are_frozen(frozen_layers):
    """In eval mode it would hand nested tensors to all layers, if the first needs no gradient."""

    def train(watch):
        animal = Animal(lambda: Encoder(frozen_layers), token_loss, sentences)
        model, data = animal.build()
        twin = Encoder(frozen_layers, enable_nested_tensor=False).double()
        twin.load_state_dict(model.state_dict())
        watch(model, token_loss, data, truth=lambda: true_numbers(twin, token_loss, data))
        animal.mean_loss(model, data["train"]).backward()
        return snapshot(model, None, torch.backends.mha.get_fastpath_enabled())

    assert_untouched_and_true(train)


@pytest.mark.filterwarnings("ignore:.*lazy parameters")
def test_a_lazy_module_that_is_never_called():
    def run(watch):
        seed_all()
        model = nn.ModuleDict({"used": samples.network(), "spare": nn.LazyLinear(3)})
        data = samples.data_sets()

        def loss_fn(model, batch):
            return samples.loss_fn(model.used, batch)

        monitor = gradgap.Monitor(model, loss_fn, **data, samples="all", every=1) if watch else None
        loss_fn(model, data["train"]).backward()
        if watch:
            assert_true(monitor.step(), true_numbers(model.used, samples.loss_fn, data))
        assert model.spare.has_uninitialized_params()
        return snapshot(model.used)

    assert run(True) == run(False)


@pytest.mark.filterwarnings("ignore:`torch.jit.script_method` is deprecated")
def test_a_monitor_may_be_stepped_inside_a_compiled_step():
    def run(watch):
        seed_all()
        torch.compiler.reset()
        model, data = samples.network(), samples.data_sets()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        options = {**data, "samples": "all", "every": 1}
        monitor = gradgap.Monitor(model, samples.loss_fn, **options) if watch else None

        @torch.compile(backend="aot_eager")
        def step():
            optimizer.zero_grad()
            samples.loss_fn(model, data["train"]).backward()
            optimizer.step()
            return monitor.step() if watch else None

        probes = [step()]
        with torch.compiler.set_stance("fail_on_recompile"):
            probes += [step(), step()]
        if watch:
            assert_true(probes[-1], true_numbers(model, samples.loss_fn, data))
        return snapshot(model, optimizer)

    assert run(True) == run(False)


# The first comes from inside torch.cond, which hides it unless warnings are errors.
@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")
@pytest.mark.filterwarnings("ignore:`torch.jit.script_method` is deprecated")
def test_a_branch_taken_with_torch_cond():
    def loss_fn(model, batch):
        hidden = model[:2](batch[0])
        branches = (lambda x: model[2](x)), (lambda x: -model[2](x))
        logits = torch.cond(hidden.isfinite().all(), *branches, (hidden,))
        return torch.nn.functional.cross_entropy(logits, batch[1])

    def train(watch):
        model, data = samples.network(), samples.data_sets()
        watch(model, loss_fn, data, truth=lambda: true_numbers(model, samples.loss_fn, data))
        loss_fn(model, data["train"]).backward()
        return snapshot(model)

    assert_untouched_and_true(train)


@pytest.mark.parametrize("cached", ["by the user", "by the probe"])
def test_autocast_as_a_decorator_shares_no_weight_casts(cached):
    """A decorator switches the cache on if it was on when the decorator was made."""
    loss_fn = torch.autocast("cpu", torch.bfloat16)(samples.loss_fn)

    def train(watch):
        model, data = ZOO["a loss per example"].build(torch.float32)
        look = watch(model, loss_fn, data)
        with torch.autocast("cpu", torch.bfloat16):
            if cached == "by the user":
                model(data["train"][0])
            else:
                look()
            with torch.no_grad():
                model[2].weight.mul_(3)
            if cached == "by the user":
                look()
            loss = loss_fn(model, data["train"])
        loss.backward()
        return snapshot(model)

    assert_untouched_and_true(train, 1e-2)


def test_a_hook_that_the_first_forward_pass_registers_is_registered_once():
    class Halving(nn.Linear):
        hooked = False

        def forward(self, x):
            if not self.hooked:
                self.weight.register_hook(lambda gradient: gradient / 2)
                self.bias.register_post_accumulate_grad_hook(halve_grad)
                self.hooked = True
            return super().forward(x)

    def halve_grad(parameter):
        parameter.grad /= 2

    def run(watch):
        seed_all()
        model, data = Halving(6, 3).double(), samples.data_sets()
        if watch:
            gradgap.measure(model, samples.loss_fn, **data)
        samples.loss_fn(model, data["train"]).backward()
        return snapshot(model)

    assert run(True) == run(False)


def test_a_probe_inside_a_cache_of_parametrizations():
    def train(watch):
        model, data = ZOO["weight norm"].build()
        truth = true_numbers(model, samples.loss_fn, data)
        look = watch(model, samples.loss_fn, data, truth=lambda: truth)
        with parametrize.cached():
            loss = samples.loss_fn(model, data["train"])
            look()
            loss.backward()
        return snapshot(model)

    assert_untouched_and_true(train)


def test_a_buffer_and_a_view_of_it_stay_one():
    class Workspace(nn.Linear):
        def __init__(self):
            super().__init__(6, 3, dtype=torch.float64)
            self.register_buffer("table", torch.zeros(2, 6, dtype=torch.float64))
            self.row = self.table[1]

        def forward(self, x):
            self.row.fill_(1)
            return super().forward(x + self.table[1])

    def train(watch):
        model, data = Workspace(), samples.data_sets()
        watch(model, samples.loss_fn, data)
        return snapshot(model, None, model.row.data_ptr() - model.table.data_ptr())

    assert_untouched_and_true(train)


def overflowing_loss(model, batch):
    """Its gradient fits in float16 as it is, but not under a large loss scale."""
    with torch.autocast("cpu", torch.float16):
        return 100 * samples.loss_fn(model, batch)


def test_an_overflow_in_float16_does_not_run_a_custom_backward_twice():
    model, data = ZOO["custom autograd function"].build(torch.float32)
    truth = true_numbers(model, overflowing_loss, data)
    assert_true(gradgap.measure(model, overflowing_loss, **data, samples="all"), truth, 1e-2)


def test_an_overflow_in_float16_that_our_scale_causes_is_no_anomaly():
    model, data = ZOO["a loss per example"].build(torch.float32)
    with torch.autograd.set_detect_anomaly(True):
        overflowing_loss(model, data["train"]).backward()
        result = gradgap.measure(model, overflowing_loss, **data, samples="all")
        assert torch.is_anomaly_enabled()
    assert_true(result, true_numbers(model, overflowing_loss, data), 1e-2)


def test_a_batch_encoding_of_columns_keeps_its_type():
    from transformers import BatchEncoding

    def loss_fn(model, batch):
        return samples.loss_fn(model, (batch.x, batch.y))

    model, data = samples.network(), samples.data_sets()
    encoded = {name: BatchEncoding({"x": x, "y": y}) for name, (x, y) in data.items()}
    result = gradgap.measure(model, loss_fn, **encoded, samples="all")
    assert_true(result, true_numbers(model, samples.loss_fn, data))


def test_the_search_for_generators_runs_none_of_the_users_code():
    class Registry(dict):
        """Like the tables of transformers, which import each model that is read from them."""

        def values(self):
            raise AssertionError("this would load every entry")

    model = samples.network()
    model.registry = Registry(unloaded=None)
    assert gradgap.measure(model, samples.loss_fn, **samples.data_sets()).failure is None


def test_a_cache_that_eval_mode_fills_with_a_graph():
    """Like the attention biases of LeViT."""

    class Caching(nn.Linear):
        cached = None

        def forward(self, x):
            if self.training:
                return x @ self.weight.tanh().T + self.bias
            if self.cached is None:
                self.cached = self.weight.tanh()
            return x @ self.cached.T + self.bias

    def train(watch):
        model = Caching(6, 3).double()
        watch(model, samples.loss_fn, samples.data_sets())
        return snapshot(model, None, model.cached)

    assert_untouched_and_true(train)


def test_the_order_of_a_modules_dicts_is_put_back():
    class Reordering(nn.Linear):
        def forward(self, x):
            self.recent.move_to_end("first")
            self.weight = self._parameters.pop("weight")
            return super().forward(x)

    model = Reordering(6, 3).double()
    model.recent = OrderedDict(first=1, second=2)
    gradgap.measure(model, samples.loss_fn, **samples.data_sets())
    assert list(model.recent) == ["first", "second"]
    assert [name for name, _ in model.named_parameters()] == ["weight", "bias"]


def test_a_gradient_that_is_sparse_in_every_dimension():
    """PyTorch adds such a tensor to a view at the wrong place, which can be past its end."""

    def loss_fn(model, batch):
        return samples.loss_fn(lambda x: torch.sparse.mm(model[0], x.T).T, batch)

    model = nn.ParameterList([torch.randn(3, 6, dtype=torch.float64).relu().to_sparse()])
    data, dense = samples.data_sets(), nn.ParameterList([model[0].detach().to_dense()])
    before = snapshot(model)
    result = gradgap.measure(model, loss_fn, **data, samples="all")
    assert snapshot(model) == before

    def masked(model, batch):
        return samples.loss_fn(lambda x: x @ (model[0] * (model[0] != 0)).T, batch)

    assert_true(result, true_numbers(dense, masked, data))


def test_helper_objects_and_nested_containers_on_a_module_are_put_back():
    class Meter:
        def __init__(self):
            self.count, self.total, self.inner = 0, torch.zeros(()), SimpleNamespace(seen=[])

    class Background:
        def __init__(self):
            self.lock, self.done = threading.Lock(), 0

    def loss_fn(model, batch):
        loss = samples.loss_fn(model, batch)
        model.meter.count += 1
        model.meter.total += loss
        model.meter.inner.seen.append(1)
        model.history["loss"][0].append(loss.item())
        model.history["counts"] += 1
        model.writer.done += 1
        return loss

    model = samples.network()
    model.meter, model.writer = Meter(), Background()
    model.history = {"loss": ([],), "counts": np.zeros(1)}
    total = model.meter.total
    gradgap.measure(model, loss_fn, **samples.data_sets())
    assert (model.meter.count, model.meter.inner.seen, model.history["loss"]) == (0, [], ([],))
    assert model.meter.total is total
    assert (total.item(), total.grad_fn, model.history["counts"].item()) == (0, None, 0)
    assert model.writer.done > 0, "another thread's work must not be undone"


def test_a_count_that_does_not_add_up_gives_way_to_the_rows():
    def loss_fn(model, batch):
        return gradgap.Sum(samples.loss_fn(model, batch), 1)

    model, data = samples.network(), samples.data_sets()
    result = gradgap.measure(model, loss_fn, **data)
    assert_true(result, true_numbers(model, samples.loss_fn, data))
