"""Express a model as a flat functional graph of its layers, which Keras loads without the code that defined it."""

import json
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from zoo.networks.config import list_layers

# Returns the layer to put in a layer's place, or None to follow the layer's `call`.
type LayerMapping = Callable[[keras.Layer], keras.Layer | None]


def flatten_to_known_layers(model: keras.Model, input_shape: tuple[int, ...]) -> keras.Model | None:
    """Return a copy made of Keras's and the zoo's layers, or None if the model needs its own code."""
    graph = _trace_layers(model, input_shape, lambda layer: layer if _is_from(layer, "keras", "zoo") else None)
    # Keras would store a custom layer's weights as constants, which could not be fine-tuned.
    has_all_weights = graph is not None and len(graph.weights) == len(model.weights)
    return _reload_and_verify(graph, model) if has_all_weights else None


def flatten_to_stock_layers(model: keras.Model, input_shape: tuple[int, ...]) -> keras.Model | None:
    """Return a copy made of Keras's own layers and operations, or None if the model needs its own code."""
    graph = _trace_layers(model, input_shape, _convert_to_stock_layer, inline_weights=True)
    return graph and _reload_and_verify(graph, model)


def list_weighted_layers(network: keras.Model, input_shape: tuple[int, ...]) -> list[keras.Layer]:
    """Return the layers that own weights, in the order of execution or, if that is unknown, of definition."""
    graph = _trace_layers(network, input_shape, lambda layer: layer if _is_leaf(layer) else None)
    executed_layers = graph.layers if graph else []
    layers = dict.fromkeys(layer for top in executed_layers for layer in _list_in_definition_order(top))
    # A layer that only training calls is not in the graph, and comes first so that it is never taken for the head.
    layers = dict.fromkeys(layer for layer in _list_in_definition_order(network) if layer not in layers) | layers
    return [layer for layer in layers if get_own_weights(layer)]


def list_children(parent: keras.Layer) -> list[keras.Layer]:
    """Return the direct sublayers, in the order of their definition."""
    children = parent._flatten_layers(include_self=False, recursive=False)
    return [child for child in children if not isinstance(child, keras.layers.InputLayer)]


def find_head(network: keras.Model, input_shape: tuple[int, ...], output_count: int) -> keras.Layer:
    """Return the layer that computes the outputs: the last with a kernel of `output_count` columns."""
    if type(network).__module__.startswith("zoo."):
        return network.head
    layers = list_weighted_layers(network, input_shape)
    kernels = [(layer, weight) for layer in layers for weight in get_own_weights(layer) if len(weight.shape) > 1]
    matches = [layer for layer, kernel in kernels if kernel.shape[-1] == output_count]
    return (matches or [layer for layer, _ in kernels] or layers)[-1]


def get_own_weights(layer: keras.Layer) -> list[keras.Variable]:
    """Return the layer's weights without those of its sublayers."""
    sublayer_weight_ids = {id(weight) for child in list_children(layer) for weight in child.weights}
    return [weight for weight in layer.weights if id(weight) not in sublayer_weight_ids]


def count_multiplications(model: keras.Model, input_shape: tuple[int, ...]) -> int:
    """Estimate them for one example: each weight is used once for each position in its layer's output."""
    count = 1
    for layer in filter(get_own_weights, (model, *list_layers(model))):
        # A layer that was never called symbolically has no `output`, so the input's size serves as a bound.
        output_shape = getattr(getattr(layer, "output", None), "shape", (None, *input_shape))
        position_count = math.prod(size or 1 for size in output_shape[1:-1])
        count += sum(math.prod(weight.shape) for weight in layer.weights if "kernel" in weight.name) * position_count
    return count


def copy_weights(source: keras.Layer, target: keras.Layer) -> None:
    """`set_weights` alone would leave an adapted `Normalization` with its old statistics."""
    target.set_weights(source.get_weights())
    refresh_derived_state(target)


def refresh_derived_state(parent: keras.Layer) -> None:
    for layer in (parent, *list_layers(parent)):
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()


def _trace_layers(
    model: keras.Model, input_shape: tuple[int, ...], map_layer: LayerMapping, inline_weights: bool = False
) -> keras.Model | None:
    """Pass a symbolic tensor through the model. With `inline_weights`, a followed layer's weights become constants."""
    replacements: dict[keras.Layer, keras.Layer | None] = {}

    def get_replacement(layer: keras.Layer) -> keras.Layer | None:
        if layer not in replacements:  # a shared layer has one replacement
            replacements[layer] = None if isinstance(layer, keras.Model | keras.layers.Lambda) else map_layer(layer)
        return replacements[layer]

    def apply_layer(layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
        if replacement := get_replacement(layer):
            if "training" in getattr(replacement, "call_signature_parameters", ()):  # augmentation defaults to True
                kwargs["training"] = False
            return replacement(*args, **kwargs)
        weights = {name: value for name, value in vars(layer).items() if isinstance(value, keras.Variable)}
        if inline_weights:
            vars(layer).update({name: weight.numpy() for name, weight in weights.items()})
        try:
            return layer.call(*args, **{key: kwargs[key] for key in kwargs if key in layer.call_signature_parameters})
        finally:
            vars(layer).update(weights)

    try:
        inputs = keras.Input(input_shape, name="input")
        graph = keras.Model(inputs, apply_layer(model, inputs, training=False), name=model.name)
        is_flat = False
        while not is_flat:  # each pass removes one level of nesting, and the last passes `training` to every layer
            is_flat = all(get_replacement(layer) is layer for layer in graph.layers[1:])
            graph = keras.models.clone_model(graph, inputs, lambda layer: layer, call_function=apply_layer)
        return graph
    except Exception:  # a user's `call` can raise anything when it receives a symbolic tensor
        return None


def _reload_and_verify(graph: keras.Model, model: keras.Model) -> keras.Model | None:
    """Reloading reveals whether the graph holds anything that Keras cannot store, such as a user's function."""
    try:
        reloaded = keras.saving.deserialize_keras_object(json.loads(graph.to_json()), safe_mode=True)
        copy_weights(graph, reloaded)
        x = np.random.default_rng(0).random((2, *graph.input_shape[1:]), np.float32)
        actual, expected = (np.asarray(candidate(x, training=False), np.float32) for candidate in (reloaded, model))
        return reloaded if np.allclose(actual, expected, rtol=1e-4, atol=1e-4) else None
    except Exception:  # a config can refer to any of the user's functions
        return None


def _convert_to_stock_layer(layer: keras.Layer) -> keras.Layer | None:
    if _is_from(layer, "keras"):
        return layer
    stock_class: Any = type(layer).__base__
    if not _is_from(layer, "zoo") or stock_class is keras.Layer:
        return None
    stock_layer = stock_class.from_config(layer.get_config())
    if layer.weights:
        stock_layer.build_from_config(layer.get_build_config())
        stock_layer.set_weights(layer.get_weights())
    return stock_layer


def _list_in_definition_order(parent: keras.Layer) -> list[keras.Layer]:
    return [parent, *(layer for child in list_children(parent) for layer in _list_in_definition_order(child))]


def _is_leaf(layer: keras.Layer) -> bool:
    return _is_from(layer, "keras") or bool(get_own_weights(layer)) or not list_layers(layer)


def _is_from(layer: keras.Layer, *packages: str) -> bool:
    return type(layer).__module__.partition(".")[0] in packages
