import shutil

import numpy as np
import pytest
from PIL import Image

from gradgap._paper.data import celeba
from gradgap._paper.data.locate import MissingData

LABELS = np.array([(0, 1), (1, 0), (1, 1), (0, 0)])
OFFICIAL = (
    "4\r\n"
    "Bald Blond_Hair Male Young \r\n"
    "000001.jpg  1 -1  1 -1\r\n"
    "000002.jpg -1  1 -1  1\r\n"
    "000003.jpg -1  1  1  1\r\n"
    "000004.jpg  1 -1 -1  1\r\n"
)
KAGGLE = "image_id,Bald,Blond_Hair,Male,Young\n" + "".join(
    ",".join(line.split()) + "\n" for line in OFFICIAL.splitlines()[2:]
)
TXT, CSV, IMAGES = "list_attr_celeba.txt", "list_attr_celeba.csv", "img_align_celeba"


@pytest.fixture
def layout(data, write):
    """Four faces. Red tells blond, and green tells male."""

    def layout(table=TXT, text=OFFICIAL, folder=IMAGES, suffix=".jpg"):
        for number, (blond, male) in enumerate(LABELS.tolist(), 1):
            face = Image.new("RGB", (178, 218), (200 * blond, 200 * male, 99))
            write(data / "celeba" / folder / f"{number:06}{suffix}", face)
        write(data / "celeba" / folder / "._000001.jpg", "litter")
        write(data / "celeba" / table, text)
        return data / "celeba"

    return layout


def assert_reads(data_dir):
    pixels, labels = celeba.read(data_dir)
    np.testing.assert_array_equal(labels, LABELS.astype(np.int64), strict=True)
    np.testing.assert_allclose(pixels[:, 32, 32, :2], 200 * LABELS, atol=4)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"table": CSV, "text": KAGGLE, "folder": f"{IMAGES}/{IMAGES}"},
        {"table": f"Anno/{TXT}", "folder": f"Img/{IMAGES}"},
        {"suffix": ".PNG"},
    ],
    ids=["official", "kaggle", "shared drive", "png"],
)
def test_every_layout_reads_from_its_folder_or_the_parent(options, layout, data):
    assert_reads(layout(**options))
    assert_reads(data)


@pytest.mark.parametrize(
    "text",
    [
        ("sep=;\n" + KAGGLE.replace(",", ";") + ";;;;\n").encode("utf-8-sig"),
        KAGGLE.replace(",", "\t").encode("utf-16"),
        "".join('"' + line.replace(",", '","') + '",\n' for line in KAGGLE.splitlines()),
        "".join(f"{i or ''},{line}\n" for i, line in enumerate(KAGGLE.splitlines())),
        KAGGLE.replace("Blond_Hair", "Blond Hair"),
    ],
    ids=["semicolons", "unicode text", "quotes", "index column", "respelled"],
)
def test_a_table_that_a_spreadsheet_saved_reads_alike(text, layout):
    assert_reads(layout(CSV, text))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", ", line 1, should name the columns"),
        (OFFICIAL.replace("Male", "Sex"), ", line 2, should name the columns"),
        (OFFICIAL.replace("Bald", "Bald Extra"), ", line 3, has 5 columns, not 6"),
        (OFFICIAL[:-8], ", line 6, has 3 columns, not 5"),
        (OFFICIAL.replace("-1  1 -1\r", "-1  0 -1\r"), ", line 3, has '0' for Male"),
        (OFFICIAL.replace("000003", "000002"), ", line 5, repeats '000002.jpg'"),
        ("5" + OFFICIAL[1:], " announces '5' rows but has 4"),
        (KAGGLE[: KAGGLE.index("000004")], " has no row for"),
    ],
    ids=["empty", "column", "shifted names", "cut line", "value", "repeat", "count", "lost line"],
)
def test_a_damaged_table_is_named(text, problem, layout, refusal):
    folder = layout(TXT, text)
    assert refusal(celeba.read, folder).startswith(f"{folder / TXT}{problem}")


def test_a_missing_image_is_named(layout, data, refusal):
    path = layout() / IMAGES / "000003.jpg"
    path.unlink()
    assert refusal(celeba.read, data).startswith(f"{path} is missing")


def test_half_of_the_data_set_is_not_absent_data(layout, data, refusal):
    shutil.rmtree(layout() / IMAGES)
    assert f"but the folder {IMAGES} is not beside it" in refusal(celeba.read, data)
    (layout() / TXT).unlink()
    assert f"but {TXT} is not beside it" in refusal(celeba.read, data)


def test_absent_data_says_where_to_get_it():
    with pytest.raises(MissingData, match=rf"no --data-dir.*mmlab.*{TXT}.*{CSV}"):
        celeba.read(None)
