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
    """Images as [N, 64, 64, 3] in the table's order, and (blond, male) as [N, 2] of 0 or 1."""
    table, folder = _locate(data_dir)
    labels = _labels(table)
    # By stem, because the table says .jpg even if the images were converted.
    paths = {_stem(path.name): path for path in image_cache.listed(folder)}
    if absent := [name for name in labels if name not in paths]:
        raise GradgapError(
            f"{folder / absent[0]}.jpg is missing: the folder lacks {len(absent):,} of the "
            f"{len(labels):,} images that {table} lists. Unpack the whole data set again."
        )
    if unlisted := [path for name, path in paths.items() if name not in labels]:
        raise GradgapError(
            f"{table} has no row for {unlisted[0]} ({len(unlisted):,} such images). Replace the "
            "table if it is cut short, or move out the images that do not belong."
        )
    pixels = image_cache.decoded("celeba", folder, [paths[name] for name in labels])
    return pixels, np.array(list(labels.values()), np.int64)


def _locate(data_dir: Path | None) -> tuple[Path, Path]:
    lone = None
    for folder in locate.folders(data_dir):
        tables = [path for name in _TABLES if (path := locate.find(folder, name))]
        # The owners' shared drive keeps the table in Anno/ and the images in Img/.
        places = [folder, folder / "Img", folder.parent / "Img"] if tables else [folder]
        pictures = [path for place in places if (path := locate.find(place, _IMAGES))]
        if tables and pictures:
            return tables[0], pictures[0]
        lone = lone or next(iter(tables + pictures), None)
    if lone:
        lacking = _TABLES[0] if lone.name == _IMAGES else f"the folder {_IMAGES}"
        raise GradgapError(
            f"{lone} is there, but {lacking} is not beside it. "
            f"Download and unpack the rest of CelebA into that folder. {_LAYOUT}"
        )
    advice = (
        "Download it by hand from https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html or Kaggle, "
        f"unpack it and pass its folder as --data-dir. {_LAYOUT}"
    )
    raise locate.missing("CelebA", data_dir, advice)


def _labels(table: Path) -> dict[str, tuple[int, ...]]:
    """(blond, male) by the image's stem."""
    rows = _rows(table)
    number, header = next(rows, (1, []))
    declared = None
    if header and header[0].isdecimal() and not any(header[1:]):
        declared = header[0]
        number, header = next(rows, (number + 1, []))
    names = [name.lower().replace(" ", "_") for name in header]
    if any(names.count(name.lower()) != 1 for name in ATTRIBUTES):
        problem = f"should name the columns, with {' and '.join(ATTRIBUTES)} once each"
        raise streams.damaged(table, problem, number)
    first = next(rows, None)
    if first is None:
        raise streams.damaged(table, "has no rows")
    if "image_id" not in names and (declared or len(first[1]) == len(names) + 1):
        names.insert(0, "image_id")  # the official table leaves the file column unnamed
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
        if (stem := _stem(row[file_column])) in labels:
            raise streams.damaged(table, f"repeats {streams.excerpt(row[file_column])}", number)
        labels[stem] = tuple(_VALUES[row[column]] for column in columns)
    if declared not in (None, str(len(labels))):
        problem = f"announces {streams.excerpt(declared)} rows but has {len(labels)}"
        raise streams.damaged(table, problem)
    return labels


def _rows(table: Path) -> Iterator[tuple[int, list[str]]]:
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
