"""Save a run's model, and load it without executing anything from its directory."""

import functools
import warnings
import zipfile
from pathlib import Path

import keras
import numpy as np

from zoo import runs
from zoo.data import Schema
from zoo.errors import InputError, RunError, ZooError, ZooWarning
from zoo.models import assembly, construction, flattening, model_file, probing
from zoo.models.spec import NetworkSpec
from zoo.models.user_code import UserNetwork
from zoo.recipes import catalog
from zoo.runs import data_files
from zoo.runs.migrations import models as migrations
from zoo.system import files


def save_model(
    model: keras.Model, directory: Path, spec: NetworkSpec, schema: Schema, user_network: UserNetwork | None
) -> None:
    """Save a user's network as a graph of known layers if that is possible, and otherwise the weights alone."""
    if user_network is None:
        assembly.compile_for_evaluation(assembly.get_network(model), schema)  # drops the optimizer's state
    elif network := flattening.flatten_to_known_layers(assembly.get_network(model), spec.input_shape):
        output_weights = model.layers[-1].get_weights()
        model = assembly.assemble_model(network, spec, schema)
        model.layers[-1].set_weights(output_weights)
        assembly.compile_for_evaluation(model, schema)
    else:
        advice = "Pass it as --network to evaluate, predict and export."
        message = f"{user_network.label} needs its own code, so only its weights are saved. {advice}"
        warnings.warn(message, ZooWarning, stacklevel=2)
        if layers := list(getattr(assembly.get_network(model), "preprocessing", ())):
            files.write_json(directory / runs.PREPROCESSING, {"layers": keras.saving.serialize_keras_object(layers)})
        with files.replacing(directory / runs.WEIGHTS) as temporary_path:
            model.save_weights(temporary_path)
        return
    with files.replacing(directory / runs.MODEL) as temporary_path:
        model.save(temporary_path)


def verify_saved_model(
    directory: Path, user_network: UserNetwork | None, inputs: np.ndarray, expected: np.ndarray
) -> None:
    """Load the model that was just saved, and compare its outputs for `inputs` with the trained model's."""
    advice = f"The run is unfinished, and its checkpoint is kept in {directory}."
    try:
        actual = np.asarray(load_model(directory, user_network, compile=False)(inputs, training=False))
    except ZooError as error:
        raise RunError(f"The saved model does not load: {error} {advice}") from None
    tolerance = 1e-3 * max(float(np.abs(expected).max()), 1e-6)
    if actual.shape != expected.shape or not np.allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True):
        raise RunError(
            "The saved model's outputs differ from the trained model's. A network that keeps state outside its "
            f"weights cannot be saved. {advice}"
        )


def load_model(path: Path, user_network: UserNetwork | None = None, compile: bool = True) -> keras.Model:
    """Return the model of a run or of a model file. `user_network` is used only if the model needs its code."""
    if path.is_file():
        schema, spec = describe_model_file(path)
        model = assembly.assemble_model(model_file.load_model_file(path), spec, schema)
    elif user_network and (path / runs.WEIGHTS).exists():
        schema = data_files.read_schema(path)
        heading = f"{path / runs.WEIGHTS} does not fit {user_network.label}"
        with user_network.report_errors(heading), warnings.catch_warnings(action="ignore"):  # of optimizer state
            model = _load_weights_only_model(path, user_network, schema)
    else:
        return _load_whole_model(path, compile)
    if compile:
        assembly.compile_for_evaluation(model, schema)
    return model


def load_network(path: Path, user_network: UserNetwork | None = None) -> keras.Model:
    """Return the network of a run or of a model file, with the weights that training ended with."""
    model = load_model(path, user_network, compile=False)
    if assembly.is_assembled(model):
        return assembly.get_network(model)
    return migrations.unfold_head(model, data_files.read_schema(path), runs.read_metrics(path))


def describe_model_file(path: Path) -> tuple[Schema, NetworkSpec]:
    return _describe_model_file(path.absolute(), path.stat().st_mtime_ns)


@functools.lru_cache(16)
def _describe_model_file(path: Path, modification_time: int) -> tuple[Schema, NetworkSpec]:
    return probing.describe_model_file(model_file.load_model_file(path), path)


def _load_whole_model(directory: Path, compile: bool) -> keras.Model:
    network_name, path = runs.read_manifest(directory).recipe.network, directory / runs.MODEL
    expected_class = keras.Model if catalog.is_own(network_name) else construction.get_network_class(network_name)
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is missing or truncated.")
    model = model_file.load_model_file(path, compile)
    if not isinstance(assembly.get_network(model) if assembly.is_assembled(model) else model, expected_class):
        raise InputError(f"{path} does not hold the run's {network_name} network.")
    return model


def _load_weights_only_model(directory: Path, user_network: UserNetwork, schema: Schema) -> keras.Model:
    if not (directory / runs.NETWORK_SPEC).exists():
        return migrations.load_weights_only_model(directory, user_network, schema)
    recipe, spec = runs.read_manifest(directory).recipe, runs.read_json(directory / runs.NETWORK_SPEC, NetworkSpec)
    base_arguments = None
    if recipe.base_network:
        path = directory / runs.PREPROCESSING
        configs = runs.read_json(path, dict).get("layers") if path.exists() else []
        layers = keras.saving.deserialize_keras_object(configs, safe_mode=True)
        base_arguments = construction.get_zoo_arguments(recipe, schema, layers)
    input_shape = (*recipe.image_dimensions, schema.shape[2]) if recipe.image_dimensions else schema.shape
    network = construction.create_user_network(
        user_network, recipe.arguments, schema.outputs, input_shape, base_arguments
    )
    network(np.zeros((1, *spec.input_shape), np.float32))
    model = assembly.assemble_model(network, spec, schema)
    model.load_weights(directory / runs.WEIGHTS)
    return model
