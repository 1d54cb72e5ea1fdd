"""The per-factor models see one factor each, and the studies tell them from the others."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from gradgap._paper.experiments.corpus import Corpus
from gradgap._paper.experiments.models.branches import shape_and_colour
from gradgap._paper.studies.structure.branches import FASHION, ONE_HOT


def test_the_shape_does_not_depend_on_the_colour_nor_the_colour_on_the_shape():
    grey = np.random.default_rng(0).integers(256, size=(3, 6, 6), dtype=np.uint8)
    grey[:, 0, 0] = 0  # the background
    labels = np.array([(image, colour) for image in range(3) for colour in range(10)])
    corpus = Corpus("grey", grey[labels[:, 0]], labels, np.zeros(30, bool), 6, 10)
    shapes, colours = (p.view(3, 10, -1) for p in shape_and_colour(corpus.batch(range(30))[0]))
    expected = torch.from_numpy(grey).view(3, 1, -1) / 127.5 - 1
    torch.testing.assert_close(shapes, expected.expand_as(shapes))
    assert (colours == colours[0]).all()
    assert len(colours[0].unique(dim=0)) == 10


def quick(study, corpus, **changes):
    """Run one seed with the quick preset, and return its results as they read back from JSON."""
    setting = replace(study.settings["quick"], **changes)
    found = study.run(setting, 100, corpus, lambda _share: None)
    return json.loads(json.dumps(found, allow_nan=False))


def test_on_one_hot_labels_only_the_per_factor_model_meets_the_requirement():
    seed = quick(ONE_HOT, ONE_HOT.load(None), rate=0.01, steps=60, samples=128)
    assert [model["meets"] for model in seed["models"].values()] == [False, False, True]
    assert seed["models"]["per_factor"]["accuracy"]["held_out"] >= 0.99
    assert seed["models"]["standard"]["breaking"][0] == "body.0"
    findings = ONE_HOT.findings([seed, seed])
    assert [row[3] for row in findings.table[1:]] == ["0 of 2", "0 of 2", "2 of 2"]
    assert ONE_HOT.draw([seed, seed]).axes


def test_on_fashion_the_per_factor_model_does_as_well_on_unseen_pairs(fashion_dir):
    corpus = FASHION.load(fashion_dir)
    arrays = {name: getattr(corpus, name)[::4] for name in ("inputs", "targets", "held_out")}
    models = quick(FASHION, replace(corpus, **arrays), rate=0.01, steps=60, samples=128)["models"]
    ours = models["per_factor"]["accuracy"]
    standard = models["standard"]["accuracy"]
    assert models["per_factor"]["meets"]
    assert ours["held_out"] == pytest.approx(ours["control"], abs=0.04)
    assert standard["held_out"] < ours["held_out"] / 2


@pytest.mark.parametrize(("name", "study"), [("onehot", ONE_HOT), ("fashion", FASHION)])
def test_the_manual_gives_the_stored_results(name, study):
    docs = Path(__file__).parents[3] / "docs"
    files = sorted((docs.parent / "results" / "studies" / f"structure-{name}").glob("seed-*.json"))
    seeds = [json.loads(file.read_text(encoding="utf-8"))["numbers"] for file in files]
    assert len(seeds) == 5
    for row in study.findings(seeds).table[1:]:
        assert " | ".join(row) in (docs / "research/structure.md").read_text(encoding="utf-8")
