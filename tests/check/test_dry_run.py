"""How a file and the flags are understood, as ``check --dry-run`` shows it."""

import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gradgap._check.arrays import to_arrays
from gradgap._check.options import Options
from gradgap._check.readers import thumbnails
from gradgap._check.splitting import split_rows, usable_rows
from gradgap._check.task import choose_task
from gradgap._check.user_data import read_user_data

CARS = ("--target", "price", "--factors", "make,region")
DRY = ("check", "--dry-run")


def test_a_dry_run_shows_the_file_and_writes_nothing(result, cars):
    found = result(*DRY, "cars.csv", *CARS, "--hold-out", "make=Fiat,region=NA")
    assert found["rows"] == 360
    assert found["columns"] == list(cars.columns)
    assert found["levels"] == {name: sorted(set(cars[name])) for name in ("make", "region")}
    assert found["held_out_rows"] == len(cars.query("make == 'Fiat' and region == 'NA'"))
    assert sum(found[f"{part}_rows"] for part in ("train", "control", "held_out")) == 360
    assert found["task"] == "regression"
    assert found["unused"] == {"car_id": "an id: by its name"}
    assert [path.name for path in Path().iterdir()] == ["cars.csv"]


def text_of(table, **options):
    return table.to_csv(index=False, **options)


SAVED = {
    "german.csv": lambda t: text_of(t, sep=";", decimal=",", lineterminator="\r\n").encode(
        "cp1252"
    ),
    "unicode.txt": lambda t: text_of(t, sep="\t").encode("utf-16"),
    "bars.csv": lambda t: text_of(t, sep="|").replace("|", " | ").encode("utf-8-sig"),
    "title.csv": lambda t: f"Cars sold\n\n{text_of(t)},,,,,\n".encode(),
    "zipped.tsv.gz": lambda t: gzip.compress(text_of(t, sep="\t", lineterminator="\r").encode()),
    "lines.jsonl": lambda t: t.to_json(orient="records", lines=True).encode(),
    "columns.parquet": lambda t: t.to_parquet(),
    "sheet.xlsx": lambda t: t.to_excel("sheet.xlsx", index=False, startrow=2, startcol=1),
}


def loaded(options):
    """The split and the arrays, which with the seed decide all of a check's numbers."""
    user_data = read_user_data(options)
    task = choose_task(user_data, user_data.target, options)
    usable = usable_rows(user_data, task)
    return split_rows(user_data, task, options, usable), to_arrays(user_data, task, usable.rows)


def test_every_form_of_a_table_gives_the_same_plan_split_and_arrays(result, cars):
    def outcome(name):
        plan = result(*DRY, name, *CARS)
        del plan["files"], plan["notes"]
        split, data = loaded(Options(Path(name), target="price", factors=["make,region"]))
        arrays = (split.train, split.control, data.target, data.numbers, data.categories)
        return plan, [array.tolist() for array in arrays]

    clean = outcome("cars.csv")
    for name, save in SAVED.items():
        contents = save(cars)
        if contents is not None:
            Path(name).write_bytes(contents)
        assert outcome(name) == clean, name


def test_a_table_of_image_paths_gives_each_row_its_image_and_nothing_else(result, photos):
    paths = sorted(path.relative_to(photos) for path in photos.rglob("*.png"))
    table = pd.DataFrame([(p, *p.parts[:2]) for p in paths], columns=["photo", "shape", "colour"])
    table.loc[3, "photo"] = None
    table.to_csv("labels.csv", index=False)
    flags = ("--target", "shape", "--factors", "shape,colour", "--image-dir", photos)
    found = result(*DRY, "labels.csv", *flags)
    assert (found["features"], found["left_out_rows"]) == ({"photo": "image"}, 1)

    _, data = loaded(Options(Path("labels.csv"), target="shape", rule="random", image_dir=photos))
    expected = thumbnails.decode([photos / path for path in paths], on_image=lambda: None)
    expected[3] = 0
    np.testing.assert_array_equal(data.images, [expected])
    assert data.target.tolist() == (table["shape"] == "standing").tolist()


