"""Telling ink from paper, whatever the light. What the ink shows is left to `judge.py`.

An ink map is a uint8 image that says how much darker than the paper around it each pixel is.
"""

from typing import NamedTuple

import cv2
import numpy as np

FAINTEST = 10  # Ink differs from its paper by at least this many of the 255 shades.


class Maps(NamedTuple):
    ink: np.ndarray
    inland: np.ndarray  # the ink, without what lies flat against an edge of the picture, as a table does
    paper: np.ndarray  # the picture without its ink, and made light if it was dark
    lines: np.ndarray | None = None  # where ruling was taken out of the ink


def maps_of(grey: np.ndarray, second_guess: bool = False) -> Maps:
    """Take the ink to be dark or light, whichever is likelier, or with `second_guess` the other."""
    small = _shrunk(grey, 240)
    if _has_light_ink(small) != second_guess:
        grey, small = ~grey, ~small
    reach = _reach(small) * max(grey.shape) // max(small.shape)
    grey = cv2.GaussianBlur(grey, (3, 3), 0)  # calms the grain of paper and camera
    paper = _paper(grey, reach)
    return Maps(_darkness(grey, _paper(grey, reach, cv2.BORDER_CONSTANT)), _darkness(grey, paper), paper)


def strokes(ink: np.ndarray) -> np.ndarray:
    """Return which pixels are inked. A stroke ends at half of its own strength, so a faint one is kept."""
    strength = cv2.dilate(ink, _square(min(max(ink.shape) // 50, 30) + 3))
    inked = ink > np.maximum(strength // 5, FAINTEST // 2 - 1)
    width = stroke_width(inked & (ink > np.maximum(strength // 2, FAINTEST)))
    return inked & (ink > cv2.dilate(ink, _square(int(0.6 * width) + 1)) // 2)


def stroke_width(inked: np.ndarray) -> float:
    """Return the usual length of a run of ink along a row."""
    changes = np.flatnonzero(np.diff(inked[::2].ravel(), prepend=False, append=False))
    return float(np.median(changes[1::2] - changes[::2])) if len(changes) else 0.0


def edges(ink: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(ink, cv2.MORPH_GRADIENT, _square(1))


def without_lines(maps: Maps, inked: np.ndarray, shortest: int) -> Maps:
    """Take away long straight lines, such as ruling and the boxes of a form, and mend the strokes that they crossed."""
    ink, lines = maps.ink, np.zeros_like(maps.ink)
    found = cv2.HoughLinesP(inked.view(np.uint8), 1, np.pi / 360, shortest // 2, None, shortest, 8)
    widened = cv2.dilate(ink, _square(1))
    for x1, y1, x2, y2 in np.reshape([] if found is None else found, (-1, 4)).tolist():
        along = np.linspace((y1, x1), (y2, x2), 50).round().astype(int).T
        strength = float(np.percentile(widened[*along], 70))
        cv2.line(lines, (x1, y1), (x2, y2), min(1.5 * strength, 255), 4)  # Stronger ink on it is not the line's.
    clean = ink * (ink > lines)
    mended = np.minimum(ink, cv2.morphologyEx(clean, cv2.MORPH_CLOSE, _square(4)))
    return maps._replace(ink=mended, lines=cv2.dilate(lines, _square(3)))


def _has_light_ink(grey: np.ndarray) -> bool:
    darkest, lightest = int(grey.min()), int(grey.max())
    margin = (lightest - darkest) // 10
    is_dark, is_light = grey <= darkest + margin, grey >= lightest - margin
    if np.count_nonzero(is_dark | is_light) > 0.7 * grey.size and min(is_dark.mean(), is_light.mean()) > 0.1:
        # Bold ink may cover more than the paper does, but it seldom holds the rim and the corners.
        rim = np.concatenate([is_dark[0], is_dark[-1], is_dark[:, 0], is_dark[:, -1]])
        return bool(rim.mean() + is_dark[np.ix_([0, -1], [0, -1])].mean() > 1.05)

    # Otherwise the ink is on the side where sharp, narrow marks stray farthest from the median around them.
    median = cv2.resize(cv2.medianBlur(cv2.resize(grey, (48, 48), interpolation=cv2.INTER_AREA), 31), grey.shape[::-1])
    reach = max(grey.shape) // 6
    dark = cv2.min(cv2.subtract(median, grey), _paper(grey, reach) - grey)
    light = cv2.min(cv2.subtract(grey, median), _paper(~grey, reach) - ~grey)
    darkness, lightness = (np.vdot(edges(side).astype(np.float32) ** 2, side) for side in (dark, light))
    return bool(lightness > 4 * darkness)  # In doubt, dark ink is the commoner.


def _reach(grey: np.ndarray) -> int:
    """Return a distance well above half of the strokes' width, but no larger, since narrower shadows pass for ink."""
    reaches = [max(grey.shape) // part for part in (96, 48, 24, 12)]
    # Strokes have sharp edges and shadows have not, so the sharpness stops growing once the strokes are all in.
    found = [edges(_paper(grey, reach) - grey) for reach in reaches]
    sharp = found[-1].max() // 3
    sharpness = np.array([np.square(edge[edge > sharp], dtype=np.float32).sum() for edge in found])
    return 2 * reaches[np.argmax(sharpness >= 0.7 * sharpness.max())]


def _paper(grey: np.ndarray, reach: int, border: int = cv2.BORDER_REPLICATE) -> np.ndarray:
    """Return the picture without the dark marks that have paper within `reach`. Shadows are wider, and so they stay."""
    reach = min(max(reach, 1), *grey.shape)
    padded = cv2.copyMakeBorder(grey, reach, reach, reach, reach, border, value=255)
    return cv2.morphologyEx(padded, cv2.MORPH_CLOSE, _square(reach))[reach:-reach, reach:-reach]


def _darkness(grey: np.ndarray, paper: np.ndarray) -> np.ndarray:
    # A shadow dims ink and paper in proportion, so dividing evens out the light. The floor keeps noise down.
    usual = max(2.0, cv2.mean(paper)[0])
    ink = cv2.divide(paper - grey, np.maximum(paper, np.uint8(0.6 * usual)), scale=usual)
    # The faintest third of any picture is bare paper, which shows how strong its grain is.
    counts = cv2.calcHist([ink], [0], None, [256], [0, 256]).cumsum()
    low, typical = np.searchsorted(counts, np.array([0.1, 0.35]) * ink.size)
    grain = np.uint8(min(typical + 3 * (typical - low), ink.max() if ink.max() < 80 else 0.4 * ink.max()))
    return np.maximum(ink, grain) - grain


def _shrunk(grey: np.ndarray, side: int) -> np.ndarray:
    size = [max(1, length * side // max(*grey.shape, side)) for length in grey.shape[::-1]]
    return cv2.resize(grey, size, interpolation=cv2.INTER_AREA)


def _square(radius: int) -> np.ndarray:
    return np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)
