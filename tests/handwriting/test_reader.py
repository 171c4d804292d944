import gzip
from importlib.resources import files

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from zoo.data.images.decoding import flatten_image
from zoo.handwriting.reader import read, redraw_one

pytestmark = pytest.mark.filterwarnings("error")
TWO = [(0, 0.2), (0.15, 0), (0.55, 0), (0.7, 0.25), (0, 1), (0.7, 1)]


def to_mnist(picture):
    writing = read(picture)
    assert writing is None or len(writing.images) == 1
    return writing and writing.images[0]


def paper(colour="white", size=(400, 400)):
    return Image.new("RGB", size, colour)


def write(page, ink="black", *, height=200, width=14, at=(130, 100)):
    points = [(at[0] + x * height, at[1] + y * height) for x, y in TWO]
    ImageDraw.Draw(page).line(points, ink, width, joint="curve")
    return page


def painted(page, colour, *boxes):
    for box in boxes:
        page.paste(colour, box)
    return page


def ruled(page, *, squared=False):
    draw = ImageDraw.Draw(page)
    for start in range(-20, 420, 45):
        draw.line([(0, start), (400, start + 15)], (140, 170, 210), 2)
        if squared:
            draw.line([(start, 0), (start - 15, 400)], (140, 170, 210), 2)
    return page


def shadowed(page):
    light = np.interp(np.arange(page.width), [0, 180, 220, 400], [1, 0.9, 0.5, 0.4])
    return Image.fromarray((np.asarray(page) * light[:, None]).astype(np.uint8))


def noisy(page):
    noise = np.random.default_rng(0).normal(0, 12, (page.height, page.width, 1))
    return Image.fromarray((np.asarray(page) * 0.8 + noise).clip(0, 255).astype(np.uint8))


def cropped(page):
    return page.crop(ImageOps.invert(page).getbbox())


def likeness(digit):
    """Correlate with the same 2, drawn straight into MNIST's frame. Blurring forgives a pixel's shift."""
    expected = write(paper("black", (280, 280)), "white", height=175, width=25, at=(85, 55)).convert("L").reduce(10)
    pair = (image.filter(ImageFilter.GaussianBlur(1.2)) for image in (expected, Image.fromarray(digit[..., 0])))
    return np.corrcoef([np.ravel(image) for image in pair])[0, 1]


WRITTEN = {
    "plain": lambda: write(paper()),
    "light on dark": lambda: write(paper("black"), "white"),
    "pencil": lambda: write(paper((200, 200, 200)), (165, 165, 165), width=4),
    "ink as bright as the paper": lambda: write(paper((0, 130, 0)), (255, 0, 0)),
    "hairline": lambda: write(paper(size=(1600, 1200)), height=700, width=1),
    "very thick": lambda: write(paper(), width=50),
    "small and off centre": lambda: write(paper(size=(900, 700)), height=60, width=5, at=(700, 100)),
    "tight crop": lambda: cropped(write(paper())),
    "tight crop, thick and light": lambda: ImageOps.invert(cropped(write(paper(), width=45))),
    "shadow": lambda: shadowed(write(paper())),
    "lined": lambda: write(ruled(paper()), "navy", width=5),
    "squared": lambda: write(ruled(paper(), squared=True), "navy", width=5),
    "specks": lambda: painted(write(paper()), "black", (30, 40, 36, 46), (330, 200, 335, 205)),
    "table edge": lambda: painted(write(paper(), "grey"), (60, 40, 20), (0, 0, 400, 40)),
    "sheet on a table": lambda: write(paper()).rotate(4, expand=True).crop((-90, -90, 520, 520)),
    "box on a form": lambda: ImageOps.expand(ImageOps.expand(write(paper()), 5, "black"), 20, "white"),
    "letterbox": lambda: ImageOps.expand(write(paper("grey")), (300, 0), "white"),
    "in pieces": lambda: painted(write(paper()), "white", (0, 200, 400, 210)),
    "blurred and noisy": lambda: noisy(write(paper()).filter(ImageFilter.GaussianBlur(4))),
    "tiny": lambda: write(paper(), width=20).reduce(20),
    "28×28, oversize": lambda: write(paper("black", (280, 280)), "white", height=240, width=25, at=(50, 20)).reduce(10),
    "28×28, off centre": lambda: write(paper("black", (280, 280)), "white", height=175, width=25, at=(20, 20)).reduce(
        10
    ),
}
BLANK = {
    "white": paper,
    "black": lambda: paper("black", (28, 28)),
    "transparent": lambda: flatten_image(Image.new("RGBA", (50, 50))),
    "a thread": lambda: paper(size=(1, 60_000)),
    "one pixel": lambda: paper(size=(1, 1)),
    "noisy": lambda: noisy(paper()),
    "shadow": lambda: noisy(shadowed(paper())),
    "lined": lambda: shadowed(ruled(paper())),
    "squared": lambda: ruled(paper(), squared=True),
    "speck": lambda: painted(paper(), "black", (200, 200, 205, 205)),
    "table edge": lambda: painted(paper(), "brown", (0, 0, 30, 400)),
    "dark border": lambda: ImageOps.expand(paper(), 10, "black"),
    "fold": lambda: noisy(painted(paper(), (200, 200, 200), (190, 0, 193, 400))),
    "margin": lambda: painted(ruled(paper()), "red", (60, 0, 62, 400)),
}


