"""The recipes against the paper: its figures' panels, and appendix B."""

from collections import Counter
from dataclasses import fields

import pytest

from gradgap import GradgapError
from gradgap._paper.experiments import recipes
from gradgap._paper.experiments.recipes import BY_NAME, PAPER, STAND_INS
from gradgap._paper.experiments.setting import RecipeSetting
from gradgap._paper.reproduce.request import Request

# name: samples, batch size, layers
APPENDIX = {
    "fashion-fc": (1000, 256, 5),
    "nico-cnn": (1000, 256, 3),
    "nico-resnet": (256, 256, None),
    "nico-vit": (256, 256, 5),
    "amazon-lstm": (256, 256, 3),
    "amazon-transformer": (256, 256, 3),
    "celeba-fc": (1000, 256, 5),
    "celeba-cnn": (1000, 256, 3),
    "celeba-resnet": (128, 128, None),
    "celeba-vit": (256, 256, 5),
    **{f"cfq-mcd{n}-lstm": (64, 32, 1) for n in (1, 2, 3)},
    **{f"cfq-mcd{n}-transformer": (64, 32, 4) for n in (1, 2, 3)},
    "fashion-fc-sgd": (1000, 256, 5),
    "fashion-cnn-sgd": (1000, 256, 3),
    "onehot-fc": (1000, 256, 5),
}


def test_there_are_nineteen_experiments_of_eight_models():
    assert sorted(recipe.name for recipe in PAPER) == sorted(APPENDIX)
    assert Counter(recipe.figure for recipe in PAPER) == {4: 6, 5: 6, 6: 4, 7: 2, 8: 1}
    assert len({recipe.model for recipe in PAPER}) == 8
    assert len(BY_NAME) == len(PAPER) + len(STAND_INS) + len(recipes.CHECKS)


@pytest.mark.parametrize("name", APPENDIX)
def test_the_paper_preset_is_the_papers_setting(name):
    setting = BY_NAME[name].setting("paper", {})
    assert (setting.samples, setting.batch_size, setting.layers) == APPENDIX[name]
    assert (setting.steps, setting.every, setting.minutes) == (2000, 1, None)
    expected = ("sgd", 0.1) if name.endswith("-sgd") else ("adam", 0.001)
    assert (setting.optimizer, setting.learning_rate) == expected
    assert recipes.PRESETS["paper"] == 5


def test_a_stand_in_never_bears_the_name_of_the_missing_data():
    assert len(STAND_INS) == 13
    for recipe in STAND_INS:
        words = f"{recipe.name} {recipe.data.title}".lower()
        assert not any(name in words for name in ("nico", "celeba", "amazon", "mcd"))


def parse_changes(assignments):
    return Request.of(["onehot-fc"], "quick", None, "paper", assignments, "cpu").changes


def test_every_setting_can_be_changed_and_the_change_wins():
    given = "steps=7 minutes=0.5 batch-size=4 optimizer=AdamW learning_rate=1e-2 every=3 "
    given += "samples=16 mode=train layers=3 scored=9 twin=false threads=2"
    changes = parse_changes(given.split())
    assert set(changes) == {field.name for field in fields(RecipeSetting)}
    for preset in recipes.PRESETS:
        assert BY_NAME["fashion-fc"].setting(preset, changes) == RecipeSetting(**changes)
    assert BY_NAME["nico-resnet"].setting("paper", changes).layers is None


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [
        ("epochs=3", "names no setting.*steps, minutes"),
        ("layers=none", "from 1 to 100"),
        ("steps", "whole number"),
        ("steps=0", "whole number from 1"),
        ("steps=1.5", "whole number"),
        ("samples=7", "from 8"),
        ("minutes=nan", "above 0"),
        ("learning_rate=inf", "above 0"),
        ("optimizer=lion", "adam or adamw or sgd or momentum"),
        ("twin=maybe", "true or false"),
    ],
)
def test_a_bad_change_names_the_choices(assignment, cause):
    with pytest.raises(GradgapError, match=cause):
        parse_changes([assignment])