def test_names_match_in_any_case_or_by_a_prefix_and_the_match_is_printed(command, result, cars):
    typed = ("cars.csv", "--target", "PRICE", "--hold-out", "mak='volvo',Region=\"na\"")
    assert result(*DRY, *typed)["combinations"] == [{"make": "Volvo Cars", "region": "NA"}]
    assert "volvo → Volvo Cars" in command(*DRY, *typed)[1]


def test_rows_without_a_target_or_a_factor_are_counted(result, cars):
    cars.loc[[3, 4, 5], "price"] = None
    cars.loc[[5, 9], "make"] = None
    cars.to_csv("cars.csv", index=False)
    found = result(*DRY, "cars.csv", *CARS)
    assert (found["rows"], found["left_out_rows"]) == (360, 4)
    assert found["rows_lacking"] == {"price": 3, "make": 1}
    assert (
        "3 rows have no 'price', and are left out (the first: cars.csv, line 5)." in found["notes"]
    )


def test_the_user_chooses_the_features(result, cars):
    def features(*flags):
        return list(result(*DRY, "cars.csv", *CARS, *flags)["features"])

    assert features("--ignore", "owner", "--ignore", "make") == ["region", "age"]
    assert features("--cluster", "owner") == ["make", "region", "age"]
    assert features("--features", "age,car_id") == ["car_id", "age"]


def test_a_target_of_a_few_whole_numbers_is_classes_unless_the_user_objects(result, cars):
    cars.assign(price=cars.price // 10).to_csv("cars.csv", index=False)
    assert result(*DRY, "cars.csv", *CARS)["task"] == "classification"
    assert result(*DRY, "cars.csv", *CARS, "--task", "regression")["task"] == "regression"


def test_a_dry_run_needs_no_flag(command, result, cars):
    assert result(*DRY, "cars.csv")["held_out_rows"] is None
    assert "age, price (number)" in command(*DRY, "cars.csv")[1]


def test_a_file_without_a_header_takes_a_flag(result, refused_command, cars):
    cars.to_csv("bare.csv", index=False, header=False)
    assert "--no-header" in refused_command(*DRY, "bare.csv")
    assert result(*DRY, "bare.csv", "--no-header")["rows"] == 360
    named = result(*DRY, "bare.csv", "--columns", ",".join(cars.columns), *CARS)
    assert (named["rows"], named["columns"]) == (360, list(cars.columns))


def test_a_held_out_file_may_order_its_columns_otherwise(result, cars):
    cars[cars.make != "Fiat"].to_csv("seen.csv", index=False)
    cars[cars.make == "Fiat"].iloc[:, ::-1].to_parquet("unseen.parquet")
    found = result(*DRY, "seen.csv", "--held-out", "unseen.parquet", *CARS)
    assert found["held_out_rows"] == (cars.make == "Fiat").sum()
    assert any("Fiat" in note and "never" in note for note in found["notes"])


def test_a_class_that_only_the_held_out_rows_have_is_pointed_out(result, cars):
    notes = result(*DRY, "cars.csv", "--target", "make", "--hold-out", "make=Fiat")["notes"]
    assert any(note.endswith("cannot get right: Fiat.") for note in notes)


def test_a_sequence_file_needs_no_flag(result, orders):
    found = result(*DRY, "orders.txt")
    assert (found["rows"], found["task"], found["rule"]) == (144, "sequence", "max_divergence")


@pytest.mark.parametrize(
    ("name", "target"),
    [("bare.tsv", "target"), ("named.tsv", "Actions"), ("orders.jsonl", "target")],
)
def test_the_columns_of_a_sequence_file_need_no_flag(result, orders, name, target):
    orders.to_csv("bare.tsv", sep="\t", index=False, header=False)
    orders.set_axis(["English", "Actions"], axis=1).to_csv("named.tsv", sep="\t", index=False)
    orders[["target", "source"]].to_json("orders.jsonl", orient="records", lines=True)
    found = result(*DRY, name, "--rule", "random")
    assert (found["rows"], found["task"], found["target"]) == (144, "sequence", target)


def test_a_folders_first_level_is_the_target(result, photos):
    found = result(*DRY, photos, "--factors", "shape,colour", "--hold-out", "shape=ly,colour=red")
    assert (found["rows"], found["held_out_rows"], found["target"]) == (96, 16, "shape")
    assert found["levels"] == {"shape": ["lying", "standing"], "colour": ["blue", "green", "red"]}


def test_an_unreadable_image_is_named(refused_command, photos):
    (photos / "lying" / "red" / "3.png").write_text("not found")
    assert "3.png" in refused_command("check", photos)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--factors make,region", "--target"),
        ("--target price", "few levels: 'make', 'region'"),
        ("--target pricey --factors make,region", "'price'"),
        ("--target price --hold-out make=Fait", "'Fiat'"),
        ("--target price --factors make", "--hold-out 'make=Citroën'"),
        ("--target price --held-out make=Fiat", "pass it as --hold-out"),
        ("--target price --held-out cars.csv", "other rows"),
        ("--target price --held-out absent.csv", "absent.csv"),
        ("--target price --hold-out make=Fiat --rule random", "Pass only one"),
        ("--target price --hold-out make=Fiat --share 0.3", "--share has no effect"),
        ("--target price --rule random --share 20", "0.2 for 20%"),
        ("--target price --rule best", "'cyclic'"),
        ("--target price --rule random --out cars.csv", "as --out"),
        ("--target make --rule random --task regression", "line 2"),
        ("--target price --rule random --features price,age", "is the target"),
        ("--target price --rule random --ignore owner,make,region,age", "No column is left"),
    ],
)
def test_bad_flags_get_one_message(refused_command, cars, flags, words):
    assert words in refused_command("check", "cars.csv", *flags.split())


