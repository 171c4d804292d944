"""Putting digits in reading order: lines from the top, and within a line, numbers from the left."""

import numpy as np

from zoo.handwriting.marks import Mark

_SPREAD_OUT = 1.3  # Digits that stand this many of their heights apart, as a rule, are each a number.


def reading_order(digits: list[Mark], slope: float) -> list[tuple[int, str]]:
    """Return each digit's index in `digits`, with what comes before it: a new line, a space or nothing."""
    boxes, centres, heights = _measured(digits)
    x = centres[:, 0]
    y = centres[:, 1] - slope * x
    lines: list[list[int]] = []
    for index in np.argsort(x).tolist():
        # A line may wander, so a digit is compared with the last few alone. It cannot follow one that is above it.
        open_lines = [line for line in lines if not _is_stacked(boxes[line[-1]], boxes[index])]
        misses = [abs(y[index] - y[line[-2:]].mean()) / heights[[*line[-3:], index]].max() for line in open_lines]
        nearest = open_lines[np.argmin(misses)] if misses else None
        # Across a wide gap, as between two columns, it wanders farther.
        if nearest and min(misses) < np.interp((x[index] - x[nearest[-1]]) / heights[index], (2, 6), (0.8, 1.3)):
            nearest.append(index)
        else:
            lines.append([index])
    lines.sort(key=lambda line: y[line].mean())
    return [pair for line in lines for pair in zip(line, ["\n", *_spaces(boxes[line])], strict=True)]


def slope(digits: list[Mark]) -> float:
    """Return the usual slope from a digit to its nearest neighbour on the right."""
    _, centres, heights = _measured(digits)
    right, down = (centres[None] - centres[:, None]).transpose(2, 0, 1)
    is_beside = (np.abs(down) < 0.7 * right) & (np.abs(down) < 1.2 * heights[:, None])
    distances = np.where(is_beside, np.hypot(right, 3 * down), np.inf)
    pairs = np.flatnonzero(is_beside.any(axis=1)), distances.argmin(axis=1)[is_beside.any(axis=1)]
    return float(np.median(down[pairs] / right[pairs])) if len(pairs[0]) else 0.0


def _measured(digits: list[Mark]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    boxes = np.array([digit.box for digit in digits], float)
    return boxes, (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 3] - boxes[:, 1]


def _is_stacked(first: np.ndarray, second: np.ndarray) -> bool:
    (left, top), (right, bottom) = np.maximum(first[:2], second[:2]), np.minimum(first[2:], second[2:])
    return bool(left < right and top > bottom)


def _spaces(boxes: np.ndarray) -> list[str]:
    """Return a space for each gap that is wide for this line, and "" for the others."""
    height = np.median(boxes[:, 3] - boxes[:, 1])
    margins = np.maximum(0.5 * height - (boxes[:, 2] - boxes[:, 0]), 0) / 2  # a 1 has room around it
    gaps = ((boxes[:, 0] - margins)[1:] - (boxes[:, 2] + margins)[:-1]) / height
    if not len(gaps):
        return []
    usual = np.percentile(gaps, 40, method="lower")
    widest = max(2 * usual + 0.22, 0.45) if usual < _SPREAD_OUT else 0.5 * _SPREAD_OUT
    return [" " if gap > widest else "" for gap in gaps]
