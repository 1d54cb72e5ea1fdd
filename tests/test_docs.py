"""The manual's examples run, and its links lead somewhere."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

import gradgap

import samples

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def test_the_readmes_three_lines_make_a_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (diff,) = blocks(ROOT / "README.md", "diff")
    assert sum(line.startswith("+") for line in diff.splitlines()) == 3
    train_set, test_set, val_set = (TensorDataset(*data) for data in samples.data_sets().values())
    model = samples.network()
    names = {"F": F, "model": model, "optimizer": torch.optim.Adam(model.parameters())}
    names |= {"train_set": train_set, "test_set": test_set, "val_set": val_set}
    exec(
        "\n".join(line[1:] for line in diff.splitlines()),
        names | {"loader": DataLoader(train_set, 30)},
    )
    assert gradgap.load("runs/baseline").probes[-1].step == 3


def test_the_api_pages_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(ROOT / "docs" / "api.md", "python")), {})
    assert capsys.readouterr().out.startswith("Systematic")


@pytest.mark.parametrize("page", ["splits", "where", "structure", "mixer", "implicit-bias"])
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = blocks(ROOT / "docs" / f"{page}.md", "python")
    assert examples
    exec("\n".join(examples), {})


def test_the_docstrings_examples_run():
    modules = pkgutil.walk_packages(gradgap.__path__, "gradgap.")
    results = [doctest.testmod(importlib.import_module(module.name)) for module in modules]
    assert sum(result.attempted for result in results) > 20
    assert sum(result.failed for result in results) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_table_of_what_is_supported_names_real_tests():
    table = (ROOT / "docs" / "supported.md").read_text(encoding="utf-8")
    files = re.findall(r"`([\w/]+\.py)`", table)
    assert len(files) > 20
    assert [file for file in files if not (ROOT / "tests" / file).is_file()] == []


def test_every_public_name_imports_and_is_in_the_manual():
    pages = {gradgap: "api", gradgap.theory: "api", gradgap.splits: "splits"}
    for module, page in (pages | {gradgap.implicit_bias: "implicit-bias"}).items():
        manual = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
        for name in set(module.__all__) - {"__version__"}:
            assert getattr(module, name)
            assert name in manual
