import gzip
import hashlib
import struct

import numpy as np
import pytest

from gradgap._paper.data import fashion
from gradgap._paper.data.locate import MissingData

IMAGES = np.arange(5 * 28 * 28).reshape(5, 28, 28).astype(np.uint8)
CLASSES = np.array([9, 0, 3, 2, 1], np.uint8)


@pytest.fixture
def tiny(monkeypatch, tmp_path):
    """Five images in place of Fashion-MNIST: the content of each gzipped file, by its name."""
    contents, parts = {}, []
    arrays = [IMAGES[:3], IMAGES[3:], CLASSES[:3], CLASSES[3:]]
    for part, array in zip(fashion.FILES, arrays, strict=True):
        idx = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
        contents[f"{part.name}.gz"] = zipped = gzip.compress(idx)
        checksums = hashlib.md5(idx).hexdigest(), hashlib.sha256(zipped).hexdigest()
        parts.append(fashion.IdxFile(part.name, array.shape, *checksums))
    monkeypatch.setattr(fashion, "FILES", parts)
    monkeypatch.setattr(fashion, "DEBIAN", tmp_path / "debian")
    return contents


def save(contents, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        (folder / name).write_bytes(content)


def assert_reads(data_dir):
    images, classes = fashion.read(data_dir)
    np.testing.assert_array_equal(images, IMAGES, strict=True)
    np.testing.assert_array_equal(classes, CLASSES.astype(np.int64), strict=True)


def test_the_real_files_have_7000_images_of_each_class(fashion_dir):
    images, classes = fashion.read(fashion_dir)
    assert images.shape == (70_000, 28, 28)
    assert np.bincount(classes[:60_000]).tolist() == [6000] * 10
    assert np.bincount(classes[60_000:]).tolist() == [1000] * 10


@pytest.mark.parametrize("folder", ["", "fashion-mnist", "FashionMNIST/raw"])
def test_unzipped_files_in_data_dir_come_before_debians(folder, tiny, data):
    save(dict.fromkeys(tiny, b"damaged"), fashion.DEBIAN)
    save({name[:-3]: gzip.decompress(content) for name, content in tiny.items()}, data / folder)
    assert_reads(data)


def test_debians_files_come_before_a_download_and_mnist_is_passed_over(tiny, data, server):
    save(tiny, fashion.DEBIAN)
    save(dict.fromkeys(tiny, b"digits"), data / "MNIST" / "raw")
    assert_reads(data)
    assert server.requests == []


def test_absent_files_are_downloaded(tiny, server):
    save(tiny, server.folder)
    assert_reads(None)


def test_offline_the_error_says_where_to_get_them(tiny, data):
    with pytest.raises(MissingData, match=r"OFFLINE.*dataset-fashion-mnist.*t10k-labels"):
        fashion.read(data)


def test_a_changed_or_missing_file_is_named(tiny, data, refusal):
    save(tiny, data)
    path = data / "t10k-labels-idx1-ubyte.gz"
    path.write_bytes(gzip.decompress(path.read_bytes())[:-1] + b"\7")
    assert refusal(fashion.read, data).startswith(f"{path} is not Fashion-MNIST's")
    path.unlink()
    assert "t10k-labels-idx1-ubyte is missing" in refusal(fashion.read, data)
