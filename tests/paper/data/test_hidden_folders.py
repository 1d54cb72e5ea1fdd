"""What notebooks and archivers leave among class folders is no class and no image."""

from itertools import product

import pytest
from PIL import Image

from gradgap._paper.data import nico


@pytest.mark.parametrize("hidden", [".ipynb_checkpoints", "__MACOSX"])
@pytest.mark.parametrize("beside", ["dim", "dim/owl"], ids=["classes", "images"])
def test_a_hidden_folder_changes_no_label(hidden, beside, data, write, monkeypatch):
    monkeypatch.setattr(nico, "IMAGES", 25)
    classes = ["wolf", "owl", "corn", "bus", "hot air balloon"]
    for background, name in product(nico.BACKGROUNDS, classes):
        write(data / background / name / "1.jpg", Image.new("RGB", (8, 8)))
    _, labels = nico.read(data)
    write(data / beside / hidden / "1.jpg", Image.new("RGB", (8, 8)))
    assert nico.read(data)[1].tolist() == labels.tolist()
