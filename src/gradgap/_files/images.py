"""Decoding image files with Pillow, with errors that name the file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from PIL import Image, ImageOps, UnidentifiedImageError

from gradgap._errors import GradgapError, describe
from gradgap._files import streams

MAX_PIXELS = 100_000_000
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"}

_MAX_NAMED = 20
# Pictures from the web are often misnamed, so the content decides among these formats. Pillow's
# other formats include EPS, which is a program that it would run.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")


class UnreadableImages(GradgapError):
    """Some images cannot be decoded.

    Decoding a data set takes minutes, so one error names all of its bad files.
    """

    @classmethod
    def from_failures(cls, failures: Mapping[Path, str]) -> Self:
        """Join each file's error message into one: the first in full, then the other paths."""
        first, *others = failures
        message = failures[first]
        if others:
            names = ", ".join(str(path) for path in others[:_MAX_NAMED])
            if len(others) > _MAX_NAMED:
                names += f", and {len(others) - _MAX_NAMED:,} more"
            message += f" These cannot be read either: {names}."
        return cls(message)


@contextmanager
def open_image(path: Path, side: int, fix: str) -> Iterator[Image.Image]:
    """Open an image and read only its header. Any failure inside the block names the file.

    ``side`` is the size that the image will be shrunk to, which lets a large JPEG decode at a
    smaller scale. ``fix`` is the sentence that ends an error message.
    """
    with streams.open_bytes(path) as stream:
        try:
            with Image.open(stream, formats=_FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                image.draft(None, (4 * side, 4 * side))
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
    """Decode the pixels, and rotate them in place as the EXIF data says."""
    image.load()
    with suppress(Exception):  # cameras and editors write EXIF data that Pillow refuses
        ImageOps.exif_transpose(image, in_place=True)


def fit_to_square(image: Image.Image, side: int, background: str) -> Image.Image:
    """Resize an 8-bit image to fit an RGB square, keeping its aspect ratio.

    The ``background`` colour fills the margins and shows through transparent pixels.
    """
    if image.has_transparency_data:
        backdrop = Image.new("RGBA", image.size, background)
        image = Image.alpha_composite(backdrop, image.convert("RGBA"))
    # ImageOps.pad fails on a strip so thin that its short side rounds to no pixel.
    longest = max(image.size)
    width = max(1, round(side * image.width / longest))
    height = max(1, round(side * image.height / longest))
    resized = image.convert("RGB").resize((width, height), Image.Resampling.LANCZOS)
    square = Image.new("RGB", (side, side), background)
    square.paste(resized, ((side - width) // 2, (side - height) // 2))
    return square
