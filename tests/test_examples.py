import runpy
import sys
from pathlib import Path

import pytest

import gradgap

EXAMPLE = Path(__file__).parents[1] / "examples" / "fashion_mnist.py"


@pytest.mark.parametrize("split", ["unseen", "random"])
def test_only_unseen_pairs_of_fashion_mnist_are_systematic(
    split, fashion_dir, tmp_path, monkeypatch
):
    options = ["--split", split, "--steps", "60", "--data-dir", fashion_dir, "--out", tmp_path]
    monkeypatch.setattr(sys, "argv", [str(word) for word in (EXAMPLE, *options)])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    run = gradgap.load(tmp_path)
    assert (run.verdict == "systematic") == (split == "unseen")
    assert (run.cosine.high < run.control_cosine.low - 0.1) == (split == "unseen")
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
