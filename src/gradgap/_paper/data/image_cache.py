"""A data set's images, decoded once into an array of 64×64 RGB pixels on disk."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import PIL
from PIL import Image
from rich.console import Console
from rich.progress import track

from gradgap._errors import GradgapError
from gradgap._files import images
from gradgap._paper.data import cache, locate

Pixels = np.memmap[Any, np.dtype[np.uint8]]

SIDE = 64


def image_files(folder: Path) -> list[Path]:
    """List the image files in a folder, in order of name."""
    return [path for path in locate.entries(folder) if path.suffix.lower() in images.SUFFIXES]


def decoded(name: str, origin: Path, paths: Sequence[Path]) -> Pixels:
    """Return the images as a read-only memory map of shape [len(paths), 64, 64, 3].

    The first call decodes them into the cache entry for ``name`` and the folder ``origin``.
    """

    def build(folder: Path) -> None:
        console = Console(stderr=True)
        shown = track(paths, "Decoding", console=console, disable=not console.is_terminal)
        # Plain writes: a writable map would count as memory, and crash on a full disk.
        with (folder / "pixels.u8").open("wb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of odd metadata in good images
            failures = {}
            for path in shown:
                try:
                    file.write(_decode(path))
                except GradgapError as error:
                    failures[path] = str(error)
        if failures:
            raise images.UnreadableImages.from_failures(failures)

    folder = cache.entry(name, origin, paths, build, made_with=f"Pillow {PIL.__version__}")
    return np.memmap(folder / "pixels.u8", np.uint8, "r", shape=(len(paths), SIDE, SIDE, 3))


def _decode(path: Path) -> bytes:
    with images.open_image(path, SIDE, "Replace the file with a fresh copy.") as image:
        images.load_upright(image)
        return images.fit_to_square(_high_bytes(image), SIDE, "black").tobytes()


def _high_bytes(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which convert would clip to white
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image