def test_a_constant_target_is_refused_whatever_the_task(refused_command, cars):
    cars.assign(price=3).to_csv("cars.csv", index=False)
    assert "same value" in refused_command("check", "cars.csv", *CARS, "--task", "regression")


def test_limits_name_the_row(refused_command, cars, orders):
    cars.loc[7, "age"] = 1e300
    cars.to_csv("cars.csv", index=False)
    assert "line 9: 'age' is 1e+300" in refused_command("check", "cars.csv", *CARS)
    with Path("orders.txt").open("a") as file:
        file.write(f"IN: run on OUT: {'RUN ' * 1001}\n")
    message = refused_command("check", "orders.txt", "--rule", "random")
    assert "line 145: 'target' has 1,001 tokens" in message


@pytest.mark.parametrize(
    ("line", "rows", "held_out"),
    [
        ("tables/penguins_raw.csv --target Sex --hold-out Species=Adelie,Island=Dream", 344, 55),
        ("tables/diamonds.csv.gz --target price --hold-out cut=Fair,color=D", 53_940, 163),
        (
            "tables/adult.data.gz --no-header --target column15 "
            "--hold-out column9=Black,column10=Female",
            32_561,
            1555,
        ),
        ("cogs/train.tsv.gz --held-out cogs/dev.tsv.gz", 27_155, 3000),
    ],
)
def test_public_data_reads_as_it_is(result, shared_data, line, rows, held_out):
    found = result(*DRY, *(shared_data / word if "/" in word else word for word in line.split()))
    assert (found["rows"], found["held_out_rows"]) == (rows, held_out)


@pytest.mark.parametrize(
    ("name", "values", "is_id"),
    [
        ("n", np.arange(360), True),
        ("n", np.arange(360) * 10, False),
        ("Order #", np.random.default_rng(0).permutation(10**5)[:360], True),
        ("n", np.random.default_rng(0).permutation(1500)[:360], False),
        ("year", np.arange(1660, 2020), False),
    ],
)
def test_a_number_is_an_id_only_on_good_grounds_and_can_be_had_back(
    result, cars, name, values, is_id
):
    cars.assign(**{name: values}).to_csv("cars.csv", index=False)
    assert (name in result(*DRY, "cars.csv", *CARS)["unused"]) == is_id
    assert result(*DRY, "cars.csv", *CARS, "--features", name)["features"] == {name: "number"}
    assert result(*DRY, "cars.csv", "--target", name)["task"] == "regression"


