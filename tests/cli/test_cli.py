import base64
import json
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

import gradgap
from gradgap._cli.digits_demo.digits import coloured_digits

STORED = Path(__file__).parents[1] / "runs" / "stored" / "v1"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data if "body" in self.tags else ""


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_show_prints_the_run_with_the_drop_first(command):
    assert command("show", STORED) == (0, f"{gradgap.load(STORED)}\n", "")
    assert command("show", STORED)[1].startswith("At step 3, the loss is 1.40 on the held-out")
    assert strict(command("show", STORED, "--json")[1]) == gradgap.load(STORED).to_dict()


@pytest.mark.parametrize(
    "arguments",
    [
        ("show", "missing"),
        ("show", "."),
        ("show", "missing", "--json"),
        ("show",),
        ("report", STORED, "missing"),
        ("report", STORED, "--out", STORED / "run.json"),
        ("demo", "--seed", "x"),
        ("demo", "--out", STORED / "run.json"),
        ("nonsense",),
    ],
)
def test_bad_input_exits_with_2_and_one_message_and_writes_nothing(command, arguments):
    status, out, error = command(*arguments)
    assert (status, out, error.count("Error: ")) == (2, "", 1)
    assert not any(Path().iterdir())


def test_the_page_leads_with_the_answers_and_needs_nothing_else(command):
    assert command("report", STORED)[:2] == (0, f"Wrote {Path('gradgap-report/report.html')}\n")
    page, run = Page("gradgap-report/report.html"), gradgap.load(STORED)
    text = " ".join(page.text.split())
    assert text.startswith("v1 At step 3, the loss is 1.40 on the held-out data")
    assert "Is there a gap? Yes, a loss higher by 0.177 Is it systematic? Yes" in text
    assert "Systematic: " in page.text
    for expected in (str(run.cosine), str(run.control_cosine), "not a forecast", "1 of 4 probes"):
        assert expected in page.text
    assert "script" not in page.tags
    assert all(link.startswith(("data:", "#")) for link in page.links)
    images = [base64.b64decode(link.split(",")[1]) for link in page.links if "svg" in link]
    assert len(set(images)) == 4
    assert not any(re.search(rb'href="[^#]', image) for image in images)


def test_report_overwrites_only_when_asked(command):
    pages = [strict(command("report", STORED, "--json")[1])["page"] for _ in range(2)]
    assert [Path(page).parent.name for page in pages] == ["gradgap-report", "gradgap-report-2"]
    Path(pages[0]).write_text("mine")
    status, _, error = command("report", STORED, "--out", "gradgap-report")
    assert (status, Path(pages[0]).read_text()) == (2, "mine")
    assert "--overwrite" in error
    assert command("report", STORED, "--out", pages[0], "--overwrite")[0] == 0
    assert Page(pages[0]).text == Page(pages[1]).text


def test_a_tilde_that_the_shell_left_means_home(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert command("report", STORED, "--out=~/pages")[0] == 0
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert (tmp_path / "home" / "pages" / "report.html").is_file()


def test_hostile_names_stay_text_and_equal_names_are_told_apart(command):
    name = "<script>$x$[red]\x1b[2J"
    runs = [shutil.copytree(STORED, Path(parent) / name) for parent in "ab"]
    assert command("report", *runs, "--out", "page")[0] == 0
    page = Page("page/report.html")
    assert "script" not in page.tags
    assert all(f"{parent}/<script>$x$[red]\\x1b[2J" in page.text for parent in "ab")
    assert "<script>$x$[red]\\x1b[2J is not" in command("show", name)[2]


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"torch", "numpy"}),
        (["show", STORED], {"torch", "matplotlib", "pandas"}),
        (["report", STORED], {"torch"}),
    ],
)
def test_commands_import_only_what_they_need(arguments, unwanted, tmp_path):
    line = [sys.executable, "-X", "importtime", "-m", "gradgap", *arguments]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {row.split("|")[-1].strip() for row in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & unwanted


def test_the_demo_tells_the_whole_story_and_repeats_it(command):
    status, out, progress = command("demo", "--json")
    assert status == 0
    assert "branch-per-factor" in progress
    result = strict(out)
    unseen, random, branches = result["runs"]
    assert (unseen["verdict"], random["verdict"]) == ("systematic", "not_detected")
    assert unseen["cosine"]["high"] < unseen["control_cosine"]["low"]
    assert unseen["accuracy"]["held_out"] < 0.5 < unseen["accuracy"]["control"]
    assert branches["accuracy"]["held_out"] > 0.9
    page = Page(result["page"])
    assert page.tags.count("img") == 12
    after, before = (f"{run['accuracy']['held_out']:.0%}" for run in (branches, unseen))
    assert f"gets {after} right, and the standard one {before}" in page.text

    status, table, _ = command("demo", "--out", "again")
    for run in result["runs"]:
        assert (
            gradgap.load(Path("again") / run["name"]).probes == gradgap.load(run["folder"]).probes
        )
        accuracies = [f"{run['accuracy'][name]:.0%}" for name in ("held_out", "control")]
        cosines = [f"{run[name]['value']:.2f}" for name in ("cosine", "control_cosine")]
        assert [run["name"], *accuracies, *cosines, run["verdict"]] in map(
            str.split, table.splitlines()
        )
    assert command("demo", "--out", "again")[0] == 2


def test_the_demo_uses_each_image_once_and_holds_out_unseen_pairs():
    def rows(data):
        return sorted(image.numpy().tobytes() for images, *_ in data.values() for image in images)

    def pairs(columns):
        return set(zip(columns[1].tolist(), columns[2].tolist(), strict=True))

    unseen, random = (coloured_digits(0, random_split=flag) for flag in (False, True))
    assert rows(unseen) == rows(random)
    assert len(set(rows(unseen))) == len(rows(unseen)) == 1797
    assert not pairs(unseen["held_out"]) & pairs(unseen["train"])
    assert pairs(unseen["control"]) <= pairs(unseen["train"])
    assert pairs(random["held_out"]) & pairs(random["train"])
