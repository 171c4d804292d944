"""The page, in Chromium."""

import os
import re
import shutil
from pathlib import Path

import pytest
from helpers import CHROMIUM, wait_for
from PIL import Image
from playwright.sync_api import expect, sync_playwright

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="no Chromium, so the page was not tested"),
]
expect.set_options(timeout=60_000)

SEVEN = [(230, 90), (360, 90), (280, 320)]  # on a pad of 600 by 400
GIVE_FILE = """([type, bytes]) => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([new Uint8Array(bytes)], "given.png"));
    const options = { bubbles: true, cancelable: true, dataTransfer: transfer, clipboardData: transfer };
    document.body.dispatchEvent(type === "drop" ? new DragEvent(type, options) : new ClipboardEvent(type, options));
}"""


@pytest.fixture
def visit():
    """Open a server's page. It must raise no error, break no rule of its policy, and ask no other server."""
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which(CHROMIUM))

        def open_page(served, **options):
            page = browser.new_page(**options)
            page.on("pageerror", lambda error: faults.append(error))
            page.on("dialog", lambda dialog: faults.append(dialog.message))
            page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
            page.on("request", lambda sent: sent.url.startswith((served.url, "data:")) or faults.append(sent.url))
            page.goto(served.url)
            page.locator(".card").first.wait_for()
            return page

        yield open_page
    assert faults == []


def card(page, model="compact"):
    return page.get_by_role("article", name=model, exact=True)


def label(page, model="compact"):
    return card(page, model).locator(".label")


def on_screen(page, points):
    pad = page.locator("#pad").bounding_box()
    return [(pad["x"] + x * pad["width"] / 600, pad["y"] + y * pad["height"] / 400) for x, y in points]


def draw(page, points, lift=True):
    first, *rest = on_screen(page, points)
    page.mouse.move(*first)
    page.mouse.down()
    for point in rest:
        page.mouse.move(*point, steps=4)
    if lift:
        page.mouse.up()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_answers_follow_a_stroke_before_it_ends(serve, visit, scheme):
    page = visit(serve(), color_scheme=scheme)
    expect(page.get_by_text("Draw a digit or a number")).to_be_visible()
    draw(page, SEVEN, lift=False)
    for model in ("compact", "mlp"):
        expect(label(page, model)).to_have_text("7")
    expect(card(page).get_by_role("listitem")).to_have_text([re.compile(rf"{digit}\d+%") for digit in range(10)])
    expect(card(page).locator(".best .name")).to_have_text("7")
    expect(page.get_by_alt_text("The network's input")).to_have_js_property("naturalWidth", 28)
    page.mouse.up()
    page.get_by_role("button", name="Clear").click()
    expect(card(page)).to_contain_text("Draw to see its answer")
    page.get_by_role("button", name="Undo").click()
    expect(label(page)).to_have_text("7")


