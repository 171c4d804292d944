"""Read the models of formats 1 and 2, which were saved without the input and output layers of format 3.

Those formats folded a regression's scaling, and usually a classifier's temperature, into the last layer's weights.
"""

import math
from pathlib import Path
from typing import Any

import keras
import numpy as np

from zoo import layers, runs
from zoo.data import Schema
from zoo.models import construction, flattening
from zoo.models.user_code import UserNetwork
from zoo.networks import Network
from zoo.networks.config import list_layers


def unfold_head(model: keras.Model, schema: Schema, metrics: dict[str, Any]) -> keras.Model:
    """Return the network as training left it, without the temperature or the target's units. This changes `model`."""
    if metrics.get("temperature_in") == "head":
        head = flattening.find_head(model, schema.shape, schema.outputs)
        head.set_weights([array * metrics["temperature"] for array in head.get_weights()])
    elif not schema.classes and isinstance(model, Network):
        kernel, bias = model.head.get_weights()
        model.head.set_weights([kernel / schema.target_scale, (bias - schema.target_mean) / schema.target_scale])
    elif metrics.get("temperature_in") == "output" or _has_scaled_target(schema):  # they are in a last `Rescaling`
        if isinstance(model, keras.Sequential):
            return model.layers[-2]
        return keras.Model(model.input, model.layers[-1].input, name=model.name)
    return model


def load_weights_only_model(directory: Path, user_network: UserNetwork, schema: Schema) -> keras.Model:
    """Rebuild a user's network with the changes that those formats made to it, and load its weights."""
    arguments, metrics = runs.read_manifest(directory).recipe.arguments, runs.read_metrics(directory)
    model = construction.create_user_network(user_network, arguments, schema.outputs, schema.shape)
    declared: tuple[Any, ...] = getattr(model, "input_shape", (None, None))[1:]
    if None not in declared and declared != schema.shape and math.prod(declared) == math.prod(schema.shape):
        model = keras.Sequential([keras.Input(schema.shape), keras.layers.Reshape(declared), model])
    model(np.zeros((1, *schema.shape), np.float32))
    last_layer = [layer for layer in list_layers(model) if not isinstance(layer, keras.Model)][-1]
    removed_activations = (keras.activations.softmax, keras.activations.sigmoid)
    if schema.classes and getattr(last_layer, "activation", None) in removed_activations:
        last_layer.activation = keras.activations.linear

    stack = [layers.StrayFilter(), model] if schema.kind == "table" else [model]
    if _has_scaled_target(schema):
        stack.append(keras.layers.Rescaling(schema.target_scale, schema.target_mean))
    if len(stack) > 1:
        model = keras.Sequential([keras.Input(schema.shape), *stack])
    model.load_weights(directory / runs.WEIGHTS)
    if metrics.get("temperature_in") == "output":
        model = keras.Sequential([keras.Input(schema.shape), model, keras.layers.Rescaling(1 / metrics["temperature"])])
    return model


def _has_scaled_target(schema: Schema) -> bool:
    return not schema.classes and (schema.target_scale, schema.target_mean) != (1, 0)