@pytest.mark.parametrize("trouble", WRITTEN)
def test_a_digit_comes_out_alike_whatever_the_picture(trouble):
    assert likeness(to_mnist(WRITTEN[trouble]())) > 0.85


@pytest.mark.parametrize("kind", BLANK)
def test_blank_paper_has_no_digit(kind):
    assert to_mnist(BLANK[kind]()) is None


def test_a_one_from_edge_to_edge_is_not_taken_for_ruling():
    digit = to_mnist(painted(paper(size=(100, 200)), "black", (45, 0, 55, 200)))
    assert digit.any(axis=1).sum() == 20
    assert digit.any(axis=0).sum() <= 4


def test_a_zero_that_touches_every_edge_is_not_taken_for_a_border():
    page = paper(size=(200, 300))
    ImageDraw.Draw(page).ellipse((0, 0, 199, 299), outline="black", width=8)
    digit = to_mnist(page)
    assert digit.any(axis=1).sum() == 20
    assert not digit[11:17, 12:16].any()


@pytest.mark.parametrize("split", ["train", "t10k"])
def test_all_of_mnist_passes_through_unchanged(split):
    content = gzip.decompress((files("zoo.data") / "mnist" / f"{split}-images-idx3-ubyte.gz").read_bytes())
    images = np.frombuffer(content, np.uint8, offset=16).reshape(-1, 28, 28)
    assert all(redraw_one(Image.fromarray(image)).tobytes() == image.tobytes() for image in images)


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(st.integers(40, 250), st.integers(1, 12), st.integers(15, 130), st.integers(15, 130), st.booleans())
def test_any_size_place_and_pen_gives_a_centred_digit_of_twenty_pixels(height, width, left, top, light):
    page = write(paper(), height=height, width=width, at=(left, top))
    digit = to_mnist(ImageOps.invert(page) if light else page)
    assert (digit.shape, digit.dtype, digit.max()) == ((28, 28, 1), np.uint8, 255)
    assert digit.any(axis=1).sum() == 20
    for axis in (0, 1):
        assert np.average(np.arange(28), weights=digit[..., 0].sum(axis=axis)) == pytest.approx(14, abs=0.51)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.integers(1, 70), st.integers(1, 70), st.floats(0, 1), st.integers(1, 9), st.integers(0, 1000))
def test_any_pixels_give_digits_or_none(rows, columns, share, zoom, seed):
    pixels = (np.random.default_rng(seed).random((rows, columns)) < share).astype(np.uint8) * 255
    picture = Image.fromarray(pixels.repeat(zoom, 0).repeat(zoom, 1)[:rows, :columns])
    writing, one = read(picture), redraw_one(picture)
    assert one is None or one.shape == (28, 28, 1)
    if writing:
        assert writing.images.shape == (len(writing.boxes), 28, 28, 1)
        assert all(0 <= a <= c <= columns and 0 <= b <= d <= rows for a, b, c, d in writing.boxes)
