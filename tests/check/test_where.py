"""The groups and the sources of ``gradgap check``."""

import html
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gradgap
from gradgap._check.members import MOST, members
from gradgap._check.readers.fields import Levels

CARS = ("check", "cars.csv", "--target", "price", "--factors", "make,region")
BRIEF = ("--steps", 1, "--repeats", 1, "--samples", 16)


def named(table, clusters=None):
    """The members of all of its rows, which they must share out, and the notes."""
    factors = {}
    for name, column in pd.DataFrame(table).items():
        codes, levels = pd.factorize(column, sort=True)
        factors[name] = Levels(tuple(map(str, levels)), codes)
    rows = np.arange(len(codes))
    found = members(factors, rows, rows if clusters is None else clusters, "groups")
    assert not found.rows or sorted(np.concatenate([*found.rows.values()])) == rows.tolist()
    return {name: some.tolist() for name, some in found.rows.items()}, " ".join(found.notes)


def test_members_are_the_combinations(cars):
    expected = cars.groupby(["make", "region"]).indices.items()
    found, notes = named(cars[["make", "region"]])
    assert found == {f"make={a},region={b}": rows.tolist() for (a, b), rows in expected}
    assert not notes


def test_small_combinations_are_taken_together_unless_there_is_only_one():
    assert list(named({"a": ["x"] * 20 + ["y"] * 7})[0]) == ["a=x", "a=y"]
    found, notes = named({"a": ["x"] * 20 + ["y"] * 7 + ["z"]})
    assert found == {"a=x": [*range(20)], "the other 2": [*range(20, 28)]}
    assert "the other 2" in notes
    few_clusters = np.r_[np.arange(40), np.arange(40, 60) // 4]
    assert "the other 2" in named({"a": ["x"] * 40 + ["y", "z"] * 10}, few_clusters)[0]


def test_of_too_many_combinations_the_largest_are_kept():
    found, _ = named({"a": np.repeat(np.arange(40), np.arange(40) + 10)})
    assert list(found) == [*(f"a={k}" for k in range(41 - MOST, 40)), f"the other {41 - MOST}"]
    assert len(named({"a": np.arange(10 * MOST) % MOST})[0]) == MOST


def test_a_factor_that_cuts_the_rows_too_finely_is_ignored():
    found, notes = named({"fine": np.arange(200) // 2, "coarse": np.arange(200) % 2})
    assert list(found) == ["coarse=0", "coarse=1"]
    assert "by coarse alone" in notes
    found, notes = named({"fine": np.arange(200) // 2})
    assert not found
    assert "No groups are named" in notes


def test_levels_that_spell_one_name_stay_apart():
    assert len(named({"a": ["x,b=y", "x"] * 8, "b": ["z", "y,b=z"] * 8})[0]) == 2


def test_planted_causes_are_named_in_every_output(command):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.choice([*"pqr"], 1800), "b": rng.choice([*"uvw"], 1800)})
    table["x"] = rng.normal(size=1800)
    pair, unseen = table.a + table.b, ("a=p,b=u", "a=q,b=v")
    # The held-out pu has a steeper slope, which only qw shares. That of rv is reversed.
    slope = pair.map({"pu": 3, "qw": 3, "rv": -1}).fillna(1)
    table.assign(y=slope * table.x + rng.normal(size=1800)).to_csv("t.csv", index=False)
    flags = [word for each in unseen for word in ("--hold-out", each)]
    flags += ["--steps", 12, "--repeats", 1, "--samples", 512, "--out", "here"]
    status, output, _ = command("check", "t.csv", "--target", "y", *flags)

    run, stored = gradgap.load("here"), json.loads(Path("here/check.json").read_text())
    assert status == 0
    assert [name for name, group in run.groups.items() if "loss" in group.fired] == ["a=p,b=u"]
    assert run.groups["a=p,b=u"].rows == (pair == "pu").sum()
    assert len(run.sources) == 7
    assert (list(run.sources)[-1], run.sources["a=r,b=v"].effect) == ("a=r,b=v", "harms")
    assert run.sources["a=q,b=w"].effect == "helps"
    assert [probe.step for probe in run.probes if probe.groups and probe.sources] == [5, 10, 12]
    page, shown = Path("here/report.html").read_text(encoding="utf-8"), command("show", "here")[1]
    for kind in ("layers", "groups", "sources"):
        assert stored[kind] == run.to_dict()[kind] != {}
        assert all(name in text for name in stored[kind] for text in (output, page, shown))
    written = {"check.json", "probes.jsonl", "report.html", "run.json"}
    assert {path.name for path in Path("here").iterdir()} == written


def test_they_change_neither_the_scores_nor_the_run_and_keep_clusters(result, cars, monkeypatch):
    flags, seen, monitor = (
        (*CARS, *BRIEF, "--rule", "random", "--cluster", "owner"),
        [],
        gradgap.Monitor,
    )
    monkeypatch.setattr(gradgap, "Monitor", lambda *a, **o: seen.append(o) or monitor(*a, **o))
    found = result(*flags)
    for data in (seen[1]["held_out"], seen[2]["train"]):
        owners = cars.owner[np.concatenate([loader.dataset for loader in data.data.values()])]
        assert pd.factorize(data.ids)[0].tolist() == pd.factorize(owners)[0].tolist()

    monkeypatch.setattr("gradgap._check.check._named", lambda parts, _: (parts, ()))
    plain = result(*flags)
    assert found["sources"] != plain["sources"] == {}
    for key in ("scores", "p_value", "cosine", "control_cosine", "layers"):
        assert found[key] == plain[key]


def test_an_only_group_has_the_runs_own_result(result, cars):
    found = result(*CARS, *BRIEF, "--hold-out", "make=Fiat,region=EU")
    (group,) = found["groups"].values()
    assert (group["verdict"], group["p_value"]) == (found["verdict"], found["p_value"])
    assert group["cosine"] == pytest.approx(found["cosine"])


def test_sequences_have_groups_by_a_named_column(result, orders):
    orders["case"] = orders.source.str.split().str[0]
    unseen = orders.case.isin(["jump", "run"])
    orders[~unseen].to_csv("train.tsv", sep="\t", index=False)
    orders[unseen].to_csv("test.tsv", sep="\t", index=False)
    found = result("check", "train.tsv", "--held-out", "test.tsv", "--factors", "case", *BRIEF)
    assert set(found["groups"]) == {"case=jump", "case=run"}
    assert set(found["sources"]) == {"case=look", "case=walk"}


def test_a_note_on_the_groups_reaches_the_page(command, cars, monkeypatch):
    monkeypatch.setattr("gradgap._check.members.MOST", 3)
    assert command(*CARS, *BRIEF, "--out", "here")[0] == 0
    notes = json.loads(Path("here/check.json").read_text())["notes"]
    page = html.unescape(Path("here/report.html").read_text(encoding="utf-8"))
    assert any("sources" in note for note in notes)
    assert [page.count(note) for note in notes] == [1] * len(notes)
