"""However torch.compile is applied, training is the same and nothing is compiled again."""

import pytest
import torch
from torch import nn

import samples
from oracles import assert_untouched_and_true, snapshot, true_numbers
from zoo import ZOO

pytestmark = [
    pytest.mark.filterwarnings("ignore:`torch.jit.script_method` is deprecated"),
]


@pytest.fixture(autouse=True)
def _nothing_compiled_yet():
    torch.compiler.reset()
    yield
    torch.compiler.reset()


class Own(nn.Sequential):
    """``compile()`` skips a module whose forward is PyTorch's own."""

    def forward(self, x):
        return self[0](x)


def compiled_training(name, what):
    def train(watch):
        torch.compiler.reset()
        plain, data = ZOO[name].build()
        model = plain = Own(plain)
        loss_fn, graphs = samples.loss_fn, []
        optimizer = torch.optim.SGD(plain.parameters(), lr=0.1)

        def counting(graph, inputs):
            graphs.append(graph)
            return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

        def step(between):
            loss = loss_fn(model, data["train"])
            between()
            loss.backward()
            optimizer.step()

        if what == "wrapper":
            model = torch.compile(plain, backend=counting, fullgraph=True)
        elif what == "in place":
            plain.compile(backend=counting, fullgraph=True)
        elif what == "loss_fn":
            loss_fn = torch.compile(loss_fn, backend=counting, fullgraph=True)
        else:
            step = torch.compile(step, backend=counting)

        look = watch(model, loss_fn, data, truth=lambda: true_numbers(plain, samples.loss_fn, data))
        counts = [len(graphs)]
        for _ in range(2):
            optimizer.zero_grad()
            step((lambda: None) if what == "step" else look)
            look()
            counts.append(len(graphs))
        assert 0 == counts[0] < counts[1] == counts[-1]
        return snapshot(plain, optimizer, counts)

    return train


@pytest.mark.parametrize("what", ["wrapper", "in place", "loss_fn", "step"])
def test_each_way_to_compile(what):
    assert_untouched_and_true(compiled_training("batch norm and dropout", what))


def test_a_compiled_checkpoint():
    """A probe changes how reentrant checkpoints run, which a compiled graph's guards might see."""
    assert_untouched_and_true(compiled_training("nested reentrant checkpoints", "wrapper"))
