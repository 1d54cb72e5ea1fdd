"""``gradgap check``, from a user's file to the finding and the page."""

import html
import json
import re
import shlex
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gradgap

import planted

CARS = ("check", "cars.csv", "--target", "price", "--factors", "make,region")
BRIEF = ("--steps", 1, "--repeats", 1, "--samples", 16)
PLANTED = ("check", "planted.csv", "--target", "y", "--hold-out", "site=s2,device=d1")


numbers_only = pytest.mark.usefixtures("few_probes", "no_groups")


class Page(HTMLParser):
    """The tags and the pieces of text of an HTML file."""

    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.texts = []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        if data.strip():
            self.texts.append(data.strip())


@numbers_only
@pytest.mark.parametrize("truth", planted.TRUTHS)
def test_a_planted_truth_is_found(result, truth):
    planted.table(truth, "regression", seed=50, rows=3000).to_csv("planted.csv", index=False)
    found = result(*PLANTED, "--repeats", 1)
    assert found["finding"] == planted.TRUTHS[truth]
    assert found["scores"][0]["control"] == pytest.approx(0.5 * np.sqrt(2 / np.pi), rel=0.15)
    assert found["verdict"] == "systematic" or truth == "neither"


@numbers_only
def test_a_twin_that_is_only_less_sure_of_noisy_labels_has_not_helped(result):
    table = planted.table("neither", "classification", seed=50, rows=5000, noise=0.05)
    inside = table.index[(table.site == "s2") & (table.device == "d1")]
    table.loc[inside, "y"] = np.random.default_rng(0).choice(["yes", "no"], len(inside))
    table.to_csv("planted.csv", index=False)
    found = result(*PLANTED, *BRIEF, "--steps", 300)
    rate, loss = found["scores"]
    assert (found["finding"], rate["measure"]) == ("did_not_help", "error rate")
    assert loss["gain"]["low"] > 0


@numbers_only
def test_a_model_that_has_learnt_nothing_says_so(result, cars):
    cars.assign(price=cars.price.sample(frac=1, random_state=0).to_numpy()).to_csv("cars.csv")
    assert "not much better than a guess" in result(*CARS, *BRIEF)["advice"]


def test_the_finding_leads_and_the_run_and_the_page_are_written(command, cars, monkeypatch):
    monkeypatch.setattr("gradgap._check.combinations.MAX_COMBINATIONS", 3)  # to get a note
    status, output, _ = command(*CARS, "--steps", 1, "--repeats", 1, "--out", "here")
    stored = json.loads(Path("here/check.json").read_text())
    run = gradgap.load("here")
    assert status == 0
    assert output.lower().startswith(stored["headline"])
    assert (run.verdict, run.cosine.value) == (stored["verdict"], stored["cosine"]["value"])
    assert run.to_dict()["settings"]["samples"] == 2048
    assert run.probes[-1].rows == {k: stored[f"{k}_rows"] for k in ("train", "held_out", "control")}
    texts = Page("here/report.html").texts
    assert f"{stored['headline'].capitalize()}." in texts
    fiats = [text for text in texts[texts.index("Fiat") :] if text.isdigit()][:3]
    assert fiats == [str(n) for n in cars[cars.make == "Fiat"].groupby("region").size()]
    assert texts.count("held out") == len(stored["combinations"]) + 1
    assert any("sources" in note for note in stored["notes"])
    page = html.unescape(Path("here/report.html").read_text(encoding="utf-8"))
    assert all(page.count(note) == 1 for note in stored["notes"])


@numbers_only
def test_the_seed_decides_everything(result, cars):
    first, again, other = (result(*CARS, *BRIEF, "--seed", seed)["scores"] for seed in (1, 1, 2))
    assert first == again != other


@numbers_only
def test_an_earlier_check_is_not_overwritten(result, refused_command, cars):
    result(*CARS, *BRIEF, "--out", "here")
    assert "already exists" in refused_command(*CARS, "--out", "here")


