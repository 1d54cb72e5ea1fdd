"""Each study runs through the command, and the seeds that the docs report still open."""

import json
from pathlib import Path

import pytest

from gradgap._paper.data import cogs
from gradgap._paper.experiments import overrides
from gradgap._paper.reproduce.folder import OutputFolder
from gradgap._paper.studies.catalogue import STUDIES
from gradgap._paper.studies.prediction import correlations

STORED = Path(__file__).resolve().parents[3] / "results" / "studies"

TINY = {"steps": 10, "target_steps": 10, "samples": 32, "width": 8, "repeats": 1, "shares": 1}
SMALLER_STILL = {"where-cogs": {"samples": 8, "scored": 8}, "predict": {"rows": 64, "samples": 16}}
SMALLER_STILL |= {name: {"rows": 240, "twin_steps": 1} for name in STUDIES if "diagnose" in name}
SMALLER_STILL["diagnose-influence"] |= {"halves": 3, "groups": 1, "rivals": 0}


@pytest.fixture(autouse=True)
def _few_cases_and_resamples(monkeypatch):
    read_all = cogs.read

    def read_four_cases(data_dir):
        parts = read_all(data_dir)
        cases = sorted({case for _, _, case in parts["gen"]})[:4]
        unseen = [example for example in parts["gen"] if example[2] in cases]
        return {"train": parts["train"][:500], "dev": parts["dev"][:100], "gen": unseen[::10]}

    monkeypatch.setattr(cogs, "read", read_four_cases)
    monkeypatch.setattr(correlations, "_RESAMPLES", 50)
    monkeypatch.setattr("gradgap._diagnose.rate._MOST_RATES", 1)
    monkeypatch.setattr("gradgap._diagnose.regions._CLUSTER_COUNTS", ())


@pytest.mark.usefixtures("fashion_dir", "no_outliers")
@pytest.mark.parametrize("name", STUDIES)
def test_a_study_gives_a_table_and_a_figure(command, shared_data, name):
    known = overrides.field_names(STUDIES[name].study().settings["paper"])
    changes = TINY | SMALLER_STILL.get(name, {})
    tiny = [f"--set={setting}={value}" for setting, value in changes.items() if setting in known]
    arguments = (name, *tiny, "--data-dir", shared_data, "--out", ".", "--json")
    status, text, progress = command("reproduce", *arguments)
    assert status == 0, progress
    [study] = json.loads(text, parse_constant=pytest.fail)["studies"]
    heading, *rows = study["table"]
    assert {len(row) for row in rows} == {len(heading)}
    assert Path(f"{name}.png").read_bytes().startswith(b"\x89PNG")


def test_the_results_hold_five_seeds_of_each_study_with_the_paper_preset():
    # Opening the folder also checks that each figure there is one that the command drew.
    found = [study.to_dict() for study in OutputFolder(STORED, "").studies()]
    assert [study["name"] for study in found] == list(STUDIES)
    for study in found:
        assert (study["seeds"], study["departures"]) == ([0, 1, 2, 3, 4], {}), study["name"]
        assert (STORED / f"{study['name']}.png").is_file()
