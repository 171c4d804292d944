"""What was found in a picture."""

from typing import NamedTuple

import numpy as np


class Writing(NamedTuple):
    """The digits in a picture, in reading order."""

    images: np.ndarray  # uint8 (N, 28, 28, 1)
    boxes: list[list[int]]  # left, top, right and bottom
    chances: list[float]  # that each is a digit at all
    separators: list[str]  # before each: nothing, a space or a new line
    is_all: bool = True  # False if something else is written among them, such as a letter or a decimal point
