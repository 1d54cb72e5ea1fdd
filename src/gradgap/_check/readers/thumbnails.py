"""Finding the images that a column of paths names, and decoding them to 32×32 RGB pixels."""

import os
import re
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from gradgap._check.readers.image_tree import normalized, quoted_path
from gradgap._errors import GradgapError
from gradgap._files import images
from gradgap._files.streams import is_folder

SIDE = 32
MAX_IMAGES = 500_000  # 1.5 GB of pixels

_BACKGROUND = "#808080"  # both black and white strokes show on it
_THREADS = 4
_FILES_PER_TASK = 16
_LARGE = 16_000_000  # pixels; such images are decoded one at a time, to bound the memory
_MAX_NAMED = 3
_URL = re.compile(r"(?i)[a-z][a-z0-9+.-]+://|data:image/")


def locate(
    cells: Sequence[str], table: Path, image_dir: Path | None, place: Callable[[int], str]
) -> list[Path]:
    """Find the file that each cell names.

    Relative paths all start from one folder: ``image_dir`` if given, else the folder of ``table``
    or the working directory. ``place`` turns an index into ``cells`` into words such as "line 12".
    """
    _check_count(len(cells))
    for row, cell in enumerate(cells):
        if _URL.match(cell):
            raise GradgapError(
                f"{table}, {place(row)}, has the URL {quoted_path((cell,))}, and gradgap "
                "fetches nothing. Download the images, and put their paths in the column."
            )
    names_in = cache(_names_by_normalized_name)
    missing: dict[Path, list[int]] = {}
    for base in _base_folders(table, image_dir):
        found = {cell: _find(base, cell, names_in) for cell in dict.fromkeys(cells)}
        paths = [found[cell] for cell in cells]
        missing[base] = [row for row, path in enumerate(paths) if path is None]
        if not missing[base]:
            return [path for path in paths if path is not None]
    best_base = min(missing, key=lambda base: len(missing[base]))
    raise _not_found(cells, missing[best_base], table, best_base, place)


def decode(paths: Sequence[Path], on_image: Callable[[], None]) -> NDArray[np.uint8]:
    """Decode the images, on several threads, into an array of shape [len(paths), 32, 32, 3].

    ``on_image`` is called once per path, on the caller's thread. A repeated path is decoded once.
    """
    _check_count(len(paths))
    pixels = np.empty((len(paths), SIDE, SIDE, 3), np.uint8)
    rows: dict[Path, list[int]] = defaultdict(list)
    for row, path in enumerate(paths):
        rows[path].append(row)
    large_image_lock = threading.Lock()

    def decode_files(files: list[Path]) -> dict[Path, str]:
        failed = {}
        for path in files:
            try:
                pixels[rows[path]] = _thumbnail(path, large_image_lock)
            except GradgapError as error:
                failed[path] = str(error)  # the error itself would keep the image alive
        return failed

    distinct = list(rows)
    starts = range(0, len(distinct), _FILES_PER_TASK)
    tasks = [distinct[start : start + _FILES_PER_TASK] for start in starts]
    failures: dict[Path, str] = {}
    with warnings.catch_warnings():  # not thread-safe, so once around the pool
        warnings.simplefilter("ignore")  # Pillow warns of odd metadata in good images
        pool = ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1))
        try:
            for files, failed in zip(tasks, pool.map(decode_files, tasks), strict=True):
                failures |= failed
                for _ in range(sum(len(rows[path]) for path in files)):
                    on_image()
        finally:
            pool.shutdown(cancel_futures=True)  # Ctrl-C does not wait for the rest
    if failures:
        raise images.UnreadableImages.from_failures(failures)
    return pixels


def _check_count(count: int) -> None:
    if count > MAX_IMAGES:
        raise GradgapError(
            f"There are {count:,} images, and the limit is {MAX_IMAGES:,}. Use a sample of them."
        )


def _base_folders(table: Path, image_dir: Path | None) -> list[Path]:
    """List the folders that relative paths may start from, in the order to try them."""
    if image_dir is not None:
        if not is_folder(image_dir):
            raise GradgapError(f"--image-dir {image_dir} is not a folder. Name the images' folder.")
        return [image_dir]
    own_folder = table if is_folder(table) else table.parent
    return list(dict.fromkeys([own_folder, Path()]))


