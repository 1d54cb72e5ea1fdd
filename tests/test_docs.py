"""The manual's examples run, and its links lead somewhere."""

import argparse
import doctest
import importlib
import pkgutil
import re
import runpy
import shlex
import sys
import tomllib
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset
from typer.main import get_command

import gradgap
from gradgap import _cli
from gradgap._paper.reproduce.request import Request

import samples

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
LINKED_PAGES = [*PAGES, ROOT / "CHANGELOG.md", ROOT / "results" / "README.md"]
TESTED_APART = ("README", "api", "recipes", "trainers")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def test_the_readmes_code_runs_and_its_commands_show_the_results(command, monkeypatch):
    (diff,) = blocks(ROOT / "README.md", "diff")
    assert sum(line.startswith("+") for line in diff.splitlines()) == 3
    train_set, test_set, val_set = (TensorDataset(*data) for data in samples.data_sets().values())
    model = samples.network()
    names = {"F": F, "model": model, "optimizer": torch.optim.Adam(model.parameters())}
    names |= {"train_set": train_set, "test_set": test_set, "val_set": val_set}
    names["loader"] = DataLoader(train_set, 30)
    exec("\n".join(line[1:] for line in diff.splitlines()), names)
    monkeypatch.setattr("gradgap._diagnose.look_ahead.USUAL_STEPS", 2)
    exec(blocks(ROOT / "README.md", "python")[0], names)
    assert command("show", "runs/why", "--max-drop", "5%")[0] in (0, 1)
    assert gradgap.load("runs/baseline").probes[-1].step == 3
    shown = [words for words in commands("gradgap ") if words[1:] == ["runs/baseline"]]
    assert [command(*words)[0] for words in shown] == [0, 0]


def test_the_readmes_check_finds_its_file(command):
    (line,) = re.findall(
        r"^gradgap (check .*)", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE
    )
    name, file, *flags = shlex.split(line, comments=True)
    assert command(name, ROOT / file, *flags, "--dry-run")[0] == 0


def test_the_api_pages_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(ROOT / "docs" / "api.md", "python")), {})
    assert "What helps  gradgap.diagnose" in capsys.readouterr().out


def test_the_recipes_run_and_their_gate_fails_the_faulty_camera(command, monkeypatch):
    monkeypatch.setattr("gradgap._diagnose.look_ahead.USUAL_STEPS", 5)
    page = ROOT / "docs" / "recipes.md"
    exec("\n".join(blocks(page, "python")), {})
    _, *words = shlex.split(blocks(page, "sh")[0])
    status, text, _ = command(*words)
    assert status == 1
    assert 'The gate fails: the drop on group "yard"' in text


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if blocks(p, "python") and p.stem not in TESTED_APART],
    ids=lambda page: page.stem,
)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {})


def commands(program):
    """Each command of the manual's shell blocks that starts so, as its further words."""
    text = "".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", " ")
    lines = dict.fromkeys(re.split(r"\n| && ", text))
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith(program)]


@pytest.mark.parametrize("words", commands("gradgap "), ids=" ".join)
def test_every_command_is_understood(words):
    """Other tests run those of ``check`` to the end, and every recipe at a small size."""
    name, *rest = words
    given = get_command(_cli.app).commands[name].make_context(name, rest).params
    if name == "reproduce":
        asked = (given[key] for key in ("names", "preset", "seeds", "split"))
        assert Request.of(*asked, given["changes"] or (), given["device"]).fingerprint()


@pytest.mark.parametrize("words", commands("python "), ids=" ".join)
def test_every_script_starts_and_takes_its_arguments(words, monkeypatch):
    """It is stopped there, since most take many minutes."""

    class Parsed(BaseException):
        pass

    def parse_and_stop(parser):
        parse(parser)
        raise Parsed

    parse = argparse.ArgumentParser.parse_args
    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    monkeypatch.setattr(sys, "argv", words)
    with pytest.raises(Parsed):
        runpy.run_path(str(ROOT / words[0]), run_name="__main__")


def test_every_extra_that_the_manual_installs_exists():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = {extra for words in commands("pip ") for extra in re.findall(r"\[(\w+)]", words[-1])}
    assert {"paper", "test"} <= extras <= set(project["optional-dependencies"])


def test_the_docstrings_examples_run():
    modules = pkgutil.walk_packages(gradgap.__path__, "gradgap.")
    results = [doctest.testmod(importlib.import_module(module.name)) for module in modules]
    assert sum(result.attempted for result in results) > 20
    assert sum(result.failed for result in results) == 0


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    """Those that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(target, page):
    path, _, anchor = target.partition("#")
    file = page.parent / path if path else page
    return file.exists() and (not anchor or anchor in anchors(file))


@pytest.mark.parametrize("page", LINKED_PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_to_files_and_headings(page):
    targets = re.findall(r"\]\(([^)]+)\)", prose(page))
    assert [target for target in targets if not leads_somewhere(target, page)] == []


@pytest.mark.parametrize("folder", ["src", "benchmarks", "examples"])
def test_the_pages_that_the_code_names_exist(folder):
    code = "".join(file.read_text(encoding="utf-8") for file in (ROOT / folder).rglob("*.py"))
    targets = set(re.findall(r"docs/[\w/-]+\.md(?:#[\w-]+)?", code))
    assert [target for target in targets if not leads_somewhere(target, ROOT / "README.md")] == []


def test_the_table_of_what_is_supported_names_real_tests():
    table = (ROOT / "docs" / "research" / "tested.md").read_text(encoding="utf-8")
    files = re.findall(r"`([\w/]+\.py)`", table)
    assert len(files) > 20
    assert [file for file in files if not (ROOT / "tests" / file).is_file()] == []


def test_every_public_name_imports_and_is_in_the_manual():
    pages = {gradgap: "api", gradgap.theory: "api", gradgap.splits: "more-tools"}
    for module, page in (pages | {gradgap.implicit_bias: "more-tools"}).items():
        manual = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
        for name in set(module.__all__) - {"__version__"}:
            assert getattr(module, name)
            assert name in manual
