import json
import os
from pathlib import Path

import pytest

from gradgap._paper.studies.catalogue import STUDIES, Entry


@pytest.fixture
def toy_study(monkeypatch):
    """Adds the study "toy", which other processes can import too."""
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    monkeypatch.setitem(STUDIES, "toy", Entry("toy", "Is it so?", "toy_study"))


@pytest.fixture
def reproduce(command):
    """Runs the command on a tiny setting, and gives its status, its JSON and its progress."""

    def run(*arguments, steps=2):
        changes = [f"steps={steps}", "every=2", "samples=8", "batch_size=4", "scored=8", "layers=1"]
        tiny = [word for change in changes for word in ("--set", change)]
        status, text, progress = command("reproduce", *tiny, *arguments, "--json")
        return status, text and json.loads(text, parse_constant=pytest.fail), progress

    return run
