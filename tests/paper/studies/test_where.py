"""The studies of planted causes: that they plant what they say, and count what they find."""

import gzip
from dataclasses import replace

import pytest
import torch
from scipy.stats import beta

import gradgap
from gradgap._paper.data import cogs as cogs_files
from gradgap._paper.data.locate import MissingData
from gradgap._paper.studies.study import mean_of_defined
from gradgap._paper.studies.training import Labelled
from gradgap._paper.studies.where import cogs, groups, images, layers, parser, sources
from gradgap._training.sequences import END, PAD, START, UNKNOWN


@pytest.fixture(scope="module")
def small_images(fashion_dir):
    return images.load(fashion_dir)


def quick(module, data, seed=0, **changes):
    """Run one seed of a study with its quick preset."""
    setting = replace(module.STUDY.settings["quick"], **changes)
    torch.manual_seed(seed)
    return module.run(setting, seed, data, lambda share: None)


def test_disjoint_samples_share_no_row_and_can_be_changed():
    data = Labelled(torch.arange(50.0), torch.arange(50))
    samples = images.disjoint_samples(data, [10, 30, 5])
    assert [len(classes) for _, classes in samples] == [10, 30, 5]
    assert len(torch.cat([classes for _, classes in samples]).unique()) == 45
    assert all(pixels.equal(classes.float()) for pixels, classes in samples)
    samples[0][0].fill_(-1)
    assert data[0].equal(torch.arange(50.0))


def test_the_sources_with_shuffled_labels_rank_last(small_images):
    found = quick(sources, small_images, steps=60, every=30)
    assert [source["shuffled"] for source in found["ranked"]] == [False] * 8 + [True] * 2
    missed = found | {"ranked": found["ranked"][1:] + found["ranked"][:1]}
    numbers = sources.findings([found, missed]).numbers
    assert (numbers["last_by_cosine"], numbers["last_by_loss"]) == (1, 2)


@pytest.mark.parametrize(("seed", "side"), [(0, "left"), (1, "right")])
def test_a_layer_of_the_shifted_branch_is_first(small_images, monkeypatch, seed, side):
    monkeypatch.setattr(images, "SHIFTS", {"inverted": images.SHIFTS["inverted"]})
    found = quick(layers, small_images, seed, steps=60, every=20)
    assert found["shifts"]["inverted"]["ranked"][0]["name"].startswith(side)
    mistaken = found | {"shifted": "right" if side == "left" else "left"}
    assert layers.findings([found, mistaken]).numbers["first"] == 1


def test_a_false_alarm_is_a_repeat_that_flags_any_group_without_a_shift():
    shifted = {"inverted": 20, "noisy": 50}
    seed = {
        "none": [{"shifted": {}, "probe": flagged, "run": []} for flagged in ([], [20, 30], [])],
        "some": [
            {"shifted": shifted, "probe": [20, 50], "run": [20, 30, 50]},
            {"shifted": shifted, "probe": [50], "run": [20, 50]},
        ],
    }
    numbers = groups.findings([seed, seed]).numbers
    counts = {
        (condition, scope): (outcome["false_alarms"], outcome["found"], outcome["exact"])
        for condition, outcomes in numbers.items()
        for scope, outcome in outcomes.items()
    }
    assert counts == {
        ("none", "probe"): (2, 0, 4),
        ("none", "run"): (0, 0, 6),
        ("some", "probe"): (0, 6, 2),
        ("some", "run"): (2, 8, 2),
    }
    interval = [beta.ppf(0.025, 2, 5), beta.ppf(0.975, 3, 4)]
    assert numbers["none"]["probe"]["interval"] == pytest.approx(interval)


