import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from PIL import Image

import gradgap
from gradgap._paper.experiments import data_sets, experiment, figures

FOLDER = Path("gradgap-reproduce")


pytestmark = pytest.mark.usefixtures("blank_figures")

_outputs = {}


@pytest.fixture(autouse=True)
def errors(monkeypatch):
    """Return a dict in which a test can put, by seed, an error for that seed's job to raise.

    Any other job is trained only the first time that a test in this module asks for it.
    """
    errors = {}
    real_run = experiment.run

    def run(job, corpus, on_progress):
        if job.seed in errors:
            raise errors[job.seed]
        if (job.key, job.setting) not in _outputs:
            _outputs[job.key, job.setting] = real_run(job, corpus, on_progress)
        return _outputs[job.key, job.setting]

    monkeypatch.setattr(experiment, "run", run)
    return errors


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_the_list_needs_no_torch():
    code = "import sys; sys.modules['torch'] = None; from gradgap._cli import main; main()"
    listed = subprocess.run(
        [sys.executable, "-c", code, "reproduce", "--list", "--json"],
        capture_output=True,
        check=True,
    )
    experiments = json.loads(listed.stdout)["experiments"]
    assert len(experiments) == 19
    assert experiments[1]["stand_in"] == "fashion5x5-cnn"
    assert experiments[1]["presets"]["paper"]["every"] == 1


def test_a_result_is_a_run_a_summary_and_the_figures(reproduce, command):
    status, result, progress = reproduce("onehot-fc", "--seeds", 2, "--split", "both")
    assert status == 0
    assert result["ran"] == [f"onehot-fc/{s}-{n}" for n in (0, 1) for s in ("paper", "random")]
    assert sorted(path.name for path in FOLDER.iterdir()) == [
        "figure-1.png",
        "figure-8.png",
        "onehot-fc",
    ]
    assert (FOLDER / "figure-8.png").read_bytes().startswith(b"\x89PNG")
    assert "1 of 4 runs, about " in progress

    run = gradgap.load(FOLDER / "onehot-fc" / "random-1")
    summary = json.loads((FOLDER / "onehot-fc" / "random-1" / "summary.json").read_text())
    assert (summary["seed"], summary["split"], summary["p_value"]) == (1, "random", run.p_value)
    gaps = [probe.plain.gap for probe in run.probes]
    assert summary["curves"]["gap"] == pytest.approx(gaps, rel=1e-5)
    assert result["experiments"][0]["against_random"]["steps"] == 2


def test_the_text_gives_both_accuracies(command):
    arguments = [
        "reproduce",
        "onehot-fc",
        "--set",
        "steps=2",
        "--set",
        "samples=8",
        "--out",
        "here",
    ]
    status, text, _ = command(*arguments)
    paper = json.loads(command(*arguments, "--json")[1])["experiments"][0]["splits"]["paper"]
    accuracies = [f"{paper['accuracy'][name]:.1%}" for name in ("held_out", "control")]
    assert status == 0
    assert text.splitlines()[2].split()[:5] == ["onehot-fc", "paper", "2", *accuracies]
    assert "Not all of these runs have the paper's setting" in text


@pytest.mark.parametrize("out", [(), ("--out", FOLDER)])
def test_after_an_interruption_the_same_command_runs_only_the_rest(reproduce, errors, out):
    errors[1] = KeyboardInterrupt()
    assert reproduce("onehot-fc", "--seeds", 3, *out)[0] == 130
    finished = contents(FOLDER / "onehot-fc")
    assert len(finished) == 3

    errors.clear()
    status, result, _ = reproduce("onehot-fc", "--seeds", 3, *out)
    assert (status, result["folder"], result["skipped"]) == (0, str(FOLDER), ["onehot-fc/paper-0"])
    assert result["ran"] == ["onehot-fc/paper-1", "onehot-fc/paper-2"]
    assert finished.items() <= contents(FOLDER / "onehot-fc").items()
    whole = reproduce("onehot-fc", "--seeds", 3)[1]
    assert (whole["folder"], whole["experiments"]) == (f"{FOLDER}-2", result["experiments"])


def test_another_request_does_not_take_an_unfinished_folder(reproduce, errors):
    errors[0] = KeyboardInterrupt()
    reproduce("onehot-fc")
    errors.clear()
    assert reproduce("onehot-fc", steps=3)[1]["folder"] == f"{FOLDER}-2"


def test_one_failed_run_loses_no_other_and_is_tried_again(reproduce, errors):
    errors[0] = RuntimeError("out of [red]memory\x1b[2J")
    status, result, progress = reproduce("onehot-fc", "--seeds", 2)
    assert (status, result["ran"]) == (1, ["onehot-fc/paper-1"])
    assert list(result["failed"]) == ["onehot-fc/paper-0"]
    assert r"paper-0 failed: RuntimeError: out of [red]memory\x1b[2J" in progress
    assert (FOLDER / "figure-8.png").exists()
    errors.clear()
    assert reproduce("onehot-fc", "--seeds", 2)[1]["ran"] == ["onehot-fc/paper-0"]


def test_the_paper_preset_never_swaps_in_a_stand_in(reproduce):
    status, result, _ = reproduce("celeba-fc", "onehot-fc", "--preset", "paper", "--seeds", 1)
    assert (status, result["ran"], result["stand_ins"]) == (2, ["onehot-fc/paper-0"], {})
    assert "list_attr_celeba.txt" in result["without_data"]["celeba-fc"]


