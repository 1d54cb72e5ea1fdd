import struct
import threading
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFile

from gradgap._check.readers import thumbnails
from gradgap._files import images

GREY = (np.arange(32 * 32).reshape(32, 32) // 4).astype(np.uint8)
WIDE = GREY.astype(np.int64)
COLOUR = np.stack([GREY, GREY[::-1], 255 - GREY], axis=-1)
PICTURE = Image.fromarray(COLOUR)


def decode(paths):
    return thumbnails.decode(paths, lambda: None)


@pytest.fixture
def shown(data):
    def shown(image, suffix="png", **options):
        image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        image.save(data / f"a.{suffix}", **options)
        return decode([data / f"a.{suffix}"])[0].astype(int)

    return shown


def png(width, height, bits, rows):
    """An RGB file, as Pillow cannot write it."""
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, bits, 2, 0, 0, 0)
    chunks = [header, b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows)), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("RGB", "bmp"), ("RGBA", "png"), ("P", "png"), ("P", "gif"), ("CMYK", "tif"), ("CMYK", "jpg")],
)
def test_colour_in_every_mode_gives_the_same_picture(mode, suffix, shown):
    image = PICTURE.quantize() if mode == "P" else PICTURE.convert(mode)
    np.testing.assert_allclose(shown(image, suffix, quality=98), COLOUR, atol=4)


@pytest.mark.parametrize(
    ("values", "suffix"),
    [
        (GREY, "png"),
        ((WIDE * 257).astype("u2"), "png"),
        ((WIDE * 256 + 99).astype(">u2"), "tif"),
        ((WIDE * 16 + 7).astype("u2"), "png"),
        (WIDE.astype("u2"), "png"),
        (WIDE.astype("i4"), "tif"),
        ((WIDE * 257).astype("i4"), "tif"),
        ((WIDE << 23).astype("i4"), "tif"),
        ((WIDE * 12 - 1024).astype("i4"), "tif"),
        ((WIDE / 255).astype("f4"), "tif"),
        (WIDE.astype("f4"), "tif"),
        ((WIDE / 50 - 2).astype("f4"), "tif"),
        ((WIDE * 1e-9).astype("f4"), "tif"),
        ((WIDE * 1e30).astype("f4"), "tif"),
    ],
)
def test_grey_of_every_depth_gives_the_same_picture(values, suffix, shown):
    np.testing.assert_allclose(shown(values, suffix), np.dstack([GREY] * 3), atol=1)


@pytest.mark.parametrize(("scale", "kind"), [(257, "u2"), (1 / 255, "f4")])
def test_a_deep_copy_of_a_dark_picture_stays_dark(scale, kind, shown):
    dark = WIDE // 20
    np.testing.assert_allclose(shown((dark * scale).astype(kind), "tif")[..., 0], dark, atol=1)


def test_colour_of_16_bits_gives_the_same_picture(data, write):
    rows = [row.tobytes() for row in (COLOUR.astype(int) * 257).astype(">u2")]
    np.testing.assert_array_equal(decode([write(data / "a.png", png(32, 32, 16, rows))])[0], COLOUR)


def test_a_tiffs_sign_and_polarity_are_followed(shown, data, write):
    inverted = shown((WIDE * 257).astype("u2"), "tif", tiffinfo={262: 0})
    np.testing.assert_array_equal(inverted[..., 0], 255 - GREY)
    shown((WIDE * 0x01010101).astype("u4").view("i4"), "tif")
    signed, unsigned = (struct.pack("<HHIH", 339, 3, 1, kind) for kind in (2, 1))
    path = write(data / "b.tif", (data / "a.tif").read_bytes().replace(signed, unsigned))
    np.testing.assert_array_equal(decode([path])[0, ..., 0], GREY)


def test_values_that_are_no_numbers_spoil_only_their_pixels(shown):
    values = (WIDE / 255).astype("f4")
    values[0, :3] = np.nan, np.inf, -np.inf
    pixels = shown(values, "tif")[..., 0]
    assert pixels[0, :3].tolist() == [0, 255, 0]
    np.testing.assert_array_equal(pixels[1:], GREY[1:])
    assert not shown(np.full((4, 4), np.nan, "f4"), "tif").any()


def test_fine_lines_of_one_bit_are_averaged(shown):
    stripes = np.indices((128, 128))[0] % 2 == 0
    np.testing.assert_allclose(shown(stripes)[2:-2], 128, atol=2)


@pytest.mark.parametrize("ink", [0, 255])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "I;16"])
def test_strokes_show_on_a_transparent_ground(mode, ink, shown):
    stroke = np.eye(32, dtype=np.uint8)
    if mode == "P":
        image = Image.fromarray(stroke)
        image.putpalette([ink] * 6)
        pixels = shown(image, transparency=0)
    elif mode == "I;16":
        pixels = shown(np.where(stroke, ink * 257, 9).astype("u2"), transparency=9)
    else:
        pixels = shown(np.dstack([np.full_like(stroke, ink)] * (len(mode) - 1) + [stroke * 255]))
    np.testing.assert_array_equal(pixels[..., 0], np.where(stroke, ink, 128))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_an_image_is_turned_as_its_exif_says(suffix, shown):
    exif = Image.Exif()
    exif[0x0112] = 6
    pixels = shown(np.rot90(GREY), suffix, exif=exif, quality=98)
    np.testing.assert_allclose(pixels[..., 0], GREY, atol=4)


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "tif"])
def test_an_animation_gives_its_first_frame(suffix, shown):
    red, blue = (Image.new("RGB", (9, 9), colour) for colour in ("red", "blue"))
    pixels = shown(red, suffix, save_all=True, append_images=[blue])
    np.testing.assert_allclose(pixels[9, 9], (255, 0, 0), atol=4)


