"""Export a trained model, with a description beside it. Nothing is kept until it reproduces the model's outputs."""

import importlib.util
import shutil
import tempfile
from pathlib import Path
from typing import Any

from zoo.data import Schema
from zoo.errors import InputError, RunError, missing_extra, unknown
from zoo.inference.stored_model import StoredModel
from zoo.runs import data_files
from zoo.system import files

_OPTIONAL_MODULES = {"savedmodel": (), "onnx": ("tf2onnx", "onnxruntime"), "litert": (), "keras": ()}
_SAVEDMODEL_FILES = {"saved_model.pb", "fingerprint.pb", "variables", "assets"}


def export_model(stored: StoredModel, format_name: str, output: str | Path, overwrite: bool) -> dict[str, Any]:
    if format_name not in _OPTIONAL_MODULES:
        raise unknown("format", format_name, _OPTIONAL_MODULES)
    if not all(map(importlib.util.find_spec, _OPTIONAL_MODULES[format_name])):
        raise missing_extra(f"Exporting to {format_name}", "export")
    output = Path(output).expanduser().absolute()
    if format_name == "keras" and output.suffix != ".keras":
        raise InputError(f"Keras opens only files whose name ends in .keras, which {output.name} does not.")
    if output.is_dir() and not {path.name for path in output.iterdir()} <= _SAVEDMODEL_FILES:
        raise InputError(f"{output} is a directory that holds other files than an export. Choose another --output.")
    if output.exists() and output.samefile(stored.path):
        raise InputError(f"{output} is the model that is being exported. Choose another --output.")
    description_path = output.with_name(f"{output.name}.json")
    for path in (output, description_path):
        files.check_output(path, overwrite)

    schema, model = stored.read_schema(), stored.load_model()
    from zoo.inference import formats

    try:
        with tempfile.TemporaryDirectory(dir=output.parent, prefix=".draft-") as temporary_directory:
            temporary_path = Path(temporary_directory) / "model.keras"
            difference = formats.write_and_verify(model, schema, format_name, temporary_path)
            # A directory cannot be replaced by one rename.
            if output.is_dir() or (temporary_path.is_dir() and output.exists()):
                shutil.move(output, Path(temporary_directory) / "previous")
            temporary_path.replace(output)
    except OSError as error:
        raise RunError(f"Cannot write {output}: {error.strerror or error}.") from None
    files.write_json(description_path, _describe_export(schema, formats.get_output_name(schema)))
    paths = {"output": str(output), "contract": str(description_path)}
    return {"format": format_name, **paths, "largest_difference": difference}


def _describe_export(schema: Schema, output_name: str) -> dict[str, Any]:
    values = "pixels from 0 to 1"
    if schema.digits:
        values += "; light ink on black, fitted into 20x20 and centered by its mass"
    if schema.kind == "table":
        values = (
            "the columns in order: a number as (value - mean) / scale, with fill for an empty cell or a missing code; "
            "a category one-hot encoded, in the order of its categories"
        )
    description = {
        "input": {"name": "input", "dtype": "float32", "shape": [None, *schema.shape], "values": values},
        "output": {"name": output_name, "dtype": "float32", "shape": [None, schema.outputs]},
        "classes": schema.classes,
        "target": schema.target,
        "add_to_value": schema.target_offset,
        "missing_codes": schema.input_format.missing_codes,
        "columns": [
            {name: value for name, value in column.items() if not name.startswith("model_")}
            for column in data_files.serialize_columns(schema)
        ],
    }
    return {name: value for name, value in description.items() if value}
