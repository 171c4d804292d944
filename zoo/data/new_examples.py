"""New data for a trained model, encoded as its training data was."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from zoo.data import duplicates, labels, splits
from zoo.data.arrays import convert_to_array, get_header
from zoo.data.built_in import FASHION_CLASSES
from zoo.data.dataset import Split
from zoo.data.images.file_sets import read_array_file
from zoo.data.images.pixels import create_pixels, is_mnist_form
from zoo.data.messages import KIND_NAMES, format_list, format_shape
from zoo.data.reading import has_columns, report_os_errors
from zoo.data.schema import Kind, Schema
from zoo.data.source import RawSplit, ReadOptions, Source
from zoo.errors import InputError, ZooWarning

if TYPE_CHECKING:
    from zoo.data.tables.raw_table import RawTable


class Examples(NamedTuple):
    """Examples without targets, in their file's order."""

    x: np.ndarray  # as in Split
    ids: list[Any] | None = None
    # For each column of a table that has any, the indices of the rows:
    unseen: dict[str, np.ndarray] = {}  # noqa: RUF012
    out_of_range: dict[str, np.ndarray] = {}  # noqa: RUF012
    is_blank: np.ndarray | None = None  # whether a row has no usable cell, or an image of a digit no ink


def encode_new_examples(
    schema: Schema,
    source: Source,
    training_hashes: np.ndarray,
    redraw: Callable | None = None,
    training_rows: Split | None = None,
) -> Split:
    """Return the source's test split, or else all of it, without the examples that the model was trained on.

    Args:
        schema: The model's.
        source: The new data.
        training_hashes: From the run.
        redraw: Encodes image files instead of resizing them, as a model of MNIST's digits needs.
        training_rows: A table's training and validation rows, if they can still be read, to find rounded copies.
    """
    _check_kind(source.name, source.kind, schema)
    if (source.classes is None) != (schema.classes is None):
        task = "classification" if schema.classes else "regression"
        raise InputError(f"The model does {task}, and the labels of {source.name} are not for that. Use other data.")
    parts = [source.parts["test"]] if "test" in source.parts else list(source.parts.values())
    encoded = [_encode_part(part, source, schema, redraw) for part in parts]
    examples = encoded[0] if len(encoded) == 1 else Split(*map(np.concatenate, zip(*encoded, strict=True)))
    ids = parts[0].inputs.get_ids(schema) if len(parts) == 1 else None
    is_trained = duplicates.find_trained(examples, ids, training_hashes, schema)
    if training_rows and len(others := np.flatnonzero(~is_trained)):  # rounding leaves some rows as they were
        is_trained[others] = duplicates.find_rounded_copies(examples.take(others), training_rows, schema)
    if is_trained.all():
        raise InputError(f"The model was trained on every example of {source.name}. Give --data examples it never saw.")
    return examples.take(np.flatnonzero(~is_trained)) if is_trained.any() else examples


def encode_inputs(schema: Schema, source: Any, encoding: str | None = None) -> Examples:
    """Encode the examples of a file, a data frame or an array. Any labels are ignored."""
    names = set(map(str, getattr(source, "columns", ())))
    if schema.kind == "table" and (get_header(source) or names >= set(schema.list_input_names())):
        examples = _encode_columns(source, schema, encoding)
    elif isinstance(source, Path):
        with report_os_errors(source):
            if has_columns(source):
                return _encode_columns(source, schema, encoding)
            return _encode_array(read_array_file(source), str(source), schema)
    else:
        examples = _encode_array(convert_to_array(source, "The input"), "The input", schema)
    if examples.ids is None and hasattr(source, "columns") and hasattr(source, "index"):
        return examples._replace(ids=[key if isinstance(key, int) else str(key) for key in source.index.tolist()])
    return examples


def _check_kind(name: str, kind: Kind, schema: Schema) -> None:
    if kind != schema.kind:
        raise InputError(
            f"{name} holds {KIND_NAMES[kind]}, but the model takes {KIND_NAMES[schema.kind]}. Use other data."
        )


def _encode_part(part: RawSplit, source: Source, schema: Schema, redraw: Callable | None) -> Split:
    inputs: Any = part.inputs
    if hasattr(inputs, "redraw"):  # image files
        inputs = replace(inputs, redraw=redraw)
    x, y = splits.encode_split(RawSplit(inputs, part.y), schema)
    if schema.classes is None or source.classes is None:
        return Split(x, y)
    model_classes, data_classes = schema.classes, source.classes
    # Fashion-MNIST's files number the classes that the built-in data set names.
    digits = tuple("0123456789")
    if model_classes == FASHION_CLASSES and set(data_classes) <= set(digits) and not is_mnist_form(x[:200]):
        model_classes = digits
    elif data_classes == FASHION_CLASSES and model_classes == digits and not schema.digits:
        data_classes = digits
    y = labels.find_indices(data_classes, model_classes)[part.y]
    if unknown := [data_classes[index] for index in np.unique(part.y[y < 0])]:
        raise InputError(
            f"{source.name} has classes that the model does not know: {format_list(unknown)}. "
            f"Use data labelled with {format_list(schema.classes)}."
        )
    return Split(x, y)


def _encode_columns(source: Any, schema: Schema, encoding: str | None) -> Examples:
    from zoo.data.images import pixel_csv
    from zoo.data.tables import files

    opened = files.open_table(source, ReadOptions(encoding=encoding, schema=schema))
    if schema.kind == "table":
        return _encode_table(files.read_columns(opened), schema)
    _check_kind(opened.name, "images" if pixel_csv.has_images(opened) else "table", schema)
    return _create_image_examples(pixel_csv.read_csv_images(opened).encode(schema), schema)


def _encode_table(table: RawTable, schema: Schema) -> Examples:
    from zoo.data.tables import encoding

    encoded = encoding.encode_table(table, schema)
    if encoded.empty_columns and len(table) > 2:
        message = f"{table.name}: {format_list(encoded.empty_columns)} is empty throughout, so it counts as missing."
        warnings.warn(message, ZooWarning, stacklevel=2)
    return Examples(encoded.x, encoding.get_ids(table, schema), encoded.unseen, encoded.out_of_range, encoded.is_blank)


def _encode_array(x: np.ndarray, name: str, schema: Schema) -> Examples:
    if schema.kind == "table":
        from zoo.data.tables.raw_table import RawTable

        is_one_row = x.ndim == 0 or (x.ndim == 1 and len(schema.list_input_names()) > 1)
        return _encode_table(RawTable.from_array(x.reshape(1, -1) if is_one_row else x, name), schema)
    shapes = [schema.shape, (math.prod(schema.shape),)]
    if schema.shape[2] == 1:  # a grayscale image needs no axis for its channel
        shapes.append(schema.shape[:2])
    if x.shape not in shapes and x.shape[1:] not in shapes:
        raise InputError(f"{name} has shape {x.shape}, but the model takes images of {format_shape(schema.shape)}.")
    return _create_image_examples(create_pixels(x.reshape(-1, *schema.shape), name).encode(schema), schema)


def _create_image_examples(x: np.ndarray, schema: Schema) -> Examples:
    return Examples(x, is_blank=np.ptp(x, axis=(1, 2, 3)) == 0 if schema.digits else None)
