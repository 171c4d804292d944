"""Load a .keras or .h5 file in Keras's safe mode."""

import json
import shutil
import tempfile
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import keras

import zoo.networks  # noqa: F401  # registers the zoo's classes
from zoo.errors import InputError, describe_error
from zoo.networks.config import list_layers

_WEIGHTS_ONLY_MESSAGE = "{} holds weights without a model. Save the whole model: model.save('model.keras')."
# Keras 2 stored these arguments, which had no effect on these layers. Keras 3 rejects them.
_UNUSED_KERNEL_ARGUMENTS = ("groups", "kernel_initializer", "kernel_regularizer", "kernel_constraint")
_UNUSED_ARGUMENTS = {
    **dict.fromkeys(("Conv1DTranspose", "Conv2DTranspose"), ("groups",)),
    **dict.fromkeys(("DepthwiseConv1D", "DepthwiseConv2D"), _UNUSED_KERNEL_ARGUMENTS),
    **dict.fromkeys(("SeparableConv1D", "SeparableConv2D"), _UNUSED_KERNEL_ARGUMENTS),
}


def load_model_file(path: Path, compile: bool = False) -> keras.Model:
    if path.name.endswith(".weights.h5"):
        raise InputError(_WEIGHTS_ONLY_MESSAGE.format(path))
    try:
        with warnings.catch_warnings(action="ignore"):  # of deprecated arguments in an old file
            if h5py.is_hdf5(path):
                model = _load_hdf5_file(path)
            else:
                model = keras.saving.load_model(path, compile=compile, safe_mode=True)
    except InputError:
        raise
    except Exception as error:  # a damaged file can raise nearly anything
        cause = describe_error(error)
        if "arbitrary code execution" in str(error):
            problem = "holds Python code, such as a Lambda layer, and the zoo executes no code from a model file"
            raise InputError(f"{path} is unsafe: it {problem}. Replace that layer with a built-in one.") from None
        if (version := _read_keras_version(path)).startswith("2."):
            raise InputError(
                f"{path} is in the .keras format of Keras {version}, which Keras 3 cannot read. "
                "Save it from that version with model.save('model.h5')."
            ) from None
        if "Could not locate" in cause or "Unknown layer" in cause:
            raise InputError(f"{path} needs its own code. {cause.partition('. ')[0]}.") from None
        raise InputError(f"{path} is damaged, or is not a Keras model: {cause}") from None
    if not isinstance(model, keras.Model):
        raise InputError(f"{path} holds a {type(model).__name__}, not a Keras model.")
    return model


def _load_hdf5_file(path: Path) -> keras.Model:
    """Load a copy, whose config Keras 3 accepts. Keras 2.12 and earlier wrote HDF5 even to a name ending in .keras."""
    with tempfile.TemporaryDirectory() as directory:
        shutil.copyfile(path, copy_path := Path(directory, "model.h5"))
        with h5py.File(copy_path, "r+") as file:
            if "model_config" not in file.attrs:
                raise InputError(_WEIGHTS_ONLY_MESSAGE.format(path))
            config = json.loads(file.attrs["model_config"], object_hook=_remove_unused_arguments)
            file.attrs["model_config"] = json.dumps(config)
        model = keras.saving.load_model(copy_path, compile=False, safe_mode=True)
    is_graph = isinstance(model, keras.Function) and len(model.inputs) == len(model.outputs) == 1
    # This format lists even a single input, and Keras would warn whenever it receives a tensor instead.
    return keras.Model(model.inputs[0], model.outputs[0], name=model.name) if is_graph else model


def _remove_unused_arguments(item: dict[str, Any]) -> dict[str, Any]:
    if item.get("time_major") is False:  # the default of a recurrent layer
        del item["time_major"]
    for name in _UNUSED_ARGUMENTS.get(str(item.get("class_name")), ()):
        item["config"].pop(name, None)
    return item


def _read_keras_version(path: Path) -> str:
    with suppress(OSError, zipfile.BadZipFile, KeyError, TypeError, ValueError), zipfile.ZipFile(path) as archive:
        return str(json.loads(archive.read("metadata.json"))["keras_version"])
    return ""


def replace_head(model: keras.Model, output_count: int) -> keras.Model:
    """Return `model` if it has `output_count` outputs, and otherwise its body with a new last dense layer."""
    if not isinstance(model, keras.Sequential | keras.Function):
        return model
    candidates = [layer for layer in model.layers if any(map(_is_dense, (layer, *list_layers(layer))))]
    if not candidates:
        return model
    head = candidates[-1]
    if not _is_dense(head):
        new_head = replace_head(head, output_count)
    elif head.units == output_count or (head.units, output_count) == (1, 2):  # one sigmoid serves two classes
        new_head = head
    else:
        changes = {"units": output_count} | ({"activation": None} if 1 in (head.units, output_count) else {})
        new_head = type(head).from_config(head.get_config() | changes)
    if new_head is head:
        return model
    later_layers = model.layers[model.layers.index(head) + 1 :]  # they were built for the old number of outputs

    def select_layer(layer: keras.Layer) -> keras.Layer:
        if layer in later_layers:
            return type(layer).from_config(layer.get_config())
        return new_head if layer is head else layer

    return keras.models.clone_model(model, clone_function=select_layer)


def _is_dense(layer: keras.Layer) -> bool:
    return isinstance(layer, keras.layers.Dense)