def _find(base: Path, cell: str, names_in: Callable[[Path], dict[str, str]]) -> Path | None:
    """Find a file, also if the cell has Windows' backslashes or spells accents differently."""
    if os.path.isfile(base / cell):  # noqa: PTH113 (Path.is_file raises on a name too long)
        return base / cell
    path = base
    for part in Path(cell.replace("\\", "/")).parts:
        path /= names_in(path).get(normalized(part), part)
        if not os.path.exists(path):  # noqa: PTH110
            return None
    if not path.is_file():
        return None
    return path


def _names_by_normalized_name(folder: Path) -> dict[str, str]:
    """Map a table's spelling of each name to that on disk, where macOS decomposes accents."""
    try:
        names = sorted(os.listdir(folder))  # noqa: PTH208
    except OSError:
        return {}
    respelt = {normalized(name): name for name in names}
    exact = {name: name for name in names if name == normalized(name)}
    return respelt | exact


def _not_found(
    cells: Sequence[str], missing: list[int], table: Path, base: Path, place: Callable[[int], str]
) -> GradgapError:
    examples = [f"{quoted_path((cells[row],))} ({place(row)})" for row in missing[:_MAX_NAMED]]
    if len(missing) > _MAX_NAMED:
        examples.append(f"and {len(missing) - _MAX_NAMED:,} more")
    if PureWindowsPath(cells[missing[0]]).root:
        fix = "Make the paths relative, and name the folder that they start from with --image-dir"
    else:
        fix = "Name the folder that the paths start from with --image-dir"
    return GradgapError(
        f"{len(missing):,} of the {len(cells):,} images in {table} cannot be found from "
        f"{base.absolute()}: {', '.join(examples)}. {fix}, or remove these rows."
    )


def _thumbnail(path: Path, large_image_lock: threading.Lock) -> NDArray[np.uint8]:
    with images.open_image(path, SIDE, "Remove or replace it.") as image, ExitStack() as stack:
        if image.width * image.height > _LARGE:
            stack.enter_context(large_image_lock)
        pixels = _shrink(image)
        image.close()  # frees its memory before the lock lets the next large image in
        return pixels


def _shrink(image: Image.Image) -> NDArray[np.uint8]:
    images.load_upright(image)
    if image.mode.startswith(("I", "F")):  # Pillow's convert would clip these
        image = _to_eight_bits(image)
    return np.asarray(images.fit_to_square(image, SIDE, _BACKGROUND))


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale a grey image of 16 or 32 bits. Pillow leaves a TIFF's sign and polarity to us."""
    values = np.asarray(image)
    tiff_tags = getattr(image, "tag_v2", {})
    is_unsigned = tiff_tags.get(ExifTags.Base.SampleFormat, (1,)) == (1,)
    if image.mode == "I" and is_unsigned:
        values = values.view(np.uint32)
    black, white = _black_and_white(values)
    # In place, since the image may have 100 million pixels.
    scaled = values.astype(np.float32)
    scaled -= black
    scaled *= 255 / (white - black)
    np.nan_to_num(scaled, copy=False)
    scaled.clip(0, 255, out=scaled)
    grey = scaled.round().astype(np.uint8)
    zero_is_white = tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    if zero_is_white:
        grey = 255 - grey
    result = Image.fromarray(grey)
    if "transparency" in image.info:
        result.putalpha(Image.fromarray(values != image.info["transparency"]))
    return result


def _black_and_white(values: NDArray[Any]) -> tuple[float, float]:
    """Guess the values of black and white, which a file does not state: 12 bits are saved as 16.

    White is the first that fits of a few usual ones, far apart, so that a dark picture stays darker
    than a bright one. Values that fit none, such as a scan's negative ones, are stretched.
    """
    finite = values[np.isfinite(values)]
    if finite.size == 0:
        return 0, 1
    low = float(finite.min())
    high = float(finite.max())
    whites = []
    if values.dtype.kind == "f":
        slack = 0.05  # resampling overshoots
        if high > 1 / 255:
            whites = [1, 16, 255, 4095, 65535]
    elif 0 <= low <= high <= 65535 and not (values % 257).any():
        return 0, 65535  # an 8-bit image saved with 16 bits, however dark
    else:
        slack = 0
        whites = [2**bits - 1 for bits in range(8, 32, 4)]
        whites.append(np.iinfo(values.dtype).max)
    for white in whites:
        if -slack * high <= low and high <= (1 + slack) * white:
            return 0, white
    if low < high:
        return low, high
    return min(low, 0), max(high, 1)
