import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from gradgap._check import boosting, combinations, gradients
from gradgap._diagnose import case, rate
from gradgap._report.result_page import ResultPage

from file_fixtures import cache_dir, data, refusal, write  # noqa: F401


@pytest.fixture
def result(command):
    """The JSON of a command that must succeed."""

    def run(*arguments):
        status, output, errors = command(*arguments, "--json")
        assert status == 0, errors
        return json.loads(output)

    return run


@pytest.fixture
def refused_command(command, tmp_path):
    """The one message of a command that must fail, and leave nothing behind."""

    def run(*arguments):
        before = sorted(tmp_path.rglob("*"))
        status, output, errors = command(*arguments)
        assert (status, output, errors.count("\n")) == (2, "", 1), errors
        assert sorted(tmp_path.rglob("*")) == before
        return errors

    return run


@pytest.fixture
def numbers_only(monkeypatch):
    """Makes a check quick where only its finding matters: no groups, slices, page or remedies."""
    nothing = combinations.NamedCombinations({}, ())
    monkeypatch.setattr(gradients, "name_combinations", lambda *_: nothing)
    monkeypatch.setattr(gradients, "blind_spot", lambda *_: "not measured")
    monkeypatch.setattr(case.Case, "_slices", lambda *_: ())
    monkeypatch.setattr(case, "_try_remedies", lambda _, ahead, *__: {"add_held_out": ahead.last})
    monkeypatch.setattr(ResultPage, "html", lambda self: "")


@pytest.fixture
def brief(monkeypatch):
    """Makes a check quick where its numbers do not matter."""
    monkeypatch.setattr(rate, "_MOST_RATES", 1)
    monkeypatch.setattr(boosting, "second_opinion", lambda *_: None)


@pytest.fixture
def small_lstm(monkeypatch):
    monkeypatch.setattr("gradgap._training.sequences._WIDTH", 32)


@pytest.fixture
def cars(car_table, tmp_path):
    """A copy of ``car_table``, which is also saved as cars.csv."""
    car_table.to_csv(tmp_path / "cars.csv", index=False)
    return car_table.copy()


@pytest.fixture(scope="session")
def car_table():
    """The prices of 360 cars, which depend on the age alone. Each owner has four cars."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "car_id": rng.permutation(360) * 7,
            "owner": [f"owner {row // 4}" for row in range(360)],
            "make": rng.choice(["Citroën", "Fiat", "Volvo Cars"], 360),
            "region": rng.choice(["APAC", "EU", "NA"], 360),
            "age": rng.uniform(1, 9, 360).round(2),
        }
    )
    table["price"] = (30 - 2 * table.age + rng.normal(size=360)).round(2)
    return table


@pytest.fixture
def photos(tmp_path):
    """photos/<shape>/<colour>/<n>.png: a bar that lies or stands, on a coloured ground."""
    rng = np.random.default_rng(0)
    for shape in ("lying", "standing"):
        for channel, colour in enumerate(("red", "green", "blue")):
            folder = tmp_path / "photos" / shape / colour
            folder.mkdir(parents=True)
            for number in range(16):
                pixels = rng.integers(60, size=(20 + number, 20 + number, 3), dtype=np.uint8)
                pixels[..., channel] += 120
                pixels[8:13] = 255
                if shape == "standing":
                    pixels = pixels.swapaxes(0, 1)
                Image.fromarray(pixels).save(folder / f"{number}.png")
    return tmp_path / "photos"


@pytest.fixture
def orders(tmp_path):
    """Commands and their actions. It is also saved as orders.txt, in SCAN's form."""
    verbs = ["jump", "walk", "look", "run"]
    times = {"once": 1, "twice": 2, "thrice": 3}
    parts = [(f"{v} {word}", " ".join([v.upper()] * n)) for v in verbs for word, n in times.items()]
    pairs = [(f"{a} and {b}", f"{first} {second}") for a, first in parts for b, second in parts]
    (tmp_path / "orders.txt").write_text("".join(f"IN: {s} OUT: {t}\n" for s, t in pairs))
    return pd.DataFrame(pairs, columns=["source", "target"])
