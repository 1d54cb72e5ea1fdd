"""A Monitor keeps a small record of each probe, and no tensor."""

import gc
import tracemalloc

import numpy as np
import pytest
import torch
from memory import live_tensors

import gradgap

import samples


@pytest.mark.filterwarnings("ignore:gradgap's probe at step")
@pytest.mark.parametrize("ending", ["well", "in a NaN", "in an exception"])
def test_the_count_of_live_tensors_is_flat(ending, tmp_path):
    """A kept exception would hold its frames, and they the batch, its graph and the gradients."""
    model, data, started = samples.network(), samples.data_sets(), False

    def loss_fn(model, batch):
        loss = samples.loss_fn(model, batch)
        if started and ending == "in an exception":
            raise ZeroDivisionError
        return loss * torch.nan if started and ending == "in a NaN" else loss

    optimizer = torch.optim.Adam(model.parameters())
    options = {**data, "every": 1, "optimizer": optimizer, "out": tmp_path}
    with gradgap.Monitor(model, loss_fn, **options) as monitor:
        started, counts = True, []
        for _ in range(2):
            probes = samples.train(model, monitor, data["train"], steps=10)
            assert {probe.failure is None for probe in probes} == {ending == "well"}
            while gc.collect():  # what earlier tests left can take several rounds
                pass
            counts.append(len(live_tensors()))
    assert counts[0] == counts[1] > 0


def test_a_probes_record_is_small_and_does_not_grow_with_the_model():
    """NumPy reports its arrays to tracemalloc. One gradient of this model takes 320 kB."""
    model = torch.nn.Sequential(torch.nn.Linear(6, 4000), torch.nn.Linear(4000, 3)).double()
    monitor = gradgap.Monitor(model, samples.loss_fn, **samples.data_sets(), every=1)
    monitor.step()
    tracemalloc.start()
    try:
        assert all(monitor.step().failure is None for _ in range(5))
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 5 * 48_000


def test_a_monitor_keeps_no_array():
    """Tiny long-lived allocations keep the allocator from reusing the large ones around them."""
    monitor = gradgap.Monitor(samples.network(), samples.loss_fn, **samples.data_sets(), every=1)
    monitor.step()
    assert monitor.run.cosine.resolved
    found, queue = {}, [monitor.run]
    while queue:
        value = queue.pop()
        if id(value) not in found and not isinstance(value, type):
            found[id(value)] = value
            queue += gc.get_referents(value)
    assert any(isinstance(value, gradgap.Estimate) for value in found.values())
    assert not any(isinstance(value, np.ndarray) for value in found.values())