def test_a_finger_draws_on_a_phone_with_the_answer_in_sight(serve, visit, parcels):
    page = visit(serve("compact", parcels), viewport={"width": 340, "height": 640}, has_touch=True, is_mobile=True)
    touch = page.context.new_cdp_session(page)
    for kind, (x, y) in zip(("touchStart", "touchMove", "touchMove"), on_screen(page, SEVEN), strict=True):
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y}]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    expect(label(page)).to_have_text("7")
    expect(label(page)).to_be_in_viewport(ratio=1)
    assert page.evaluate("[scrollY, document.documentElement.scrollWidth]") == [0, 340]
    page.get_by_role("button", name="Table: size").tap()
    expect(page.locator(".card")).to_contain_text("%")
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_the_keyboard_alone_draws_types_and_opens_the_layers(serve, visit):
    page = visit(serve("compact"))
    for key in ["Tab", *["ArrowUp"] * 7, "Space", *["ArrowDown"] * 14, "Space"]:
        page.keyboard.press(key)
    expect(label(page)).to_have_text("1")
    for digit in "0123456789":
        page.keyboard.press("Escape")
        page.keyboard.press(digit)
        expect(label(page)).to_have_text(digit)
    expect(page.locator("#spoken")).to_contain_text("compact: 9")
    for key in [*["Tab"] * 5, "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_role("heading", name="Inside compact")).to_be_focused()
    expect(page.locator("#layers li", has_text="conv_1").get_by_role("img")).to_have_accessible_name("32 feature maps")
    logits = [float(text.split()[1]) for text in page.locator(".logits span").all_inner_texts()]
    assert logits.index(max(logits)) == 9
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Layers of compact")).to_be_focused()
    expect(page.locator("#inside")).to_be_hidden()


def test_each_digit_of_a_number_has_its_box_its_picture_and_its_probabilities(serve, visit):
    page = visit(serve("compact"))
    strokes = [[(150, 100), (140, 300)], [(300, 100), (430, 100), (350, 300)]]
    for stroke in strokes:
        draw(page, stroke)
    expect(label(page)).to_have_text(re.compile("^1 ?7$"))
    expect(page.locator(".box")).to_have_text([re.compile("1"), re.compile("7")])
    coordinates = [zip(*on_screen(page, stroke), strict=True) for stroke in strokes]
    expected = [pytest.approx([min(xs), min(ys), max(xs), max(ys)], abs=20) for xs, ys in coordinates]
    script = "boxes => boxes.map(box => box.getBoundingClientRect()).map(r => [r.left, r.top, r.right, r.bottom])"
    wait_for(lambda: page.locator(".box").evaluate_all(script) == expected)  # a later response replaces the boxes
    expect(card(page).locator(".best .name")).to_have_text("7")
    page.get_by_role("button", name="Digit 1, read as 1").press("Enter")
    expect(card(page).locator(".best .name")).to_have_text("1")
    expect(page.get_by_role("button", name="Digit 1")).to_be_focused()


def test_the_examples_show_softmax_failing_where_the_convolutions_do_not(serve, visit):
    page, read = visit(serve()), []
    for digits in ("3", "9", "42", "2697", "580"):
        page.get_by_role("button", name="Example").click()
        expect(label(page)).to_have_text(digits)
        read.append(label(page, "softmax").inner_text() == digits)
    assert any(read) and not all(read)


def test_a_photo_is_dropped_pasted_or_chosen(serve, visit, seven):
    page = visit(serve("compact"))
    Image.open("seven.png").save("seven.tiff")  # which Chromium cannot decode
    for way in ("drop", "paste", "choose"):
        if way == "choose":
            with page.expect_file_chooser() as chooser:
                page.get_by_role("button", name="Choose a photo").click()
            chooser.value.set_files("seven.tiff")
        else:
            page.evaluate(GIVE_FILE, [way, list(seven)])
        expect(label(page)).to_have_text("7")
        page.get_by_role("button", name="Clear").click()
        expect(label(page)).to_have_text("–")


def test_blank_paper_and_a_file_that_is_no_picture_say_what_to_do(serve, visit):
    page = visit(serve("compact"))
    Image.new("L", (300, 200), 250).save("blank.png")
    page.set_input_files("#file", "blank.png")
    expect(card(page)).to_contain_text("No digit")
    expect(page.get_by_text("Write larger")).to_be_visible()
    Path("notes.png").write_text("words")
    page.set_input_files("#file", "notes.png")
    expect(page.get_by_role("alert")).to_contain_text("notes.png is not an image")


def test_a_page_that_is_cut_off_says_so_and_goes_on_when_the_server_is_back(serve, visit):
    served = serve("compact")
    page = visit(served)
    served.stop()
    draw(page, SEVEN)
    expect(page.get_by_role("alert")).to_contain_text("Start zoo serve again")
    serve("compact", port=served.port)
    expect(label(page)).to_have_text("7")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_runs_that_finish_can_be_picked_and_a_model_of_pictures_takes_one(serve, visit, copy_run, seven):
    page = visit(serve())
    draw(page, SEVEN)
    copy_run("logs/digits", "finished")
    copy_run("logs/shades")
    page.get_by_role("checkbox", name="logs/digits").check()
    page.get_by_role("checkbox", name="mlp").uncheck()
    expect(page.get_by_role("article").get_by_role("heading")).to_have_text(["compact", "softmax", "logs/digits"])
    expect(label(page, "logs/digits")).to_have_text(re.compile(r"\d"))
    page.get_by_role("button", name="Pictures: dark, light").click()
    expect(page.get_by_text("Drop a picture here")).to_be_visible()
    page.set_input_files("#file", "seven.png")
    expect(label(page, "logs/shades")).to_have_text("light")
    expect(page.get_by_alt_text("The network's input")).to_have_js_property("naturalWidth", 6)


def test_a_tables_form_is_made_from_its_columns_and_their_names_stay_text(serve, visit, parcels):
    page = visit(serve(parcels))
    answer, weight = label(page, str(parcels)), page.get_by_label("weight kg, decimal comma")
    expect(page.get_by_label("sent")).to_have_attribute("type", "date")
    page.get_by_label("<b>depot</b>").select_option("<i>south</i>")
    weight.fill("8,5")
    expect(answer).to_have_text("<img src=x onerror=alert(1)>")
    assert page.locator("main img, main i, main b").count() == 0
    weight.fill("heavy")
    expect(page.get_by_role("alert")).to_contain_text("'heavy' is not a number")
    weight.fill("1,5")
    expect(answer).to_have_text("small")
    expect(page.get_by_role("alert")).to_have_count(0)
