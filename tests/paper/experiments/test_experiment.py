"""One job, held to a training loop and to gradients that are written out in plain torch."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from gradgap._paper.experiments import experiment, models, recipes
from gradgap._paper.experiments.data_sets import load
from gradgap._paper.experiments.job import Job

RECIPE = recipes.BY_NAME["onehot-fc"]


@pytest.fixture(scope="module")
def corpus():
    whole = load("onehot", None)
    return replace(whole, **{n: getattr(whole, n)[:400] for n in ("inputs", "targets", "held_out")})


def summary_of(corpus, seed=3, split="paper", on_progress=lambda _: None, **changes):
    job = Job(RECIPE, RECIPE.setting("paper", {"layers": 1} | changes), split, seed)
    return experiment.run(job, corpus, on_progress).summary


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("adam", lambda weights: torch.optim.Adam(weights, lr=0.01)),
        ("adamw", lambda weights: torch.optim.AdamW(weights, lr=0.01)),
        ("sgd", lambda weights: torch.optim.SGD(weights, lr=0.01)),
        ("momentum", lambda weights: torch.optim.SGD(weights, lr=0.01, momentum=0.9)),
    ],
)
def test_the_summary_holds_what_a_plain_loop_finds(corpus, name, make):
    rows = corpus.split_rows("paper", np.random.default_rng([3, 0]))
    n, m = len(rows["train"]), len(rows["held_out"])
    found = summary_of(corpus, steps=4, batch_size=n, optimizer=name, learning_rate=0.01)

    def loss(model, rows):
        inputs, first, second = corpus.batch(rows)
        return sum(map(cross_entropy, model(inputs), (first, second)))

    def trained(rows):
        torch.manual_seed(3)
        model = models.build(recipes.FC, corpus, 1)
        optimizer = make(model.parameters())
        for _ in range(4):
            optimizer.zero_grad()
            loss(model, rows).backward()
            optimizer.step()
        return model

    def gradient(rows):
        parts = torch.autograd.grad(loss(model, rows), list(model.parameters()))
        return torch.cat([part.flatten() for part in parts]).double()

    model = trained(rows["train"])
    g, h = gradient(rows["train"]), gradient(rows["held_out"])
    everything = gradient(np.concatenate([rows["train"], rows["held_out"]]))
    last = {key: values[-1] for key, values in found["curves"].items()}
    assert found["curves"]["step"] == [0, 1, 2, 3, 4]
    assert found["rows"] == {"train": n, "held_out": m, "control": len(rows["control"])}
    assert last["uddr_train"] == pytest.approx(float(h @ g / (g @ g)), rel=1e-3)
    assert last["uddr_all"] == pytest.approx(float(h @ everything / abs(g @ everything)), rel=1e-3)
    # Plain SGD's update is the gradient; the other optimizers' state turns it.
    assert (last["optimizer_gap"] == pytest.approx(last["gap"], rel=1e-4)) == (name == "sgd")
    for data in ("train", "held_out"):
        expected = pytest.approx(loss(model, rows[data]).item(), rel=1e-4)
        assert last[f"loss_{data}"] == found["paths"]["model"][data][-1] == expected
    for data in ("held_out", "control"):
        inputs, *labels = corpus.batch(rows[data])
        first, second = (x.argmax(1) == y for x, y in zip(model(inputs), labels, strict=True))
        assert found["accuracy"][data]["whole"] == pytest.approx((first & second).double().mean())


def test_the_twin_starts_from_the_same_weights_and_learns_the_held_out_pairs(corpus):
    paths = summary_of(corpus, steps=70, every=70, batch_size=64, learning_rate=0.01)["paths"]
    model, twin = paths["model"], paths["twin"]
    assert model["step"] == twin["step"]
    assert (model["step"][:3], model["step"][-1]) == ([0, 1, 2], 70)
    assert (model["train"][0], model["held_out"][0]) == (twin["train"][0], twin["held_out"][0])
    assert max(twin["train"][-1], twin["held_out"][-1]) < 0.1 * model["held_out"][-1]


def test_the_numbers_depend_on_the_seed_and_on_nothing_before_or_beside_the_run(corpus):
    def numbers(**changes):
        found = summary_of(corpus, **{"steps": 2, "every": 2, "samples": 16} | changes)
        return found["curves"]["gap"][-1], found["accuracy"]

    threads, first = torch.get_num_threads(), numbers()
    assert torch.get_num_threads() == threads
    torch.rand(5)
    assert numbers() == numbers(every=1) == numbers(twin=False) == first
    assert numbers(seed=4) != first != numbers(split="random")


def test_a_time_limit_ends_training_and_the_summary_says_where(corpus, monkeypatch):
    monkeypatch.setattr(experiment, "perf_counter", count(step=10).__next__)
    shares = []
    found = summary_of(corpus, minutes=0.5, every=2, samples=16, on_progress=shares.append)
    assert (found["steps"], found["setting"]["steps"]) == (3, 2000)
    assert found["curves"]["step"] == [0, 2, 3]
    assert found["paths"]["twin"]["step"][-1] == 3
    assert shares == sorted(shares)
    assert 0 < shares[0] < shares[-1] == 1


def test_a_run_that_diverges_says_so_in_strict_json(corpus):
    found = summary_of(corpus, steps=3, optimizer="sgd", learning_rate=1e30)
    assert found["failed_probes"] > 0
    assert "not finite" in " ".join(found["notes"])
    assert found["paths"]["model"]["train"][-1] == "nan"
