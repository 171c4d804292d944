"""Examples to train on, found in made-up handwriting in the way that marks are found on a real page."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.random import Generator

from zoo.data import Split
from zoo.handwriting import marks, mnist_form, pen
from zoo.handwriting.marks import NO_DIGIT, Mark
from zoo.handwriting.pen import Line


def of_digits(mnist: Split, count: int, seed: int) -> Split:
    """Return digits in MNIST's form but in other hands and pens, some cut from a neighbour that they touched."""
    found = (
        (mnist_form.redraw(mark), label)
        for _, labelled in _lines(mnist, seed, share_of_digits=1)
        for mark, label in labelled
        if label != NO_DIGIT
    )
    return _collect(found, count)


def of_marks(mnist: Split, count: int, seed: int) -> Split:
    """Return views for the judge. Each is labelled with its digit, or as NO_DIGIT if it is not exactly one."""

    def found() -> Iterator[tuple[np.ndarray, int]]:
        for line, labelled in _lines(mnist, seed, share_of_digits=0.75):
            page = marks.whole(line.ink)
            yield from ((marks.view(mark, page), label) for mark, label in labelled)

    return _collect(found(), count)


def _collect(examples: Iterator[tuple[np.ndarray, int]], count: int) -> Split:
    images, labels = zip(*islice(examples, count), strict=True)
    return Split(np.stack(images), np.array(labels, np.int32))


def _lines(mnist: Split, seed: int, share_of_digits: float) -> Iterator[tuple[Line, list[tuple[Mark, int]]]]:
    random = np.random.default_rng(seed)
    while True:
        line = pen.write_line(mnist, random, share_of_digits)
        if pieces := marks.pieces(line.ink):
            joined = [marks.join([pieces[index] for index in group]) for group in marks.groups(pieces)]
            found = _labelled(pieces + joined, line, random)
            is_one_digit = any(mark is pieces[0] and label != NO_DIGIT for mark, label in found)
            if not is_one_digit or random.random() < 0.15:
                found += _labelled(_runs(pieces[0], random), line, random, misses=2)
            yield line, found


def _runs(mark: Mark, random: Generator) -> list[Mark]:
    """Return some runs of a mark's strips, most of which reach one of its ends."""
    strips = marks.strips(mark, random.choice(marks.SLANTS))
    ends = range(1, min(len(strips), marks.WIDEST + 1))
    runs = [strips[:end] for end in ends] + [strips[-end:] for end in ends]
    runs += [strips[start : start + random.integers(1, 9)] for start in random.integers(len(strips), size=8)]
    return [marks.join(run) for run in runs]


def _labelled(found: list[Mark], line: Line, random: Generator, misses: int = 1) -> list[tuple[Mark, int]]:
    """Return a mark for each glyph that one matches, and so many that clearly match none, with their labels."""
    areas = np.maximum(line.glyphs.sum(axis=(1, 2)), 1)
    matches, others = {}, []
    for index in random.permutation(len(found)):
        mark = found[index]
        shared = line.glyphs[:, mark.y, mark.x].sum(axis=1)
        glyph = shared.argmax()
        recall, precision = shared[glyph] / areas[glyph], shared[glyph] / len(mark.x)
        is_whole_other = recall > 0.78 and precision > 0.7 and line.labels[glyph] == NO_DIGIT
        if is_whole_other or (recall > 0.86 and precision > 0.8):
            matches[glyph] = (mark, line.labels[glyph])
        elif (recall < 0.78 or precision < 0.7) and recall > 0.12:  # not a speck, nor a digit of the next line
            others.append((mark, NO_DIGIT))
    return [*matches.values(), *others[:misses]]
