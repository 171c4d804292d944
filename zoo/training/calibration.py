"""Temperature scaling: dividing a classifier's logits by one number makes its confidence a probability."""

import math

import numpy as np

from zoo.runs import scores

_MIN_TEMPERATURE, _MAX_TEMPERATURE = 0.01, 1000.0
_BISECTION_STEPS = 20  # which find the temperature to five digits
_MAX_LOGITS = 2**22  # so that thousands of classes take at most a second


def fit_temperature(logits: np.ndarray, y: np.ndarray, class_weights: list[float] | None = None) -> float:
    """Return the temperature at which the mean confidence equals the accuracy.

    The accuracy counts one more correct and one more wrong prediction, so that a few examples cannot give certainty.
    The temperature of the lowest loss would be dominated by a single example with huge logits.
    """
    weights = np.take(class_weights, y) if class_weights else np.ones(len(y))
    accuracy = (weights[logits.argmax(axis=1) == y].sum() + 1) / (weights.sum() + 2)
    indices = np.flatnonzero(np.isfinite(logits).all(axis=1))[:: math.ceil(logits.size / _MAX_LOGITS)]
    low, high = _MIN_TEMPERATURE, _MAX_TEMPERATURE
    for _ in range(_BISECTION_STEPS):
        temperature = math.sqrt(low * high)
        confidences = np.exp(scores.log_softmax(logits[indices] / temperature).max(axis=1))
        if confidences @ weights[indices] > accuracy * weights[indices].sum():
            low = temperature
        else:
            high = temperature
    return temperature
