import json
import os
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from gradgap._paper.experiments import figures
from gradgap._paper.studies.catalogue import STUDIES, Entry
from gradgap._probe import prober

TINY = ("every=2", "samples=8", "batch_size=8", "scored=8", "layers=1")


@pytest.fixture
def toy_study(monkeypatch):
    """Add the study "toy", which other processes can import too."""
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    monkeypatch.setitem(STUDIES, "toy", Entry("toy", "Is it so?", "toy_study"))


@pytest.fixture
def blank_figures(monkeypatch):
    """Leave the paper's figures empty, since drawing one takes longer than a tiny run."""
    monkeypatch.setattr(figures, "_figure", lambda *_: Figure(figsize=(1, 1)))


@pytest.fixture
def no_outliers(monkeypatch):
    """Skip the probe's search for outliers, which takes much of a tiny run's time."""
    monkeypatch.setattr(prober, "find_outliers", lambda *_, **__: {})


@pytest.fixture
def reproduce(command):
    """Run the command in a tiny setting, and return its status, its JSON and its stderr."""

    def run(*arguments, steps=2):
        changes = [f"--set={change}" for change in (f"steps={steps}", *TINY)]
        status, text, stderr = command("reproduce", *changes, *arguments, "--json")
        result = json.loads(text, parse_constant=pytest.fail) if text else None
        return status, result, stderr

    return run
