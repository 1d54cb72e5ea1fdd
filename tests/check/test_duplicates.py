"""Duplicates stay on one side of a split, and rows that are equal by chance are none."""

import shutil

import numpy as np
import pandas as pd
import pytest

from gradgap._check.options import Options
from gradgap._check.splitting import cluster_ids, split_rows, usable_rows
from gradgap._check.task import choose_task
from gradgap._check.user_data import read_user_data


def split_of(data, target="y", **flags):
    options = Options(data, target=target, **flags)
    user_data = read_user_data(options)
    task = choose_task(user_data, user_data.target, options)
    usable = usable_rows(user_data, task)
    return cluster_ids(user_data, usable), split_rows(user_data, task, options, usable)


def copies_in(features):
    table = features.reset_index(drop=True).assign(y=np.arange(len(features)) % 2)
    return len(table) - len(set(split_of(table, rule="random")[0]))


def reviews(count):
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(list("abcdefgh"), 8)) for _ in range(count)]


def test_the_same_features_stay_on_one_side_whatever_their_id_and_target():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)).round(2).repeat(3, axis=0))
    clusters, split = split_of(table.assign(id=range(300), y=np.arange(300) % 2), rule="random")
    assert len(set(clusters)) == 100
    parts = [set(rows // 3) for rows in (split.train, split.control, split.held_out)]
    assert sum(map(len, parts)) == 100


@pytest.mark.parametrize(("rows", "items", "noise"), [(200, 8, 0.1), (3000, 20, 0.15), (500, 3, 9)])
def test_equal_answers_to_a_survey_are_no_duplicates(rows, items, noise):
    rng = np.random.default_rng(0)
    answers = 3 + rng.normal(size=(rows, 1)) + noise * rng.normal(size=(rows, items))
    table = pd.DataFrame(answers.round().clip(1, 5))
    assert table.duplicated().mean() > 0.5
    assert copies_in(table) == 0


def test_adult_has_duplicates_only_once_rows_are_copied(shared_data):
    adult = pd.read_csv(shared_data / "tables/adult.data.gz", header=None, nrows=5000).iloc[:, :14]
    categories = adult[[1, 3, 5, 6, 7, 8, 9, 13]]
    assert copies_in(categories) == copies_in(adult.drop(columns=2)) == 0
    assert copies_in(pd.concat([adult, adult[:500]])) == 500 + adult.duplicated().sum()


def test_a_long_text_is_a_duplicate_beside_other_features_but_a_stock_phrase_is_not():
    texts = [*reviews(150), *reviews(20), *["good"] * 10, *["no comment was left here"] * 60]
    assert copies_in(pd.DataFrame({"text": texts, "x": np.arange(240) / 3})) == 20


def test_duplicates_link_the_users_clusters():
    table = pd.DataFrame({"text": [*reviews(99), reviews(1)[0]], "who": np.arange(100) // 2})
    clusters, _ = split_of(table.assign(y=np.arange(100) % 2), rule="random", cluster="who")
    assert np.flatnonzero(clusters == clusters[0]).tolist() == [0, 1, 98, 99]
    assert len(set(clusters)) == 49


def test_rows_that_the_user_holds_out_stay_there_and_are_counted():
    table = pd.DataFrame({"text": reviews(50) * 2, "x": np.arange(100) / 2, "y": [0, 1] * 50})
    named = split_of(table, hold_out=["x>=25"])[1]
    given = split_of(table[:50], held_out=table[50:])[1]
    for split in (named, given):
        assert (split.held_out.tolist(), len(split.left_out)) == (list(range(50, 100)), 0)
        assert "duplicate of 40 held-out rows" in split.notes[0]


def test_images_are_compared_by_content(photos):
    for number in range(5):
        shutil.copy(photos / f"lying/red/{number}.png", photos / f"lying/blue/copy{number}.png")
    clusters, _ = split_of(photos, target=None, rule="random")
    assert (len(clusters), len(set(clusters))) == (101, 96)


def test_split_ignores_the_columns_that_check_does(result, cars):
    pd.concat([cars, cars]).assign(noise=np.arange(720) / 7).to_csv("twice.csv", index=False)
    flags = ("twice.csv", "--target", "price", "--rule", "random", "--dry-run")
    assert not any("duplicates" in note for note in result("split", *flags)["notes"])
    for command in ("split", "check"):
        notes = result(command, *flags, "--ignore", "noise")["notes"]
        assert any("360 duplicates" in note for note in notes)
