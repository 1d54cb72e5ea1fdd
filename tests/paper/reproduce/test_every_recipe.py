"""Each recipe trains and measures: on real data, on its stand-in, and on its owner's layout."""

import gzip
import json
from itertools import product

import numpy as np
import pytest
from gradgap._monitor.instrument import Instrument
from PIL import Image

from gradgap._paper.data import amazon, nico
from gradgap._paper.experiments.recipes import PAPER
from gradgap._probe import prober


def assert_measured(result, names):
    assert [experiment["name"] for experiment in result["experiments"]] == names
    for experiment in result["experiments"]:
        runs = experiment["splits"]["paper"]
        assert (runs["steps"], runs["probes"], runs["failed_probes"]) == (2, 2, 0)
        # A loss that is no mean, or rows that two data sets share, would be noted.
        assert not runs["notes"]


@pytest.mark.usefixtures("fashion_dir")
def test_all_nineteen_run_where_only_public_data_is_at_hand(reproduce, shared_data, monkeypatch):
    # With batches of 4, these passes and the rows that ride along for BatchNorm take minutes.
    monkeypatch.setattr(prober, "find_outliers", lambda *_, **__: {})
    monkeypatch.setattr(Instrument, "always_thorough", True)
    status, result, _ = reproduce("--data-dir", shared_data, "--set", "mode=eval")
    real = [recipe.name for recipe in PAPER if not recipe.stand_in]
    stand_ins = {recipe.name: recipe.stand_in.name for recipe in PAPER if recipe.stand_in}
    assert (status, result["stand_ins"], len(result["figures"])) == (0, stand_ins, 6)
    assert_measured(result, [*real, *stand_ins.values()])


def test_the_data_that_must_be_fetched_by_hand_runs_under_its_own_name(
    reproduce, tmp_path, monkeypatch
):
    monkeypatch.setattr(nico, "IMAGES", 150)
    rng = np.random.default_rng(0)

    def photo(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(9, 7, 3), dtype=np.uint8)).save(path)

    for place, kind, n in product(nico.BACKGROUNDS, ["cat", "owl", "corn", "bus", "hat"], range(6)):
        photo(tmp_path / "NICO_DG" / place / kind / f"{n}.jpg")
    table = ["image_id,Blond_Hair,Male"]
    for n, (blond, male, _) in enumerate(product((1, -1), (1, -1), range(30))):
        photo(tmp_path / "img_align_celeba" / f"{n}.jpg")
        table.append(f"{n}.jpg,{blond},{male}")
    (tmp_path / "list_attr_celeba.csv").write_text("\n".join(table))
    for category in amazon.CATEGORIES:
        reviews = [{"overall": 1.0 + n % 5, "reviewText": f"Good, {n} times."} for n in range(30)]
        with gzip.open(tmp_path / f"{category}_5.json.gz", "wt") as file:
            file.writelines(f"{json.dumps(review)}\n" for review in reviews)

    names = ["nico-vit", "amazon-lstm", "amazon-transformer", "celeba-cnn"]
    status, result, _ = reproduce(*names, "--data-dir", tmp_path)
    assert (status, result["stand_ins"]) == (0, {})
    assert_measured(result, names)
