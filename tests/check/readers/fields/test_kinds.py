import uuid

import numpy as np
import pytest

RANDOM = np.random.default_rng(0)
WORDS = ["good", "bad", "film", "plot", "the", "very", "not", "dull"]
COLUMNS = {
    "counter": ("id", list(range(1, 101))),
    "ranks": ("number", RANDOM.permutation(100).tolist()),
    "even steps": ("number", list(range(20, 80))),
    "codes": ("id", [str(uuid.UUID(bytes=RANDOM.bytes(16))) for _ in range(300)]),
    "padded codes": ("id", [f"{n * n:06}" for n in range(50)]),
    "long codes": ("id", [str(10**18 + n * n) for n in range(50)]),
    "zip codes": ("category", ["01234", "10115", "90210"] * 10),
    "measured integers": ("number", RANDOM.integers(10**6, size=200).tolist()),
    "repeating integers": ("number", RANDOM.integers(200, size=200).tolist()),
    "floats": ("number", RANDOM.normal(size=200).tolist()),
    "few rows": ("number", [1, 2, 3]),
    "images": ("image", ["a/1.JPG", "my cat.png", "c.tiff", "NA"]),
    "reviews": ("text", [" ".join(RANDOM.choice(WORDS, 6)) for _ in range(20)]),
    "chinese": ("text", ["".join(RANDOM.choice(list("这部电影很好看不"), 9)) for _ in range(20)]),
    "answers": ("category", ["I agree very much", "I do not agree at all"] * 50),
    "one word": ("constant", ["a", "a"]),
    "one number": ("constant", ["1", "1.0"]),
    "ticked or empty": ("category", ["x", None, "x"]),
    "nothing": ("empty", [None, None]),
    "markers": ("empty", ["?", None]),
}


@pytest.mark.parametrize("case", COLUMNS)
def test_values_tell_the_kind_whether_stored_or_spelt(fields, case):
    kind, cells = COLUMNS[case]
    assert fields(cells).kind("x").name == kind
    assert (
        fields([cell and str(cell) if cell != 0 else "0" for cell in cells]).kind("x").name == kind
    )


@pytest.mark.parametrize(
    "name",
    [
        "id",
        "ID",
        "user_id",
        "userId",
        "PassengerId",
        "customerid",
        "Individual ID",
        "uuid",
        "Sample Number",
        "row no.",
        "id_client",
    ],
)
def test_an_id_is_known_by_its_name(fields, name):
    for cells in (["5", "5", "70"], ["a", "a", "b"]):
        kind = fields({name: cells}).kind(name)
        assert (kind.name, kind.reason) == ("id", "by its name")


@pytest.mark.parametrize(
    "name",
    ["paid", "GRID", "Number of rooms", "Body mass index", "education-num", "idle", "has_id"],
)
def test_other_names_are_no_ids(fields, name):
    assert fields({name: ["5", "5", "70"]}).kind(name).name == "number"


def test_images_and_measured_indices_outrank_their_names(fields):
    read = fields({"image_id": ["a.png", "b.png"], "index": ["1.5", "2.25"]})
    assert [read.kind(name).name for name in read.names] == ["image", "number"]


def test_a_counter_may_go_on_or_start_again_in_the_second_file(fields):
    for second in (range(50, 70), range(20)):
        assert fields(list(range(50)), list(second)).kind("x").name == "id"


@pytest.mark.parametrize("name", ["index", "Unnamed: 0", "__index_level_0__"])
def test_an_index_is_an_id_only_if_its_whole_numbers_all_differ(fields, name):
    assert fields({name: list(range(90, 0, -3))}).kind(name).name == "id"
    assert fields({name: [5, 7, 9] * 10}).kind(name).name == "number"


def test_a_few_ids_that_repeat_are_a_category(fields):
    assert fields({"shop_id": [11, 12, 15] * 10}).kind("shop_id").name == "category"
