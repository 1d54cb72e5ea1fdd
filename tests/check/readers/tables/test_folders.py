import os
import zipfile
from contextlib import nullcontext

import numpy as np
import pytest

from gradgap._check.readers import image_tree
from gradgap._check.readers.tables import folders
from gradgap._check.readers.tables.table import ReadOptions

GRID = [f"{a}/{b}/{n}.jpg" for a in ("cat", "dog") for b in ("grass", "snow") for n in (1, 2)]
NAMES = ("animal", "background")


@pytest.fixture
def read(data, write):
    def read(paths, names=NAMES, **options):
        for path in paths:
            write(data / path, os.fsencode(path))
        return folders.read(data, ReadOptions(columns=names, **options))

    return read


def rows(table):
    return list(zip(*(column.cells.to_pylist() for column in table.columns), strict=True))


def test_each_image_is_a_row_and_each_level_a_column(read):
    table = read(GRID)
    assert table.names == ("animal", "background", "file", "path")
    assert rows(table) == [(*path.removesuffix(".jpg").split("/"), path) for path in GRID]
    assert (table.place(2), table.suffix, table.notes) == ("cat/snow/1.jpg", "", ())
    assert table.form == "Images in folders: <animal>/<background>/*"


def test_nothing_depends_on_the_order_of_the_file_system(read, monkeypatch):
    first, scandir = read([*GRID, "cat/a.txt", "cat/b.txt", "dog/c.txt"]), os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: nullcontext(list(scandir(path))[::-1]))
    assert (rows(read([])), read([]).notes) == (rows(first), first.notes)


@pytest.mark.parametrize(
    ("given", "names"),
    [
        (None, "folder1 folder2 file path"),
        (("folder2",), "folder1 folder2 file path"),
        (("animal",), "animal folder2 file path"),
        (("path", "File"), "path File file_ path_"),
    ],
)
def test_levels_get_their_names_and_the_path_is_last(given, names, read):
    table = read(GRID, given)
    assert table.names == tuple(names.split())
    assert rows(table)[0] == ("cat", "grass", "1", "cat/grass/1.jpg")


def test_a_flat_folder_has_no_levels(read):
    assert rows(read(["a.b.PNG"], None)) == [("a.b", "a.b.PNG")]


def test_levels_are_cleaned_and_paths_are_not(read):
    path = " cafe\u0301/NA /e\u0301.jpg"
    assert rows(read([path])) == [("caf\xe9", "NA", "\xe9", path)]


def test_litter_and_empty_folders_are_ignored(read, data):
    (data / "cat" / "grass" / "a" / "b").mkdir(parents=True)
    litter = [".git/a/1.jpg", "cat/snow/._1.jpg", "__MACOSX/cat/1.jpg", "cat/snow/@eaDir/1.jpg"]
    table = read([*GRID, *litter, "cat/Thumbs.db", "Desktop.ini"])
    assert (len(table), table.notes) == (8, ())


def test_other_files_are_counted_and_formats_that_we_lack_are_named(read):
    heic, other = read([*GRID, "README", "cat/x.txt", "dog/snow/3.HEIC"]).notes
    assert "1 .heic image: 'dog/snow/3.HEIC'" in heic
    assert "JPEG or PNG" in heic
    assert other == "Left out 2 files that are no images, such as 'README'."


def test_a_folder_without_images_says_what_it_holds(read, refusal):
    message = refusal(read, ["cat/snow/1.heic"])
    assert "holds no images" in message
    assert "cat/snow/1.heic" in message


def test_an_archives_own_folders_are_passed_through(read):
    table = read(["cover.png", *(f"x/y/{path}" for path in GRID)])
    assert rows(table)[:2] == [
        (None, None, "cover", "cover.png"),
        ("cat", "grass", "1", "x/y/cat/grass/1.jpg"),
    ]
    assert "counted from 'x/y'" in table.notes[0]


def test_a_single_folder_is_a_level_if_it_is_named(read):
    assert rows(read(GRID[:4]))[0][:2] == ("cat", "grass")


def test_levels_beyond_the_names_are_noted(read):
    table = read([f"{part}/{path}" for part in "ab" for path in GRID])
    assert table.names[:3] == (*NAMES, "folder3")
    assert "folder3" in table.notes[0]


def test_more_names_than_levels_are_refused_with_an_example(read, refusal):
    paths = [f"cat/snow/{n}.jpg" for n in range(30)] + ["cat/a/stray/1.jpg"]
    assert "2 levels of folders, as in 'cat/snow/0.jpg'" in refusal(read, paths, ("a", "b", "c"))