def test_damaged_data_is_named_and_gets_no_stand_in(reproduce, tmp_path):
    (tmp_path / "img_align_celeba").mkdir()
    (tmp_path / "list_attr_celeba.txt").write_text("rubbish\n")
    status, result, message = reproduce("celeba-fc", "--data-dir", tmp_path)
    assert (status, result) == (2, None)
    assert "list_attr_celeba.txt" in message


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nico"], "Did you mean nico-cnn or nico-resnet or nico-vit?"),
        (["onehot_fc"], "Did you mean onehot-fc"),
        (["--preset", "full"], "quick or paper"),
        (["--split", "iid"], "paper, random or both"),
        (["--set", "steps=many"], "whole number"),
        (["--device", "abacus"], "--device abacus cannot be used"),
        (["--device", "meta"], "--device meta cannot be used"),
        (["--data-dir", "nowhere"], "nowhere does not exist"),
        (["--jobs", 2, "--scheduler", "127.0.0.1:1"], "not both"),
        (["onehot-fc", "--scheduler", "no://where"], "no://where"),
        (["nico-cnn", "--preset", "paper"], "public_dg_0416/train/"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(reproduce, arguments, cause):
    status, result, message = reproduce(*arguments)
    assert (status, result, list(Path().iterdir())) == (2, None, [])
    assert message.startswith("Error: ")
    assert message.count("\n") == 1
    assert cause in message


def rewrite(file, **fields):
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda file: None, "with steps=2, but this command has steps=3"),
        (Path.unlink, "It has no summary.json"),
        (lambda file: file.write_text(file.read_text()[:99]), "summary.json is not the summary"),
        (lambda file: file.write_text("[" * 10**5), "summary.json is not the summary"),
        (lambda file: rewrite(file, curves={"step": [0]}), "summary.json is not the summary"),
        (lambda file: rewrite(file, setting={"samples": 8, "layers": 0}), "its layers is not"),
        (lambda file: rewrite(file, format_version=99), "Upgrade gradgap"),
    ],
)
def test_what_a_folder_holds_is_never_overwritten(reproduce, change, cause):
    reproduce("onehot-fc", "--out", "here")
    change(Path("here/onehot-fc/paper-0/summary.json"))
    before = contents("here")
    status, _, message = reproduce("onehot-fc", "--out", "here", steps=3)
    assert (status, contents("here")) == (2, before)
    assert cause in message


@pytest.mark.parametrize("more", [("--split", "random"), ("--seeds", 2)])
def test_unlike_runs_are_not_added_to_an_experiment(reproduce, more):
    reproduce("onehot-fc", "--seeds", 2, "--out", "here")
    shutil.rmtree("here/onehot-fc/paper-0")
    status, _, message = reproduce("onehot-fc", *more, "--set", "optimizer=sgd", "--out", "here")
    assert status == 2
    assert "with optimizer=adam, but this command has optimizer=sgd" in message


def test_a_random_split_may_be_shorter_than_the_papers(reproduce):
    reproduce("onehot-fc", "--out", "here", steps=4)
    result = reproduce("onehot-fc", "--split", "random", "--out", "here")[1]
    assert result["experiments"][0]["against_random"]["steps"] == 2


def test_the_users_own_files_stay(reproduce):
    Path("unfinished.json").write_text("mine")
    assert reproduce("onehot-fc", "--out", ".")[0] == 0
    Image.new("RGB", (1, 1)).save("figure-8.png")
    before = contents(".")
    status, _, message = reproduce("onehot-fc", "--seeds", 2, "--out", ".")
    assert (status, contents("."), before[Path("unfinished.json")]) == (2, before, b"mine")
    assert "figure-8.png already exists" in message
    assert "is not a folder" in reproduce("onehot-fc", "--out", "figure-8.png")[2]


def test_an_interrupted_drawing_and_a_look_at_the_folder_lose_no_run(reproduce, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(figures, "png", Mock(side_effect=KeyboardInterrupt))
        assert reproduce("onehot-fc", "--seeds", 2)[0] == 130
    reproduce("onehot-fc", "--out", FOLDER)
    result = reproduce("onehot-fc", "--seeds", 2)[1]
    assert (result["folder"], result["ran"]) == (str(FOLDER), [])


def test_a_missing_library_is_named_before_any_training(reproduce, monkeypatch):
    monkeypatch.setattr(data_sets, "load", lambda *_: None)
    monkeypatch.setitem(sys.modules, "transformers", None)
    status, _, message = reproduce("onehot-fc", "fashion5x5-vit")
    assert (status, list(Path().iterdir())) == (2, [])
    assert "gradgap[paper]" in message


def test_a_diverged_run_is_marked_and_gets_no_accuracy(command):
    changes = ["steps=3", "optimizer=sgd", "learning_rate=1e30", "samples=8"]
    text = command("reproduce", "onehot-fc", *(f"--set={change}" for change in changes))[1]
    assert text.splitlines()[2].split()[:6] == ["onehot-fc", "(!)", "paper", "3", "-", "-"]
    assert "probes failed" in text


def test_the_papers_split_is_systematic_and_a_random_one_is_not(command):
    changes = ["--set=steps=60", "--set=twin=false", "--set=batch_size=128"]
    text = command("reproduce", "onehot-fc", "--split", "both", *changes, "--json")[1]
    paper, random = json.loads(text)["experiments"][0]["splits"].values()
    assert (paper["systematic"], random["systematic"]) == (1, 0)
    assert paper["accuracy"]["held_out"] < 0.5 < 0.8 < random["accuracy"]["held_out"]


def test_a_copy_of_a_run_is_no_further_seed(reproduce):
    first = reproduce("onehot-fc", "--out", "here")[1]
    shutil.copytree("here/onehot-fc/paper-0", "here/onehot-fc/paper-0 (1)")
    assert reproduce("onehot-fc", "--out", "here")[1]["experiments"] == first["experiments"]
