"""The metric that ranks trials: its name, its direction, and its value and uncertainty on the validation split."""

import math
from typing import Literal

import numpy as np

from zoo.data import Dataset, Schema
from zoo.errors import InputError, unknown
from zoo.runs import scores

CLASSIFICATION_METRICS = ("accuracy", "balanced_accuracy", "auc", "loss", "calibration_error")
REGRESSION_METRICS = ("mse", "mae", "r2", "loss")
_MIN_IMBALANCE = 2  # the largest class's size divided by the smallest's
_KEYWORDS_BY_DIRECTION: dict[Literal["max", "min"], tuple[str, ...]] = {
    "min": ("loss", "error", "mse", "mae", "crossentropy", "false_"),
    "max": ("acc", "auc", "r2", "precision", "recall", "f1", "sensitivity", "specificity", "iou", "true_"),
}


def choose_metric(requested: str | None, dataset: Dataset, has_user_network: bool) -> tuple[str, Literal["max", "min"]]:
    """Return the name and the direction. `requested` is NAME, val_NAME, or either with :max or :min."""
    schema = dataset.schema
    if requested is None:
        if not schema.classes:
            return "mse", "min"
        counts = np.bincount(dataset.train.y)
        return "balanced_accuracy" if counts.max() >= _MIN_IMBALANCE * counts.min() else "accuracy", "max"
    name, _, direction = str(requested).removeprefix("val_").partition(":")
    known_names = list_metrics(schema)
    if name not in known_names and (not has_user_network or name in (*CLASSIFICATION_METRICS, *REGRESSION_METRICS)):
        raise InputError(f"{unknown('metric', name, known_names)} This data has {', '.join(known_names)}.")
    for candidate, keywords in _KEYWORDS_BY_DIRECTION.items():
        if direction == candidate or (not direction and any(keyword in name.lower() for keyword in keywords)):
            return name, candidate
    raise InputError(f"Is a higher or a lower {name} better? Give --metric {name}:max or --metric {name}:min.")


def list_metrics(schema: Schema) -> list[str]:
    if not schema.classes:
        return list(REGRESSION_METRICS)
    return [name for name in CLASSIFICATION_METRICS if name != "auc" or schema.outputs == 2]


def compute_metrics(outputs: np.ndarray, y: np.ndarray, schema: Schema) -> dict[str, float]:
    """Return the metrics of metrics.json. Balanced accuracy is included even if the classes are balanced."""
    metrics = scores.score(outputs, y, schema)
    if schema.classes:
        metrics["balanced_accuracy"] = float(np.mean(compute_example_scores("balanced_accuracy", outputs, y, schema)))
    return {name: metrics[name] for name in list_metrics(schema) if metrics.get(name) is not None}


def compute_example_scores(metric: str, outputs: np.ndarray, y: np.ndarray, schema: Schema) -> np.ndarray:
    """Return a value for each example, with the metric as their mean. The array is empty if there are none."""
    if not schema.classes:
        squares = scores.per_example(outputs, y, schema)
        by_metric = {"mse": squares, "loss": squares, "mae": np.sqrt(squares), "r2": 1 - squares / (y.var() or 1)}
        return by_metric.get(metric, np.empty(0))
    counts = np.bincount(y)
    class_weights = len(y) / counts[y]
    match metric:
        case "accuracy":
            return scores.per_example(outputs, y, schema)
        case "balanced_accuracy":
            recalls = np.bincount(y, is_correct := scores.per_example(outputs, y, schema))[y] / counts[y]
            weights = class_weights / np.count_nonzero(counts)
            return np.mean(is_correct * weights) + (is_correct - recalls) * weights
        case "loss":
            return -scores.log_softmax(outputs)[np.arange(len(y)), y]
        case "auc" if np.count_nonzero(counts) == 2:  # the placement values of DeLong and others (1988)
            margins, placements = outputs[:, 1].astype(np.float64) - outputs[:, 0], np.empty(len(y))
            for label, sign in ((1, 1), (0, -1)):
                own, others = sign * margins[y == label], np.sort(sign * margins[y != label])
                below = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")
                placements[y == label] = below / (2 * len(others))
            auc = placements[y == 1].mean()
            return auc + (placements - auc) * class_weights
    return np.empty(0)


def compute_margin(example_scores: np.ndarray) -> float | None:
    """Return half the width of the 95% interval of the scores' mean."""
    if not len(example_scores):
        return None
    return scores.Z_95 * float(example_scores.std()) / math.sqrt(max(len(example_scores) - 1, 1))


def format_score(metric: str, value: float) -> str:
    return f"{value:.2%}" if "accuracy" in metric else f"{value:.4g}"


def format_difference(metric: str, value: float) -> str:
    return f"{100 * value:.2f} points" if "accuracy" in metric else f"{value:.3g}"
