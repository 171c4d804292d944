"""A page: its pieces of ink, and which of the digits found among them one hand wrote."""

import functools
from collections.abc import Sequence

import numpy as np

from zoo.handwriting import judge, marks
from zoo.handwriting.ink import FAINTEST, Maps, edges, strokes
from zoo.handwriting.judge import Digit
from zoo.handwriting.marks import Mark

_PALE = 60  # A straight stroke that is fainter than this may be a crease.


class Page:
    """Sorts the marks of a picture into `digits` and `others`."""

    def __init__(self, maps: Maps) -> None:
        self.maps, self.ink = maps, maps.ink
        self.inked = strokes(self.ink)
        self.pieces = self._strong_pieces()
        found, self.others = judge.find_digits(self.pieces) if self.pieces else ([], [])
        self.digits = self._by_one_hand(found)
        self._left_out = [digit for digit in found if digit not in self.digits]
        self.others += [digit.mark for digit in self._left_out]

    @functools.cached_property
    def height(self) -> float:
        """The usual height of the digits, or 0."""
        return float(np.median([digit.mark.height for digit in self.digits])) if self.digits else 0.0

    def strength(self, mark: Mark) -> float:
        shades = self.ink[mark.y, mark.x]
        rank = int(0.8 * len(shades))
        return float(np.partition(shades, rank)[rank])

    def _is_on_plain_paper(self, mark: Mark, usual: float) -> bool:
        """Tell whether the paper around a mark is of one shade, and not far darker than the `usual` one."""
        left, top, right, bottom = mark.box
        room = mark.size // 4
        around = self.maps.paper[max(top - room, 0) : bottom + room, max(left - room, 0) : right + room]
        return bool(around.min() > 0.6 * around.max() and around.max() > 0.4 * usual)

    def may_be_accident(self, mark: Mark) -> bool:
        """Tell whether a mark is a straight line that is pale like a crease, or that comes in from outside."""
        fills_crop = mark.height > 0.7 * len(self.ink) and not _is_hairline(mark)
        return mark.is_straight and (self.strength(mark) < _PALE or (self._touches_edge(mark) and not fills_crop))

    def lies_along_edge(self, mark: Mark) -> bool:
        return bool(self.maps.inland[mark.y, mark.x].sum() < 0.3 * self.ink[mark.y, mark.x].sum())

    def is_border(self, mark: Mark) -> bool:
        """Tell whether a mark may be the edge of a table or sheet, a margin or a fold, each of which looks like a 1."""
        rows, columns = self.ink.shape
        if self.lies_along_edge(mark) and mark.size > 0.4 * min(rows, columns):
            return True
        ends_outside = (mark.box[1] < 0.02 * rows) + (mark.box[3] > 0.98 * rows)
        if not ends_outside or not mark.is_straight:
            return False
        return self.strength(mark) < _PALE or (ends_outside == 2 and _is_hairline(mark))

    @functools.cached_property
    def share_of_digits(self) -> float:
        """How much of the ink that might be writing is likely to be digits."""
        rivals = [mark for mark in self._like_digits if mark.height > 0.35 * self.height]
        total = sum(len(mark.x) for mark in [*rivals, *(digit.mark for digit in self.digits)])
        return sum(digit.chance * len(digit.mark.x) for digit in self.digits) / total if self.digits else 0.0

    def has_other_writing(self) -> bool:
        """Tell whether a sign stands beside a digit, a point between two, or a digit of another hand anywhere."""
        plain = {digit.mark for digit in self._left_out if is_plain(digit) and not self._touches_edge(digit.mark)}
        boxes, height = np.array([digit.mark.box for digit in self.digits]), self.height
        for mark in self._like_digits:
            left, top, right, bottom = mark.box
            beside = boxes[_are_beside(boxes, mark, height + 2 * min(mark.size, height))]
            is_between = (beside[:, 2] <= right).any() and (beside[:, 0] >= left).any()
            is_point = is_between and top > beside[:, 3].mean() - 0.35 * height and mark.size > 0.06 * height
            is_over = (boxes[:, 0] < right) & (left < boxes[:, 2]) & (np.abs(boxes[:, 1] - bottom) < 0.4 * height)
            is_dot = len(boxes) == 1 and is_over.any() and mark.size > 0.06 * height  # of an i
            if mark in plain or is_dot or (len(beside) and (mark.size > 0.35 * height or is_point)):
                return True
        return False

    def _strong_pieces(self) -> list[Mark]:
        """Leave out shadows, which have soft edges, and what is far fainter than the writing, which shows through."""
        steepness = edges(self.ink)
        strengths = {piece: self.strength(piece) for piece in marks.pieces(self.inked)}
        sharp = [
            piece
            for piece, strength in strengths.items()
            if strength >= FAINTEST and steepness[piece.y, piece.x].max() >= max(0.1 * strength, 0.8 * FAINTEST)
        ]
        inner = [piece for piece in sharp[:300] if not self._touches_edge(piece)] or sharp
        weights = [strengths[piece] ** 2 * min(piece.width + piece.height, 3 * piece.height) for piece in inner]
        usual = _median([strengths[piece] for piece in inner], weights) if inner else 0
        return [piece for piece in sharp if strengths[piece] > 0.2 * usual]

    def _by_one_hand(self, found: list[Digit]) -> list[Digit]:
        """Return the digits that match the surest writing in size and strength. Doubtful ones need company."""
        inner = [digit for digit in found if not self.is_border(digit.mark)]
        if not inner:
            return []
        strengths = {digit: self.strength(digit.mark) for digit in found}
        weights = [digit.chance * strengths[digit] * min(digit.mark.width, digit.mark.height) for digit in inner]
        height = _median([digit.mark.height for digit in inner], weights)
        strength = _median([strengths[digit] for digit in inner], weights)
        paper = _median([self.maps.paper[digit.mark.y[0], digit.mark.x[0]] for digit in inner], weights)
        boxes = np.array([digit.mark.box for digit in inner])
        fitting, doubtful = [], []
        for digit in found:
            mark = digit.mark
            lowest, highest = (0.3, 4) if digit.chance > judge.LIKELY and not mark.is_straight else (0.5, 1.9)
            if (
                self._is_side_of_box(mark)
                or not lowest < mark.height / height < highest
                or strengths[digit] < 0.3 * strength
            ):
                continue
            has_company = _are_beside(boxes, mark, 3 * height).sum() > (digit in inner)
            is_clear = is_plain(digit) or (digit.chance > judge.LIKELY and not self._touches_edge(mark))
            if has_company:
                is_written = not mark.is_straight or self._is_on_plain_paper(mark, paper)
            else:
                is_written = is_clear and digit in inner and self._is_on_plain_paper(mark, paper)
            if is_written:
                fitting.append(digit)
            elif digit in inner:
                doubtful.append(digit)
        return fitting or doubtful

    @functools.cached_property
    def _like_digits(self) -> list[Mark]:
        """The other marks that the pen of the digits could have made."""
        if not self.digits:
            return []
        faintest, largest = 0.6 * np.median([self.strength(digit.mark) for digit in self.digits]), 4 * self.height
        alike = [mark for mark in self.others if mark.size < largest and self.strength(mark) > faintest]
        return [mark for mark in alike if not self.is_border(mark) and not self.lies_along_edge(mark)]

    def _is_side_of_box(self, mark: Mark) -> bool:
        """Tell whether a mark runs straight from one ruled line to another, and ends at both."""
        ends = [mark.y.argmin(), mark.y.argmax()]
        return (
            self.maps.lines is not None and bool(self.maps.lines[mark.y[ends], mark.x[ends]].all()) and mark.is_straight
        )

    def _touches_edge(self, mark: Mark) -> bool:
        left, top, right, bottom = mark.box
        return min(left, top, self.ink.shape[1] - right, self.ink.shape[0] - bottom) <= 1


def is_plain(digit: Digit) -> bool:
    """Tell whether nothing but a digit is likely to look like this. Any straight line looks like a 1."""
    return digit.chance > 0.8 and not digit.mark.is_straight


def _is_hairline(mark: Mark) -> bool:
    return len(mark.x) < mark.height**2 / 30


def _are_beside(boxes: np.ndarray, mark: Mark, reach: float) -> np.ndarray:
    left, top, right, bottom = mark.box
    gaps = np.maximum(boxes[:, 0] - right, left - boxes[:, 2])
    return (gaps < reach) & (boxes[:, 1] < bottom) & (top < boxes[:, 3] + 0.1 * (boxes[:, 3] - boxes[:, 1]))


def _median(values: Sequence[float], weights: Sequence[float]) -> float:
    return float(np.percentile(values, 50, weights=weights, method="inverted_cdf"))
