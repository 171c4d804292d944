"""What a run stores about its data: the schema, and hashes of the examples that it trained on."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from zoo import runs
from zoo.data import Schema
from zoo.errors import InputError
from zoo.system import files


def serialize_columns(schema: Schema) -> list[dict[str, Any]]:
    """Return a table's columns, with the `mean` and `scale` that a caller must apply to feed the saved model.

    Those that the model applies itself are `model_mean` and `model_scale`.
    """
    serialized = []
    for column in schema.columns:
        fields = msgspec.to_builtins(column)
        if schema.is_scaled_in_model(column):
            fields |= {"mean": 0.0, "scale": 1.0, "model_mean": column.mean, "model_scale": column.scale}
        serialized.append(fields)
    return serialized


def write_schema(directory: Path, schema: Schema) -> None:
    files.write_json(directory / runs.SCHEMA, msgspec.to_builtins(schema) | {"columns": serialize_columns(schema)})


def read_schema(directory: Path) -> Schema:
    path = directory / runs.SCHEMA
    runs.read_json(path, Schema)  # reports a damaged file
    fields = runs.read_json(path, dict)
    for column in fields.get("columns", ()):
        if "model_mean" in column:
            column |= {"mean": column["model_mean"], "scale": column.get("model_scale")}
    try:
        return msgspec.convert(fields, Schema)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is damaged: {error}.") from None


def write_training_hashes(directory: Path, hashes: np.ndarray) -> None:
    with files.replacing(directory / runs.TRAINING_HASHES) as temporary_path:
        np.save(temporary_path, hashes)


def read_training_hashes(directory: Path) -> np.ndarray:
    try:
        return np.load(directory / runs.TRAINING_HASHES, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{directory / runs.TRAINING_HASHES} is damaged or missing: {error}.") from None
