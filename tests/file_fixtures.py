"""Fixtures for the tests of file readers. Each folder's conftest imports those that it needs."""

import gzip
import io

import pytest
from PIL import Image

from gradgap import GradgapError
from gradgap._paper.data.locate import MissingData


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, monkeypatch):
    """Gives each test an empty cache."""
    monkeypatch.setenv("GRADGAP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def data(tmp_path):
    """An empty folder for the test's input files."""
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def write():
    """Write text, bytes or an image, making the folders. A name that ends in .gz is gzipped."""

    def write(path, content):
        if isinstance(content, Image.Image):
            buffer = io.BytesIO()
            content.save(buffer, "PNG" if path.suffix.lower() == ".png" else "JPEG")
            content = buffer.getvalue()
        if isinstance(content, str):
            content = content.encode()
        if path.suffix == ".gz":
            content = gzip.compress(content)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    return write


@pytest.fixture
def refusal():
    """The message of a call that must fail on damaged data, and not report it as absent."""

    def refusal(function, *args):
        with pytest.raises(GradgapError) as caught:
            function(*args)
        assert not isinstance(caught.value, MissingData)
        return str(caught.value)

    return refusal
