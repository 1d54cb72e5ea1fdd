"""The study of primitive substitution: its rows of SCAN, its training, and its summary."""

import json
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

from gradgap import GradgapError
from gradgap._paper.experiments.models.substitution import (
    StandardSeq2Seq,
    Substitution,
)
from gradgap._paper.studies.structure import substitution
from gradgap._paper.studies.structure.substitution import STUDY, Setting
from gradgap._training.sequences import PAD


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def corpus(shared_data):
    return STUDY.load(shared_data)


def toy_corpus(folder, train, test):
    """Write these commands as SCAN's jump split, and load them."""
    for part, commands in (("train", train), ("test", test)):
        lines = [f"IN: {words} OUT: {actions}\n" for words, actions in commands]
        (folder / f"tasks_{part}_addprim_jump.txt").write_text("".join(lines))
    return STUDY.load(folder)


def commands(corpus, rows):
    return {tuple(row) for row in corpus.inputs[rows].tolist()}


def test_no_command_of_the_control_is_trained_on_and_jump_keeps_its_copies(corpus):
    rows = substitution.split_rows(corpus, "test", np.random.default_rng(0))
    train, control, held_out = (commands(corpus, rows[n]) for n in ("train", "control", "held_out"))
    assert len(train | control | held_out) == len(train) + len(control) + len(held_out)
    assert len(control) == len(rows["control"]) == 1320
    assert len(rows["train"]) == 14_670 - 1320
    assert np.unique(corpus.inputs[rows["train"]], axis=0, return_counts=True)[1].max() == 1467


def test_no_row_that_one_seed_is_tuned_on_is_reported_by_another(corpus):
    tuned = substitution.split_rows(corpus, "validation", np.random.default_rng(100))["held_out"]
    reported = substitution.split_rows(corpus, "test", np.random.default_rng(0))["held_out"]
    assert len(tuned) == 1000
    assert sorted([*tuned, *reported]) == np.flatnonzero(corpus.held_out).tolist()


def test_files_with_few_rows_are_refused(tmp_path):
    few = toy_corpus(tmp_path, [("walk", "I_WALK")], [("jump twice", "I_JUMP I_JUMP")])
    with pytest.raises(GradgapError, match=r"only 1 training and 1 test rows.*whole files"):
        STUDY.run(Setting(), 0, few, lambda _: None)


def test_sorted_batches_draw_long_and_short_rows_as_often_as_they_occur(corpus):
    rows = np.arange(0, 14_670, 2)
    lengths = (corpus.targets != PAD).sum(axis=1)
    rng = np.random.default_rng(0)
    drawn = np.stack(list(islice(substitution.endless_batches(corpus, rows, 64, rng), 400)))
    assert np.isin(drawn, rows).all()
    assert lengths[drawn].mean() == pytest.approx(lengths[rows].mean(), rel=0.02)
    shuffled = rng.permutation(drawn.ravel()).reshape(drawn.shape)
    assert lengths[drawn].max(axis=1).mean() < 0.7 * lengths[shuffled].max(axis=1).mean()


