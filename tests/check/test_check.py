"""``gradgap check``, from a user's file to the finding and the page."""

import json
import re
import shlex
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import gradgap

CARS = ("check", "cars.csv", "--target", "price", "--factors", "make,region")
BRIEF = ("--steps", 1, "--samples", 16)

numbers_only = pytest.mark.usefixtures("numbers_only", "brief")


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
def test_a_model_that_has_learnt_nothing_says_so(result, cars):
    cars.assign(price=cars.price.sample(frac=1, random_state=0).to_numpy()).to_csv("cars.csv")
    assert "not much better than a guess" in result(*CARS, *BRIEF)["advice"]


@pytest.mark.usefixtures("brief")
def test_all_is_stored_and_is_shown_and_drawn_again_as_it_was(command, result, cars):
    cars.assign(price=cars.price + 50 * (cars.make == "Fiat")).to_csv("cars.csv", index=False)
    flags = ("--hold-out", "make=Fiat", "--cluster", "owner", "--repeats", 2, "--out", "here")
    status, output, _ = command(*CARS, *BRIEF, *flags)
    stored, run = json.loads(Path("here/check.json").read_text()), gradgap.load("here")
    assert status == 0
    assert len(output.splitlines()) <= 20
    assert command("show", "here")[1] == output
    assert result("show", "here").items() >= {k: stored[k] for k in ("finding", "shifts")}.items()
    assert "cosine" in command("show", "here", "--details")[1]
    assert "cosine" not in output

    assert (run.verdict, run.cosine.value) == (stored["verdict"], stored["cosine"]["value"])
    assert run.probes[-1].rows == {k: stored[f"{k}_rows"] for k in ("train", "held_out", "control")}
    for kind in ("layers", "groups", "sources"):
        assert stored[kind] == run.to_dict()[kind] != {}
    assert 0 < stored["blind_spot"]["held_out"] <= 1

    command("report", "here", "--out", "again.html")
    assert Path("again.html").read_bytes() == Path("here/report.html").read_bytes()
    command("report", "here", "--no-rows", "--out", "bare.html")
    line = stored["suspects"][0]
    shown_row = [f"line {line}", str(pd.read_csv("cars.csv", dtype=str).price[line - 2])]
    texts = Page("again.html").texts
    assert texts[texts.index(shown_row[0]) :][:2] == shown_row
    assert shown_row[1] not in Page("bare.html").texts
    assert [command("show", "here", "--max-drop", x)[0] for x in (1, 1000)] == [1, 0]


@numbers_only
def test_a_dataframe_gives_what_its_file_does_and_leaves_no_trace(result, cars):
    from_file = result(*CARS, *BRIEF, "--out", "here")
    before = sorted(Path().iterdir()), torch.get_rng_state().tolist()
    with torch.no_grad():
        found = gradgap.check(cars, target="price", factors=["make", "region"], steps=1, samples=16)
    assert (sorted(Path().iterdir()), torch.get_rng_state().tolist()) == before
    assert (found.finding, found.scores) == (from_file["finding"], from_file["scores"])
    assert found.suspects == [line - 2 for line in from_file["suspects"]]
    with pytest.raises(gradgap.GradgapError, match="data is a list"):
        gradgap.check([1], target="price")


@numbers_only
def test_each_level_is_held_out_in_turn(command, result, refused_command, cars):
    cars.loc[:2, "make"] = "Tatra"
    cars.assign(price=cars.price + 50 * (cars.make == "Fiat")).to_csv("cars.csv", index=False)
    flags = ("check", "cars.csv", "--target", "price")
    status, output, _ = command(*flags, "--each", "make", *BRIEF, "--out", "here")
    each = result("show", "here")["each"]
    assert [(own["level"], own["held_out_rows"]) for own in each[::3]] == [
        ("make=Fiat", (cars.make == "Fiat").sum()),
        ("make=Tatra", 3),
    ]
    assert all(own["level"] in output for own in each)
    alone = result(*flags, "--hold-out", "make=Fiat", *BRIEF)["drop"]
    assert alone["value"] == each[0]["drop"]["value"]
    assert alone["low"] > each[0]["drop"]["low"], "the interval allows for the four levels"
    assert (status, command("show", "here", "--max-drop", 5)[0]) == (0, 1)
    assert "takes 2 to 50" in refused_command(*flags, "--each", "owner")


def test_held_out_data_without_a_target_gets_its_shifts(command, result, cars):
    new = cars.drop(columns="price").assign(age=cars.age * 12, car_id=cars.car_id + 1)
    new.to_csv("new.csv", index=False)
    found = result("check", "cars.csv", "--held-out", "new.csv", "--target", "price", "--out", "o")
    assert found["finding"] is None
    assert [(s["column"], s["kind"]) for s in found["shifts"]] == [("age", "outside_range")]
    assert "outside training's range" in command("show", "o")[1]
    assert command("show", "o", "--max-drop", 1)[0] == 2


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


@pytest.mark.usefixtures("brief")
def test_hostile_names_stay_text(command, cars):
    names = ["<script>alert(1)</script>", "=1+1", "$x$", "[red]", "{{ 7*7 }}", "\x1b[31mred"]
    table = cars.replace(
        dict(zip(["Citroën", "Fiat", "APAC", "EU", "NA", "Volvo Cars"], names, strict=True))
    )
    table.rename(columns={"make": "<b>make", "price": "[bold]$p$"}).to_csv("<i>.csv", index=False)
    flags = ("<i>.csv", "--target", "[bold]$p$", "--factors", "<b>make,region", *BRIEF)
    status, output, errors = command("check", *flags, "--details", "--out", "[blue]")
    page = Page("[blue]/report.html")
    assert status == 0
    assert not page.tags & {"script", "b", "i"}
    assert {*names[:5], "\\x1b[31mred", "<b>make", "<i>.csv"} <= set(page.texts)
    assert all(name in " ".join(output.split()) for name in [*names[:5], "[bold]$p$"])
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


@pytest.mark.usefixtures("numbers_only", "small_lstm")
def test_a_word_that_training_never_combines_is_worse_and_adding_it_helps(result, orders):
    unseen = orders.source.str.contains("jump")
    pd.concat([orders[~unseen]] * 3).to_csv("train.tsv", sep="\t", index=False)
    pd.concat([orders[unseen]] * 3).to_json("test.jsonl", orient="records", lines=True)
    found = result(
        "check", "train.tsv", "--held-out", "test.jsonl", "--steps", 140, "--samples", 16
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
