import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from gradgap._paper.data import image_cache

RED = Image.new("RGB", (40, 40), (255, 0, 0))


def saved(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def png_that_claims(side):
    png = saved(RED, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


@pytest.fixture
def decode(data, write):
    return lambda content: image_cache.decoded("test", data, [write(data / "a.jpg", content)])[0]


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        (RED, "JPEG", (255, 0, 0)),
        (RED.convert("CMYK"), "JPEG", (255, 0, 0)),
        (RED.convert("P"), "GIF", (255, 0, 0)),
        (RED.resize((900, 900)), "JPEG", (255, 0, 0)),
        (Image.new("L", (9, 9), 100), "JPEG", (100, 100, 100)),
        (Image.new("I;16", (9, 9), 100 * 257), "PNG", (100, 100, 100)),
        (Image.new("RGBA", (9, 9), (200, 100, 0, 128)), "PNG", (100, 50, 0)),
        (Image.new("LA", (9, 9), (255, 0)), "PNG", (0, 0, 0)),
    ],
    ids=["rgb", "cmyk", "palette", "large", "grey", "16-bit", "alpha", "transparent"],
)
def test_every_kind_of_image_gives_its_colour(image, kind, colour, decode):
    np.testing.assert_allclose(decode(saved(image, kind)), np.full((64, 64, 3), colour), atol=2)


@pytest.mark.parametrize(("size", "rows"), [((200, 100), range(16, 48)), ((999, 1), [31])])
def test_an_image_is_centred_on_black(size, rows, decode):
    expected = np.zeros((64, 64, 3))
    expected[rows] = 255
    np.testing.assert_array_equal(decode(saved(Image.new("RGB", size, "white"), "PNG")), expected)


def test_an_image_is_turned_as_its_exif_says(decode):
    image, exif = Image.new("L", (64, 64)), Image.Exif()
    image.paste(255, (0, 0, 32, 64))
    exif[0x0112] = 6  # the left side is the top
    pixels = decode(saved(image, "JPEG", exif=exif))
    assert pixels[:32].min() > 250
    assert pixels[32:].max() < 5


def test_the_second_read_maps_the_cache_and_decodes_nothing(data, write, monkeypatch):
    paths = [write(data / "a.png", RED)]
    image_cache.decoded("test", data, paths)
    monkeypatch.delattr(Image, "open")
    pixels = image_cache.decoded("test", data, paths)
    assert isinstance(pixels, np.memmap)
    assert not pixels.flags.writeable
    assert pixels[0, 0, 0].tolist() == [255, 0, 0]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "is not an image"),
        (saved(RED, "EPS"), "is not an image"),
        (saved(RED, "JPEG")[:-20], "is damaged or cut short"),
        (png_that_claims(10_001), "has more than 100,000,000 pixels"),
        (png_that_claims(100_000), "has more than 100,000,000 pixels"),
    ],
    ids=["empty", "postscript", "cut", "large", "huge"],
)
def test_a_damaged_image_is_named(content, problem, decode, data, refusal):
    assert refusal(decode, content).startswith(f"{data / 'a.jpg'} {problem}")


@pytest.mark.parametrize("exif", [b"Exif\0\0XX*\0\x08\0\0\0", b"Exif\0\0II*\0"])
def test_odd_exif_data_does_not_spoil_an_image(exif, decode):
    np.testing.assert_allclose(decode(saved(RED, "JPEG", exif=exif))[9, 9], (255, 0, 0), atol=2)


def test_one_pass_names_every_damaged_image(data, write, refusal):
    paths = [write(data / f"{n}.jpg", b"" if n % 2 else RED) for n in range(6)]
    message = refusal(image_cache.decoded, "test", data, paths)
    assert [str(path) in message for path in paths] == [False, True] * 3
