"""``check`` gives the right finding on tables with a known truth."""

import numpy as np
import pandas as pd
import pytest

import gradgap
from gradgap._check import boosting

import planted

pytestmark = pytest.mark.usefixtures("numbers_only")


def checked(table, hold_out, **options):
    return gradgap.check(table, target="y", hold_out=hold_out, samples=16, steps=149, **options)


def words(result):
    return " ".join(str(result).split())


@pytest.mark.parametrize("truth", ["noisier", "interaction", "another unit"])
def test_rows_that_are_new_are_told_from_rows_that_are_hard(truth):
    hold_out, finding = planted.TRUTHS[truth]
    found = checked(planted.table(truth, "regression", seed=50, rows=3000), hold_out)
    assert found.finding == finding
    assert found.boosting["agrees"]
    if truth == "another unit":
        assert (found.shifts[0]["column"], found.left_out) == ("x0", [])
        assert found.remedies["leave_out:x0"]["helps"]
        assert "worse than a guess" in words(found)
        assert 'check "x0" for another unit' in words(found)


def test_a_site_by_a_coin_toss_is_no_worse():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"depot": rng.choice(["a", "b"], 2000), "x": rng.normal(size=2000)})
    found = checked(table.assign(y=np.exp(table.x / 2) + rng.normal(0, 0.05, 2000)), "depot=b")
    assert (found.finding, found.shifts, found.left_out) == ("no_worse", [], [])


def test_a_date_that_only_makes_the_model_extrapolate_is_named_and_left_out():
    rng = np.random.default_rng(0)
    days = pd.Series(
        pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(730, size=1500), "D")
    )
    table = pd.DataFrame({"day": days, "year": days.dt.year, "month": days.dt.month})
    table["x"] = rng.normal(size=1500)
    found = checked(table.assign(y=table.month + table.x + rng.normal(size=1500)), "year=2022")
    assert (found.finding, found.left_out) == ("no_worse", ["day", "year"])
    assert [(s["column"], s["kind"]) for s in found.shifts] == [("day", "outside_range")]
    assert 'without "day" and "year"' in words(found)


@pytest.mark.parametrize("truth", ["fewer positives", "fewer positives, and new"])
def test_fewer_positives_neither_flatter_a_model_nor_count_against_it(truth):
    found = checked(planted.table(truth, "classification", seed=50), "site=s2")
    assert (found.finding, found.metric) == (planted.TRUTHS[truth][1], "AUC")
    assert ("y", "class_shares") in [(s["column"], s["kind"]) for s in found.shifts]


def test_boosting_is_quoted_where_it_disagrees(monkeypatch):
    fit = boosting._Booster.raw

    def blind_to_the_site(self, rows):
        return {
            name: values + (self._data.categories[rows, 0] == 3)
            for name, values in fit(self, rows).items()
        }

    monkeypatch.setattr(boosting._Booster, "raw", blind_to_the_site)
    found = checked(planted.table("a site like the others", "regression", 50, 2000), "site=s2")
    assert (found.finding, found.boosting["agrees"]) == ("no_worse", False)
    assert "Gradient boosting disagrees, and is worse" in words(found)


def test_boosting_is_quoted_where_it_alone_gains_nothing(monkeypatch):
    monkeypatch.setattr(boosting, "decide", lambda *_: "did_not_help")
    found = checked(planted.table("another unit", "regression", 50, 600), "site=s2")
    assert (found.finding, found.boosting["agrees"]) == ("helps", False)
    assert "for it, adding such rows did not help" in words(found)


def test_the_bikes_of_2012_are_more_than_the_model_predicts(shared_data):
    table = pd.read_csv(shared_data / "tables" / "bike_hours.csv.gz")[::5]
    text = words(checked(table.rename(columns={"cnt": "y"}), "yr=1"))
    assert '"casual" and "registered" add up to the target' in text
    assert '"y" rose from a mean of' in text
    assert "predicts too little" in text