@pytest.mark.parametrize(
    "levels",
    [
        ["10 mg", "20 mg", "None"],
        ["1", "2", "3 or more", "None"],
        ["Asia", "Europe", "NA"],
        ["0", "1", "2", "3+"],
        ["1", "2", "other"],
    ],
)
def test_a_factors_plain_levels_lose_no_row(result, cars, levels):
    cars["level"] = [*levels, *np.resize(levels[:2], 360 - len(levels))]
    cars.loc[20, "age"] = None
    cars.to_csv("cars.csv", index=False, na_rep=levels[-1] if levels[-1].startswith("N") else "")
    found = result(*DRY, "cars.csv", "--target", "price", "--factors", "level,make")
    assert (found["levels"]["level"], found["left_out_rows"]) == (levels, 0)


def test_folders_are_taken_at_their_word_and_a_wrapper_is_no_factor(
    result, refused_command, photos
):
    for shape in ("lying", "standing"):
        for colour, name in [("red", "1"), ("green", "2"), ("blue", "NA")]:
            (photos / shape / colour).rename(photos / shape / name)
    Path("unzipped").mkdir()
    photos.rename("unzipped/photos")
    found = result(*DRY, "unzipped")
    assert found["levels"] == {"folder2": ["lying", "standing"], "folder3": ["1", "2", "NA"]}
    assert (found["target"], found["left_out_rows"]) == ("folder2", 0)
    assert "--factors" in refused_command(*DRY, "unzipped", "--hold-out", "shape=lying")


def test_stray_quotes_that_join_rows_are_pointed_out(result, cars):
    lines = Path("cars.csv").read_text(encoding="utf-8").splitlines()
    lines[3], lines[8] = lines[3].replace("owner", '"owner'), lines[8].replace("owner 1", 'pipe 3"')
    Path("cars.csv").write_text("\n".join(lines), encoding="utf-8")
    assert "Lines 4 to 9 are read as one row" in result(*DRY, "cars.csv")["notes"][0]


def test_a_row_of_totals_may_label_each_factor(result, cars):
    cars.loc[360] = [None, "Total", "All", "All", cars.age.sum(), cars.price.sum()]
    cars.to_csv("cars.csv", index=False)
    assert result(*DRY, "cars.csv", *CARS)["rows"] == 360


def test_words_without_spaces_are_sequences_of_characters(result):
    words = ["".join(row) for row in np.random.default_rng(0).choice(list("abcdef"), (200, 6))]
    pd.DataFrame({"source": words, "target": [w[::-1] for w in words]}).to_csv("w.csv", index=False)
    found = result(*DRY, "w.csv")
    assert (found["task"], found["rule"]) == ("sequence", "max_divergence")
    assert found["atom_divergence"] <= 0.02


@pytest.mark.parametrize("flags", [(), ("--no-header",)])
@pytest.mark.parametrize("rows", [1, 2, 4])
def test_a_short_held_out_file_lacks_a_header_if_the_first_does(result, orders, rows, flags):
    orders[:100].to_csv("train.tsv", sep="\t", index=False, header=False)
    Path("test.tsv").write_text("".join(f"swim {n}\tSWIM\n" for n in "abcd"[:rows]))
    assert result(*DRY, "train.tsv", "--held-out", "test.tsv", *flags)["held_out_rows"] == rows


def test_a_measurement_as_a_factor_is_pointed_out(result, cars):
    notes = result(*DRY, "cars.csv", "--target", "price", "--factors", "make,age")["notes"]
    assert any("cut it into a few ranges" in note for note in notes)


def test_a_dry_run_does_not_import_torch(cars, tmp_path):
    script = (
        "import atexit, sys; from gradgap._cli import main;"
        "atexit.register(lambda: print('torch' in sys.modules)); main()"
    )
    line = [sys.executable, "-c", script, *DRY, "cars.csv", *CARS]
    output = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert ("held out" in output, output.split()[-1]) == (True, "False")
