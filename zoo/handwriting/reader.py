"""Reading a picture: from its ink to the digits that one hand wrote, in order, each in MNIST's form."""

import math

import cv2
import numpy as np
from PIL import Image

from zoo.handwriting import ink, judge, lines, marks, mnist_form
from zoo.handwriting.page import Page, is_plain
from zoo.handwriting.writing import Writing

_PIXELS = 600_000  # A picture is first read at about this size,
_SMALL = 22  # and again, larger, if its digits are then fewer pixels high than this.
_LEAST_SHARE = 0.15  # of the writing, for a picture to have digits at all
_LONGEST_SIDE = 4000
_CLUTTER = 1000  # pieces of ink, with which a picture without digits is not worth a second look
_SHORTEST_SIDE = 96  # A tiny picture is enlarged, so that its strokes have smooth edges.


def read(image: Image.Image) -> Writing | None:
    """Return the digits in an "L" or "RGB" picture, or None if it has none."""
    if (ready := _in_mnist_form(image)) is not None:
        mark = marks.whole(ready[..., 0] > 100)
        chance = float(judge.chances([mark], mark)[0])
        box = list(marks.whole(ready[..., 0]).box)
        return Writing(ready[None], [box], [1.0 if chance > judge.POSSIBLE else chance], [""])
    page = _page_of(image)
    if page.share_of_digits < _LEAST_SHARE:
        return None
    slope = lines.slope([digit.mark for digit in page.digits])
    order = lines.reading_order([digit.mark for digit in page.digits], slope)
    tilt = math.atan(slope) if len(order) > 3 and abs(slope) > 0.1 else 0  # Then the page itself is likely turned.
    digits = [page.digits[index] for index, _ in order]
    scale = np.tile(np.divide(image.size, page.ink.shape[::-1]), 2) * image.info.get("reduced_by", 1)
    may_be_accidents = all(page.may_be_accident(digit.mark) for digit in digits)
    return Writing(
        images=np.stack([mnist_form.redraw(digit.mark, tilt) for digit in digits]),
        boxes=[(digit.mark.box * scale).round().astype(int).tolist() for digit in digits],
        chances=_in_company(np.array([digit.chance for digit in digits]) * (0.5 if may_be_accidents else 1)),
        separators=["", *(separator for _, separator in order[1:])],
        is_all=page.share_of_digits > 0.5 and not page.has_other_writing(),
    )


def redraw_one(image: Image.Image) -> np.ndarray | None:
    """Return the one digit, letter or sign in a picture as uint8 (28, 28, 1), or None for blank paper."""
    if (ready := _in_mnist_form(image)) is not None:
        return ready
    page = _page_of(image)
    if len(page.digits) == 1 and page.share_of_digits > 0.5:
        return mnist_form.redraw(page.digits[0].mark)
    pieces = [piece for piece in page.pieces if not page.is_border(piece)]
    if not pieces:
        return None
    main = max((group for group in marks.groups(pieces) if 0 in group), key=len, default={0})  # 0 is the largest
    return mnist_form.redraw(marks.join([pieces[index] for index in main]))


def _in_mnist_form(image: Image.Image) -> np.ndarray | None:
    if image.size != (mnist_form.SIDE, mnist_form.SIDE):
        return None
    grey = np.array(image.convert("L"))
    return grey[..., None] if mnist_form.is_in_form(grey) else None


def _in_company(chances: np.ndarray) -> list[float]:
    """The judge sees one mark at a time. Each sure digit on the same page raises the odds that a mark is one too."""
    is_sure = chances > 0.9
    gain = np.minimum(1 + is_sure.sum() - is_sure, 12)
    return (gain * chances / (gain * chances + 1 - chances)).tolist()


def _page_of(image: Image.Image) -> Page:
    shrink = round(math.sqrt(image.width * image.height / _PIXELS))
    zoom = 1 / shrink if shrink else max(1, min(_SHORTEST_SIDE / min(image.size), 1000 / max(image.size)))
    zoom = min(zoom, _LONGEST_SIDE / max(image.size))
    page = _page_at(image, zoom)
    if not page.digits and len(page.pieces) > _CLUTTER:
        return page
    height = page.height or max((mark.height for mark in page.others), default=_SMALL)
    if height >= _SMALL:
        return page
    return _page_at(image, zoom * (3 if 0 < page.height < 0.65 * _SMALL else 2))


def _page_at(image: Image.Image, zoom: float) -> Page:
    size = [max(1, round(side * zoom)) for side in image.size]
    # Ink of the paper's brightness but another colour shows only in a single channel.
    for channel in "LRGB" if image.mode == "RGB" else "L":
        grey = np.asarray(image.convert("L") if channel == "L" else image.getchannel(channel))
        grey = cv2.resize(grey, size, interpolation=cv2.INTER_AREA if zoom <= 1 else cv2.INTER_CUBIC)
        page = Page(ink.maps_of(grey))
        if page.pieces:
            break
    page = _without_ruling(page)
    # A sheet on a dark table may have passed for chalk on a board.
    if 0 < len(page.pieces) <= _CLUTTER and page.share_of_digits < _LEAST_SHARE:
        other = Page(ink.maps_of(grey, second_guess=True))
        if other.share_of_digits > 0.8 and any(map(is_plain, other.digits)):
            return other
    return page


def _without_ruling(page: Page) -> Page:
    """Read the page again without its long thin lines, if it has any, since they hide the digits that they touch."""
    longest = max((mark.size for mark in page.others if not page.lies_along_edge(mark)), default=0)
    if longest < max(0.3 * min(page.ink.shape), 1.5 * page.height):
        return page
    best, width = page, ink.stroke_width(page.inked.T)
    for share in (0.8, 0.35):  # The first spares the strokes of a large digit, and the second finds a bent line.
        shortest = int(share * min(longest, *page.ink.shape))
        if shortest > 20 * width:
            unruled = Page(ink.without_lines(page.maps, page.inked, shortest))
            if _evidence(unruled) > _evidence(best) and unruled.height < shortest:  # B without its stem is no 3
                best = unruled
    return best


def _evidence(page: Page) -> float:
    written = [digit for digit in page.digits if not page.may_be_accident(digit.mark)]
    return sum(digit.chance for digit in written) + page.share_of_digits if written else 0
