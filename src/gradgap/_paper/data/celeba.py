"""CelebA: faces labelled by hair colour and sex, in the official layout or Kaggle's."""

import csv
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gradgap._errors import GradgapError, describe
from gradgap._files import streams
from gradgap._paper.data import image_cache, locate, text_files

ATTRIBUTES = ("Blond_Hair", "Male")

_TABLES = ("list_attr_celeba.txt", "list_attr_celeba.csv")
_IMAGES = "img_align_celeba"
_VALUES = {"1": 1, "+1": 1, "1.0": 1, "-1": 0, "-1.0": 0}
_LAYOUT = (
    f"It must hold {_TABLES[0]} and {_IMAGES}/*.jpg (the official layout), "
    f"or {_TABLES[1]} and {_IMAGES}/{_IMAGES}/*.jpg (Kaggle's)."
)


def read(data_dir: Path | None) -> tuple[image_cache.Pixels, NDArray[np.int64]]:
    """Read the images and their labels, in the order of the table of attributes.

    The images have the shape [N, 64, 64, 3]. The labels are (blond, male), each 0 or 1.
    """
    table, folder = _locate(data_dir)
    labels = _labels(table)
    # Images are matched without their extension, which is .jpg in the table even after conversion.
    paths = {_stem(path.name): path for path in image_cache.image_files(folder)}
    absent = [name for name in labels if name not in paths]
    if absent:
        raise GradgapError(
            f"{folder / absent[0]}.jpg is missing: the folder lacks {len(absent):,} of the "
            f"{len(labels):,} images that {table} lists. Unpack the whole data set again."
        )
    unlisted = [path for name, path in paths.items() if name not in labels]
    if unlisted:
        raise GradgapError(
            f"{table} has no row for {unlisted[0]} ({len(unlisted):,} such images). Replace the "
            "table if it is cut short, or move out the images that do not belong."
        )
    pixels = image_cache.decoded("celeba", folder, [paths[name] for name in labels])
    return pixels, np.array(list(labels.values()), np.int64)


def _locate(data_dir: Path | None) -> tuple[Path, Path]:
    """Find the table of attributes and the folder of images."""
    halves: list[Path] = []
    for folder in locate.folders(data_dir):
        tables = locate.find_each([folder], _TABLES)
        places = [folder]
        if tables:  # the owners' download has the table in Anno/ and the images in Img/
            places += [folder / "Img", folder.parent / "Img"]
        image_folders = locate.find_each(places, [_IMAGES])
        if tables and image_folders:
            return tables[0], image_folders[0]
        halves += tables + image_folders
    if halves:
        lacking = _TABLES[0] if halves[0].name == _IMAGES else f"the folder {_IMAGES}"
        raise GradgapError(
            f"{halves[0]} is there, but {lacking} is not beside it. "
            f"Download and unpack the rest of CelebA into that folder. {_LAYOUT}"
        )
    advice = (
        "Download it by hand from https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html or Kaggle, "
        f"unpack it and pass its folder as --data-dir. {_LAYOUT}"
    )
    raise locate.missing("CelebA", data_dir, advice)


def _labels(table: Path) -> dict[str, tuple[int, ...]]:
    """Read (blond, male) for each image, by its name without the extension."""
    rows = _rows(table)
    names, declared_rows = _header(table, rows)
    first = next(rows, None)
    if first is None:
        raise streams.damaged(table, "has no rows")
    _, first_cells = first
    # The official table leaves the column of file names unnamed.
    is_official = declared_rows is not None or len(first_cells) == len(names) + 1
    if is_official and "image_id" not in names:
        names.insert(0, "image_id")
    file_column = names.index("image_id") if "image_id" in names else 0
    columns = [names.index(name.lower()) for name in ATTRIBUTES]

    labels: dict[str, tuple[int, ...]] = {}
    for number, row in chain([first], rows):
        if len(row) != len(names):
            raise streams.damaged(table, f"has {len(row)} columns, not {len(names)}", number)
        for name, column in zip(ATTRIBUTES, columns, strict=True):
            if row[column] not in _VALUES:
                problem = f"has {streams.excerpt(row[column])} for {name}, not 1 or -1"
                raise streams.damaged(table, problem, number)
        stem = _stem(row[file_column])
        if stem in labels:
            raise streams.damaged(table, f"repeats {streams.excerpt(row[file_column])}", number)
        labels[stem] = tuple(_VALUES[row[column]] for column in columns)
    if declared_rows not in (None, str(len(labels))):
        problem = f"announces {streams.excerpt(declared_rows)} rows but has {len(labels)}"
        raise streams.damaged(table, problem)
    return labels


def _header(table: Path, rows: Iterator[tuple[int, list[str]]]) -> tuple[list[str], str | None]:
    """Read the columns' names, and the number of rows that the official table states first."""
    number, cells = next(rows, (1, []))
    declared_rows = None
    if len(cells) == 1 and cells[0].isdecimal():
        declared_rows = cells[0]
        number, cells = next(rows, (number + 1, []))
    names = [name.lower().replace(" ", "_") for name in cells]
    if any(names.count(name.lower()) != 1 for name in ATTRIBUTES):
        problem = f"should name the columns, with {' and '.join(ATTRIBUTES)} once each"
        raise streams.damaged(table, problem, number)
    return names, declared_rows


def _rows(table: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield each line's number and cells, which commas, semicolons or spaces may separate."""
    for number, line in text_files.lines(table):
        separator = max(",;", key=line.count)
        try:
            if separator in line:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            else:
                cells = line.replace('"', "").split()
        except csv.Error as error:
            raise streams.damaged(table, f"is not a row ({describe(error)})", number) from None
        cells = [cell.strip() for cell in cells]
        # Spreadsheets add empty rows and columns, and a line that names the separator.
        while cells and not cells[-1]:
            cells.pop()
        if cells and not line.startswith("sep="):
            yield number, cells


def _stem(name: str) -> str:
    return (name.rpartition(".")[0] or name).lower()
