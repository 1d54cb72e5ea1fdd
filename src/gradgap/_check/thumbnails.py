"""A user's images, found from a column of paths, as 32×32 RGB pixels in memory."""

import os
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from gradgap._check.image_tree import plain, quoted
from gradgap._errors import GradgapError
from gradgap._files import images
from gradgap._files.streams import is_folder

SIDE = 32
MAX_IMAGES = 500_000  # 1.5 GB of pixels

_GROUND = "#808080"  # both black and white strokes show on it
_THREADS = 4
_BATCH = 16
_LARGE = 16_000_000  # pixels; such images are decoded one at a time, to bound the memory
_URL = re.compile(r"(?i)[a-z][a-z0-9+.-]+://|data:image/")


def locate(
    cells: Sequence[str], table: Path, image_dir: Path | None, place: Callable[[int], str]
) -> list[Path]:
    """The file that each cell names. Relative paths all start from the same folder."""
    _check_count(len(cells))
    if urls := [row for row, cell in enumerate(cells) if _URL.match(cell)]:
        raise GradgapError(
            f"{table}, {place(urls[0])}, has the URL {quoted((cells[urls[0]],))}, and gradgap "
            "fetches nothing. Download the images, and put their paths in the column."
        )
    if image_dir is None:
        bases = [table if is_folder(table) else table.parent, Path()]
    elif is_folder(image_dir):
        bases = [image_dir]
    else:
        raise GradgapError(f"--image-dir {image_dir} is not a folder. Name the images' folder.")
    listing, missing = cache(_listing), {}
    for base in dict.fromkeys(bases):
        found = {cell: _find(base, cell, listing) for cell in dict.fromkeys(cells)}
        paths = [path for cell in cells if (path := found[cell])]
        if len(paths) == len(cells):
            return paths
        missing[base] = [row for row, cell in enumerate(cells) if not found[cell]]
    base, rows = min(missing.items(), key=lambda item: len(item[1]))
    named = ", ".join(f"{quoted((cells[row],))} ({place(row)})" for row in rows[:3])
    more = f", and {len(rows) - 3:,} more" if len(rows) > 3 else ""
    fix = "Name the folder that the paths start from with --image-dir"
    if PureWindowsPath(cells[rows[0]]).root:
        fix = "Make the paths relative, and name the folder that they start from with --image-dir"
    raise GradgapError(
        f"{len(rows):,} of the {len(cells):,} images in {table} cannot be found from "
        f"{base.absolute()}: {named}{more}. {fix}, or remove these rows."
    )


def _find(base: Path, cell: str, listing: Callable[[Path], dict[str, str]]) -> Path | None:
    if os.path.isfile(base / cell):  # noqa: PTH113 (Path.is_file raises on a name too long)
        return base / cell
    path = base
    for part in Path(cell.replace("\\", "/")).parts:
        path /= listing(path).get(plain(part), part)
        if not os.path.exists(path):  # noqa: PTH110
            return None
    return path if path.is_file() else None


def _listing(folder: Path) -> dict[str, str]:
    """Names on disk by their spelling in a table. macOS writes accents apart from their letters."""
    try:
        names = sorted(os.listdir(folder), key=lambda name: (name == plain(name), name))  # noqa: PTH208
    except OSError:
        return {}
    return {plain(name): name for name in names}


def _check_count(count: int) -> None:
    if count > MAX_IMAGES:
        raise GradgapError(
            f"There are {count:,} images, and the limit is {MAX_IMAGES:,}. Use a sample of them."
        )


def decode(paths: Sequence[Path], on_image: Callable[[], None]) -> NDArray[np.uint8]:
    """[len(paths), 32, 32, 3]. ``on_image`` is called once per row, on the caller's thread."""
    _check_count(len(paths))
    pixels = np.empty((len(paths), SIDE, SIDE, 3), np.uint8)
    rows: dict[Path, list[int]] = {}
    for row, path in enumerate(paths):
        rows.setdefault(path, []).append(row)
    distinct, turn = list(rows), threading.Lock()

    def fill(batch: list[Path]) -> list[tuple[Path, str]]:
        failed = []
        for path in batch:
            try:
                with (
                    images.open_image(path, SIDE, "Remove or replace it.") as image,
                    turn if image.width * image.height > _LARGE else nullcontext(),
                ):
                    pixels[rows[path]] = _thumbnail(image)
                    image.close()  # frees the pixels before the next one's turn
            except GradgapError as error:
                failed.append((path, str(error)))  # the error itself would keep the image alive
        return failed

    batches = [distinct[start : start + _BATCH] for start in range(0, len(distinct), _BATCH)]
    damaged = []
    with warnings.catch_warnings():  # not thread-safe, so once around the pool
        warnings.simplefilter("ignore")  # Pillow warns of odd metadata in good images
        pool = ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1))
        try:
            for batch, failed in zip(batches, pool.map(fill, batches), strict=True):
                damaged += failed
                for _ in range(sum(len(rows[path]) for path in batch)):
                    on_image()
        finally:
            pool.shutdown(cancel_futures=True)  # Ctrl-C does not wait for the rest
    if damaged:
        raise images.UnreadableImages.from_failures(dict(damaged))
    return pixels


def _thumbnail(image: Image.Image) -> NDArray[np.uint8]:
    images.load_upright(image)
    if image.mode.startswith(("I", "F")):  # convert would clip these
        image = _eight_bits(image)
    return np.asarray(images.fit_to_square(image, SIDE, _GROUND))


def _eight_bits(image: Image.Image) -> Image.Image:
    """Grey of 16 or 32 bits. Pillow leaves a TIFF's sign and polarity to us."""
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    if image.mode == "I" and tags.get(ExifTags.Base.SampleFormat, (1,)) == (1,):
        values = values.view(np.uint32)
    black, white = _range(values)
    scaled = values.astype(np.float32)
    scaled -= black
    scaled *= 255 / (white - black)
    grey = np.nan_to_num(scaled, copy=False).clip(0, 255, out=scaled).round().astype(np.uint8)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:
        grey = 255 - grey
    result = Image.fromarray(grey)
    if "transparency" in image.info:
        result.putalpha(Image.fromarray(values != image.info["transparency"]))
    return result


def _range(values: NDArray[Any]) -> tuple[float, float]:
    """The values of black and white, which a file does not state: 12 bits are saved as 16.

    White is the first that fits of a few usual ones, far apart, so that a dark picture stays darker
    than a bright one. Values that fit none, such as a scan's negative ones, are stretched.
    """
    finite = np.isfinite(values)
    if not finite.any():
        return 0, 1
    low, high = (float(extreme(values[finite])) for extreme in (np.min, np.max))
    if values.dtype.kind == "f":
        slack = 0.05  # resampling overshoots
        whites = [1, 16, 255, 4095, 65535] if high > 1 / 255 else []
    elif 0 <= low <= high <= 65535 and not (values % 257).any():
        return 0, 65535  # a copy of 8 bits, however dark
    else:
        slack = 0
        whites = [2**bits - 1 for bits in range(8, 32, 4)] + [np.iinfo(values.dtype).max]
    for white in whites:
        if -slack * high <= low and high <= (1 + slack) * white:
            return 0, white
    return (low, high) if low < high else (min(low, 0), max(high, 1))
