"""A mark, redrawn in the form of MNIST's digits.

MNIST's digits are white on black, fitted into 20×20 pixels, with their centre of mass in the middle of 28×28.
A network that has seen nothing else misreads a digit of another size, place or thickness.
"""

import math

import cv2
import numpy as np
from PIL import Image

from zoo.handwriting.marks import Mark

SIDE = 28
BOX = 20
CENTRE = 14
# Strokes are brought into this range of widths, in pixels of the result. Most of MNIST's lie within it.
THINNEST, THICKEST = 2.5, 3.4


def redraw(mark: Mark, tilt: float = 0) -> np.ndarray:
    """Return a mark as uint8 (28, 28, 1), turned upright from its `tilt`, in radians clockwise."""
    strokes = _strokes(mark)
    if tilt:
        strokes = _crop(np.asarray(Image.fromarray(strokes).rotate(math.degrees(tilt), expand=True)))
    return _centre(_fit_box(_even_width(strokes)))[..., None]


def is_in_form(grey: np.ndarray) -> bool:
    """Tell whether a 28×28 image has what all 70,000 of MNIST's have: their size, brightness and centre."""
    longest = max(cv2.boundingRect(grey)[2:])
    return longest in (BOX - 1, BOX) and grey.max() >= 254 and bool(np.abs(_centre_of_mass(grey) - CENTRE).max() < 0.6)


def _strokes(mark: Mark) -> np.ndarray:
    """Return white strokes on black, large enough for their width to be changed by fractions of a final pixel."""
    strokes = np.zeros((mark.height + 2, mark.width + 2), np.uint8)
    strokes[mark.y - mark.box[1] + 1, mark.x - mark.box[0] + 1] = 255
    zoom = 6 * BOX / mark.size
    size = [math.ceil(side * zoom) for side in strokes.shape[::-1]]
    if zoom > 1:
        inked = cv2.resize(strokes, size, interpolation=cv2.INTER_LINEAR) > 100
    else:  # any ink counts, so that no hairline fades away
        inked = cv2.resize(strokes, size, interpolation=cv2.INTER_AREA) > 0
    return _crop(inked.astype(np.uint8) * 255)


def _even_width(strokes: np.ndarray) -> np.ndarray:
    """Thicken a hairline, which shrinking would fade away, and thin a stroke so fat that its loops would close."""
    outlines, _ = cv2.findContours(strokes, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    # A ribbon's area is its width times half of its outline.
    width = 2 * np.count_nonzero(strokes) / max(1.0, sum(cv2.arcLength(outline, True) for outline in outlines))
    length = max(strokes.shape) - width  # from the middle of one stroke to the middle of the farthest
    wanted = np.clip(width, length * THINNEST / (BOX - THINNEST), length * THICKEST / (BOX - THICKEST))
    growth = (wanted - width) / 2  # on each side
    strokes = np.pad(strokes, int(abs(growth)) + 1)
    if growth >= 0:
        kept = cv2.distanceTransform(~strokes, cv2.DIST_L2, 5) <= growth
    else:
        kept = cv2.distanceTransform(strokes, cv2.DIST_L2, 5) > min(-growth, width / 5)
    return _crop(kept.astype(np.uint8) * 255)


def _fit_box(strokes: np.ndarray) -> np.ndarray:
    """Shrink to fit 20×20, in proportion. Averaging gives the grey edges that MNIST has."""
    height, width = (max(1, round(side * BOX / max(strokes.shape))) for side in strokes.shape)
    small = cv2.resize(strokes, (width, height), interpolation=cv2.INTER_AREA)
    return (small * (255 / small.max())).round().astype(np.uint8)


def _centre(digit: np.ndarray) -> np.ndarray:
    """Put the centre of mass in the middle of 28×28, or as near as keeps the whole digit inside."""
    room = SIDE - np.array(digit.shape)
    top, left = np.clip(np.round(CENTRE - _centre_of_mass(digit)).astype(int), 0, room)
    return np.pad(digit, ((top, room[0] - top), (left, room[1] - left)))


def _centre_of_mass(grey: np.ndarray) -> np.ndarray:
    moments = cv2.moments(grey)
    return np.array([moments["m01"], moments["m10"]]) / moments["m00"]  # (row, column)


def _crop(strokes: np.ndarray) -> np.ndarray:
    left, top, width, height = cv2.boundingRect(strokes)
    return strokes[top : top + height, left : left + width]
