import io
import struct
import zlib
from pathlib import PurePosixPath, PureWindowsPath

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from zoo import handwriting
from zoo.data.images.decoding import SUFFIXES, flatten_image, is_hidden, open_image, resize_image
from zoo.errors import InputError

pillow_heif.register_heif_opener()
pytestmark = pytest.mark.filterwarnings("error")


def create_two_tone_image(left, right, dtype=np.uint8):
    return Image.fromarray(np.array([[left] * 32 + [right] * 32] * 32, dtype))


def encode_image(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def decode_image(content, **options):
    return open_image(io.BytesIO(content), "seven.png", **options)


def get_intensities(image):
    grey = image.convert("L")
    return grey.getpixel((4, 16)), grey.getpixel((60, 16))


@pytest.mark.parametrize("suffix", sorted(SUFFIXES))
def test_every_listed_format_is_read(tmp_path, suffix):
    path = tmp_path / f"picture{suffix}"
    create_two_tone_image(40, 200).convert("RGB").save(path)
    assert get_intensities(open_image(path, path.name)) == pytest.approx((40, 200), abs=4)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "YCbCr", "I", "F"])
def test_every_mode_becomes_grey_or_rgb(mode):
    flat = flatten_image(create_two_tone_image(0, 255).convert(mode))
    assert flat.mode in ("L", "RGB")
    assert get_intensities(flat) == (0, 255)


def test_sixteen_bits_are_scaled_and_not_clipped():
    assert get_intensities(
        decode_image(encode_image(create_two_tone_image(40 * 257, 200 * 257, np.uint16), "PNG"))
    ) == (40, 200)


@pytest.mark.parametrize(
    ("kind", "white", "dtype"),
    [
        ("PNG", 4095, np.uint16),
        ("PPM", 4095, np.uint16),
        ("PPM", 65535, np.uint16),
        ("TIFF", 1, "f4"),
        ("TIFF", 1023, "f4"),
    ],
)
def test_deep_grey_is_neither_black_nor_white(kind, white, dtype):
    assert get_intensities(
        decode_image(encode_image(create_two_tone_image(0.2 * white, 0.8 * white, dtype), kind))
    ) == (51, 204)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_uncompressed_tiff_is_turned_as_a_png_is(orientation, tmp_path):
    exif, image = Image.Exif(), Image.fromarray(np.arange(24, dtype=np.uint8).reshape(4, 6))
    exif[0x0112] = orientation
    image.save(tmp_path / "a.tif", exif=exif)
    assert np.array_equal(open_image(tmp_path / "a.tif", "a"), decode_image(encode_image(image, "PNG", exif=exif)))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "HEIF"])
def test_a_photo_is_turned_once_as_its_tag_says(kind):
    exif = Image.Exif()
    exif[0x0112] = 6  # a quarter turn clockwise, which brings the left half to the top
    upright = flatten_image(
        decode_image(encode_image(create_two_tone_image(0, 255), kind, exif=exif.tobytes()))
    ).convert("L")
    assert upright.size == (32, 64)
    assert upright.getpixel((16, 4)) < 10 < 245 < upright.getpixel((16, 60))


@pytest.mark.parametrize("kind", ["PNG", "GIF"])
@pytest.mark.parametrize("ink", [0, 255])
def test_black_and_white_ink_both_survive_a_transparent_ground(ink, kind):
    drawing = create_two_tone_image((ink, ink, ink, 255), (ink, ink, ink, 0))
    assert get_intensities(decode_image(encode_image(drawing, kind))) == (ink, 255 - ink)


def test_transparent_corners_take_the_intensity_of_the_sheet():
    sheet = Image.new("RGBA", (40, 40), "white")
    sheet.paste("black", (18, 5, 22, 35))
    sheet.paste((0, 0, 0, 0), (0, 0, 4, 4))
    assert flatten_image(sheet).getpixel((0, 0)) == (255, 255, 255)


def test_a_large_jpeg_is_decoded_no_smaller_than_requested():
    content = encode_image(Image.new("RGB", (1600, 1200)), "JPEG")
    assert decode_image(content, min_side=200).size == (400, 300)
    assert decode_image(content).size == (1600, 1200)


@pytest.mark.parametrize("side", [11_500, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    content = encode_image(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    with pytest.raises(InputError, match=r"seven\.png has more than 120 megapixels"):
        decode_image(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "BMP", "GIF", "WEBP", "HEIF"])
def test_a_truncated_file_is_refused_by_name(kind):
    content = encode_image(Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)), kind)
    with pytest.raises(InputError, match=r"seven\.png"):
        decode_image(content[: len(content) // 2])


def test_an_unlisted_format_and_a_missing_file_are_refused_by_name(tmp_path):
    with pytest.raises(InputError, match=r"seven\.png is not an image"):
        decode_image(encode_image(create_two_tone_image(0, 255), "PCX"))
    with pytest.raises(InputError, match=r"gone\.png"):
        open_image(tmp_path / "gone.png", "gone.png")


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.sampled_from(["PNG", "JPEG", "GIF", "WEBP"]), st.integers(0, 2000), st.integers(0, 255))
def test_a_damaged_file_is_read_or_refused_by_name(kind, location, byte):
    content = bytearray(encode_image(create_two_tone_image(0, 255), kind))
    content[location % len(content)] = byte
    try:
        assert decode_image(content).mode in ("L", "RGB")
    except InputError as error:
        assert "seven.png" in str(error)


def test_clutter_is_hidden_and_images_are_not():
    clutter = [".DS_Store", "a/._1.png", "__MACOSX/a/1.png", "a/Thumbs.db", "Desktop.ini", ".git/1.png"]
    assert all(is_hidden(PurePosixPath(name)) for name in clutter)
    assert is_hidden(PureWindowsPath(r"a\.cache\1.png"))
    assert not any(is_hidden(PurePosixPath(name)) for name in ["a/1.png", "../a/1.png", "_a/1.2.png"])


def test_fitting_gives_height_width_and_channels():
    red = Image.new("RGB", (50, 20), "red")
    np.testing.assert_array_equal(resize_image(red, (4, 6, 3)), np.full((4, 6, 3), (255, 0, 0)))
    np.testing.assert_array_equal(resize_image(red, (4, 6, 1)), np.full((4, 6, 1), round(0.299 * 255)))


def test_blank_paper_is_no_digit_but_is_an_ordinary_image():
    blank = Image.new("L", (90, 60), 255)
    assert handwriting.redraw_digit(blank) is None
    assert (resize_image(blank, (28, 28, 1)) == 255).all()
