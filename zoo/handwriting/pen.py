"""Made-up handwriting, to train on: MNIST's digits and the shapes of glyphs.toml, in any pen, slant and spacing.

A glyph is an array (N, 2) of the x and y of points along its strokes.
"""

import functools
import tomllib
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from zoo.data import Split
from zoo.handwriting.marks import NO_DIGIT

_GLYPHS = tomllib.loads(Path(__file__).with_name("glyphs.toml").read_text(encoding="utf-8"))
_OTHERS = [shape for shapes in _GLYPHS["others"].values() for shape in shapes]
# Matrices that mirror or turn a digit, each with the digits that it leaves looking like none.
_UPSETS = [([[-1, 0], [0, 1]], (3, 7, 9)), ([[1, 0], [0, -1]], (4, 7)), ([[0, 1], [-1, 0]], (1, 2, 3, 4, 5, 7, 8))]


class Line(NamedTuple):
    """A few glyphs, written side by side."""

    ink: np.ndarray  # bool (height, width), which may have stray marks too
    glyphs: np.ndarray  # bool (glyphs, height, width): each one's own part of the ink
    labels: list[int]  # a digit, or NO_DIGIT


def write_line(mnist: Split, random: Generator, share_of_digits: float) -> Line:
    size = int(random.integers(22, 70))  # a glyph's usual height, in pixels
    width = max(1, round(size * np.exp(random.uniform(np.log(1 / 50), np.log(1 / 4.5)))))  # the pen's
    slant, is_cramped = random.normal(0.06, 0.16), random.random() < 0.5
    count = int(random.choice([1, 1, 2, 2, 3, 3, 4]))
    glyphs, labels = np.zeros((count, 3 * size, (2 * count + 2) * size), bool), []
    for index in range(count):
        label = int(random.integers(10)) if random.random() < share_of_digits else NO_DIGIT
        points = (
            _unsteady(_glyph(label, mnist, random), slant, random) * size * np.clip(random.normal(1, 0.14), 0.6, 1.25)
        )
        drawn = _draw(points + size * np.array([1, random.normal(1.5, 0.08)]), width, (3 * size, 2 * size))
        gap = random.uniform(-0.12, 0.1) if is_cramped and random.random() < 0.8 else random.uniform(0.05, 0.8)
        left = _place(drawn, glyphs[index - 1], gap * size) if index else 0
        glyphs[index, :, left : left + 2 * size] = drawn
        labels.append(label)
    ink = _spoil(glyphs.max(axis=0), size, width, random)
    return Line(ink, glyphs & ink, labels)


def _glyph(label: int, mnist: Split, random: Generator) -> np.ndarray:
    chance = random.random()
    if label != NO_DIGIT:
        return (
            _from_mnist((label,), mnist, random)
            if chance < 0.45
            else _from_shape(_GLYPHS["digits"][str(label)], random)
        )
    if chance < 0.7:
        return _from_shape(_OTHERS, random)
    if chance < 0.8:
        matrix, digits = _UPSETS[random.integers(len(_UPSETS))]
        return _from_mnist(digits, mnist, random) @ np.array(matrix)
    if chance < 0.91:  # a scribble
        return _stroke(random.uniform(0, 9, (random.integers(6, 30), 2)))
    # A blotch, as shadows and the things in a photo leave.
    noise = cv2.resize(random.normal(size=random.integers(2, 12, 2)), (80, 80), interpolation=cv2.INTER_CUBIC)
    return np.argwhere(noise >= np.quantile(noise, random.uniform(0.3, 0.8))).astype(float)


def _from_mnist(digits: tuple[int, ...], mnist: Split, random: Generator) -> np.ndarray:
    """Return the middle line of the strokes of one of these digits."""
    while mnist.y[row := random.integers(len(mnist.y))] not in digits:
        pass
    image = cv2.resize(mnist.x[row], None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC)
    strokes = (image >= 0.55 * image.max()).astype(np.uint8)
    for peel in _peeling_tables() * 8:
        neighbours = cv2.filter2D(strokes, -1, np.array([[128, 1, 2], [64, 0, 4], [32, 16, 8]], np.float32))
        strokes &= cv2.LUT(neighbours, peel)
    return np.argwhere(strokes)[:, ::-1].astype(float)


@functools.cache
def _peeling_tables() -> list[np.ndarray]:
    """Return both passes of Guo and Hall's thinning: for each pattern of neighbours, whether a pixel stays."""
    around = np.unpackbits(np.arange(256, dtype=np.uint8)[None], axis=0, bitorder="little") > 0  # clockwise from north
    sides, corners = around[::2], around[1::2]
    next_sides = np.roll(sides, -1, axis=0)
    joins_nothing = (~sides & (corners | next_sides)).sum(axis=0) == 1
    width = np.minimum((sides | corners).sum(axis=0), (corners | next_sides).sum(axis=0))
    is_spare = joins_nothing & (width >= 2) & (width <= 3)
    turns = (around, np.roll(around, 4, axis=0))
    return [(~is_spare | ((bits[4] | bits[5] | ~bits[7]) & bits[6])).astype(np.uint8) for bits in turns]