def test_substitution_carries_a_word_seen_alone_into_commands_and_the_standard_cannot(tmp_path):
    def forms(verb):
        action = verb.upper()
        return [
            (f"{verb} twice", f"{action} {action}"),
            (f"{verb} left", f"LEFT {action}"),
            (f"{verb} left twice", f"LEFT {action} LEFT {action}"),
        ]

    verbs = ["walk", "run", "look"]
    alone = [(verb, verb.upper()) for verb in [*verbs, "jump", "jump"]]
    toy = toy_corpus(
        tmp_path, alone + [each for verb in verbs for each in forms(verb)], forms("jump")
    )
    seen = np.flatnonzero(~toy.held_out)
    unseen = np.flatnonzero(toy.held_out)
    shape = (toy.vocabulary, toy.outputs, 8)
    setting = Setting(steps=200, batch_size=16, learning_rate=0.03)
    standard = StandardSeq2Seq(*shape)
    ours = Substitution(*shape, 1.0)
    for model in (standard, ours):
        substitution.fit(model, setting, toy, seen, 0, lambda _: None)
        assert substitution.exact_match(model, toy, seen) == 1
    assert substitution.exact_match(ours, toy, unseen) == 1
    assert substitution.exact_match(standard, toy, unseen) < 0.5

    codes = ours.role.table.weight.clone()
    rows = {"train": seen, "held_out": unseen}
    discrete = substitution.make_discrete(ours, toy, seen, 0)
    assert substitution.exact_match(discrete, toy, unseen) == 1
    assert substitution.shared_roles(discrete, toy, rows)["repeated"] == 1
    assert substitution.shared_roles(ours, toy, rows)["repeated"] == 0
    assert torch.equal(ours.role.table.weight, codes)


def test_role_distances_are_from_the_repeated_verb(tmp_path):
    train = [(verb, "A") for verb in ("walk", "jump", "run", "jump")] + [("walk twice", "A A")]
    toy = toy_corpus(tmp_path, train, [("jump twice", "A A")])
    model = Substitution(toy.vocabulary, toy.outputs, 4, 0.5)
    jump, _, run, walk = toy.inputs[:4, 0]  # the rows are sorted
    with torch.no_grad():
        model.role.table.weight.zero_()[[jump, run, walk], 0] = torch.tensor([0.0, 3, 4])
    expected = {"jump_to_verbs": 3.5, "among_verbs": 1, "noise": 0.5 * 8**0.5}
    assert substitution.role_distances(model, toy) == pytest.approx(expected)


def test_a_run_gives_strict_json_that_can_be_summarised_and_drawn(corpus):
    setting = replace(STUDY.settings["quick"], steps=2, width=4, samples=16)
    kept = corpus.inputs[:, 1] == PAD  # the verbs alone, which the study needs
    kept[::7] = True
    arrays = {name: getattr(corpus, name)[kept] for name in ("inputs", "targets", "held_out")}
    shares = []
    numbers = STUDY.run(setting, 0, replace(corpus, **arrays), shares.append)
    numbers = json.loads(json.dumps(numbers, allow_nan=False))
    assert shares == [0, 0.25, 0.5, 0.75]
    assert sum(numbers["rows"].values()) == len(arrays["inputs"]) - 1000  # the validation rows
    assert {"role", "meaning", "syntax", "action"} <= numbers["substitution"]["ratios"].keys()
    assert len(STUDY.findings([numbers]).table) == 4
    layers = [label.get_text() for label in STUDY.draw([numbers]).axes[1].get_yticklabels()]
    assert {"reader.onward", "syntax.key"} <= set(layers)
    assert "syntax" not in layers


def test_the_findings_give_the_median_and_name_only_the_layers_that_break():
    def seed(score, ratio):
        ratios = {"syntax": 9.0, "syntax.key": ratio, "action": 1.0}
        ours = {"held_out": score, "control": 1.0, "meets": False, "breaking": ["syntax.key"]}
        standard = {"held_out": 0.0, "control": 0.5, "meets": True, "breaking": []}
        return {
            "substitution": ours | {"ratios": ratios},
            "standard": standard | {"ratios": ratios},
            "roles": {"jump_to_verbs": 2.0, "among_verbs": 0.1, "noise": 2.8},
        }

    found = STUDY.findings([seed(0.0, 2.0), seed(0.98, "inf"), seed(1.0, 3.0)])
    assert found.table[1][1:] == ("50.0% ± 0.0%", "0.0% ± 0.0%", "0.0%", "0.0%", "3 of 3")
    assert found.table[2][2:] == ("66.0% ± 57.2%", "98.0%", "0.0%", "0 of 3")
    assert len(found.remarks) == 2
    assert found.remarks[0].endswith("median ratios: syntax.key (3.0).")
