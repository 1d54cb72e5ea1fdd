"""Training with and without check_structure ends bit for bit the same."""

import pytest
import torch
import torch.distributed as dist
from torch import nn

import gradgap

import samples
from oracles import seed_all, snapshot
from zoo import ZOO


def attributes(model):
    return [(list(vars(m)), dict(m._forward_pre_hooks)) for m in model.modules()]


@pytest.mark.parametrize("name", ZOO)
def test_a_check_between_forward_and_backward_changes_nothing(name):
    def trained(watch):
        seed_all()
        model, data = ZOO[name].build(torch.float32)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
        for step in range(3):
            loss = ZOO[name].mean_loss(model, data["train"])
            if watch and step == 1:  # with the last step's gradient still there
                found = gradgap.check_structure(model, ZOO[name].loss_fn, **data, samples=12)
                assert found.modules[""].ratio > 0
            loss.backward()
            optimizer.step()
        return snapshot(model, optimizer, data, attributes(model))

    assert trained(watch=True) == trained(watch=False)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_nothing_is_left_behind_after_an_error(error):
    model, data = ZOO["batch norm and dropout"].build()
    before = snapshot(model, None, attributes(model))

    def failing(model, batch):
        samples.loss_fn(model, batch).backward()
        torch.rand(1)
        if len(batch[0]) == 61:
            raise error

    with pytest.raises(gradgap.GradgapError if error is ValueError else error):
        gradgap.check_structure(model, failing, **data)
    assert snapshot(model, None, attributes(model)) == before
    assert not torch._C._len_torch_function_stack()


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_it_may_be_called_without_gradients(context):
    model, data = samples.network(), samples.data_sets()
    with context():
        found = gradgap.check_structure(model, samples.loss_fn, **data)
    assert found == gradgap.check_structure(model, samples.loss_fn, **data)


def test_a_compiled_model_has_its_plain_names_and_is_not_compiled_again():
    graphs = []

    def counting(graph, _inputs):
        graphs.append(graph)
        return graph

    model, data = samples.network(), samples.data_sets()
    compiled = torch.compile(model, backend=counting)
    compiled(data["train"][0])
    found = gradgap.check_structure(compiled, samples.loss_fn, **data)
    compiled(data["train"][0])
    assert len(graphs) == 1
    assert found == gradgap.check_structure(model, samples.loss_fn, **data)
    torch.compiler.reset()


@pytest.fixture
def _one_rank():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.usefixtures("_one_rank")
def test_the_module_inside_ddp_is_checked_and_a_sharded_one_is_refused():
    from torch.distributed.fsdp import fully_shard

    model, data = samples.network(), samples.data_sets()
    plain = gradgap.check_structure(model, samples.loss_fn, **data)
    wrapped = nn.parallel.DistributedDataParallel(model)
    assert gradgap.check_structure(wrapped, samples.loss_fn, **data) == plain
    sharded = fully_shard(samples.network(), mesh=dist.init_device_mesh("cpu", (1,)))
    with pytest.raises(gradgap.GradgapError, match="sharded by FSDP2"):
        gradgap.check_structure(sharded, samples.loss_fn, **data)
