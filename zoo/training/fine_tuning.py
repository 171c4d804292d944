"""Initialize a network from the trained weights of `start_from`."""

import math
import warnings

import keras
import numpy as np

from zoo.data import Schema
from zoo.errors import InputError, ZooWarning
from zoo.models import assembly, flattening
from zoo.models.spec import NetworkSpec
from zoo.runs import model_files, starting_point
from zoo.training.plan import TrainingPlan


def find_head(network: keras.Model, spec: NetworkSpec) -> keras.Layer:
    return flattening.find_head(network, spec.input_shape, math.prod(spec.output_shape))


def load_starting_weights(network: keras.Model, plan: TrainingPlan) -> None:
    """Copy the body, and the part of the head that predicts a class of the same name, or the same target."""
    if not plan.recipe.start_from:
        return
    start = starting_point.read_starting_point(plan.recipe)
    if start.manifest is None and plan.user_network and plan.user_network.is_model_file:  # loaded with its weights
        return
    trained = model_files.load_network(start.path, plan.user_network)
    if assembly.is_assembled(trained):  # a file that was saved from a run's model
        if len(trained.layers) > 3 or not start.schema.classes:
            raise InputError(
                f"--from {start.path.name} scales its inputs or its outputs outside its network, which "
                f"{plan.recipe.network} would lose. Leave out the network's name, or start from the run's directory."
            )
        trained = assembly.get_network(trained)
    trained_head, head = find_head(trained, start.spec), find_head(network, plan.spec)
    trained_body = _list_body(trained, start.spec, trained_head)
    body = _list_body(network, plan.spec, head)
    problem = f"The model of --from {plan.recipe.start_from} has other layers than this network"
    if len(trained_body) != len(body):
        raise InputError(
            f"{problem}: expected {len(body) + 1} with weights, received {len(trained_body) + 1}. "
            "Leave out the settings that change them."
        )
    for trained_layer, layer in [*zip(trained_body, body, strict=True), (trained_head, head)]:
        # The last axis of the head's weights is the output's.
        actual, expected = (
            [weight.shape[: -1 if layer is head else None] for weight in flattening.get_own_weights(candidate)]
            for candidate in (trained_layer, layer)
        )
        if actual != expected:
            raise InputError(
                f"{problem}: at {layer.name}, expected weights of shape {list(map(tuple, expected))}, received "
                f"{list(map(tuple, actual))}. Leave out the settings that change them."
            )
        if layer is not head:
            _assign_own_weights(layer, _read_own_weights(trained_layer))
            _warn_of_other_activation(trained_layer, layer)
    flattening.refresh_derived_state(network)
    _copy_head(trained_head, start.schema, head, plan.schema)


def _list_body(network: keras.Model, spec: NetworkSpec, head: keras.Layer) -> list[keras.Layer]:
    return [layer for layer in flattening.list_weighted_layers(network, spec.input_shape) if layer is not head]


def _warn_of_other_activation(trained_layer: keras.Layer, layer: keras.Layer) -> None:
    """The code may have been edited, and formats 1 and 2 trained some networks without a hidden sigmoid."""
    trained_name, name = (
        getattr(getattr(candidate, "activation", None), "__name__", None) for candidate in (trained_layer, layer)
    )
    if trained_name != name:
        message = f"The layer {layer.name} has activation={name}, but its weights were trained with {trained_name}."
        warnings.warn(message, ZooWarning, stacklevel=1)


def _copy_head(trained_head: keras.Layer, trained_schema: Schema, head: keras.Layer, schema: Schema) -> None:
    trained_weights, weights = _read_own_weights(trained_head), _read_own_weights(head)
    classes, trained_classes = schema.classes or (), trained_schema.classes or ()
    has_same_shapes = [array.shape for array in weights] == [array.shape for array in trained_weights]
    if classes == trained_classes and has_same_shapes and (classes or trained_schema.target in (schema.target, None)):
        weights = trained_weights
    elif all(array.shape[-1:] == (len(classes),) for array in weights) and all(
        array.shape[-1:] == (len(trained_classes),) for array in trained_weights
    ):
        shared = [name for name in classes if name in trained_classes]
        for trained_array, array in zip(trained_weights, weights, strict=True):
            columns = trained_array[..., [trained_classes.index(name) for name in shared]]
            array[..., [classes.index(name) for name in shared]] = columns
    _assign_own_weights(head, weights)


def _read_own_weights(layer: keras.Layer) -> list[np.ndarray]:
    return [np.array(weight) for weight in flattening.get_own_weights(layer)]


def _assign_own_weights(layer: keras.Layer, arrays: list[np.ndarray]) -> None:
    for weight, array in zip(flattening.get_own_weights(layer), arrays, strict=True):
        weight.assign(array)
