"""A TensorDataset is indexed once per batch, which must give what a DataLoader would."""

import numpy as np
import pytest
import torch
from torch.utils.data import Subset, TensorDataset, default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

from gradgap._datasets import Examples

ROWS = np.array([3, 0, 3, 7])


class Doubled(TensorDataset):
    def __getitem__(self, index):
        return tuple(2 * value for value in super().__getitem__(index))


def datasets():
    images, labels = torch.randn(20, 3, 4, 4), torch.arange(20)
    plain = TensorDataset(images, labels, labels > 5, images.bfloat16())
    return {
        "plain": plain,
        "list": Subset(plain, list(range(19, 0, -1))),
        "nested": Subset(Subset(plain, torch.arange(20).flip(0)), np.arange(2, 12)),
        "negative": Subset(plain, range(-10, 0)),
        "list of tensors": Subset(plain, list(labels)),
        "pairs": Subset(plain, labels.view(10, 2)),
        "subclass": Subset(Doubled(images), range(10)),
        "channels last": TensorDataset(images.to(memory_format=torch.channels_last)),
        "one channel": TensorDataset(images[:, :1].clone(memory_format=torch.channels_last)),
        "rare dtype": TensorDataset(labels.to(torch.uint16)),
        "requires grad": TensorDataset(images.clone().requires_grad_()),
    }


@pytest.mark.parametrize("name", datasets())
def test_a_batch_equals_the_default_collate(name):
    dataset = datasets()[name]
    batch = Examples(dataset, np.arange(1, 10)).batch(ROWS)
    expected = default_collate([dataset[1 + row] for row in ROWS.tolist()])
    assert type(batch) is type(expected)
    for found, wanted in zip(batch, expected, strict=True):
        torch.testing.assert_close(found, wanted, rtol=0, atol=0, check_stride=True)
        assert found.requires_grad == wanted.requires_grad


def test_a_tensor_dataset_is_not_read_row_by_row(monkeypatch):
    dataset = datasets()["nested"]
    monkeypatch.delattr(TensorDataset, "__getitem__")
    assert Examples(dataset, np.arange(10)).batch(ROWS)[1].tolist() == [14, 17, 14, 10]


@pytest.mark.parametrize("kind", [torch.Tensor, tuple])
def test_a_rule_that_the_user_has_added_to_the_default_collate_is_followed(kind, monkeypatch):
    monkeypatch.setitem(default_collate_fn_map, kind, lambda batch, **_: len(batch))
    batch = Examples(TensorDataset(torch.arange(10)), np.arange(10)).batch(ROWS)
    assert batch == (4 if kind is tuple else [4])
