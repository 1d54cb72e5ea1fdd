"""Decoding image files, and a data set's images as one array of 64×64 RGB pixels on disk."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import PIL
from PIL import Image, ImageOps, UnidentifiedImageError
from rich.console import Console
from rich.progress import track

from gradgap._errors import GradgapError, describe
from gradgap._files import cache, locate, streams

Pixels = np.memmap[Any, np.dtype[np.uint8]]

SIDE = 64
MAX_PIXELS = 100_000_000
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"}

_MOST_NAMED = 20
# Pictures from the web are often misnamed. Pillow's other formats include EPS, which it runs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")


class Unreadable(GradgapError):
    """Some of the images cannot be decoded."""


def listed(folder: Path) -> list[Path]:
    """The image files in a folder, in order of name."""
    return [path for path in locate.entries(folder) if path.suffix.lower() in SUFFIXES]


def decoded(name: str, origin: Path, paths: Sequence[Path]) -> Pixels:
    """The images as a read-only map of [len(paths), 64, 64, 3], decoded on the first call."""

    def build(folder: Path) -> None:
        console = Console(stderr=True)
        shown = track(paths, "Decoding", console=console, disable=not console.is_terminal)
        # Plain writes: a writable map would count as memory, and crash on a full disk.
        with (folder / "pixels.u8").open("wb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of odd metadata in good images
            damaged = []
            for path in shown:
                try:
                    file.write(_decode(path))
                except GradgapError as error:
                    damaged.append((path, str(error)))
        if damaged:
            raise naming_all(damaged)

    folder = cache.entry(name, origin, paths, build, made_with=f"Pillow {PIL.__version__}")
    return np.memmap(folder / "pixels.u8", np.uint8, "r", shape=(len(paths), SIDE, SIDE, 3))


def naming_all(damaged: Sequence[tuple[Path, str]]) -> Unreadable:
    """A pass takes minutes, so it must not stop at the first bad file."""
    (_, first), *others = damaged
    if not others:
        return Unreadable(first)
    names = ", ".join(str(path) for path, _ in others[:_MOST_NAMED])
    more = f", and {len(others) - _MOST_NAMED:,} more" if len(others) > _MOST_NAMED else ""
    return Unreadable(f"{first} These cannot be read either: {names}{more}.")


@contextmanager
def opened(path: Path, side: int, fix: str) -> Iterator[Image.Image]:
    """An image with only its header read, to be shrunk to ``side``. Any failure names the file."""
    with streams.open_bytes(path) as stream:
        try:
            with Image.open(stream, formats=_FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                image.draft(None, (4 * side, 4 * side))  # a large JPEG decodes at a smaller scale
                yield image
        except Image.DecompressionBombError:
            raise GradgapError(
                f"{path} has more than {MAX_PIXELS:,} pixels. Replace it with a smaller copy."
            ) from None
        except UnidentifiedImageError:
            raise GradgapError(f"{path} is not an image ({', '.join(_FORMATS)}). {fix}") from None
        except Exception as error:  # Pillow's decoders raise many types
            problem = f"is damaged or cut short ({describe(error)})"
            raise GradgapError(f"{path} {problem}. {fix}") from None


def load_upright(image: Image.Image) -> None:
    image.load()
    with suppress(Exception):  # cameras and editors write EXIF data that Pillow refuses
        ImageOps.exif_transpose(image, in_place=True)


def square(image: Image.Image, side: int, ground: str) -> Image.Image:
    """An image of 8 bits as an RGB square. ``ground`` shows around it and through it."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, ground), image.convert("RGBA"))
    # ImageOps.pad fails on a strip so thin that its short side rounds to no pixel.
    width, height = (max(1, round(side * length / max(image.size))) for length in image.size)
    result = Image.new("RGB", (side, side), ground)
    small = image.convert("RGB").resize((width, height), Image.Resampling.LANCZOS)
    result.paste(small, ((side - width) // 2, (side - height) // 2))
    return result


def _decode(path: Path) -> bytes:
    with opened(path, SIDE, "Replace the file with a fresh copy.") as image:
        load_upright(image)
        return square(_high_bytes(image), SIDE, "black").tobytes()


def _high_bytes(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which convert would clip to white
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image