def test_a_failed_probe_does_not_count_as_nothing_found():
    model = images.perceptron(2)
    rows = (torch.rand(32, 14, 14), torch.randint(10, (32,)))
    spoilt = Labelled(torch.full_like(rows[0], torch.nan), rows[1])
    with pytest.warns(gradgap.GradgapWarning), pytest.raises(gradgap.GradgapError, match="step 1"):
        images.fit(model, spoilt, 1, train=rows, held_out=(-rows[0], rows[1]), every=1)


def test_a_high_cosine_and_a_low_loss_both_agree_with_a_high_score():
    rows = [(0.1, 9.0, 0.0), (0.2, 1.0, 0.5), (0.3, 2.0, 0.9), (None, 0.5, 1.0)]
    cases = {n: {"cosine": c, "loss": loss, "exact": e} for n, (c, loss, e) in enumerate(rows)}
    assert cogs.correlation(cases, "cosine", "exact") == pytest.approx(1)
    assert cogs.correlation(cases, "loss", "exact") == pytest.approx(1 - 6 * 2 / (4 * 15))
    all_wrong = {name: case | {"exact": 0} for name, case in cases.items()}
    assert cogs.correlation(all_wrong, "cosine", "exact") is None
    assert mean_of_defined(case["cosine"] for case in cases.values()) == pytest.approx(0.2)


@pytest.fixture
def cogs_dir(tmp_path):
    (tmp_path / "train.tsv").write_text("of another data set\n")
    folder = tmp_path / "COGS" / "data"
    folder.mkdir(parents=True)
    (folder / "train.tsv").write_text("Ava ran .\trun . agent ( x _ 1 , Ava )\tin_distribution\n")
    (folder / "dev.tsv").write_text("Ava ate .\teat . agent ( x _ 1 , Ava )\tin_distribution\n")
    with gzip.open(folder / "gen.tsv.gz", "wt") as file:
        file.write("A cat ran .\tcat ( x _ 1 ) AND run . agent ( x _ 2 , x _ 1 )\tnew\n")
    return tmp_path


def test_cogs_is_read_so_that_a_word_and_a_position_can_be_copied(cogs_dir):
    data = parser.load(cogs_dir)
    [sentence], [form] = (side.tolist() for side in data.cases["new"])
    run, agent = data.train[1][0, 1:3].tolist()
    one = UNKNOWN + 2
    two = UNKNOWN + 3
    assert form[:3] + form[4:] == [START, sentence[1], one, run, agent, two, one, END]


def test_missing_and_damaged_cogs_are_reported_differently(cogs_dir):
    with pytest.raises(MissingData, match="najoungkim/COGS"):
        cogs_files.read(None)
    (cogs_dir / "COGS" / "data" / "dev.tsv").write_text("one column\n")
    with pytest.raises(gradgap.GradgapError, match="is not a sentence, a logical form and a case"):
        cogs_files.read(cogs_dir)


@torch.no_grad()
def test_the_parser_copies_what_it_attends_to_and_ignores_padding():
    model = parser.Parser(20, 8)
    target = torch.tensor([[START, 9]] * 2)
    source = torch.tensor([[12, 15, 12, PAD], [11, 12, 13, 14]])
    assert torch.allclose(model(source, target)[0], model(source[:1, :3], target[:1])[0], atol=1e-5)

    # Even attention, even writing, and a third for each of the three ways.
    for layer in (model.query, model.write, model.choose):
        for parameter in layer.parameters():
            parameter.zero_()
    expected = torch.full([20], 1 / 3 / 20)
    for place, word in enumerate([12, 15, 12]):
        expected[word] += 1 / 9
        expected[UNKNOWN + 1 + place] += 1 / 9
    assert torch.allclose(model(source, target)[0].exp(), expected.expand(2, 20))


def test_an_epoch_of_batches_holds_each_row_once():
    rows = torch.arange(70)[:, None], torch.randint(2, (70, 5))
    endless = parser.endless_batches(rows, 2)
    seen = torch.cat([next(endless)[0] for _ in range(35)])
    assert sorted(seen.flatten().tolist()) == list(range(70))
