"""The Mixer's studies: their rows are what they say, and so are their findings."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from gradgap._paper.experiments.figures import png
from gradgap._paper.studies import mixing
from gradgap._paper.studies.mixing import methods, tasks
from gradgap._paper.studies.mixing.summary import METHODS


@pytest.fixture(scope="module")
def numbered():
    """Like Fashion-MNIST, but an image is its row's number, from 1."""
    rows = torch.arange(70_000)
    return tasks.Labelled(rows[:, None] + 1.0, rows % 10)


def numbers(parts):
    return [int(n) - 1 for part in parts.values() for n in part.inputs.sum(dim=1)]


def sizes(parts):
    return [len(part.labels) for part in parts.values()]


@pytest.mark.parametrize("deal", [tasks.shirts, tasks.swapped])
def test_no_image_has_two_roles_and_test_rows_are_fixed(deal, numbered):
    task, other = (deal(numbered, np.random.default_rng(seed)) for seed in (0, 1))
    used = [*numbers(task.sources), *numbers(task.target), *set(numbers(task.validation))]
    assert len(set(used)) == len(used)
    assert max(used) < 60_000 <= min(numbers(task.test))
    assert numbers(task.test) == numbers(other.test)
    assert numbers(task.target) != numbers(other.target)
    assert set(sizes(task.target)) == {200 // len(task.target)}


def test_colour_agrees_with_the_label_in_98_percent_of_training_rows(numbered):
    sources = tasks.shirts(numbered, np.random.default_rng(0)).sources.values()
    inputs, labels = map(torch.cat, zip(*sources, strict=True))
    assert torch.equal((inputs.sum(dim=1) - 1) % 10, 6.0 * labels)
    assert ((inputs[:, 1] > 0) == labels).float().mean() == pytest.approx(0.98)


def test_four_sources_have_two_labels_swapped(numbered):
    wrong = [
        {
            (true, told)
            for true, told in zip(
                (x[:, 0].long() - 1).remainder(10).tolist(), y.tolist(), strict=True
            )
            if true != told
        }
        for x, y in tasks.swapped(numbered, np.random.default_rng(0)).sources.values()
    ]
    assert wrong == [set()] * 6 + [{(0, 6), (6, 0)}] * 4


def test_adults_rows_are_dealt_out_once_by_sex_and_income(shared_data):
    task = tasks.adult(mixing.ADULT.load(shared_data), np.random.default_rng(0))
    totals = np.sum([sizes(p) for p in (task.sources, task.target, task.validation, task.test)], 0)
    assert totals.tolist() == [9592, 1179, 15128, 6662]
    assert (sizes(task.target), sum(sizes(task.test))) == ([50] * 4, 10_000)
    assert [part.labels.unique().tolist() for part in task.test.values()] == [[0], [1], [0], [1]]


def test_test_rows_steer_nothing(shared_data):
    task = tasks.adult(mixing.ADULT.load(shared_data), np.random.default_rng(100))
    flipped = {name: tasks.Labelled(x, 1 - y) for name, (x, y) in task.test.items()}
    setting, found = replace(mixing.ADULT.settings["quick"], steps=30, target_steps=10), []
    for each in (task, replace(task, test=flipped)):
        torch.manual_seed(0)
        found.append(methods.compare(each, setting, 100, lambda _: None))
    for name in METHODS:
        both = np.add(found[0]["accuracies"][name], found[1]["accuracies"][name])
        assert both == pytest.approx([1] * 4, abs=2e-4)
    assert found[0]["weights"] == found[1]["weights"]
    assert len({weights[-1] for weights in found[0]["weights"].values()}) > 1
    assert png(mixing.ADULT.draw(json.loads(json.dumps(found, allow_nan=False))))


@pytest.mark.parametrize(
    ("mixer", "words"), [(0.6, "10.0 points below"), (0.9, "20.0 points above")]
)
def test_findings_say_which_way_it_fell(mixer, words):
    worst = dict(zip(METHODS, [0.2, 0.7, 0.5, 0.65, mixer, 0.95], strict=True))
    seed = {"scored": "test", "accuracies": {name: [1.0, low] for name, low in worst.items()}}
    found = mixing.SHIRTS.findings([seed | {"seconds": {"plain": 2.0, "mixer": 5.0}}])
    assert found.table[1] == ["plain training", "20.0%", "60.0%"]
    assert f"{words} the best method without a Mixer (target set alone)" in found.remarks[1]
    assert found.numbers["time_ratio"] == 2.5
