"""From a photo to digits in MNIST's form. The imports wait, so that only a model of digits pays for OpenCV."""

import numpy as np
from PIL import Image

from zoo.handwriting.writing import Writing


def read(image: Image.Image) -> Writing | None:
    from zoo.handwriting import reader

    return reader.read(image)


def redraw_digit(image: Image.Image) -> np.ndarray | None:
    from zoo.handwriting import reader

    return reader.redraw_one(image)
