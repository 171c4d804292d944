"""Marks on a page, and the ways in which they might make digits: alone, joined with their neighbours, or cut apart."""

import functools
from dataclasses import dataclass

import cv2
import numpy as np

NO_DIGIT = 10  # the judge's class after the ten digits
VIEW = 32  # the side of what the judge is shown
SLANTS = (-0.1, 0.15, 0.4)  # of the cuts between digits that touch, in columns for each row
WIDEST = 13  # strips, in one digit
_MOST_PIECES = 2000
_STRIPS = 10  # in a width that equals the mark's height


@dataclass(frozen=True, eq=False)
class Mark:
    """Some of a page's inked pixels."""

    x: np.ndarray
    y: np.ndarray

    @functools.cached_property
    def box(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom. The last two lie just outside."""
        return int(self.x.min()), int(self.y.min()), int(self.x.max()) + 1, int(self.y.max()) + 1

    @property
    def width(self) -> int:
        return self.box[2] - self.box[0]

    @property
    def height(self) -> int:
        return self.box[3] - self.box[1]

    @property
    def size(self) -> int:
        return max(self.width, self.height)

    @functools.cached_property
    def is_straight(self) -> bool:
        across, along = np.linalg.eigvalsh(np.cov(self.x, self.y))  # the variances along its two axes
        return bool(across < along / 30)

    def part(self, which: np.ndarray | slice) -> Mark:
        return Mark(self.x[which], self.y[which])


def whole(ink: np.ndarray) -> Mark:
    """Return all the pixels of an image that are not 0, row by row."""
    y, x = np.divmod(np.flatnonzero(ink > 0), ink.shape[1])
    return Mark(x, y)


def join(marks: list[Mark]) -> Mark:
    return Mark(np.concatenate([mark.x for mark in marks]), np.concatenate([mark.y for mark in marks]))


def row_by_row(marks: list[Mark]) -> Mark:
    joined = join(marks)
    return joined.part(np.argsort(joined.y, kind="stable"))


def pieces(ink: np.ndarray) -> list[Mark]:
    """Return the largest connected pieces of an image, the largest first."""
    everything = whole(ink)
    _, labels = cv2.connectedComponents((ink > 0).astype(np.uint8))
    owners = labels[everything.y, everything.x]
    order, areas = np.argsort(owners, kind="stable"), np.bincount(owners, minlength=1)
    ends = areas.cumsum()
    largest = [label for label in np.argsort(-areas, kind="stable")[:_MOST_PIECES] if areas[label] > 3]
    return [everything.part(order[ends[label] - areas[label] : ends[label]]) for label in largest]


def groups(marks: list[Mark]) -> list[frozenset[int]]:
    """Return the sets of marks that could be one digit: each two neighbours, and what grows by joining the nearest."""
    links = _links(marks)
    found = [frozenset(link) for link in links]
    group_of = {index: frozenset([index]) for index in range(len(marks))}
    for first, second in links:
        joined = group_of[first] | group_of[second]
        if second not in group_of[first] and len(joined) <= 12:
            group_of.update(dict.fromkeys(joined, joined))
            found.append(joined)
    return list(dict.fromkeys(found))


def _links(marks: list[Mark]) -> list[tuple[int, int]]:
    """Pair each mark with its nearest few, if the gap is small for their size. The narrowest gap comes first."""
    boxes, sizes = np.array([mark.box for mark in marks]), np.array([mark.size for mark in marks])
    samples = [(mark.x + 1j * mark.y)[:: len(mark.x) // 60 + 1] for mark in marks]
    gaps = {}
    for first, box in enumerate(boxes):
        between_boxes = np.maximum(boxes[:, :2] - box[2:], box[:2] - boxes[:, 2:]).max(axis=1)
        reach = np.minimum(0.6 * np.maximum(sizes, sizes[first]), 1.5 * np.minimum(sizes, sizes[first]))
        near = np.flatnonzero(between_boxes < reach)
        for second in near[near != first][:4].tolist():
            gap = np.abs(samples[first][:, None] - samples[second]).min()
            if gap < reach[second]:
                gaps[min(first, second), max(first, second)] = gap
    return sorted(gaps, key=gaps.__getitem__)


def strips(mark: Mark, slant: float) -> list[Mark]:
    """Cut a mark into narrow strips, from left to right. Digits that touch are runs of these."""
    across = mark.x + slant * mark.y
    numbers = ((across - across.min()) * _STRIPS / mark.height).astype(int)
    return [mark.part(numbers == number) for number in np.unique(numbers)]


def view(mark: Mark, page: Mark) -> np.ndarray:
    """Return a mark as uint8 (VIEW, VIEW, 1): white on grey, with the page's other ink around it in black."""
    left, top, right, bottom = mark.box
    side = round(1.45 * mark.size) + 2
    left, top = (left + right - side) // 2, (top + bottom - side) // 2
    rows = page.part(slice(*np.searchsorted(page.y, (top, top + side))))
    around = rows.part((rows.x >= left) & (rows.x < left + side))
    cells = min(side, 2 * VIEW)  # A cell with any ink is inked, so that no hairline fades away.
    canvas = np.full((cells, cells), 85, np.uint8)
    for part, shade in ((around, 0), (mark, 255)):
        canvas[(part.y - top) * cells // side, (part.x - left) * cells // side] = shade
    return cv2.resize(canvas, (VIEW, VIEW), interpolation=cv2.INTER_AREA)[..., None]
