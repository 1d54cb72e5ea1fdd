"""Sparse gradients, with the optimizers that are made for them."""

import pytest
import torch

import gradgap

from oracles import assert_untouched_and_true, snapshot
from zoo import ZOO


@pytest.mark.parametrize("name", ["sparse gradients", "sparse embedding bag"])
def test_sparse_adam_beside_adam(name):
    def train(watch):
        animal = ZOO[name]
        model, data = animal.build()
        table, *others = model.parameters()
        sparse, dense = torch.optim.SparseAdam([table], lr=0.1), torch.optim.Adam(others, lr=0.01)
        look, layouts = watch(model, animal.loss_fn, data, optimizer=sparse), []
        for _ in range(2):
            model.zero_grad()
            for half in (slice(0, 45), slice(45, 90)):
                animal.mean_loss(model, [column[half] for column in data["train"]]).backward()
                look()
                # Coalescing keeps the values, and changes the order in which they are added.
                layouts.append((table.grad.is_coalesced(), table.grad._values().clone()))
            sparse.step()
            dense.step()
        look()
        return snapshot(model, sparse, dense.state_dict(), layouts)

    with pytest.warns(gradgap.GradgapWarning, match="SparseAdam.*Only the gradients") as warned:
        assert_untouched_and_true(train)
    assert len(warned) == 1