@pytest.mark.parametrize(("size", "rows"), [((2000, 1000), range(8, 24)), ((999, 1), [15])])
def test_an_image_keeps_its_shape_on_grey(size, rows, shown):
    expected = np.full((32, 32, 3), 128)
    expected[rows] = 255
    np.testing.assert_array_equal(shown(Image.new("RGB", size, "white"), "jpg"), expected)


def test_rows_keep_their_order_and_each_file_is_decoded_once(data, write, monkeypatch):
    shades = [*range(50), *range(50)[::-1]]
    paths = [write(data / f"{n}.png", Image.new("L", (n + 1, n + 1), n)) for n in shades]
    opened, calls, real = [], [], images.open_image
    monkeypatch.setattr(
        images, "open_image", lambda path, *a: opened.append(path) or real(path, *a)
    )
    monkeypatch.setattr(thumbnails, "_LARGE", 500)
    pixels = thumbnails.decode(paths, lambda: calls.append(threading.get_ident()))
    assert (pixels.shape, pixels.dtype) == ((100, 32, 32, 3), np.uint8)
    assert pixels[:, 9, 9, 0].tolist() == shades
    assert sorted(opened) == sorted(set(paths))
    assert calls == [threading.get_ident()] * 100


def test_every_unreadable_image_is_named_in_one_error(data, write, refusal):
    good = write(data / "good.png", PICTURE)
    bad = [write(data / "a.png", b"<html>"), write(data / "b.png", good.read_bytes()[:60])]
    message = refusal(decode, [good, *bad, *bad, data / "gone.png"])
    assert message.startswith(f"{bad[0]} is not an image")
    assert message.endswith(
        f"Remove or replace it. These cannot be read either: {bad[1]}, {data / 'gone.png'}."
    )


def test_too_many_pixels_are_refused_from_the_header(data, write, refusal, monkeypatch):
    path = write(data / "a.png", png(10_001, 10_000, 8, []))
    monkeypatch.delattr(ImageFile.ImageFile, "load_prepare")
    assert "more than 100,000,000 pixels" in refusal(decode, [path])


def test_too_many_images_are_refused_before_any_is_looked_for(refusal):
    assert "limit is 500,000" in refusal(decode, [Path("a.png")] * 500_001)
    assert "limit is 500,000" in refusal(locate, ["a.png"] * 500_001, Path("a.csv"))


def test_pillows_warnings_do_not_leak(shown, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    filters = list(warnings.filters)
    np.testing.assert_array_equal(shown(PICTURE), COLOUR)
    assert warnings.filters == filters


def locate(cells, table, image_dir=None):
    return thumbnails.locate(cells, table, image_dir, lambda row: f"line {row + 2}")


def test_all_paths_start_from_the_first_folder_that_has_them_all(data, write, monkeypatch, refusal):
    for name in ("table/a.png", "table/c.png", "a.png", "b.png", "given/a.png"):
        write(data / name, b"")
    monkeypatch.chdir(data)
    table, absolute = data / "table" / "t.csv", data / "b.png"
    assert locate(["a.png", str(absolute)], table) == [table.parent / "a.png", absolute]
    assert locate(["a.png"], table.parent) == [table.parent / "a.png"]
    assert locate(["a.png", "b.png"], table) == [Path("a.png"), Path("b.png")]
    assert locate(["a.png"], table, data / "given") == [data / "given" / "a.png"]
    assert "'b.png' (line 2)" in refusal(locate, ["b.png"], table, data / "given")
    assert "1 of the 2 images" in refusal(locate, ["b.png", "c.png"], table)
    assert "is not a folder" in refusal(locate, ["a.png"], table, data / "a.png")


@pytest.mark.parametrize(
    ("cell", "on_disk"),
    [
        (".\\x\\a.png", "x/a.png"),
        ("x\\a.png", "x\\a.png"),
        ("caf\xe9/\xe9.png", "cafe\u0301/\xe9.png"),
        ("cafe\u0301\\e\u0301.png", "caf\xe9/\xe9.png"),
        ("a.png", " a.png"),
    ],
)
def test_a_path_is_found_as_another_system_spells_it(cell, on_disk, data, write):
    path = write(data / on_disk, b"")
    assert locate([cell], data / "t.csv") == [path]
    assert locate([f"{data}/{cell}"], Path("t.csv")) == [path]


@pytest.mark.parametrize("cell", ["https://example.invalid/a.png", "data:image/png;base64,AA"])
def test_a_url_is_refused(cell, data, refusal):
    assert f"line 3, has the URL {cell!r}" in refusal(locate, ["a.png", cell], data / "t.csv")


def test_missing_files_are_counted_and_named_with_the_fix(data, write, refusal):
    write(data / "x" / "a.png", b"")
    cells = ["x/a.png", "b.png", "x", "", "a\0.png", "y" * 9000, "x/a.png/z", "\0/a.png"]
    message = refusal(locate, cells, data / "t.csv")
    assert message.startswith(f"7 of the 8 images in {data / 't.csv'} cannot be found from {data}:")
    assert "'b.png' (line 3), 'x' (line 4), '' (line 5), and 4 more" in message
    assert "--image-dir" in message
    assert "Make the paths relative" in refusal(locate, ["C:\\me\\a.png"], data / "t.csv")