def _from_shape(shapes: list[str], random: Generator) -> np.ndarray:
    shape = shapes[random.integers(len(shapes))]
    error = random.normal(0, random.uniform(0.1, 0.45), (10, 10, 2))  # by point, so that strokes which meet still do
    strokes = []
    for text in shape.split("|"):
        corners = np.array([[int(point[0]), int(point[1])] for point in text.split()])
        strokes.append(_stroke(corners + error[corners[:, 0], corners[:, 1]] + random.normal(0, 0.15, 2)))
    return np.concatenate(strokes)


def _stroke(corners: np.ndarray) -> np.ndarray:
    """Return points along a path, with its corners rounded by cutting them off three times."""
    for _ in range(3):
        cuts = np.stack([0.75 * corners[:-1] + 0.25 * corners[1:], 0.25 * corners[:-1] + 0.75 * corners[1:]], axis=1)
        corners = np.concatenate([corners[:1], cuts.reshape(-1, 2), corners[-1:]])
    travelled = np.linalg.norm(np.diff(corners, axis=0, prepend=corners[:1]), axis=1).cumsum()
    steps = np.arange(0, travelled[-1] + 0.01, 0.07)
    return np.column_stack([np.interp(steps, travelled, axis) for axis in corners.T])


def _unsteady(points: np.ndarray, slant: float, random: Generator) -> np.ndarray:
    """Bend, stretch, turn and slant a glyph. It comes back with a size of 1, around (0, 0)."""
    points = _unit(points)
    if random.random() < 0.15:  # a flick, where the pen came down or left
        points = np.concatenate([points, random.choice(points) + np.linspace((0, 0), random.normal(0, 0.08, 2), 20)])
    points[:, 1] += random.normal(0, 0.25) * points[:, 1] ** 2  # a large head and a small foot, or the reverse
    points[:, 0] *= 1 + random.normal(0, 0.25) * points[:, 1]
    for _ in range(3):
        wave = np.sin(points @ random.normal(0, 3.5, 2) + random.uniform(0, 2 * np.pi))
        points = points + wave[:, None] * random.normal(0, 0.025, 2)
    stretch, turn = np.exp(random.normal(0, 0.2)), random.normal(0, 0.11)
    return _unit(points @ np.array([[stretch, stretch * turn], [-slant - turn, 1]]))


def _unit(points: np.ndarray) -> np.ndarray:
    low, high = points.min(axis=0), points.max(axis=0)
    width, height = high - low
    return (points - (low + high) / 2) / max(height, width / 1.3, 1e-6)


def _draw(points: np.ndarray, width: int, shape: tuple[int, int]) -> np.ndarray:
    canvas = np.zeros(shape, np.uint8)
    x, y = points.round().astype(int).T
    canvas[y, x] = 1
    return cv2.dilate(canvas, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (width, width))) > 0


def _place(drawn: np.ndarray, before: np.ndarray, gap: float) -> int:
    """Return how far right a glyph goes for its strokes to come within `gap` of the glyph before it."""
    ends = np.where(before.any(axis=1), before.shape[1] - before[:, ::-1].argmax(axis=1), 0)
    starts = np.where(drawn.any(axis=1), drawn.argmax(axis=1), before.shape[1])
    tucked_under = ends.max() - starts.min() - drawn.shape[1] // 6  # by a third of its size, at most
    return int(np.clip(max((ends - starts).max(), tucked_under) + gap, 0, before.shape[1] - drawn.shape[1]))


def _spoil(ink: np.ndarray, size: int, width: int, random: Generator) -> np.ndarray:
    """Now and then add what real pages have: the next line, specks, stubs of ruling, and gaps where the pen skipped."""
    page, spots = ink.astype(np.uint8), np.argwhere(ink)[:, ::-1]
    if random.random() < 0.15:
        rise = int(random.choice([-1, 1]) * size * random.uniform(1.25, 1.6))
        page |= np.roll(ink, (rise, random.integers(-size, size)), axis=(0, 1))
    if random.random() < 0.25:
        for spot in random.choice(spots, 3) + random.normal(0, 0.4 * size, (3, 2)).astype(int):
            cv2.circle(page, spot.tolist(), int(random.integers(width // 2 + 1)), 1, -1)
    if random.random() < 0.12:
        for spot in random.choice(spots, 2):
            reach = np.array([random.integers(size // 8) + 1, 0])
            cv2.line(page, (spot - reach).tolist(), (spot + reach).tolist(), 1)
    if random.random() < 0.3:
        for spot in random.choice(spots, random.integers(1, 7)):
            cv2.circle(page, spot.tolist(), int(width * 0.6 + random.uniform(0.5, 0.06 * size)), 0, -1)
    if random.random() < 0.5:  # rough edges, as a threshold leaves them
        blurred = cv2.GaussianBlur(page.astype(np.float32), (3, 3), 0)
        return blurred * (1 + 0.2 * random.standard_normal(page.shape, np.float32)) > 0.3
    return page > 0
