"""NICO++: photographs labelled by foreground and background."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gradgap._errors import GradgapError, warn
from gradgap._files import images, streams
from gradgap._paper.data import image_cache, locate

BACKGROUNDS = ("autumn", "dim", "grass", "rock", "water")
FOREGROUNDS = {
    "mammal": "bear, cat, cow, dog, dolphin, elephant, fox, giraffe, horse, kangaroo, lion, "
    "monkey, rabbit, seal, sheep, squirrel, tiger, wolf",
    "other animal": "bird, butterfly, crab, crocodile, frog, goose, lizard, ostrich, owl, shrimp, "
    "spider, tortoise",
    "plant": "cactus, corn, flower, pineapple, pumpkin, sunflower, wheat",
    "vehicle": "airplane, bicycle, bus, car, helicopter, lifeboat, motorcycle, sailboat, scooter, "
    "ship, train, truck",
    "thing": "chair, clock, fishing rod, football, gun, hat, hot air balloon, mailbox, racket, "
    "tent, umbrella",
}

_FOREGROUND_OF = {
    name: label for label, names in enumerate(FOREGROUNDS.values()) for name in names.split(", ")
}
IMAGES = 72_176
"""The number of images that the paper had (appendix B.1)."""

_TOP_FOLDERS = ("public_dg_0416", "NICO_DG")
_LAYOUT = (
    "The images must be at public_dg_0416/train/<background>/<class>/*.jpg or "
    f"NICO_DG/<background>/<class>/*.jpg, for the backgrounds {', '.join(BACKGROUNDS)}."
)


def read(data_dir: Path | None) -> tuple[image_cache.Pixels, NDArray[np.int64]]:
    """Read the images, as [N, 64, 64, 3], and their labels (foreground, background), as [N, 2]."""
    top = _locate(data_dir)
    paths: list[Path] = []
    labels: list[tuple[int, int]] = []
    for background, classes in enumerate(_class_folders(top)):
        for name, folder in sorted(classes.items()):
            files = image_cache.image_files(folder)
            paths += files
            labels += [(_FOREGROUND_OF[name], background)] * len(files)
    _require_every_pair(set(labels), top)
    try:
        pixels = image_cache.decoded("nico", top, paths)
    except images.UnreadableImages as error:
        raise GradgapError(f"{error} An image that is bad in every copy can be deleted.") from None
    if len(paths) != IMAGES:
        warn(
            f"{top} has {len(paths):,} images in the five backgrounds, and the paper had "
            f"{IMAGES:,}. Unless this is another release, unpack the whole data set again."
        )
    return pixels, np.array(labels, np.int64)


def _require_every_pair(present: set[tuple[int, int]], top: Path) -> None:
    for foreground, name in enumerate(FOREGROUNDS):
        for background, folder_name in enumerate(BACKGROUNDS):
            if (foreground, background) not in present:
                raise _incomplete(f"{top / folder_name} has no image of the foreground '{name}'")


def _locate(data_dir: Path | None) -> Path:
    """Find the folder that holds a folder for each background."""
    empty_tops: list[Path] = []
    for folder in locate.folders(data_dir):
        tops = locate.find_each([folder], _TOP_FOLDERS)
        train_folders = [top / "train" for top in tops]
        for candidate in [folder, *tops, *train_folders]:
            if _has_known_class(candidate):
                return candidate
        empty_tops += tops
    if empty_tops:
        raise _incomplete(f"{empty_tops[0]} holds none of NICO++'s images")
    advice = (
        "Download it by hand from the links at https://github.com/xxgege/NICO-plus, unpack it "
        f"and pass its folder as --data-dir. {_LAYOUT}"
    )
    raise locate.missing("NICO++", data_dir, advice)


def _has_known_class(top: Path) -> bool:
    for background in BACKGROUNDS:
        folder = top / background
        if streams.is_folder(folder) and _subfolders(folder).keys() & _FOREGROUND_OF:
            return True
    return False


def _class_folders(top: Path) -> list[dict[str, Path]]:
    """Return, for each background, the folder of each class."""
    for name in BACKGROUNDS:
        if not streams.is_folder(top / name):
            raise _incomplete(f"{top / name} is missing")
    found = [_subfolders(top / name) for name in BACKGROUNDS]
    everywhere = {name: path for classes in found for name, path in classes.items()}
    for name, path in everywhere.items():
        if name not in _FOREGROUND_OF:
            raise GradgapError(
                f"{path} is not one of NICO++'s {len(_FOREGROUND_OF)} public classes, so it has "
                "no foreground. Move it out of the data set."
            )
    return found


def _subfolders(folder: Path) -> dict[str, Path]:
    """Return the subfolders by class name."""
    found: dict[str, Path] = {}
    for path in filter(streams.is_folder, locate.entries(folder)):
        # People replace the spaces in names such as "hot air balloon".
        name = re.sub("[_-]", " ", path.name.lower())
        if name in found:
            raise GradgapError(f"{found[name]} and {path} are the same class. Keep one of them.")
        found[name] = path
    return found


def _incomplete(problem: str) -> GradgapError:
    return GradgapError(f"{problem}. Unpack the whole data set again. {_LAYOUT}")
