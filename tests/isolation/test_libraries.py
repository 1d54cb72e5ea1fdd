"""Libraries that keep state in unusual places, held to both oracles."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import gradgap

import samples
from oracles import assert_true, assert_untouched_and_true, seed_all, snapshot, true_numbers

# The libraries' own warnings are not ours to heed.
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("hooks", "eval"), ("hooks", "train"), ("functorch", "train"), ("ew", "eval")],
)
def test_opacus_trains_the_same_and_spends_no_privacy(kind, mode):
    from opacus import PrivacyEngine

    def train(watch):
        plain, data, engine = samples.network(), samples.data_sets(), PrivacyEngine()
        inner = copy.deepcopy(plain)
        model, optimizer, loader = engine.make_private(
            module=inner,
            optimizer=torch.optim.SGD(inner.parameters(), 0.1),
            data_loader=DataLoader(TensorDataset(*data["train"]), len(data["train"][0]) // 2),
            noise_multiplier=1.0,
            max_grad_norm=1.0,
            grad_sample_mode=kind,
        )

        def truth():
            plain.load_state_dict(inner.state_dict())
            return true_numbers(plain, samples.loss_fn, data)

        look = watch(model, samples.loss_fn, data | {"train": loader}, truth=truth, mode=mode)
        for batch in loader:
            optimizer.zero_grad()
            loss = samples.loss_fn(model, batch)
            look()  # while the hooks hold activations
            loss.backward()
            look()  # while the parameters hold a gradient per row
            optimizer.step()
        per_row = [parameter.grad_sample for parameter in model.parameters()]
        return snapshot(model, None, per_row, engine.accountant.history)

    assert_untouched_and_true(train)


@pytest.mark.parametrize("bits", [8, 4])
def test_a_bitsandbytes_layer_is_as_it_was(bits):
    import bitsandbytes as bnb

    def run(watch):
        seed_all()
        if bits == 8:
            frozen = bnb.nn.Linear8bitLt(64, 64, has_fp16_weights=False)
        else:
            frozen = bnb.nn.Linear4bit(64, 64, quant_type="nf4", compute_dtype=torch.float32)
        model = nn.Sequential(frozen.to("cpu").requires_grad_(False), nn.Linear(64, 3))
        batch = torch.randn(32, 64), torch.randint(3, (32,))
        for _ in range(2):
            if watch:
                result = gradgap.measure(model, samples.loss_fn, train=batch, held_out=batch)
            loss = samples.loss_fn(model, batch)
            assert not watch or result.losses["train"] == pytest.approx(loss.item(), rel=0.02)
            loss.backward()
        return snapshot(model, None, loss)

    assert run(True) == run(False)


@pytest.mark.parametrize("batched", [True, False], ids=["Batch", "list"])
def test_graphs_of_torch_geometric_may_be_changed_by_the_loss(batched):
    from torch_geometric.data import Batch, Data, HeteroData
    from torch_geometric.loader import DataListLoader
    from torch_geometric.loader import DataLoader as GraphLoader

    def graph(x, y):
        if batched:
            return Data(x=x[None], y=y[None])
        return HeteroData({"atom": {"x": x[None], "y": y[None]}})

    def loss_fn(model, batch):
        for part in [batch] if batched else [graph["atom"] for graph in batch]:
            part.x *= 2
            part.x = part.x / 2
            part.seen = torch.ones(len(part.y))
        nodes = batch if batched else Batch.from_data_list(batch)["atom"]
        return F.cross_entropy(model(nodes.x), nodes.y)

    model, data = samples.network(), samples.data_sets()
    truth, before = true_numbers(model, samples.loss_fn, data), snapshot(model, None, data)
    graphs = {name: [graph(*row) for row in TensorDataset(*data[name])] for name in data}
    loader = GraphLoader if batched else DataListLoader
    loaders = {name: loader(rows, 16) for name, rows in graphs.items()}
    assert_true(gradgap.measure(model, loss_fn, **loaders, samples="all"), truth)
    assert snapshot(model, None, data) == before
    assert {key for graph in graphs["train"] for key in graph.keys()} == {"x", "y"}  # noqa: SIM118
