"""The Mixer's studies: how each task divides its rows, and what the findings say."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from gradgap._paper.studies import mixing
from gradgap._paper.studies.mixing import methods, tasks
from gradgap._paper.studies.mixing.summary import METHODS
from gradgap._paper.studies.training import Labelled


@pytest.fixture(scope="module")
def numbered():
    """Like Fashion-MNIST, but an image is its row's number, from 1."""
    rows = torch.arange(70_000)
    return Labelled(rows[:, None] + 1.0, rows % 10)


def row_numbers(parts):
    return [int(n) - 1 for part in parts.values() for n in part.inputs.sum(dim=1)]


def sizes(parts):
    return [len(part.labels) for part in parts.values()]


@pytest.mark.parametrize("build_task", [tasks.shirts, tasks.swapped])
def test_no_image_has_two_roles_and_test_rows_are_fixed(build_task, numbered):
    task, other = (build_task(numbered, np.random.default_rng(seed)) for seed in (0, 1))
    used = [
        *row_numbers(task.sources),
        *row_numbers(task.target),
        *set(row_numbers(task.validation)),
    ]
    assert len(set(used)) == len(used)
    assert max(used) < 60_000 <= min(row_numbers(task.test))
    assert row_numbers(task.test) == row_numbers(other.test)
    assert row_numbers(task.target) != row_numbers(other.target)
    assert set(sizes(task.target)) == {200 // len(task.target)}


def test_colour_agrees_with_the_label_in_98_percent_of_training_rows(numbered):
    sources = tasks.shirts(numbered, np.random.default_rng(0)).sources.values()
    inputs, labels = map(torch.cat, zip(*sources, strict=True))
    assert torch.equal((inputs.sum(dim=1) - 1) % 10, 6.0 * labels)
    assert ((inputs[:, 1] > 0) == labels).float().mean() == pytest.approx(0.98)


def test_four_sources_have_two_labels_swapped(numbered):
    wrong = []
    for inputs, labels in tasks.swapped(numbered, np.random.default_rng(0)).sources.values():
        true_labels = (inputs[:, 0].long() - 1) % 10
        pairs = zip(true_labels.tolist(), labels.tolist(), strict=True)
        wrong.append({(true, given) for true, given in pairs if true != given})
    assert wrong == [set()] * 6 + [{(0, 6), (6, 0)}] * 4


def test_adults_rows_are_divided_once_by_sex_and_income(shared_data):
    task = tasks.adult(mixing.ADULT.load(shared_data), np.random.default_rng(0))
    totals = np.sum([sizes(p) for p in (task.sources, task.target, task.validation, task.test)], 0)
    assert totals.tolist() == [9592, 1179, 15128, 6662]
    assert (sizes(task.target), sum(sizes(task.test))) == ([50] * 4, 10_000)
    assert [part.labels.unique().tolist() for part in task.test.values()] == [[0], [1], [0], [1]]


def test_test_rows_steer_nothing(shared_data):
    task = tasks.adult(mixing.ADULT.load(shared_data), np.random.default_rng(100))
    flipped = {name: Labelled(x, 1 - y) for name, (x, y) in task.test.items()}
    setting = replace(mixing.ADULT.settings["quick"], steps=30, target_steps=10)
    found = []
    for each in (task, replace(task, test=flipped)):
        torch.manual_seed(0)
        found.append(methods.compare(each, setting, 100, lambda _: None))
    for name in METHODS:
        both = np.add(found[0]["accuracies"][name], found[1]["accuracies"][name])
        assert both == pytest.approx([1] * 4, abs=2e-4)
    assert found[0]["weights"] == found[1]["weights"]
    assert len({weights[-1] for weights in found[0]["weights"].values()}) > 1


@pytest.mark.parametrize(
    ("mixer", "words"), [(0.6, "10.0 points below"), (0.9, "20.0 points above")]
)
def test_findings_say_whether_the_mixer_is_above_or_below(mixer, words):
    worst = dict(zip(METHODS, [0.2, 0.7, 0.5, 0.65, mixer, 0.95], strict=True))
    seed = {"scored": "test", "accuracies": {name: [1.0, low] for name, low in worst.items()}}
    found = mixing.SHIRTS.findings([seed | {"seconds": {"plain": 2.0, "mixer": 5.0}}])
    assert found.table[1] == ["plain training", "20.0%", "60.0%"]
    assert f"{words} the best method without a Mixer (target set alone)" in found.remarks[1]
    assert found.numbers["time_ratio"] == 2.5