@pytest.mark.parametrize("names", [NAMES, None])
def test_images_at_other_depths_are_kept_and_named(names, read):
    table = read([*GRID, "cat/0.jpg", "dog/snow/old/copy/9.jpg"], names)
    assert rows(table)[0] == ("cat", None, "0", "cat/0.jpg")
    assert rows(table)[-1] == ("dog", "snow", "9", "dog/snow/old/copy/9.jpg")
    assert "'cat/0.jpg' lies higher up" in table.notes[0]
    assert "'dog/snow/old/copy/9.jpg' lies deeper" in table.notes[1]


def test_a_named_level_stands_although_most_images_lack_it(read):
    table = read([*(f"cat/{n}.jpg" for n in range(9)), "dog/snow/1.jpg"])
    assert rows(table)[-1][:2] == ("dog", "snow")
    assert "9 images, such as 'cat/0.jpg'" in table.notes[0]


def test_links_are_followed_and_loops_and_broken_ones_named(read, data, write, tmp_path):
    read(GRID)
    image = write(tmp_path / "elsewhere" / "sand" / "1.jpg", b"")
    links = {"fox": image.parents[1], "cat/snow/3.jpg": image, "dog/sand": image.parent}
    links |= {"cat/up": "..", "dog/top": tmp_path, "cat/gone.jpg": "nowhere", "dog/me": "me"}
    for name, target in links.items():
        (data / name).symlink_to(target)
    table = read([])
    added = {row[-1] for row in rows(table)} - set(GRID)
    assert added == {"fox/sand/1.jpg", "cat/snow/3.jpg", "dog/sand/1.jpg"}
    assert table.notes == (
        "Left out 2 broken links, such as 'cat/gone.jpg'.",
        "Left out 2 links that lead in a loop, such as 'cat/up'.",
    )


def test_a_name_that_is_not_utf8_is_shown_by_its_bytes(read, refusal):
    assert r"not UTF-8: 'caf\xe9/a/1.jpg'" in refusal(read, [os.fsdecode(b"caf\xe9/a/1.jpg")])


def test_a_folder_that_cannot_be_read_is_named(data, refusal):
    assert f"{data / 'x'} cannot be read" in refusal(folders.read, data / "x", ReadOptions())


@pytest.mark.parametrize(
    ("limit", "value", "what"),
    [("MAX_DEPTH", 2, "levels"), ("MAX_FOLDERS", 6, "folders"), ("MAX_FILES", 14, "files")],
)
def test_a_folder_is_refused_just_past_a_limit(limit, value, what, read, refusal, monkeypatch):
    monkeypatch.setattr(image_tree, limit, value)
    assert len(read(GRID)) == 8
    monkeypatch.setattr(image_tree, limit, value - 1)
    assert f"more than {value - 1} {what}" in refusal(read, [])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"header": False}, "Drop --no-header"),
        ({"header": True, "sheet": "a"}, "Drop --header and --sheet"),
        ({"separator": ";", "encoding": "utf-8"}, "Drop --separator and --encoding"),
        ({"names": ("a", "a")}, "a name of its own"),
        ({"names": ("a", " ")}, "a name of its own"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, words, read, refusal):
    assert words in refusal(lambda: read(GRID, **options))


def test_writing_copies_the_chosen_files_and_overwrites_none(read, tmp_path, refusal):
    table, out = read(GRID), tmp_path / "out" / "train"
    assert table.write(np.array([7, 0]), out) == out
    copies = {path.relative_to(out).as_posix(): path.read_text() for path in out.rglob("*.jpg")}
    assert copies == {GRID[0]: GRID[0], GRID[7]: GRID[7]}
    (out / GRID[0]).write_text("mine")
    assert "exists already" in refusal(table.write, np.array([0]), out)
    assert (out / GRID[0]).read_text() == "mine"


def test_no_rows_make_an_empty_folder(read, tmp_path):
    assert list(read(GRID).write(np.array([], np.intp), tmp_path / "none").iterdir()) == []


def test_an_image_that_vanishes_before_the_copy_is_named(read, data, tmp_path, refusal):
    table = read(GRID)
    (data / GRID[0]).unlink()
    assert GRID[0] in refusal(table.write, np.array([0]), tmp_path / "out")


def test_omniglot_reads_alike_from_its_folder_and_from_the_one_above(shared_data, data):
    with zipfile.ZipFile(shared_data / "omniglot" / "images_background_small1.zip") as archive:
        archive.extractall(data)
        expected = sorted(name for name in archive.namelist() if name.endswith(".png"))
    layout = ReadOptions(columns=("alphabet", "character"))
    outer = rows(folders.read(data, layout))
    inner = rows(folders.read(data / "images_background_small1", layout))
    assert [row[-1] for row in outer] == expected
    assert [row[:-1] for row in outer] == [row[:-1] for row in inner]
