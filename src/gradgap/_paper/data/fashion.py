"""Fashion-MNIST, from its four IDX files."""

import hashlib
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gradgap._files import streams
from gradgap._paper.data import download, locate

DEBIAN = Path("/usr/share/datasets/fashion-mnist")
URL = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"

_FASHION = re.compile("fashion|fmnist", re.IGNORECASE)


@dataclass(frozen=True)
class IdxFile:
    """One of the data set's files, with the shape of its array and its checksums."""

    name: str
    shape: tuple[int, ...]
    md5: str
    """This is of the decompressed bytes, because Debian's gzip files differ from the original."""
    download_sha256: str


FILES = (
    IdxFile(
        "train-images-idx3-ubyte",
        (60_000, 28, 28),
        "f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
    ),
    IdxFile(
        "t10k-images-idx3-ubyte",
        (10_000, 28, 28),
        "8181f5470baa50b63fa0f6fddb340f0a",
        "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
    ),
    IdxFile(
        "train-labels-idx1-ubyte",
        (60_000,),
        "9018921c3c673c538a1fc5bad174d6f9",
        "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
    ),
    IdxFile(
        "t10k-labels-idx1-ubyte",
        (10_000,),
        "15d484375f8d13e6eb1aabb0c3f46965",
        "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
    ),
)


def read(data_dir: Path | None) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Read the 70,000 images of 28×28 and their classes: the training part, then the test part."""
    arrays = [_read_array(path, file) for path, file in zip(_locate(data_dir), FILES, strict=True)]
    images = np.concatenate(arrays[:2])
    classes = np.concatenate(arrays[2:]).astype(np.int64)
    return images, classes


def read_small(data_dir: Path | None, side: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Read the images averaged down to a ``side`` that divides 28, with pixels in [−0.5, 0.5]."""
    images, classes = read(data_dir)
    blocks = images.reshape(-1, side, 28 // side, side, 28 // side)
    return blocks.mean(axis=(2, 4), dtype=np.float32) / 255 - 0.5, classes


def _locate(data_dir: Path | None) -> list[Path]:
    paths = locate.find_all(_places(data_dir), [file.name for file in FILES])
    if paths is not None:
        return paths
    names = ", ".join(f"{file.name}.gz" for file in FILES)
    advice = (
        f"Install Debian's dataset-fashion-mnist, or get these files from {URL} and pass their "
        f"folder as --data-dir: {names}."
    )
    absent = partial(locate.missing, "Fashion-MNIST", data_dir, advice)
    return [
        download.fetch(f"{URL}{file.name}.gz", file.download_sha256, "fashion-mnist", absent)
        for file in FILES
    ]


def _places(data_dir: Path | None) -> list[Path]:
    if data_dir is None:
        return [DEBIAN]
    top, *subfolders = locate.folders(data_dir)
    # MNIST's files have the same names, so a subfolder counts only if its path says Fashion.
    named = [each for each in subfolders if _FASHION.search(str(each.relative_to(top)))]
    return [top, *named, DEBIAN]


def _read_array(path: Path, file: IdxFile) -> NDArray[np.uint8]:
    header_size = 4 + 4 * len(file.shape)
    with streams.open_bytes(path) as stream:
        # One byte more, so that a file which is too long fails the checksum.
        content = stream.read(header_size + int(np.prod(file.shape)) + 1)
    if hashlib.md5(content, usedforsecurity=False).hexdigest() != file.md5:
        raise streams.damaged(
            path,
            f"is not Fashion-MNIST's {file.name}: its checksum differs. "
            "It is damaged, or it is from MNIST, whose files have the same names",
        )
    return np.frombuffer(content, np.uint8, offset=header_size).reshape(file.shape)
