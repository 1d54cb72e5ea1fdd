"""``gradgap split``."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from gradgap._check.readers.tables import Table

FACTORS = ("--factors", "make,region")


def parts(found):
    return {k: pd.read_csv(path, keep_default_na=False) for k, path in found["paths"].items()}


@pytest.mark.parametrize("rule", ["automatic", "cyclic", "mcd", "random"])
def test_every_line_is_in_one_part_unchanged(result, cars, rule):
    cars.loc[5, "make"] = None
    cars.to_csv("cars.csv", index=False, sep=";", decimal=",", encoding="cp1252")
    found = result("split", "cars.csv", *FACTORS, "--rule", rule)
    header, *lines = Path("cars.csv").read_bytes().splitlines()
    written = {k: Path(path).read_bytes().splitlines() for k, path in found["paths"].items()}
    assert {each[0] for each in written.values()} == {header}
    assert sorted(line for each in written.values() for line in each[1:]) == sorted(lines)
    assert written["left_out"][1:] == [lines[5]]
    assert all(len(each) - 1 == found[f"{part}_rows"] for part, each in written.items())
    assert json.loads(Path("gradgap-split/split.json").read_text()) == found


def test_by_default_the_combinations_are_new_and_their_levels_are_not(result, cars):
    found = parts(result("split", "cars.csv", *FACTORS))
    pairs = {part: set(zip(t.make, t.region, strict=True)) for part, t in found.items()}
    assert pairs["held_out"]
    assert not pairs["held_out"] & (pairs["train"] | pairs["control"])
    assert (found["train"].make.nunique(), found["train"].region.nunique()) == (3, 3)


def test_an_owners_rows_stay_together(result, cars):
    found = parts(result("split", "cars.csv", *FACTORS, "--cluster", "owner"))
    owners = [set(found[part].owner) for part in ("train", "control", "held_out")]
    assert sum(map(len, owners)) == len(set.union(*owners))
    assert sum(map(len, found.values())) == 360


def test_it_is_the_split_that_check_uses(result, cars, photos):
    cars.loc[:9, "price"] = None
    cars["photo"] = [None if row % 50 == 20 else "photos/lying/red/0.png" for row in range(360)]
    cars.to_csv("cars.csv", index=False)
    flags = ("cars.csv", *FACTORS, "--target", "price", "--seed", 3, "--dry-run")
    keys = ("combinations", "train_rows", "left_out_rows", "atom_divergence")
    split, check = result("split", *flags), result("check", *flags)
    assert [split[key] for key in keys] == [check[key] for key in keys]


def test_folders_are_copied_as_folders(result, refused_command, photos):
    assert "outside" in refused_command("split", photos, "--out", photos / "parts")
    flags = ("--factors", "shape,colour", "--hold-out", "shape=lying,colour=red")
    copies = Path(result("split", photos, *flags)["paths"]["held_out"])
    assert len(list(copies.rglob("*.png"))) == 16
    assert (copies / "lying/red/3.png").read_bytes() == (photos / "lying/red/3.png").read_bytes()


def test_sequences_are_split_by_their_compounds(result, orders):
    found, random = result("split", "orders.txt"), result("split", "orders.txt", "--rule", "random")
    assert found["compound_divergence"] > random["compound_divergence"] + 0.1
    assert Path(found["paths"]["held_out"]).read_text().startswith("IN: ")


def test_an_earlier_split_is_not_overwritten(result, refused_command, cars):
    result("split", "cars.csv", *FACTORS, "--out", "parts")
    assert "already exists" in refused_command("split", "cars.csv", *FACTORS, "--out", "parts")


def test_a_full_disk_leaves_no_half_split(command, cars, monkeypatch):
    made = Table.__init__

    def failing(self, *arguments, **options):
        made(self, *arguments, **options)
        write = self.write

        def until_full(rows, path):
            if path.stem == "held_out":
                raise OSError(28, "No space left on device")
            return write(rows, path)

        object.__setattr__(self, "write", until_full)

    monkeypatch.setattr(Table, "__init__", failing)
    status, _, errors = command("split", "cars.csv", *FACTORS, "--out", "parts")
    assert (status, "No space left" in errors, list(Path("parts").iterdir())) == (2, True, [])


def test_splitting_does_not_wait_for_torch(cars, tmp_path):
    line = [sys.executable, "-X", "importtime", "-m", "gradgap", "split", "cars.csv", *FACTORS]
    imports = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert "pyarrow" in imports
    assert " torch" not in imports
