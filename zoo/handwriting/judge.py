"""Finding the digits among a page's marks, with a network that judges whether some ink is exactly one digit.

The judge is a `compact` network, trained on the made-up handwriting of `examples.py`.
"""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from zoo.handwriting import marks
from zoo.handwriting.marks import Mark
from zoo.system.litert import LiteModel

WEIGHTS = Path(__file__).with_name("judge.tflite")
_CERTAIN = 0.9
LIKELY = 0.5
POSSIBLE = 0.02
_TOUCHING = 0.4  # the odds, before looking, that a doubtful mark is several digits rather than one
_SMALLEST = 7  # pixels high
_MOST_CUTS = 40  # A photo of a hedge has thousands of marks that are no digit, and cutting them all would take minutes.


class Digit(NamedTuple):
    mark: Mark
    chance: float  # that the mark is one whole digit


def chances(found: Sequence[Mark], page: Mark) -> np.ndarray:
    """Return the probability that each mark is one whole digit."""
    result = np.zeros(len(found))
    fitting = [index for index, mark in enumerate(found) if mark.height >= max(_SMALLEST, mark.width / 3)]
    if fitting:
        probabilities = _network()(np.stack([marks.view(found[index], page) for index in fitting]))
        result[fitting] = 1 - probabilities[:, marks.NO_DIGIT]
    return result


def find_digits(pieces: list[Mark]) -> tuple[list[Digit], list[Mark]]:
    """Return the digits that the pieces make, and the pieces that are left over."""
    page = marks.row_by_row(pieces)
    alone = chances(pieces, page)
    groups = [group for group in marks.groups(pieces) if _may_belong_together(sorted(group), pieces, alone)]
    joined = [marks.join([pieces[index] for index in group]) for group in groups]
    options = {frozenset([index]): [Digit(piece, alone[index])] for index, piece in enumerate(pieces)}
    for group, mark, chance in zip(groups, joined, chances(joined, page), strict=True):
        if alone[min(group)] > max(chance, 0.97):  # The rest is something else, such as a line under the digit.
            continue
        options[group] = [Digit(mark, chance)]
        if _are_halves(sorted(group), chance, pieces, alone):
            for index in group:
                options[frozenset([index])] = [Digit(pieces[index], min(alone[index], chance))]
    taken: set[int] = set()
    digits = _take_best(options, taken, _CERTAIN)

    # What is left may be digits that touch.
    rest = [members for members in options if not members & taken and len(members) <= 4]
    rest = [members for members in rest if _may_be_several(options[members][0].mark)]
    for members in sorted(rest, key=lambda members: -_area(options[members]))[:_MOST_CUTS]:
        (whole,) = options[members]
        cut = max((_cut(whole.mark, slant, page) for slant in marks.SLANTS), key=_chance_of_all)
        if _TOUCHING * _chance_of_all(cut) > whole.chance:
            options[members] = cut
    digits += _take_best(options, taken, POSSIBLE)
    return digits, [piece for index, piece in enumerate(pieces) if index not in taken]


def _may_belong_together(members: list[int], pieces: list[Mark], alone: np.ndarray) -> bool:
    """Leave apart what reads well apart. The first member is the largest."""
    areas, sizes = np.array([(len(pieces[index].x), pieces[index].size) for index in members]).T
    lefts, tops, rights, bottoms = np.array([pieces[index].box for index in members]).T
    widths = rights - lefts
    is_digit_with_speck = alone[members[0]] > _CERTAIN and areas[1:].sum() < 0.1 * areas[0]
    is_digit_beside_line = ((alone[members] > LIKELY) & (sizes < 0.25 * sizes.max())).any()
    is_too_wide = widths.max() > 3 * (bottoms.max() - tops.min()) or (widths > 8 * (bottoms - tops)).sum() > 1
    return alone[members].min() < 0.95 and not (is_digit_with_speck or is_digit_beside_line or is_too_wide)


def _are_halves(members: list[int], chance: float, pieces: list[Mark], alone: np.ndarray) -> bool:
    """Tell whether two like pieces read better as one, even if one is a digit by itself, as the loop of a 9 is."""
    sizes = [pieces[index].size for index in members]
    return len(members) == 2 and max(sizes) < 1.5 * min(sizes) and chance > np.maximum(alone[members], 0.1).prod()


def _may_be_several(mark: Mark) -> bool:
    is_line = len(mark.x) < 0.15 * mark.width * mark.height and mark.is_straight
    is_ruled = np.bincount(mark.y).max() > max(0.9 * mark.width, 2 * mark.height)  # as a row of boxes is
    return not is_ruled and mark.height >= 2 * _SMALLEST and 0.5 < mark.width / mark.height < 15 and not is_line


def _take_best(options: dict[frozenset[int], list[Digit]], taken: set[int], at_least: float) -> list[Digit]:
    """Choose the options that explain the most ink most surely, so that no piece is used twice."""
    digits = []
    for members, option in sorted(options.items(), key=lambda item: -_chance_of_all(item[1]) * _area(item[1])):
        if _chance_of_all(option) >= at_least and not members & taken:
            taken |= members
            digits += option
    return digits


def _cut(mark: Mark, slant: float, page: Mark) -> list[Digit]:
    """Return the likeliest way to read a mark as digits side by side, by dynamic programming over its strips."""
    strips = marks.strips(mark, slant)
    best: dict[int, list[Digit]] = {0: []}  # by the number of strips that they cover
    for start in range(len(strips)):
        if start not in best:
            continue
        ends = range(start + 1, min(start + marks.WIDEST, len(strips)) + 1)
        runs = [marks.join(strips[start:end]) for end in ends]
        for end, run, chance in zip(ends, runs, chances(runs, page), strict=True):
            option = [*best[start], Digit(run, chance * (run.height > 0.4 * mark.height))]
            if _chance_of_all(option) > (_chance_of_all(best[end]) if end in best else POSSIBLE):
                best[end] = option
    return best.get(len(strips), [Digit(mark, 0)])


def _chance_of_all(digits: list[Digit]) -> float:
    return math.prod(digit.chance for digit in digits)


def _area(digits: list[Digit]) -> int:
    return sum(len(digit.mark.x) for digit in digits)


@functools.cache
def _network() -> LiteModel:
    return LiteModel(WEIGHTS.read_bytes())
