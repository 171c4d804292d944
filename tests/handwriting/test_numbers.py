"""Whole numbers, through `zoo.predict`. They are set in Pillow's own typeface, which no network has learned from."""

from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageFont, ImageOps

import zoo
from zoo import cli


def page(text, size=(900, 600), height=90, at=(80, 80), ground=None):
    picture = ground or Image.new("RGB", size, "white")
    ImageDraw.Draw(picture).multiline_text(at, text, "navy", ImageFont.load_default(height), spacing=height // 2)
    return picture


def answer(picture, model="compact"):
    return zoo.predict(model, picture)[0]


def ruled():
    picture = Image.new("RGB", (900, 600), "ivory")
    for y in range(0, 600, 47):
        ImageDraw.Draw(picture).line([(0, y), (900, y + 20)], (110, 140, 200), 2)
    return picture


def shadowed(picture):
    light = np.interp(np.arange(picture.width), [0, 200, 260, 900], [1, 0.9, 0.5, 0.4])
    return Image.fromarray((np.asarray(picture) * light[:, None]).astype(np.uint8))


SHEET = "2048   365\n17\n9   50"
PAGES = {
    "plain": lambda: page(SHEET),
    "rising": lambda: page(SHEET).rotate(12, fillcolor="white", expand=True),
    "falling": lambda: page(SHEET).rotate(-12, fillcolor="white", expand=True),
    "shadow": lambda: shadowed(page(SHEET)),
    "ruled": lambda: page(SHEET, ground=ruled()),
    "chalk": lambda: ImageOps.invert(page(SHEET)),
    "small on a large page": lambda: page(SHEET, (3000, 4000), 70, (1500, 2500)),
    "tight crop": lambda: page(SHEET).crop(ImageOps.invert(page(SHEET)).getbbox()),
    "on a table": lambda: ImageOps.expand(page(SHEET), 120, "saddlebrown"),
}


@pytest.mark.parametrize("trouble", PAGES)
def test_a_sheet_is_read_in_order_with_its_spaces_and_lines(trouble):
    read = answer(PAGES[trouble]())
    assert (read["label"], read["unsure"]) == ("2048 365\n17\n9 50", False)
    assert [digit["label"] for digit in read["digits"]] == list("204836517950")
    assert read["confidence"] == pytest.approx(np.prod([digit["confidence"] for digit in read["digits"]]), abs=1e-5)


def test_one_digit_has_probabilities_that_add_up():
    read = answer(page("3"))
    assert read["probabilities"]["3"] == read["confidence"] == read["digits"][0]["confidence"] > 0.9
    assert sum(read["probabilities"].values()) == pytest.approx(1, abs=1e-4)


def test_digits_that_touch_are_cut_apart():
    picture, left = Image.new("L", (500, 200), 255), 40
    for digit in "2508":
        glyph = ImageOps.invert(page(digit, (200, 200), 150, (20, 10)).convert("L"))
        glyph = glyph.crop(glyph.getbbox())
        picture.paste(0, (left, 40), glyph)
        left += glyph.width - 6
    assert answer(picture)["label"] == "2508"


@pytest.mark.parametrize("step", [110, 125])
def test_the_boxes_of_a_form_are_not_read_as_ones(step):
    form = Image.new("RGB", (900, 300), "white")
    for position, digit in enumerate("402719"):
        left = 60 + position * step
        ImageDraw.Draw(form).rectangle((left, 80, left + 110, 220), outline="black", width=3)
        page(digit, height=110, at=(left + 22, 80), ground=form)
    assert answer(form)["label"].replace(" ", "") == "402719"


def test_digits_that_are_left_out_for_their_size_make_the_rest_unsure():
    assert answer(page("58", height=300, at=(400, 150), ground=page("2048", height=45)))["unsure"]


def test_a_digit_in_several_strokes_is_one_digit():
    picture = Image.new("L", (500, 300), 255)
    pen = ImageDraw.Draw(picture)
    pen.line([(110, 70), (100, 135), (150, 130), (175, 165), (150, 215), (90, 215)], 0, 6, joint="curve")
    pen.line([(128, 66), (195, 58)], 0, 6)  # the loose bar of the 5
    pen.line([(290, 60), (265, 160), (325, 160)], 0, 6)
    pen.line([(345, 70), (338, 220)], 0, 6)
    assert answer(picture)["label"] == "54"


@pytest.mark.parametrize("digit", "1470")
@pytest.mark.parametrize("corner", [(0, 0), (1, 0), (0, 1), (1, 1), (0, 0.5)])
def test_a_digit_reads_the_same_at_an_edge_or_in_a_corner(digit, corner):
    glyph = page(digit)
    glyph = glyph.crop(ImageOps.invert(glyph).getbbox())
    picture = Image.new("RGB", (280, 280), "white")
    picture.paste(glyph, (int(corner[0] * (280 - glyph.width)), int(corner[1] * (280 - glyph.height))))
    assert answer(picture)["label"] == digit


def test_boxes_are_in_the_upright_pictures_own_pixels():
    upright = page("47", (4000, 3000), 600, (2200, 400))
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    upright.rotate(90, expand=True).save("photo.jpg", exif=tags)
    four, seven = (digit["box"] for digit in answer("photo.jpg")["digits"])
    whole = [four[0], min(four[1], seven[1]), seven[2], max(four[3], seven[3])]
    assert whole == pytest.approx(ImageOps.invert(upright).getbbox(), abs=12)
    assert four[2] <= seven[0]


@pytest.mark.parametrize("text", [*"AEFHKMNPVWXekmx+=#?", "Total"])
def test_non_digit_text_is_rejected_or_unsure_where_a_digit_is_read(text):
    control = answer(page("4", height=150))
    assert (control["label"], control.get("unsure")) == ("4", False)
    prediction = answer(page(text, height=150))
    assert prediction["label"] is None or prediction["unsure"]


@pytest.mark.parametrize(("text", "expected_label"), [("3.14", "314"), ("A42", "42"), ("12+7", "12 7")])
def test_digits_beside_a_non_digit_are_read_and_marked_unsure(text, expected_label):
    prediction = answer(page(text, height=150))
    assert (prediction["label"], prediction.get("unsure")) == (expected_label, True)
    assert prediction["confidence"] < answer(page(expected_label, height=150))["confidence"]


def test_blank_paper_has_no_digits():
    assert answer(ruled()) == {"input": "image 1", "label": None, "confidence": None, "digits": []}


def test_each_blank_array_of_a_batch_is_answered_as_it_is_alone(mnist):
    batch = mnist.test.x[:3].copy()
    batch[0], batch[2] = 0, 255
    assert [one["label"] for one in zoo.predict("compact", batch)] == [None, "2", None]
    assert answer(batch[0]) == zoo.predict("compact", np.zeros((4, 28, 28)))[0]


def test_any_model_of_digits_reads_numbers(trained):
    assert len(answer(page("2048"), trained("mlp"))["digits"]) == 4
    assert answer(page("203"), "mlp")["label"] == "203"


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_model_trained_on_mnist_as_picture_files_reads_numbers(mnist, suffix):
    for index, (image, label) in enumerate(zip(mnist.train.x[:200], mnist.train.y, strict=False)):
        Path(f"digits/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(f"digits/{label}/{index}.{suffix}")
    run = zoo.train("softmax", data="digits", steps=2, verbose=False)
    assert len(answer(page("2048"), run)["digits"]) == 4


def test_the_command_shows_lines_and_draws_boxes(capsys):
    page("12\n34").save("two.png")
    assert cli.main(["predict", "compact", "two.png", "--sheet", "sheet.png"]) == 0
    assert "12 / 34" in capsys.readouterr().out
    colours = np.asarray(Image.open(Path("sheet.png")).convert("RGB")).reshape(-1, 3)
    assert (colours == (0, 128, 0)).all(axis=1).sum() > 200  # four green boxes
