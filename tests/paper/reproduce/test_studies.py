"""How the command treats a study, shown on a toy."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from gradgap._paper.studies import job

HERE = ("--out", "here")

pytestmark = pytest.mark.usefixtures("toy_study", "blank_figures")


@pytest.fixture
def toy(command):
    def run(*arguments):
        status, text, progress = command("reproduce", "toy", *arguments, "--json")
        result = json.loads(text, parse_constant=pytest.fail) if text else None
        return status, result, progress

    return run


def sums(steps, seeds):
    generators = (torch.Generator().manual_seed(seed) for seed in range(seeds))
    return [torch.rand(steps, generator=generator).sum().item() for generator in generators]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_result_is_a_file_per_seed_and_a_figure(toy):
    status, result, _ = toy("--preset", "paper", *HERE)
    [study] = result["studies"]
    assert (status, result["experiments"], result["figures"]) == (0, [], ["here/toy.png"])
    assert (study["numbers"]["values"], study["departures"]) == (sums(9, 5), {})
    files = [*(f"here/toy/seed-{n}.json" for n in range(5)), "here/toy.png"]
    assert set(contents("here")) == set(map(Path, files))
    fields = json.loads(Path(files[4]).read_text())
    assert (fields["format_version"], fields["seed"], fields["setting"]["steps"]) == (1, 4, 9)


def test_the_text_has_the_table_the_warnings_and_what_is_not_the_full_setting(command):
    text = command("reproduce", "toy", "--set", "loud=true", "--set", "widths=4,5")[1]
    assert text.splitlines()[:8] == [
        "toy, 1 seed: Is it so?",
        "",
        "what  value",
        f"sum   {sums(3, 1)[0]:.2f}",
        "",
        "So it is.",
        r"Mind the \x1b[2J gap.",
        "Not the setting of --preset paper: steps=3, widths=4,5, loud=True.",
    ]


def test_a_named_study_is_listed_with_its_settings(toy, command):
    [study] = toy("--list")[1]["studies"]
    assert (study["presets"]["quick"]["steps"], study["presets"]["paper"]["steps"]) == (3, 9)
    assert "steps   3      9" in command("reproduce", "toy", "--list")[1]
    assert "where-sources" in command("reproduce", "--list")[1]


def test_set_reads_each_kind_of_field(toy):
    changes = ["scale=0.5", "spare=0", "widths=7", "limit=4", "loud=TRUE", "steps = 2"]
    [study] = toy(*(f"--set={change}" for change in changes))[1]["studies"]
    assert list(study["setting"].values()) == [2, 0.5, 0, [7], 4, True, "well"]
    assert study["numbers"]["values"] == [sums(2, 1)[0] / 2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--set", "every=2"], "every names no setting of toy"),
        (["onehot-fc", "--set", "colour=2"], "colour names no setting of toy, onehot-fc"),
        (["--set", "steps=0"], "For toy, pass a whole number from 1"),
        (["--set", "steps"], "the value ''"),
        (["--set", "scale=nan"], "a number from 0"),
        (["--set", "spare=6"], "from 0 to 5"),
        (["--set", "widths=2,x"], "with commas between"),
        (["--set", "ending=badly"], "well or nan"),
        (["--set", "limit=1"], "does not suit toy: limit must be at least steps"),
        (["--device", "cuda"], "--device cuda does not apply to toy"),
        (["--split", "both"], "--split both does not apply to toy"),
        (["--data-dir", "."], "Put something in --data-dir"),
        (["where"], "Did you mean where-sources or where-layers"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(toy, arguments, cause):
    status, result, message = toy(*arguments)
    assert (status, result, list(Path().iterdir()), message.count("\n")) == (2, None, [], 1)
    assert cause in message


def test_beside_an_experiment_each_takes_the_options_that_it_has(reproduce):
    status, result, progress = reproduce("toy", "onehot-fc", "--split=random", "--set=scale=2")
    assert (status, result["ran"]) == (0, ["onehot-fc/random-0", "toy/seed-0"])
    assert result["experiments"][0]["splits"]["random"]["steps"] == 2
    assert result["studies"][0]["numbers"]["values"] == [2 * sums(2, 1)[0]]
    assert "--split random does not apply to toy" in progress
    assert "--set every does not apply to toy" in progress
    assert "--set scale does not apply to onehot-fc" in progress


def test_after_an_interruption_the_same_command_runs_only_the_rest(toy, monkeypatch):
    def interrupted(asked, data, on_progress, real=job.run):
        if asked.seed == 1:
            raise KeyboardInterrupt
        return real(asked, data, on_progress)

    with monkeypatch.context() as patch:
        patch.setattr(job, "run", interrupted)
        assert toy("--seeds", 3)[0] == 130
    assert toy("--seeds", 3, "--set", "steps=4")[1]["folder"] == "gradgap-reproduce-2"
    result = toy("--seeds", 3)[1]
    assert (result["folder"], result["skipped"]) == ("gradgap-reproduce", ["toy/seed-0"])
    assert result["studies"][0]["numbers"]["values"] == sums(3, 3)


def test_numbers_that_json_cannot_hold_fail_their_run(toy):
    status, result, _ = toy("--set", "ending=nan")
    assert (status, list(result["failed"]), result["studies"]) == (1, ["toy/seed-0"], [])


def rewrite(file, **fields):
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda file: None, "holds runs with steps=3, but this command has steps=4"),
        (lambda file: rewrite(file, setting={"steps": 5}), "seeds 0 and 1 differ in steps"),
        (lambda file: file.write_text(file.read_text()[:50]), "is not that seed of toy"),
        (lambda file: shutil.copy(file, file.with_stem("seed-7")), "it holds seed 1 of toy"),
        (lambda file: rewrite(file, numbers={"value": float("nan")}), "it holds NaN"),
        (lambda file: rewrite(file, numbers={}), "do not hold what toy needs"),
        (lambda file: rewrite(file, format_version=2), "Upgrade gradgap"),
        (lambda file: Image.new("L", (1, 1)).save("here/toy.png"), "toy.png already exists"),
    ],
)
def test_what_a_folder_holds_is_never_overwritten_or_mixed(toy, change, cause):
    toy("--seeds", 2, *HERE)
    change(Path("here/toy/seed-1.json"))
    before = contents("here")
    status, _, message = toy("--seeds", 3, "--set", "steps=4", *HERE)
    assert (status, contents("here")) == (2, before)
    assert cause in message


def test_a_copy_is_no_further_seed_and_finished_seeds_need_no_data(toy):
    first = toy(*HERE)[1]
    shutil.copy("here/toy/seed-0.json", "here/toy/seed-0 (1).json")
    Path("empty").mkdir()
    assert toy(*HERE, "--data-dir", "empty")[1]["studies"] == first["studies"]
