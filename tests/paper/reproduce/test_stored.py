"""docs/research/paper.md gives the stored summaries, and the commands that made them."""

import re
import shlex

import pytest
from typer.main import get_command

from gradgap import _cli
from gradgap._paper.reproduce.folder import OutputFolder
from gradgap._paper.reproduce.request import Request

import paper


@pytest.fixture(scope="module")
def page():
    return (paper.STORED.parents[1] / "docs/research/paper.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def folder():
    return OutputFolder(paper.STORED, "")


def test_the_pages_tables_are_those_of_the_summaries(page, folder):
    for table in paper.tables(folder.experiments()):
        assert f"\n\n{table}\n\n" in page


def test_the_pages_commands_ask_for_exactly_the_stored_runs(page, folder):
    parser, asked = get_command(_cli.app).commands["reproduce"], set()
    for line in re.findall(r"^run (.*)", page, re.MULTILINE):
        given = parser.make_context("", ["--preset", "paper", *shlex.split(line)]).params
        names = ("names", "preset", "seeds", "split", "changes", "device")
        request = Request.of(*(given[name] for name in names))
        for job in (job for recipe in request.recipes for job in request.jobs(recipe)):
            assert folder.has(job)
            asked.add(job.key)
    stored = paper.STORED.glob("*/*/summary.json")
    assert asked == {file.parent.relative_to(paper.STORED).as_posix() for file in stored}
