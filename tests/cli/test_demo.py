"""``gradgap demo``."""

import json
from pathlib import Path

import gradgap
from gradgap._cli.demo import branches_answer, run_demo
from gradgap._cli.demo.digits import coloured_digits


def test_the_demo_finds_the_gap_and_a_remedy(command, monkeypatch):
    monkeypatch.setattr("gradgap._cli.demo._PROBE_EVERY", 150)
    monkeypatch.setattr("gradgap._report.figures.svg", lambda *_: b"")
    status, out, progress = command("demo", "--json")
    assert status == 0
    assert "branch-per-factor" in progress
    result = json.loads(out)
    unseen, random, branches = result["runs"]
    assert (unseen["verdict"], random["verdict"]) == ("systematic", "not_detected")
    assert unseen["cosine"]["high"] < unseen["control_cosine"]["low"]
    assert unseen["accuracy"]["held_out"] < 0.5 < unseen["accuracy"]["control"]
    assert branches["accuracy"]["held_out"] > 0.9

    page = Path(result["page"]).read_text(encoding="utf-8")
    assert page.count("<img") == 12
    after, before = (f"{run['accuracy']['held_out']:.0%}" for run in (branches, unseen))
    assert f"gets {after} right, and the standard one {before}" in page


def test_the_same_seed_prints_the_same_numbers_and_nothing_is_overwritten(command, monkeypatch):
    monkeypatch.setattr("gradgap._cli.demo._STEPS", 2)
    monkeypatch.setattr("gradgap._report.figures.svg", lambda *_: b"")
    first = run_demo(Path("first"), seed=0).to_dict()
    _, table, _ = command("demo", "--out", "again")
    lines = [line.split() for line in table.splitlines()]
    for run in first["runs"]:
        again = gradgap.load(Path("again") / run["name"])
        assert again.probes == gradgap.load(run["folder"]).probes
        accuracies = [f"{run['accuracy'][name]:.0%}" for name in ("held_out", "control")]
        cosines = [f"{run[name]['value']:.2f}" for name in ("cosine", "control_cosine")]
        assert [run["name"], *accuracies, *cosines, run["verdict"]] in lines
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


def test_the_demo_credits_its_branches_only_if_they_did_better():
    assert branches_answer(0.3, 0.9).short == "A branch per factor"
    assert branches_answer(0.9, 0.3).short.startswith("Not")