def test_a_handful_of_rows_is_too_few_to_tell(result, cars):
    cars.loc[:2, "make"] = "Tatra"
    cars.to_csv("cars.csv", index=False)
    found = result(*CARS, "--hold-out", "make=Tatra")
    assert (found["headline"], found["verdict"]) == ("too few rows to tell", None)
    assert "only 3 rows" in found["reason"]
    assert "Tatra" in Page(found["page"]).texts


def test_hostile_names_stay_text(command, cars):
    names = ["<script>alert(1)</script>", "=1+1", "$x$", "[red]", "{{ 7*7 }}", "\x1b[31mred"]
    table = cars.replace(
        dict(zip(["Citroën", "Fiat", "APAC", "EU", "NA", "Volvo Cars"], names, strict=True))
    )
    table.rename(columns={"make": "<b>make", "price": "[bold]$p$"}).to_csv("<i>.csv", index=False)
    flags = ("<i>.csv", "--target", "[bold]$p$", "--factors", "<b>make,region", *BRIEF)
    status, output, errors = command("check", *flags, "--out", "[blue]")
    page = Page("[blue]/report.html")
    assert status == 0
    assert not page.tags & {"script", "b", "i"}
    assert {*names[:5], "\\x1b[31mred", "<b>make", "<i>.csv"} <= set(page.texts)
    assert all(name in " ".join(output.split()) for name in [*names[:5], "[bold]$p$", "[blue]"])
    assert "\x1b" not in output + errors + "".join(page.texts)


@numbers_only
def test_a_folder_of_images_is_learnt(result, photos):
    found = result("check", photos, "--factors", "shape,colour", *BRIEF, "--steps", 40)
    assert found["features"] == {"path": "image"}
    assert found["scores"][0]["control"] == 0


@numbers_only
def test_a_text_is_learnt(result, cars):
    rng = np.random.default_rng(0)
    words = [f"word{number}" for number in range(50)]
    liked = rng.choice(["good", "bad"], 360)
    reviews = [f"{' '.join(rng.choice(words, 5))} it was {word}!" for word in liked]
    cars[["make", "region"]].assign(review=reviews, liked=liked).to_csv("cars.csv", index=False)
    flags = ("--target", "liked", "--factors", "make,region", *BRIEF, "--steps", 60)
    found = result("check", "cars.csv", *flags)
    assert found["features"]["review"] == "text"
    assert found["scores"][0]["control"] < 0.05


@numbers_only
@pytest.mark.usefixtures("small_lstm")
def test_a_word_that_training_never_combines_is_worse_and_adding_it_helps(result, orders):
    unseen = orders.source.str.contains("jump")
    pd.concat([orders[~unseen]] * 3).to_csv("train.tsv", sep="\t", index=False)
    pd.concat([orders[unseen]] * 3).to_json("test.jsonl", orient="records", lines=True)
    found = result(
        "check", "train.tsv", "--held-out", "test.jsonl", "--steps", 150, "--samples", 16
    )
    assert (found["finding"], found["verdict"]) == ("helps", "systematic")
    assert found["scores"][0]["held_out"] == 1
    assert found["layers"] != found["groups"] == found["sources"] == {}


def test_the_manuals_commands_are_understood(command, cars, photos, orders):
    lines = Path("orders.txt").read_text().splitlines(keepends=True)
    Path("train.txt").write_text("".join(lines[:100]))
    Path("test.txt").write_text("".join(lines[100:]))
    manual = (Path(__file__).parents[2] / "docs" / "check.md").read_text(encoding="utf-8")
    examples = re.findall(r"^gradgap (.*)", manual, re.MULTILINE)
    assert len(examples) > 5
    for example in examples:
        words = shlex.split(example, comments=True)
        status, _, errors = command(*words, "--dry-run")
        assert status == 0, errors
