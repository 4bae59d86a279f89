"""ImageDecoder, against Pillow."""

import io
import struct

import numpy as np
import pytest
from PIL import Image

import intaglio as ig
from helpers import one_node, run


def picture(height=21, width=35, mode="RGB"):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)).convert(mode)


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def decoded(content, **attributes):
    feeds = {"x": np.frombuffer(content, np.uint8)}
    return run(one_node("ImageDecoder", feeds, **attributes), feeds)[0]


def assert_as_in_pillow(content):
    np.testing.assert_array_equal(decoded(content), Image.open(io.BytesIO(content)).convert("RGB"), strict=True)


@pytest.mark.parametrize("size", [(1, 1), (5, 3), (16, 16), (21, 35)])
@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
@pytest.mark.parametrize("progressive", [False, True])
def test_jpeg_gives_the_pixels_of_libjpeg(size, subsampling, progressive):
    assert_as_in_pillow(encoded(picture(*size), "JPEG", subsampling=subsampling, progressive=progressive))


@pytest.mark.parametrize(
    ("kind", "modes"), [("JPEG", "L CMYK"), ("PNG", "1 L LA P RGB RGBA"), ("BMP", "1 L P RGB"), ("PPM", "1 L RGB")]
)
def test_colour_modes(kind, modes):
    for mode in modes.split():
        assert_as_in_pillow(encoded(picture(mode=mode), kind))


@pytest.mark.parametrize(
    "content",
    [b"P1 # a comment\n3 2\n010\n1 1 0", b"P2\n2 1 15 3 15 ", b"P3 1 1 255 1 20 255 ", b"P6 1 1 1000 \0\1\1\0\3\xe8"],
)
def test_pnm_as_text_and_at_other_depths(content):
    assert_as_in_pillow(content)


def test_pixel_formats():
    content = encoded(picture(), "PNG")
    np.testing.assert_array_equal(decoded(content, pixel_format="BGR"), np.asarray(picture())[..., ::-1])
    np.testing.assert_array_equal(decoded(content, pixel_format="Grayscale"), np.asarray(picture(mode="L"))[..., None])


def test_what_cannot_be_decoded_is_an_empty_image():
    jpeg = encoded(picture(), "JPEG")
    table = jpeg.index(b"\xff\xc4") + 5
    too_many_codes = jpeg[:table] + bytes(8) + b"\xff" * 8 + jpeg[table + 16 :]
    halves = [encoded(picture(), kind)[:900] for kind in ("JPEG", "PNG", "PPM", "BMP")]
    for content in (b"", b"no image", b"P6 -1 1 255 ", too_many_codes, *halves):
        assert decoded(content).shape == (0, 0, 3), content[:10]
    assert decoded(b"no image", pixel_format="Grayscale").shape == (0, 0, 1)


@pytest.mark.parametrize(
    ("kind", "name"), [("TIFF", "TIFF"), ("WEBP", "WebP"), ("JPEG2000", "JPEG 2000"), ("GIF", "GIF")]
)
def test_other_formats_are_refused_by_name(kind, name):
    with pytest.raises(ig.InputError, match=name):
        decoded(encoded(picture(), kind))


def test_the_number_of_pixels_is_limited():
    bmp = encoded(picture(), "BMP")
    for content in (b"P5 20000 20000 255 ", bmp[:18] + struct.pack("<ii", 20000, -20000) + bmp[26:]):
        with pytest.raises(ig.InputError, match="20000 by 20000 pixels"):
            decoded(content)
