"""From a network's outputs to the metrics that the zoo reports."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo.data.dataset import Dataset
from zoo.data.schema import Schema

Z_95 = 1.959964
UNEVEN = 1.5  # classes are uneven when the largest has this many times the examples of the smallest
MATRIX_CLASSES = 1_000  # a confusion matrix of more would take gigabytes
CONFIDENCE_BINS = 15


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


@np.errstate(invalid="ignore", over="ignore")  # a diverged network gives NaN, which the caller reports
def score(outputs: np.ndarray, y: np.ndarray, schema: Schema) -> dict[str, Any]:
    """Return loss, accuracy and calibration error for logits, or loss, mse, mae and r2 for values."""
    if schema.classes:
        return _score_classes(outputs, y) | {"examples": len(y)}
    errors = _compute_errors(outputs, y)
    mse, variance = float(np.mean(errors**2)), float(y.var(dtype=np.float64))
    r2 = 1 - mse / variance if variance else None
    return {"loss": mse, "mse": mse, "mae": float(np.abs(errors).mean()), "r2": r2, "examples": len(y)}


def _score_classes(logits: np.ndarray, y: np.ndarray) -> dict[str, float]:
    chunk_count = math.ceil(logits.size / 2**22)  # so that 10,000 classes are never all held in float64
    losses, confidences = [], []
    for chunk, labels in zip(np.array_split(logits, chunk_count), np.array_split(y, chunk_count), strict=True):
        log_probabilities = log_softmax(chunk)
        losses.append(-log_probabilities[np.arange(len(labels)), labels])
        confidences.append(np.exp(log_probabilities.max(axis=1)))
    is_correct, counts = logits.argmax(axis=1) == y, np.bincount(y)
    metrics, present = {"loss": float(np.concatenate(losses).mean()), "accuracy": float(is_correct.mean())}, counts > 0
    metrics["calibration_error"] = _compute_calibration_error(np.concatenate(confidences), is_correct)
    if counts.max() >= UNEVEN * counts[present].min():
        metrics["balanced_accuracy"] = float((np.bincount(y, is_correct)[present] / counts[present]).mean())
    if logits.shape[1] == present.sum() == 2:
        metrics["auc"] = _compute_auc(logits[:, 1].astype(np.float64) - logits[:, 0], y)
    return metrics


def _compute_calibration_error(confidences: np.ndarray, is_correct: np.ndarray) -> float:
    """Return the gap between confidence and accuracy within equal bins of confidence, averaged over the examples."""
    bins = np.digitize(confidences, np.arange(1, CONFIDENCE_BINS) / CONFIDENCE_BINS, right=True)
    return float(np.abs(np.bincount(bins, confidences - is_correct)).sum() / len(is_correct))


def _compute_auc(margins: np.ndarray, y: np.ndarray) -> float:
    """Return the probability that an example of class 1 is ranked above one of class 0. A tie counts half."""
    negatives, positives = np.sort(margins[y == 0]), margins[y == 1]
    below = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(below.mean() / (2 * len(negatives)))


def headline(metrics: dict[str, Any]) -> str:
    """Return the name of the metric by which runs and trials are compared."""
    return "accuracy" if "accuracy" in metrics else "mse"


def baseline(dataset: Dataset) -> dict[str, Any]:
    """Score on the test split the best constant prediction for the training split."""
    return score_guess(find_best_guess(dataset.train.y, dataset.schema), dataset.test.y, dataset.schema)


def find_best_guess(y: np.ndarray, schema: Schema) -> Any:
    """Return the most frequent class, or the mean."""
    if schema.classes:
        return schema.classes[int(np.bincount(y).argmax())]
    return float(y.mean(dtype=np.float64)) + schema.target_offset


def score_guess(guess: Any, y: np.ndarray, schema: Schema) -> dict[str, Any]:
    if schema.classes:
        return {"guess": guess, "accuracy": float((y == schema.classes.index(guess)).mean())}
    metrics = score(np.full((len(y), 1), guess - schema.target_offset), y, schema)
    return {"guess": guess, "mse": metrics["mse"], "mae": metrics["mae"]}


def interval(outputs: np.ndarray, y: np.ndarray, schema: Schema) -> tuple[float, float]:
    """Return a 95% interval for the headline metric: Wilson's for an accuracy, the normal one for an MSE."""
    count = len(y)
    if schema.classes:
        accuracy, correction = float((outputs.argmax(axis=1) == y).mean()), Z_95**2 / count
        half = math.sqrt(correction * accuracy * (1 - accuracy) + correction**2 / 4)
        return max(0.0, (accuracy + correction / 2 - half) / (1 + correction)), min(
            1.0, (accuracy + correction / 2 + half) / (1 + correction)
        )
    squares = _compute_errors(outputs, y) ** 2
    mse, half = float(squares.mean()), Z_95 * float(squares.std()) / math.sqrt(max(count - 1, 1))
    return max(0.0, mse - half), mse + half


def per_example(outputs: np.ndarray, y: np.ndarray, schema: Schema) -> np.ndarray:
    """Return what the headline metric is the mean of: 1 for each correct prediction, or each squared error."""
    return (outputs.argmax(axis=1) == y).astype(np.float64) if schema.classes else _compute_errors(outputs, y) ** 2


def confusion_matrix(logits: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Count the examples of each true class (rows) for each predicted class (columns)."""
    count = logits.shape[1]
    return np.bincount(y * count + logits.argmax(axis=1), minlength=count**2).reshape(count, count)


def per_class(logits: np.ndarray, y: np.ndarray, classes: Sequence[str]) -> list[dict[str, Any]]:
    """Return each class's precision and recall, which are None for a class without predictions or examples."""
    predictions = logits.argmax(axis=1)
    counts = (np.bincount(values, minlength=len(classes)) for values in (y[predictions == y], predictions, y))
    return [
        {
            "label": label,
            "precision": int(correct_count) / int(predicted_count) if predicted_count else None,
            "recall": int(correct_count) / int(example_count) if example_count else None,
            "examples": int(example_count),
        }
        for label, correct_count, predicted_count, example_count in zip(classes, *counts, strict=True)
    ]


def _compute_errors(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    return outputs[:, 0].astype(np.float64) - y
