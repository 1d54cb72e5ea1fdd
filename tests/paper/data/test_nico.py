import shutil
from itertools import product

import numpy as np
import pytest
from PIL import Image

from gradgap import GradgapWarning
from gradgap._paper.data import nico
from gradgap._paper.data.locate import MissingData

CLASSES = ["wolf", "owl", "corn", "bus", "hot air balloon"]
BACKGROUNDS = ["autumn", "dim", "grass", "rock", "water", "outdoor"]


@pytest.fixture
def layout(write, monkeypatch):
    """One image per pair. Its red tells the foreground, and its green the background."""

    monkeypatch.setattr(nico, "IMAGES", 25)

    def layout(top, classes=CLASSES, name="1.jpg"):
        for (red, kind), (green, place) in product(enumerate(classes), enumerate(BACKGROUNDS)):
            write(top / place / kind / name, Image.new("RGB", (8, 8), (40 * red, 40 * green, 0)))
        return top

    return layout


def assert_reads(data_dir):
    pixels, labels = nico.read(data_dir)
    assert (pixels.shape, labels.dtype) == ((25, 64, 64, 3), np.int64)
    assert sorted(map(tuple, labels)) == list(product(range(5), repeat=2))
    np.testing.assert_allclose(pixels[:, 32, 32, :2], 40 * labels, atol=4)


@pytest.mark.parametrize("top", ["public_dg_0416/train", "NICO_DG", "NICO_DG/train"])
def test_the_folders_give_the_labels_from_any_level(top, data, layout):
    top = layout(data / "NICO++" / "track_1" / top)
    for data_dir in [data, data / "NICO++", top.parent, top]:
        assert_reads(data_dir)


def test_hidden_files_and_respelled_names_change_nothing(data, layout, write):
    layout(data, [*CLASSES[:4], "Hot_Air_Balloon"], "1.JPG")
    for name in ["dim/.DS_Store", "dim/owl/._1.JPG", "dim/owl/Thumbs.db", "dim/list.txt"]:
        write(data / name, "litter")
    for beside, hidden in product(["dim", "dim/owl"], [".ipynb_checkpoints", "__MACOSX"]):
        write(data / beside / hidden / "1.jpg", Image.new("RGB", (8, 8)))
    assert_reads(data)


def test_a_new_image_is_noticed(data, layout, write):
    nico.read(layout(data))
    write(data / "water/wolf/2.png", Image.new("RGB", (8, 8), "white"))
    with pytest.warns(GradgapWarning, match="has 26 images.*the paper had 25"):
        pixels, labels = nico.read(data)
    assert (len(pixels), pixels[-1].min(), labels[-1].tolist()) == (26, 255, [0, 4])


def test_a_missing_background_is_named(data, layout, refusal):
    shutil.rmtree(layout(data) / "rock")
    assert refusal(nico.read, data).startswith(f"{data / 'rock'} is missing")


def test_a_class_need_not_occur_in_every_background(data, layout):
    (layout(data) / "rock/wolf").rename(data / "rock/seal")
    assert_reads(data)


def test_a_damaged_image_may_be_deleted(data, layout, refusal):
    (layout(data) / "dim/owl/1.jpg").write_text("")
    assert refusal(nico.read, data).endswith("can be deleted.")


def test_a_pair_without_images_is_named(data, layout, refusal):
    (layout(data) / "rock/corn/1.jpg").unlink()
    assert "rock has no image of the foreground 'plant'" in refusal(nico.read, data)


@pytest.mark.parametrize(
    ("name", "problem"), [("unicorn", "has no foreground"), ("hot_air_balloon", "the same class")]
)
def test_a_class_without_one_clear_label_is_named(name, problem, data, layout, refusal):
    (layout(data) / "dim" / name).mkdir()
    message = refusal(nico.read, data)
    assert str(data / "dim" / name) in message
    assert problem in message


def test_an_empty_top_folder_is_not_absent_data(data, refusal):
    (data / "NICO_DG").mkdir()
    assert "NICO_DG holds none" in refusal(nico.read, data)


def test_absent_data_says_where_to_get_it(data):
    (data / "textures" / "rock").mkdir(parents=True)
    with pytest.raises(MissingData, match=r"NICO-plus.*<background>/<class>"):
        nico.read(data)
