"""A user's image, small enough to stand in a page."""

import base64
import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_LONGEST_SIDE = 96


def thumbnail(pixels: NDArray[np.uint8]) -> str:
    """Return an image of height × width × 3 as a PNG in base 64."""
    image = Image.fromarray(np.ascontiguousarray(pixels))
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    file = io.BytesIO()
    image.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
