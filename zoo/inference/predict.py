"""Predict for new inputs with a trained model."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from zoo.data import Schema
from zoo.data.new_examples import Examples
from zoo.errors import InputError
from zoo.handwriting import Writing
from zoo.inference.inputs import Input, read_inputs
from zoo.inference.stored_model import StoredModel
from zoo.runs import scores

UNSURE_THRESHOLD = 0.7
_COMPLETE_NUMBER_PROBABILITY = 0.5  # that digits are the whole number, if a letter or a point is among them
_BLOCK_VALUES = 500_000  # outputs that are computed at once
_MAX_DICT_ENTRIES = 10_000_000

type ProbabilityFormat = Literal["dict", "list", "view", "none"]
type Prediction = dict[str, Any]  # as `zoo predict --json` prints it


class _Probabilities(Mapping[str, float]):
    """A read-only view of one row, where a dict for each row would not fit in memory."""

    def __init__(self, indices: dict[str, int], values: np.ndarray) -> None:
        self._indices, self._values = indices, values

    def __getitem__(self, name: str) -> float:
        return round(float(self._values[self._indices[name]]), 6)

    def __iter__(self) -> Iterator[str]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)


@dataclass
class PredictionResult:
    """Computes the predictions block by block, each time that it is iterated."""

    stored: StoredModel
    schema: Schema
    inputs: list[Input]

    @property
    def count(self) -> int:
        return sum(len(item.examples.x) if item.examples else 1 for item in self.inputs)

    @functools.cached_property
    def predictions(self) -> list[Prediction]:
        is_large = self.count * self.schema.outputs > _MAX_DICT_ENTRIES
        return list(self.iterate_predictions("view" if is_large else "dict"))

    def iterate_predictions(self, probabilities: ProbabilityFormat = "dict") -> Iterator[Prediction]:
        """Yield them in input order. `probabilities` is the type of that field."""
        block_size = max(_BLOCK_VALUES // max(self.schema.outputs, 16), 1)
        for has_rows, group in itertools.groupby(self.inputs, lambda item: item.examples is not None):
            for items in itertools.batched(group, 1 if has_rows else block_size, strict=False):
                if examples := items[0].examples:
                    for start in range(0, len(examples.x), block_size):
                        outputs = self._compute_outputs(examples.x[start : start + block_size], start)
                        yield from _describe_rows(items[0].name, examples, start, outputs, self.schema, probabilities)
                    continue
                arrays = [item.x for item in items if item.x is not None]
                outputs = self._compute_outputs(np.concatenate(arrays), 0) if arrays else np.empty(0)
                boundaries = np.cumsum([0 if item.x is None else len(item.x) for item in items])[:-1]
                for item, item_outputs in zip(items, np.split(outputs, boundaries), strict=True):
                    yield {"input": item.name, **_describe_image(item, item_outputs, self.schema)}

    def _compute_outputs(self, x: np.ndarray, first_index: int) -> np.ndarray:
        """Return a row of probabilities for each example, or of its one value."""
        outputs, schema = self.stored.compute_outputs(x), self.schema
        if not math.isfinite(outputs.sum(dtype=np.float64)):
            number = first_index + np.isfinite(outputs).all(axis=1).argmin() + 1
            raise InputError(f"Example {number} has values so large that the model's output overflows.")
        return np.exp(scores.log_softmax(outputs)) if schema.classes else outputs.astype(float) + schema.target_offset


def predict_sources(stored: StoredModel, sources: Any, encoding: str | None = None) -> PredictionResult:
    """Predict for each source. Among several, one that cannot be read gets an `error` instead of a prediction."""
    inputs = read_inputs(sources, stored.read_schema(), encoding)
    if len(inputs) == 1 and inputs[0].error:
        raise InputError(inputs[0].error)
    return predict_inputs(stored, inputs)


def predict_inputs(stored: StoredModel, inputs: list[Input]) -> PredictionResult:
    """Predict for inputs that were encoded for this model, or for another with the same schema."""
    return PredictionResult(stored, stored.read_schema(), inputs)


def format_prediction(prediction: Prediction, is_table: bool = False) -> str:
    if "error" in prediction:
        return "unreadable"
    if prediction.get("value", prediction.get("label")) is None:
        return "no usable cell" if is_table else "no digit"
    if "value" in prediction:
        value = prediction["value"]
        words = [f"{value:.7g}" if abs(value) < 1e7 else f"{value:.12g}"]
    else:
        label = prediction["label"].replace("\n", " / ") if "digits" in prediction else prediction["label"]
        words = [label, f"{prediction['confidence']:.0%}" if prediction["confidence"] < 0.995 else ">99%"]
    if prediction.get("unsure"):
        words.append("unsure")
    if "out_of_range" in prediction:
        words.append(f"outside the training range: {', '.join(prediction['out_of_range'])}")
    if "unseen" in prediction:
        words.append(f"new to the model: its {', '.join(prediction['unseen'])}")
    return "  ".join(words)


def _describe_image(item: Input, outputs: np.ndarray, schema: Schema) -> Prediction:
    if item.error:
        return _get_empty_fields(schema) | {"error": item.error}
    if item.x is None:
        return _get_empty_fields(schema) | ({"digits": []} if schema.reads_numbers else {})
    if item.writing and schema.classes:
        return _assemble_number(item.writing, outputs, schema.classes)
    return _describe_outputs(outputs, schema.classes)[0]


def _describe_rows(
    name: str, examples: Examples, start: int, outputs: np.ndarray, schema: Schema, probabilities: ProbabilityFormat
) -> Iterator[Prediction]:
    """`outputs` are those of the examples from `start` on."""
    rows, stop = _describe_outputs(outputs, schema.classes, probabilities), start + len(outputs)
    for key, indices_by_column in (("unseen", examples.unseen), ("out_of_range", examples.out_of_range)):
        for column, indices in indices_by_column.items():
            for index in indices[slice(*np.searchsorted(indices, (start, stop)))].tolist():
                rows[index - start] |= {"unsure": True} if key == "out_of_range" else {}
                rows[index - start].setdefault(key, []).append(column)
    for index in [] if examples.is_blank is None else np.flatnonzero(examples.is_blank[start:stop]).tolist():
        rows[index] = _get_empty_fields(schema)
    for index, fields in enumerate(rows, start):
        prediction = {"input": f"{name}:{index + 1}", **fields}
        if examples.ids:
            prediction["id"] = examples.ids[index]
        yield prediction


def _get_empty_fields(schema: Schema) -> Prediction:
    return {"label": None, "confidence": None} if schema.classes else {"value": None}


def _describe_outputs(
    outputs: np.ndarray, classes: tuple[str, ...] | None, probabilities: ProbabilityFormat = "dict"
) -> list[Prediction]:
    if not classes:
        return [{"value": value} for value in outputs[:, 0].tolist()]
    labels, confidences = outputs.argmax(axis=1).tolist(), outputs.max(axis=1).round(6).tolist()
    rows: list[Prediction] = [
        {"label": classes[label], "confidence": confidence, "unsure": confidence < UNSURE_THRESHOLD}
        for label, confidence in zip(labels, confidences, strict=True)
    ]
    if probabilities == "view":
        indices = {name: index for index, name in enumerate(classes)}
        for row, values in zip(rows, outputs.astype(np.float32), strict=True):
            row["probabilities"] = _Probabilities(indices, values)
    elif probabilities != "none":
        for row, values in zip(rows, outputs.round(6).tolist(), strict=True):
            row["probabilities"] = values if probabilities == "list" else dict(zip(classes, values, strict=True))
    return rows


def _assemble_number(writing: Writing, outputs: np.ndarray, classes: tuple[str, ...]) -> Prediction:
    """Join the digits. The confidence is the probability that every one is a digit, and is classified correctly."""
    digits: list[Prediction] = []
    for probabilities, digit_probability, box in zip(outputs, writing.chances, writing.boxes, strict=True):
        # If the component is not a digit, the model's output is meaningless, and all classes are equally likely.
        mixture = digit_probability * probabilities + (1 - digit_probability) / len(classes)
        digits.append(_describe_outputs(mixture[None], classes)[0] | {"box": box})
    confidence = math.prod(digit["confidence"] for digit in digits)
    if not writing.is_all:
        confidence *= _COMPLETE_NUMBER_PROBABILITY
    prediction = {
        "label": "".join(prefix + digit["label"] for prefix, digit in zip(writing.separators, digits, strict=True)),
        "confidence": round(confidence, 6),
        "unsure": confidence < UNSURE_THRESHOLD,
    }
    if len(digits) == 1:
        prediction["probabilities"] = digits[0]["probabilities"]
    return prediction | {"digits": digits}
