"""Models that are not the same from one probe to the next."""

import copy

import pytest
import torch
from torch import nn
from torch.ao.quantization import FakeQuantize, MovingAveragePerChannelMinMaxObserver

import gradgap

import samples
from oracles import assert_true, assert_untouched_and_true, seed_all, snapshot, true_numbers
from zoo import ZOO


def descend(model, optimizer, batch):
    optimizer.zero_grad()
    samples.loss_fn(model, batch).backward()
    optimizer.step()


def test_unfreezing_and_freezing_in_mid_run():
    def train(watch):
        model, data = ZOO["frozen layers"].build()
        optimizer = torch.optim.AdamW(model[2:].parameters(), lr=0.01)
        look = watch(model, samples.loss_fn, data, optimizer=optimizer)
        for step in range(4):
            if step == 1:
                model[0].requires_grad_(True).train()
                look()  # trainable, and not yet the optimizer's
                optimizer.add_param_group({"params": model[0].parameters(), "lr": 0.001})
                look()
            if step == 3:
                model[4].requires_grad_(False)
                look()  # frozen, with its last gradient still in place
            descend(model, optimizer, data["train"])
            look()
        return snapshot(model, optimizer)

    assert_untouched_and_true(train)


def test_a_layer_added_in_mid_run():
    def train(watch):
        model, data = samples.network(), samples.data_sets()
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        look = watch(model, samples.loss_fn, data, optimizer=optimizer)
        for _ in range(2):
            model.insert(0, nn.Linear(6, 6, dtype=torch.float64))
            optimizer.add_param_group({"params": model[0].parameters()})
            descend(model, optimizer, data["train"])
            look()
        return snapshot(model, optimizer)

    assert_untouched_and_true(train)


@pytest.mark.parametrize("lazy", ["weights", "buffers"])
def test_lazy_modules_are_measured_once_training_has_made_them(lazy):
    def run(watch):
        seed_all()
        first = nn.LazyLinear(8) if lazy == "weights" else nn.Linear(6, 8)
        norm = nn.LazyBatchNorm1d(affine=lazy == "weights")
        model = nn.Sequential(first, norm, nn.Dropout(), nn.Linear(8, 3)).double()
        data, optimizer = samples.data_sets(), torch.optim.Adam(model.parameters())
        if watch:
            options = {"samples": "all", "every": 1, "mode": "eval", "optimizer": optimizer}
            with pytest.warns(gradgap.GradgapWarning, match="lazy parameters"):
                monitor = gradgap.Monitor(model, samples.loss_fn, **data, **options)
            assert "lazy" in monitor.run.probes[0].failure
            assert norm.has_uninitialized_params()
        for _ in range(2):
            descend(model, optimizer, data["train"])
            if watch:
                assert_true(monitor.step(), true_numbers(model, samples.loss_fn, data))
        return snapshot(model, optimizer)

    assert run(True) == run(False)


def test_a_table_that_grows_with_the_batch_keeps_the_size_that_training_gave_it():
    """Like the cache of a rotary embedding, which starts as None."""

    class Growing(nn.Linear):
        def __init__(self):
            super().__init__(6, 3, dtype=torch.float64)
            self.register_buffer("table", None)

        def forward(self, x):
            if self.table is None or len(self.table) < len(x):
                self.table = torch.ones(len(x), 1, dtype=x.dtype)
            return super().forward(x) * self.table[: len(x)]

    def train(watch):
        model, data = Growing(), samples.data_sets()
        look = watch(model, samples.loss_fn, data)
        states = [snapshot(model)]
        samples.loss_fn(model, [column[:2] for column in data["train"]]).backward()
        look()
        return *states, snapshot(model)

    assert_untouched_and_true(train)


def test_spectral_norm_by_a_hook_which_sets_the_weight_anew_at_each_call():
    def train(watch):
        model, data = samples.network(), samples.data_sets()
        nn.utils.spectral_norm(model[0])
        twin, optimizer = copy.deepcopy(model), torch.optim.Adam(model.parameters(), lr=0.01)

        def truth():  # a module that holds a tensor with a graph cannot be copied
            twin.load_state_dict(model.state_dict())
            return true_numbers(twin, samples.loss_fn, data)

        look = watch(model, samples.loss_fn, data, truth=truth)
        for _ in range(2):
            descend(model, optimizer, data["train"])
            look()
        return snapshot(model, optimizer, model[0].weight)

    assert_untouched_and_true(train)


@pytest.mark.parametrize("mode", ["eval", "train"])
def test_quantization_aware_training(mode):
    """An observer per channel also resizes its buffers, when it first sees a batch."""

    def run(watch):
        seed_all()
        model, data = ZOO["a loss per example"].build(torch.float32)
        model.insert(1, FakeQuantize())
        model.insert(3, FakeQuantize(MovingAveragePerChannelMinMaxObserver, 0, 255, ch_axis=1))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        options = {**data, "samples": "all", "every": 1, "mode": mode}
        monitor = gradgap.Monitor(model, samples.loss_fn, **options) if watch else None
        for _ in range(2):
            descend(model, optimizer, data["train"])
            assert not watch or monitor.step().failure is None
        # While observers move the scales, the data has no one gradient.
        model.apply(torch.ao.quantization.disable_observer)
        if watch:
            # The rounding is in float32, which the oracle's float64 copy would not take.
            def in_float32(model, batch):
                x = model[1].float()(model[0](batch[0]).float())
                x = model[3].float()(model[2](x))
                return samples.loss_fn(model[4], (x.double(), batch[1]))

            result = gradgap.measure(model, samples.loss_fn, **data, mode=mode)
            assert_true(result, true_numbers(model, in_float32, data), 1e-4)
        return snapshot(model, optimizer)

    assert run(True) == run(False)
