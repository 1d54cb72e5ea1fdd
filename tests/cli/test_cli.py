"""``gradgap show`` and ``gradgap report``, and what all commands share."""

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


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes most of a page's time."""
    monkeypatch.setattr("gradgap._report.figures.svg", lambda *_: b"")


def test_show_prints_the_run_with_the_drop_first(command):
    assert command("show", STORED) == (0, f"{gradgap.load(STORED)}\n", "")
    assert command("show", STORED)[1].startswith("At step 3, the loss is 1.40 on the held-out")
    assert command("show", STORED, "--details")[1] == f"{gradgap.load(STORED).details()}\n"
    assert strict(command("show", STORED, "--json")[1]) == gradgap.load(STORED).to_dict()


@pytest.mark.usefixtures("no_figures")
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
    summary, _ = " ".join(str(run).split()).split(" For the gradients")
    assert text.startswith(f"v1 {summary}")
    assert "Systematic: " in page.text
    for expected in (str(run.cosine), str(run.control_cosine), "not a forecast", "1 of 4 probes"):
        assert expected in page.text
    assert "script" not in page.tags
    assert all(link.startswith(("data:", "#")) for link in page.links)
    images = [base64.b64decode(link.split(",")[1]) for link in page.links if "svg" in link]
    assert len(set(images)) == 4
    assert not any(re.search(rb'href="[^#]', image) for image in images)


@pytest.mark.usefixtures("no_figures")
def test_a_check_of_version_1_gives_its_finding_reason_and_advice(command):
    folder = STORED.with_name("v1-check")
    stored = json.loads((folder / "check.json").read_text())
    command("report", folder, "--out", "page.html")
    texts = [command("show", folder, *flags)[1] for flags in ([], ["--details"])]
    for text in (*texts, Page("page.html").text):
        for key in ("headline", "reason", "advice"):
            assert stored[key].lower() in " ".join(text.lower().split())


@pytest.mark.usefixtures("no_figures")
def test_report_overwrites_only_when_asked(command):
    pages = [strict(command("report", STORED, "--json")[1])["page"] for _ in range(2)]
    assert [Path(page).parent.name for page in pages] == ["gradgap-report", "gradgap-report-2"]
    Path(pages[0]).write_text("mine")
    status, _, error = command("report", STORED, "--out", "gradgap-report")
    assert (status, Path(pages[0]).read_text()) == (2, "mine")
    assert "--overwrite" in error
    assert command("report", STORED, "--out", pages[0], "--overwrite")[0] == 0
    assert Page(pages[0]).text == Page(pages[1]).text


@pytest.mark.usefixtures("no_figures")
def test_a_tilde_that_the_shell_left_means_home(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert command("report", STORED, "--out=~/pages")[0] == 0
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert (tmp_path / "home" / "pages" / "report.html").is_file()


@pytest.mark.usefixtures("no_figures")
def test_odd_names_stay_text_and_equal_names_are_told_apart(command):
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
        (["--help"], {"torch", "numpy", "rich"}),
        (["show", STORED], {"torch", "matplotlib", "jinja2", "pandas"}),
    ],
)
def test_commands_import_only_what_they_need(arguments, unwanted, tmp_path):
    line = [sys.executable, "-X", "importtime", "-m", "gradgap", *arguments]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {row.split("|")[-1].strip() for row in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & unwanted
