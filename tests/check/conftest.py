import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from gradgap._check import check, combinations, training
from gradgap._check.result import CheckResult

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
def few_probes(monkeypatch):
    """Makes a check quick where only its numbers matter: two probes, and no page."""

    def small_budget(*arguments):
        return replace(training.default_budget(*arguments), probes=1, blind_spot_rows=8)

    monkeypatch.setattr(check, "default_budget", small_budget)
    monkeypatch.setattr(CheckResult, "html", lambda self, grid: "")


@pytest.fixture
def no_groups(monkeypatch):
    """Makes a check quicker still: it measures neither groups nor sources."""
    nothing = combinations.NamedCombinations({}, ())
    monkeypatch.setattr(check, "name_combinations", lambda *_: nothing)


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
